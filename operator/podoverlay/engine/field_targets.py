"""Decides whether a run has targets for the fields beside the templates, and sees to the one field
that no move changes: the label that names a workload's Kueue queue."""

from podoverlay.engine.context import Context
from podoverlay.engine.kueue.queue_label import queue_of
from podoverlay.engine.record.codec import (
    has_an_edit,
    has_recorded_fields,
    recorded_field_names,
    with_authors_metadata,
)
from podoverlay.engine.select.match import overlay_miss
from podoverlay.kinds.field_targets import FieldScope
from podoverlay.kinds.workload import Workload
from podoverlay.merge.field_merger import with_queue
from podoverlay.tree import dig


def with_field_targets(workload: Workload, context: Context) -> Workload:
    """Only if an overlay that sets fields may reach it, or has."""
    if workload.scope or not _may_have_fields(workload, context):
        return workload
    tasks = _tasks_turned_on(workload, context)
    return workload.with_fields(FieldScope(context.field_schema(workload.kind), tasks=tasks))


def sides_of_an_update(
    incoming: Workload, stored: Workload, context: Context
) -> tuple[Workload, Workload]:
    """Each with the queue that it keeps. A reset to Git takes none away that an overlay gave."""
    tasks = _tasks_still_patched(stored)
    if not (tasks or _may_have_fields(incoming, context) or has_recorded_fields(stored)):
        return incoming.with_fields(None), stored.with_fields(None)
    sent, kept, authors = map(queue_of, (incoming, stored, with_authors_metadata(stored)))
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
