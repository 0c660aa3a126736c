"""The label that names a workload's Kueue queue. An overlay sets it on create, and no move
changes it."""

from podoverlay.engine.context import Context
from podoverlay.engine.record.peek import has_recorded_fields, with_original_metadata
from podoverlay.engine.select.match import names_in
from podoverlay.kinds.lineage import ADMITTED_WITH_CHILDREN, api_kind_of
from podoverlay.kinds.workload import Workload
from podoverlay.merge.field_merger import with_queue
from podoverlay.names import APPLIED, KUEUE_QUEUE
from podoverlay.tree import Json, labels_of, with_values

_STAYS_SUSPENDED = "it stays suspended until Kueue admits it, as an overlay has queued it"


def queue_to_keep(
    incoming: Workload, stored: Workload, context: Context
) -> tuple[str | None, list[str]]:
    """Returns the queue that an update leaves the workload in, and warnings. A reset to Git takes
    none away that an overlay gave, and nobody takes it out of the queue of a required overlay."""
    sent, kept = queue_of(incoming), queue_of(stored)
    if sent == kept or not kept or not has_recorded_fields(stored):
        return sent, []
    authors, required = queue_of(with_original_metadata(stored)), _requires_a_queue(stored, context)
    if sent in (authors, None):
        return kept if required or kept != authors else sent, []
    if required:
        return kept, [f"the label {KUEUE_QUEUE} stays, as overlay {required} is required"]
    return sent, []


def resumed_only_by_kueue(
    incoming: Workload, stored: Workload, context: Context
) -> tuple[Workload, list[str]]:
    """Returns the update, and warnings. A workload that an overlay has queued stays suspended,
    whatever its manifest says."""
    resumes = stored.suspended_for_queue and not incoming.suspended_for_queue
    if not (resumes and has_recorded_fields(stored) and (queue := queue_of(stored))):
        return incoming, []
    is_ours = _requires_a_queue(stored, context) or queue != queue_of(
        with_original_metadata(stored)
    )
    if not is_ours or context.requester.is_kueue or _is_admitted_with_its_parent(stored, context):
        return incoming, []
    obj = with_values(incoming.obj, [(stored.kind.suspend_field, True)])
    return incoming.with_obj(obj), [_STAYS_SUSPENDED]


def _requires_a_queue(stored: Workload, context: Context) -> str:
    """Returns the required overlay on it that sets its queue, if there is one."""
    for overlay in filter(context.is_required, names_in(stored.annotations, APPLIED)):
        if (live := context.live(overlay)) and KUEUE_QUEUE in live.version.content.field_names:
            return overlay
    return ""


def queue_of(workload: Workload) -> str | None:
    return labels_of(workload.obj).get(KUEUE_QUEUE)


def queued(
    obj: Json, sent: Workload, original: Workload, context: Context
) -> tuple[Json, list[str]]:
    """Returns a new workload with its queue, and warnings. Kueue's own webhook has run by now, so
    one that gets its queue from us is suspended by us. A copy keeps the queue of its source."""
    if not original.scope:
        return obj, []
    queue, kind = labels_of(obj).get(KUEUE_QUEUE), sent.kind
    if queue == queue_of(original):
        return with_queue(obj, queue_of(sent)), []
    if queue == queue_of(sent) or _is_admitted_with_its_parent(sent, context):
        return obj, []
    if not kind.suspend_field:
        cause = f"Kueue's webhook has run already, and a {kind.name} has no field to suspend it by"
        return obj, [f"the label {KUEUE_QUEUE} holds none of its pods back: {cause}"]
    return with_values(obj, [(kind.suspend_field, True)]), []


def _is_admitted_with_its_parent(workload: Workload, context: Context) -> bool:
    """Returns whether Kueue admits it along with its parent. Kueue never resumes such a one. If it
    is not, Kueue suspends it a moment later."""
    controller, owner = workload.controller, context.owner
    has_one = controller and api_kind_of(controller) in ADMITTED_WITH_CHILDREN
    return bool(has_one or (controller and owner and owner.queued)) and not workload.is_standalone
