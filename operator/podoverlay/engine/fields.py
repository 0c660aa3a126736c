"""Decides whether a run has targets for the fields beside the templates, and sees to the one field
that no move changes: the label that names a workload's Kueue queue."""

from collections.abc import Iterator

from podoverlay.engine.context import Context
from podoverlay.engine.matching import names_in, overlay_miss
from podoverlay.engine.merged import MergedWorkload
from podoverlay.engine.record_text import (
    has_an_edit,
    has_recorded_fields,
    recorded_field_names,
    with_authors_metadata,
)
from podoverlay.kinds.fields import FieldScope
from podoverlay.kinds.lineage import ADMITTED_WITH_CHILDREN, WRAPPERS, api_kind_of
from podoverlay.kinds.workload import Workload
from podoverlay.merge.fields import with_queue
from podoverlay.merge.target import POD_TEMPLATE, containers_of
from podoverlay.names import APPLIED, KUEUE_QUEUE
from podoverlay.spec.content import SUBMITTER
from podoverlay.tree import ABSENT, Json, dig, labels_of, with_values


def with_field_targets(workload: Workload, context: Context) -> Workload:
    """Only if an overlay that sets fields may reach it, or has."""
    if workload.scope or not _may_have_fields(workload, context):
        return workload
    tasks = _tasks_turned_on(workload, context)
    return workload.with_fields(FieldScope(context.field_schema(workload.kind), tasks=tasks))


def enforce_the_queue(
    incoming: Workload, stored: Workload, context: Context
) -> tuple[Workload, list[str]]:
    """An update, and warnings. Only Kueue resumes a workload that an overlay has queued, whatever
    its manifest says, and nobody takes one out of the queue of a required overlay."""
    if not has_recorded_fields(stored) or not (queue := _queue_of(stored)):
        return incoming, []
    obj, sent, warnings = incoming.obj, _queue_of(incoming), []
    authors, required = _queue_of(with_authors_metadata(stored)), _requires_a_queue(stored, context)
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


def sides_of_an_update(
    incoming: Workload, stored: Workload, context: Context
) -> tuple[Workload, Workload]:
    """Each with the queue that it keeps. A reset to Git takes none away that an overlay gave."""
    tasks = _tasks_still_patched(stored)
    if not (tasks or _may_have_fields(incoming, context) or has_recorded_fields(stored)):
        return incoming.with_fields(None), stored.with_fields(None)
    sent, kept, authors = map(_queue_of, (incoming, stored, with_authors_metadata(stored)))
    queue = kept if kept != authors and sent in (authors, None) else sent
    schema, tasks = context.field_schema(incoming.kind), tasks | _tasks_turned_on(incoming, context)
    incoming = incoming.with_obj(with_queue(incoming.obj, queue))
    scopes = FieldScope(schema, queue, tasks), FieldScope(schema, kept, tasks)
    return incoming.with_fields(scopes[0]), stored.with_fields(scopes[1])


def _tasks_turned_on(workload: Workload, context: Context) -> frozenset[str]:
    """A sidecar that an overlay turns on gets its patches, as if the author had done that."""
    if not (sidecars := workload.kind.sidecars):
        return frozenset()
    selected, labels = context.selected(workload), context.namespace_labels
    roles = workload.targets.values()
    return frozenset(
        sidecar.task
        for overlay in context.index.candidates(selected, roles, context.namespace, labels)
        for sidecar in sidecars
        if not overlay.dry_run
        and any(dig(it.workload, *sidecar.enabled_by) for it in overlay.version.content.patches)
        and not overlay_miss(overlay, selected, context.namespace, labels)
    )


def _tasks_still_patched(stored: Workload) -> frozenset[str]:
    """Also once the overlay that turned one on has gone, so that those patches can be undone."""
    tasks = set()
    for sidecar in stored.kind.sidecars:
        if dig(stored.obj, *sidecar.enabled_by):
            is_ours = sidecar.enabled_by[-1] in recorded_field_names(stored)
        else:
            is_ours = bool(dig(stored.obj, *sidecar.options)) and has_an_edit(stored, sidecar.task)
        tasks.update([sidecar.task] * is_ours)
    return frozenset(tasks)


def _may_have_fields(workload: Workload, context: Context) -> bool:
    may_be_set = context.index.may_set_fields(context.namespace, workload.kind.name)
    return may_be_set or has_recorded_fields(workload)


def _queue_of(workload: Workload) -> str | None:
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
    if queue == _queue_of(base):
        return with_queue(obj, _queue_of(sent)), []
    if queue == _queue_of(sent) or _is_admitted_with_its_parent(sent, context):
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
