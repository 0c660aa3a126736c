"""Tries a job's own patch on the Jobs of its auxiliary tasks. Those are made later, when no author
is there to be told."""

from collections.abc import Iterator
from dataclasses import replace

from podoverlay.engine.context import Context
from podoverlay.engine.desired import find_desired, merge_desired
from podoverlay.engine.inline import Inline, inline_refusals
from podoverlay.engine.merging.merger import WorkloadMerger
from podoverlay.kinds.workload import Workload
from podoverlay.names import PATCH
from podoverlay.tree import Json


def refusals_for_tasks(
    sent: Workload, stored: Workload | None, admitted: Json, inline: Inline, context: Context
) -> Iterator[str]:
    """Yields why a create, or an update that edits a patch, is refused for the sake of a task."""
    edited = sent.on_tasks(PATCH)
    if inline.version and any(it.tasks for it in inline.version.content.patches):
        edited.add(sent.annotations.get(PATCH, ""))
    if edited and stored:
        edited -= {stored.annotations.get(PATCH, ""), *stored.on_tasks(PATCH)}
    if not edited:
        return
    owner = sent.with_obj(admitted)
    context = replace(context, owner=owner, answers=None)
    for job in context.task_jobs(owner):
        merger = WorkloadMerger(job, context)
        merged, desired = merge_desired(merger, find_desired(merger))
        yield from inline_refusals(owner, {**desired.left_out, **merged.left_out})
