"""The label that names a workload's Kueue queue. An overlay sets it on create, and no move
changes it."""

from podoverlay.engine.context import Context
from podoverlay.engine.record.model import Record
from podoverlay.engine.record.peek import has_recorded_fields, with_original_metadata
from podoverlay.engine.select.match import names_in
from podoverlay.kinds.workload import Workload
from podoverlay.merge.field_merger import with_queue
from podoverlay.merge.target import POD_TEMPLATE
from podoverlay.names import APPLIED, KUEUE_PARENT, KUEUE_QUEUE
from podoverlay.tree import ABSENT, Json, Location, dig, labels_of, with_values

_STAYS_SUSPENDED = "it stays suspended until Kueue admits it, as an overlay has queued it"
_KUEUES_MARKS = (
    ("labels", KUEUE_QUEUE),
    ("labels", "kueue.x-k8s.io/managed"),
    ("annotations", KUEUE_PARENT),
)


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
    """Returns the update, and warnings. A workload that an overlay has queued stays suspended
    while Kueue has it, whatever its manifest says."""
    resumes = stored.suspended_for_queue and not incoming.suspended_for_queue
    if not (resumes and has_recorded_fields(stored) and (queue := queue_of(stored))):
        return incoming, []
    is_ours = _requires_a_queue(stored, context) or queue != queue_of(
        with_original_metadata(stored)
    )
    if not is_ours or context.requester.is_kueue or not context.requester.kueue_has_it:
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


def with_the_queue_of_its_source(
    obj: Json, export: Workload, original: Workload, record: Record, context: Context
) -> tuple[Json, list[str]]:
    """Returns a new workload, and warnings. An export keeps the queue that an overlay gave it, but
    only in the same namespace, as a queue's name means nothing in another."""
    queue, authors = queue_of(export), queue_of(original)
    if queue == authors or labels_of(obj).get(KUEUE_QUEUE) != authors:
        return obj, []
    if record.queued_in in ("", context.namespace):
        return with_queue(obj, queue), [f"it stays in the queue {queue}, which an overlay gave it"]
    warning = f"it leaves the queue {queue}, which it had in namespace {record.queued_in}"
    return obj if authors else _not_held_back(export.with_obj(obj)), [warning]


def _not_held_back(workload: Workload) -> Json:
    """Returns it without what Kueue's webhook wrote to make its pods wait."""
    places: list[Location] = [workload.kind.suspend_field] * workload.suspended_for_queue
    for target in workload.targets.values():
        if target.shape is POD_TEMPLATE:
            marks = (("metadata", *it) for it in _KUEUES_MARKS)
            places += ((*target.location, *it) for it in marks if dig(target.value, *it))
    return with_values(workload.obj, ((place, ABSENT) for place in places))
