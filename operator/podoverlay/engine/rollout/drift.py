"""Finds what the record's overlays ask for, and the stored templates lack all the same."""

from collections.abc import Iterator
from dataclasses import dataclass

from podoverlay.engine.apply.host_access import SIDE_DOOR
from podoverlay.engine.apply.merged import MergedWorkload
from podoverlay.engine.apply.merger import WorkloadMerger
from podoverlay.engine.context import Context
from podoverlay.engine.first_release import left_out_today, outdated_by_first_rules
from podoverlay.engine.original.recover import Authored
from podoverlay.errors import abridge
from podoverlay.kinds.hooks import Reason
from podoverlay.merge.leaves import Leaves, differing, leaves_of
from podoverlay.merge.provenance import Provenance
from podoverlay.schema.equality import same, same_to_go
from podoverlay.spec.paths import Path, format_path


@dataclass(slots=True)
class LostValues:
    """One overlay's, on one target."""

    overlay: str
    target: str
    paths: list[Path]
    # Whether something else stands in the place of any of them.
    overwritten: bool = False


def find_lost_values(
    replayed: MergedWorkload, authored: Authored, context: Context
) -> Iterator[LostValues]:
    """Only on the targets that the author left alone, since the others are merged anew."""
    schema = context.schema
    for key, stored in authored.unchanged().items():
        each, target = replayed.targets.get(key), replayed.base.targets[key]
        if not each or same(each.value, stored, target.node(schema)):
            continue
        asked, kept = (leaves_of(value, target, schema) for value in (each.value, stored))
        provenance = Provenance(target, each.matches, each.value, schema, context.checkpoint)
        lost: dict[str, LostValues] = {}
        for path in differing(asked, kept):
            if target.fields and same_to_go(*(it.get(path, [None])[0] for it in (asked, kept))):
                continue
            # A gap that a Default never filled is where Go has dropped the author's `false`.
            version = provenance.setter(path)
            if version and (version.content.overrides or key in authored.disturbed):
                values = lost.setdefault(version.id, LostValues(version.id, key, []))
                values.paths.append(path)
                values.overwritten |= path in kept and not _is_part_of(kept[path][0], asked, path)
        yield from lost.values()


def what_is_lost(lost: list[LostValues]) -> str:
    return abridge(dict.fromkeys(format_path(path) for each in lost for path in each.paths))


def would_not_stay(lost: list[LostValues]) -> Reason:
    """For values that are missing right after we wrote them."""
    if any(each.overwritten for each in lost):
        cause = "something after us, such as another webhook, keeps overwriting it"
        return Reason("Overwritten", f"{what_is_lost(lost)} did not stay; {cause}")
    cause = "the workload's CRD may be too old to know it, or another webhook takes it out"
    return Reason("Pruned", f"{what_is_lost(lost)} did not stay; {cause}")


def _is_part_of(kept: object, asked: Leaves, path: Path) -> bool:
    """A list's entry that has only lost a field was pruned."""
    whole = asked[path][0] if path in asked else None
    return isinstance(kept, dict) and isinstance(whole, dict) and kept.keys() < whole.keys()


def outdated(
    current: MergedWorkload, merger: WorkloadMerger, with_side_doors: bool
) -> Iterator[tuple[str, Reason]]:
    """Side doors take a second merge to find, which only status has the time for."""
    yield from outdated_by_first_rules(current, merger)
    if with_side_doors and merger.has_a_side_door(current):
        today = WorkloadMerger(merger.base, merger.context).merge(current.versions.values())
        for overlay, why in today.left_out.items():
            if why.name == SIDE_DOOR:
                yield overlay, left_out_today(why)
