"""The Job of an auxiliary task can't take a new template. One whose pod never started can be made
anew, and then gets today's overlays."""

from dataclasses import replace

from podoverlay.engine import (
    Change,
    Context,
    UnreadableRecord,
    admit_create,
    changes_made,
    replayed,
)
from podoverlay.kinds.batch import as_new
from podoverlay.kinds.hooks import TargetChange
from podoverlay.kinds.workload import Workload
from podoverlay.schema.equality import same
from podoverlay.spec.version import differing_overlays

# A Job's pods all have its one template, however young they are.
_AFTER_EVERY_POD = 2**33


def changes_to_task(
    stored: Workload, context: Context, admitted: Workload | None = None
) -> list[Change]:
    """Returns what a Job lacks, by overlay. `admitted` is its copy as the webhook would admit that
    now, if the caller has asked."""
    stored = as_new(stored)
    admitted = as_new(admitted) if admitted else stored.with_obj(admit_create(stored, context).obj)
    [(key, target)], schema = stored.targets.items(), context.schema
    before, after = target.value, admitted.targets[key].value
    if same(before, after, schema.template):
        return []
    try:
        merges = replayed(stored, context), replayed(admitted, context)
    except UnreadableRecord:
        return []
    moved = differing_overlays(*(merged.versions.values() for merged in merges))
    change, context = TargetChange(target, before, after), replace(context, now=_AFTER_EVERY_POD)
    return list(changes_made([change], merges, moved, context))
