"""The label that names a workload's Kueue queue. An overlay sets it on create, and no move
changes it."""

from collections.abc import Iterator

from podoverlay.engine.apply.merged import MergedWorkload
from podoverlay.engine.context import Context
from podoverlay.engine.record.codec import (
    has_recorded_fields,
    with_authors_metadata,
)
from podoverlay.engine.select.match import names_in
from podoverlay.kinds.lineage import ADMITTED_WITH_CHILDREN, WRAPPERS, api_kind_of
from podoverlay.kinds.workload import Workload
from podoverlay.merge.field_merger import with_queue
from podoverlay.merge.target import POD_TEMPLATE, containers_of
from podoverlay.names import APPLIED, KUEUE_QUEUE
from podoverlay.spec.content import SUBMITTER
from podoverlay.tree import ABSENT, Json, dig, labels_of, with_values


def enforce_the_queue(
    incoming: Workload, stored: Workload, context: Context
) -> tuple[Workload, list[str]]:
    """An update, and warnings. Only Kueue resumes a workload that an overlay has queued, whatever
    its manifest says, and nobody takes one out of the queue of a required overlay."""
    if not has_recorded_fields(stored) or not (queue := queue_of(stored)):
        return incoming, []
    obj, sent, warnings = incoming.obj, queue_of(incoming), []
    authors, required = queue_of(with_authors_metadata(stored)), _requires_a_queue(stored, context)
    if required and sent != queue:
        obj = with_queue(obj, queue)
        if sent not in (authors, None):
            warnings.append(f"the label {KUEUE_QUEUE} stays, as overlay {required} is required")
    resumes = stored.suspended_for_queue and not incoming.suspended_for_queue
    may_resume = context.requester.is_kueue or _is_admitted_with_its_parent(stored, context)
    if resumes and (required or queue != authors) and not may_resume:
        obj = with_values(obj, [(stored.kind.suspend_field, True)])
        warnings.append("it stays suspended until Kueue admits it, as an overlay has queued it")
    return incoming.with_obj(obj), warnings


def _requires_a_queue(stored: Workload, context: Context) -> str:
    """The required overlay on it that sets its queue, if there is one."""
    for overlay in filter(context.is_required, names_in(stored.annotations, APPLIED)):
        if (live := context.live(overlay)) and KUEUE_QUEUE in live.version.content.field_names:
            return overlay
    return ""


def queue_of(workload: Workload) -> str | None:
    return labels_of(workload.obj).get(KUEUE_QUEUE)


def keeping_its_queue(obj: Json, incoming: Workload) -> Json:
    """For an update, also once the overlay that gave it has gone."""
    queue = incoming.scope.queue if incoming.scope else ABSENT
    return obj if queue is ABSENT else with_queue(obj, queue)


def queued(obj: Json, sent: Workload, base: Workload, context: Context) -> tuple[Json, list[str]]:
    """A new workload with the overlays, and warnings. Kueue's own webhook has run by now, so one
    that gets its queue from us is suspended by us. A copy keeps the queue of its original."""
    if not base.scope:
        return obj, []
    queue, kind = labels_of(obj).get(KUEUE_QUEUE), sent.kind
    if queue == queue_of(base):
        return with_queue(obj, queue_of(sent)), []
    if queue == queue_of(sent) or _is_admitted_with_its_parent(sent, context):
        return obj, []
    if not kind.suspend_field:
        cause = f"Kueue's webhook has run already, and a {kind.name} has no field to suspend it by"
        return obj, [f"the label {KUEUE_QUEUE} holds none of its pods back: {cause}"]
    return with_values(obj, [(kind.suspend_field, True)]), []


def _is_admitted_with_its_parent(workload: Workload, context: Context) -> bool:
    """Kueue never resumes such a one. If it is not, Kueue suspends it a moment later."""
    controller, owner = workload.controller, context.owner
    has_one = controller and api_kind_of(controller) in ADMITTED_WITH_CHILDREN
    return bool(has_one or (controller and owner and owner.queued)) and not workload.is_standalone


def quota_warnings(merged: MergedWorkload, context: Context) -> Iterator[str]:
    if not (above := _counted_by(merged.base, context)):
        return
    for key, each in merged.targets.items():
        if each.target.shape is POD_TEMPLATE and _asked(each.value) != _asked(each.target.value):
            yield f"overlays change the resources of {key}, whose quota Kueue counts from {above}"


def _counted_by(workload: Workload, context: Context) -> str:
    """What Kueue admits in this workload's place, if anything."""
    controller, owner = workload.controller, context.owner
    if controller and api_kind_of(controller) in WRAPPERS:
        return f"its {controller['kind']}"
    is_submitter = owner and workload.hooks.task(workload) == SUBMITTER
    return f"its {owner.kind.name}" if owner and is_submitter and owner.queued else ""


def _asked(template: Json) -> list[object]:
    holders = (template.get("spec"), *containers_of(template))
    return [resources for it in holders if (resources := dig(it, "resources"))]
