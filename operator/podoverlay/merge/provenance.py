"""Which overlay set each field, and which overlays wanted something else there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from podoverlay.merge.applying import MatchedPatches, fragment_for, merge_target
from podoverlay.merge.leaves import Leaves, leaves_of
from podoverlay.merge.target import Target, main_container
from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.schema.equality import same
from podoverlay.schema.node import UNKNOWN, PodSchema
from podoverlay.schema.rules import ListRule
from podoverlay.spec.content import OverlayVersion
from podoverlay.spec.paths import Path
from podoverlay.tree import ABSENT, Json, dig

_NOTHING = (ABSENT, UNKNOWN)


@dataclass(frozen=True)
class FieldConflict:
    path: Path
    winner: str
    loser: str


@dataclass(frozen=True)
class FieldChange:
    path: Path
    # ABSENT where the field was added, or removed.
    old: Any
    new: Any
    overlay: str
    losers: tuple[str, ...]


def field_changes(
    target: Target, matches: Sequence[MatchedPatches], schema: PodSchema
) -> list[FieldChange]:
    stages = [leaves_of(target.value, target, schema)] + [
        leaves_of(merge_target(target, matches[:count], schema).template, target, schema)
        for count in range(1, len(matches) + 1)
    ]
    wishes = _wishes_by_strength(target, matches, schema)
    final = merge_target(target, matches, schema).template
    lost = list(conflicts(target, matches, final, schema))
    changes = []
    for path in stages[0] | stages[-1]:
        if not _differ(stages[0], stages[-1], path):
            continue
        last = max(n for n in range(len(matches)) if _differ(stages[n], stages[n + 1], path))
        # A stronger overlay that asks for the same value changes nothing, yet it is the cause.
        agreeing = (
            version.id
            for version, wish in wishes
            if path in wish and not _differ(wish, stages[-1], path)
        )
        overlay = next(agreeing, matches[last][0].id)
        losers = dict.fromkeys(
            conflict.loser
            for conflict in lost
            if conflict.path == path[: len(conflict.path)] and conflict.loser != overlay
        )
        old, new = stages[0].get(path, _NOTHING)[0], stages[-1].get(path, _NOTHING)[0]
        changes.append(FieldChange(path, old, new, overlay, tuple(losers)))
    return changes


def conflicts(
    target: Target, matches: Sequence[MatchedPatches], merged: Json, schema: PodSchema
) -> Iterator[FieldConflict]:
    if len(matches) < 2:
        return
    wishes = _wishes_by_strength(target, matches, schema)
    final: Leaves | None = None
    for position, (loser, wish) in enumerate(wishes):
        for path, (_, node) in wish.items():
            for winner, stronger in wishes[:position]:
                if path not in stronger or not _differ(wish, stronger, path):
                    continue
                if node.list_rule is ListRule.NARROW and winner.content.overrides:
                    continue
                final = final or leaves_of(merged, target, schema, choices=True)
                # Two Defaults that both yield to the workload have no quarrel.
                if not _differ(stronger, final, path):
                    yield FieldConflict(path, winner.id, loser.id)
                    break
    for remover, patches in matches:
        if any(patch.remove for patch in patches):
            others = [reach for reach in matches if reach[0] is not remover]
            without = leaves_of(merge_target(target, others, schema).template, target, schema)
            removed = without.keys() - leaves_of(merged, target, schema).keys()
            for loser, wish in wishes:
                if loser.strength < remover.strength:
                    yield from (
                        FieldConflict(p, remover.id, loser.id) for p in wish if p in removed
                    )


def yielded_to_workload(
    target: Target, matches: Sequence[MatchedPatches], schema: PodSchema
) -> Iterator[tuple[str, Path]]:
    """Each Default that wanted another value than the workload has, with the field."""
    own = leaves_of(target.value, target, schema, choices=True)
    for version, wish in _wishes_by_strength(target, matches, schema):
        if not version.content.overrides:
            yield from (
                (version.id, path) for path in wish if path in own and _differ(wish, own, path)
            )


def _differ(left: Leaves, right: Leaves, path: Path) -> bool:
    if path not in left or path not in right:
        return path in left or path in right
    return not same(left[path][0], right[path][0], left[path][1])


def _wishes_by_strength(
    target: Target, matches: Sequence[MatchedPatches], schema: PodSchema
) -> list[tuple[OverlayVersion, Leaves]]:
    wishes = []
    for version, patches in sorted(matches, key=lambda reach: reach[0].strength, reverse=True):
        wish: Leaves = {}
        for patch in patches:
            main = main_container(target.value, target.main)
            templates = [patch.template] + [
                {"spec": {key: [{**fragment_for(part, target, own, key), "name": own.get("name")}]}}
                for part in (patch.all_containers, patch.main_container)
                for key in CONTAINER_LISTS
                for own in dig(target.value, "spec", key) or ()
                if part and (part is patch.all_containers or own is main)
            ]
            for template in templates:
                wish |= leaves_of(template, target, schema, choices=True)
        wishes.append((version, wish))
    return wishes
