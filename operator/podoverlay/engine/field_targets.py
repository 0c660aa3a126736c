"""Decides whether a run has targets for the fields beside the templates. Most need none."""

from podoverlay.engine.context import A_FILE, Context
from podoverlay.engine.kueue.queue_label import queue_of
from podoverlay.engine.original.written import written_out
from podoverlay.engine.record.peek import (
    has_an_edit,
    has_recorded_fields,
    recorded_field_names,
    selector_input_of,
)
from podoverlay.engine.select.match import overlay_miss
from podoverlay.kinds.field_targets import FieldScope
from podoverlay.kinds.workload import Workload
from podoverlay.tree import ABSENT, dig


def with_field_targets(workload: Workload, context: Context) -> Workload:
    """Returns the workload with targets for its fields, if an overlay that sets fields may reach
    it, or has."""
    if workload.scope or workload.kind.is_pod or not _may_have_fields(workload, context):
        return workload
    return _scoped(workload, ABSENT, _tasks_turned_on(workload, context), context)


def both_with_field_targets(
    incoming: Workload, stored: Workload, queue: str | None, context: Context
) -> tuple[Workload, Workload]:
    """Returns both sides of an update with the same targets. `queue` is the one that it keeps."""
    tasks = _tasks_still_patched(stored)
    if not (tasks or _may_have_fields(incoming, context) or has_recorded_fields(stored)):
        return incoming.with_fields(None), stored.with_fields(None)
    tasks |= _tasks_turned_on(incoming, context)
    sides = (incoming, queue), (stored, queue_of(stored))
    return _scoped(*sides[0], tasks, context), _scoped(*sides[1], tasks, context)


def _scoped(workload: Workload, queue: object, tasks: frozenset[str], context: Context) -> Workload:
    is_a_file = context.requester is A_FILE and "uid" not in workload.metadata
    schema, is_written = context.field_schema(workload.kind), written_out(workload.obj, is_a_file)
    return workload.with_fields(FieldScope(schema, queue, tasks, is_written))


def _tasks_turned_on(workload: Workload, context: Context) -> frozenset[str]:
    """Returns the sidecars that an overlay turns on, which get their patches as if the author had
    done that."""
    if not (sidecars := workload.kind.sidecars):
        return frozenset()
    selected, labels = selector_input_of(workload, context), context.namespace_labels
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
    """Returns the sidecars whose patches must be undone, also once the overlay that turned one on
    has gone."""
    tasks = set()
    for sidecar in stored.kind.sidecars:
        if dig(stored.obj, *sidecar.enabled_by):
            is_ours = sidecar.enabled_by[-1] in recorded_field_names(stored)
        else:
            is_ours = bool(dig(stored.obj, *sidecar.options)) and has_an_edit(stored, sidecar.task)
        tasks.update([sidecar.task] * is_ours)
    return frozenset(tasks)


def _may_have_fields(workload: Workload, context: Context) -> bool:
    may_be_set = context.index.may_set_fields(context.namespace, workload.kind)
    return may_be_set or has_recorded_fields(workload)
