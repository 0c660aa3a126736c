"""Keeps an author's update from being refused for a field that can't change, and that we would."""

from collections.abc import Iterator

from podoverlay.engine.merged import MergedWorkload
from podoverlay.engine.merging import WorkloadMerger
from podoverlay.engine.record import Record
from podoverlay.engine.recovering import Authored
from podoverlay.engine.replaying import replay
from podoverlay.errors import format_location
from podoverlay.schema.crd import fixed_places
from podoverlay.tree import ABSENT, Location, dig, with_values


def replay_around_fixed_fields(
    record: Record, authored: Authored, merger: WorkloadMerger
) -> tuple[MergedWorkload, WorkloadMerger]:
    """Such a field keeps its stored value, which then counts as the author's."""
    warned = len(authored.warnings)
    replayed = replay(record, authored, merger)
    if not (disturbed := list(_disturbed(authored, replayed))):
        return replayed, merger
    del authored.warnings[warned:]
    for key, place in disturbed:
        target, kept = authored.base.targets[key], dig(authored.stored.targets[key].value, *place)
        value = with_values(target.value, [(place, ABSENT if kept is None else kept)])
        authored.base = authored.base.with_targets({key: value})
        field = format_location((*map(str, target.root), *place))
        authored.warnings.append(f"{field} can't change, so it keeps an overlay's value for good")
    merger = WorkloadMerger(authored.base, merger.context)
    replayed = replay(record, authored, merger)
    if overridden := {key for key, _ in _disturbed(authored, replayed)}:
        replayed = replay(record, authored, merger, spared=overridden)
    return replayed, merger


def _disturbed(authored: Authored, replayed: MergedWorkload) -> Iterator[tuple[str, Location]]:
    """A change that the author makes to such a field is the API server's to refuse."""
    for key in sorted(authored.changed):
        if fields := (now := authored.base.targets[key]).fields:
            stored, before = (
                it.targets[key].value for it in (authored.stored, authored.stored_base)
            )
            for place in fixed_places(stored, replayed.value(key), fields.schema):
                if dig(now.value, *place) in (dig(before, *place), dig(stored, *place)):
                    yield key, place
