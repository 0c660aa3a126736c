"""Finds the overlays that stand as an earlier release merged them, where today's rules differ."""

from collections.abc import Iterator

from podoverlay.engine import first_release
from podoverlay.engine.merged import MergedWorkload
from podoverlay.engine.merging import WorkloadMerger
from podoverlay.engine.tenants import SIDE_DOOR
from podoverlay.kinds.hooks import Reason


def outdated(
    current: MergedWorkload, merger: WorkloadMerger, with_side_doors: bool
) -> Iterator[tuple[str, Reason]]:
    """Side doors take a second merge to find, which only status has the time for."""
    yield from first_release.outdated(current, merger)
    if with_side_doors and merger.has_a_side_door(current):
        today = WorkloadMerger(merger.base, merger.context).merge(current.versions.values())
        for overlay, why in today.left_out.items():
            if why.name == SIDE_DOOR:
                yield overlay, first_release.left_out_today(why)
