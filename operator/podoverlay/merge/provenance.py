"""Which overlay set each field, and which overlays wanted something else there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from podoverlay.merge.layers import Reach, fragment_for, merge_role
from podoverlay.merge.leaves import Leaves, leaves_of
from podoverlay.merge.role import Role, main_container
from podoverlay.overlay.content import Layer
from podoverlay.overlay.paths import Path
from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.schema.equality import same
from podoverlay.schema.node import UNKNOWN, PodSchema
from podoverlay.schema.rules import ListRule
from podoverlay.tree import ABSENT, Json, dig

_NOTHING = (ABSENT, UNKNOWN)


@dataclass(frozen=True)
class Conflict:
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


def field_changes(role: Role, reaches: Sequence[Reach], schema: PodSchema) -> list[FieldChange]:
    stages = [leaves_of(role.template, role, schema)] + [
        leaves_of(merge_role(role, reaches[:count], schema).template, role, schema)
        for count in range(1, len(reaches) + 1)
    ]
    wishes = _wishes_by_strength(role, reaches, schema)
    final = merge_role(role, reaches, schema).template
    lost = list(conflicts(role, reaches, final, schema))
    changes = []
    for path in stages[0] | stages[-1]:
        if not _differ(stages[0], stages[-1], path):
            continue
        last = max(n for n in range(len(reaches)) if _differ(stages[n], stages[n + 1], path))
        # A stronger overlay that asks for the same value changes nothing, yet it is the cause.
        agreeing = (
            layer.id
            for layer, wish in wishes
            if path in wish and not _differ(wish, stages[-1], path)
        )
        overlay = next(agreeing, reaches[last][0].id)
        losers = dict.fromkeys(
            conflict.loser
            for conflict in lost
            if conflict.path == path[: len(conflict.path)] and conflict.loser != overlay
        )
        old, new = stages[0].get(path, _NOTHING)[0], stages[-1].get(path, _NOTHING)[0]
        changes.append(FieldChange(path, old, new, overlay, tuple(losers)))
    return changes


def conflicts(
    role: Role, reaches: Sequence[Reach], merged: Json, schema: PodSchema
) -> Iterator[Conflict]:
    if len(reaches) < 2:
        return
    wishes = _wishes_by_strength(role, reaches, schema)
    final: Leaves | None = None
    for position, (loser, wish) in enumerate(wishes):
        for path, (_, node) in wish.items():
            for winner, stronger in wishes[:position]:
                if path not in stronger or not _differ(wish, stronger, path):
                    continue
                if node.list_rule is ListRule.NARROW and winner.content.overrides:
                    continue
                final = final or leaves_of(merged, role, schema, choices=True)
                # Two Defaults that both yield to the workload have no quarrel.
                if not _differ(stronger, final, path):
                    yield Conflict(path, winner.id, loser.id)
                    break
    for remover, patches in reaches:
        if any(patch.remove for patch in patches):
            others = [reach for reach in reaches if reach[0] is not remover]
            without = leaves_of(merge_role(role, others, schema).template, role, schema)
            removed = without.keys() - leaves_of(merged, role, schema).keys()
            for loser, wish in wishes:
                if loser.strength < remover.strength:
                    yield from (Conflict(p, remover.id, loser.id) for p in wish if p in removed)


def yielded_to_workload(
    role: Role, reaches: Sequence[Reach], schema: PodSchema
) -> Iterator[tuple[str, Path]]:
    """Each Default that wanted another value than the workload has, with the field."""
    own = leaves_of(role.template, role, schema, choices=True)
    for layer, wish in _wishes_by_strength(role, reaches, schema):
        if not layer.content.overrides:
            yield from (
                (layer.id, path) for path in wish if path in own and _differ(wish, own, path)
            )


def _differ(left: Leaves, right: Leaves, path: Path) -> bool:
    if path not in left or path not in right:
        return path in left or path in right
    return not same(left[path][0], right[path][0], left[path][1])


def _wishes_by_strength(
    role: Role, reaches: Sequence[Reach], schema: PodSchema
) -> list[tuple[Layer, Leaves]]:
    wishes = []
    for layer, patches in sorted(reaches, key=lambda reach: reach[0].strength, reverse=True):
        wish: Leaves = {}
        for patch in patches:
            main = main_container(role.template, role.main)
            templates = [patch.template] + [
                {"spec": {key: [{**fragment_for(part, role, own, key), "name": own.get("name")}]}}
                for part in (patch.all_containers, patch.main_container)
                for key in CONTAINER_LISTS
                for own in dig(role.template, "spec", key) or ()
                if part and (part is patch.all_containers or own is main)
            ]
            for template in templates:
                wish |= leaves_of(template, role, schema, choices=True)
        wishes.append((layer, wish))
    return wishes
