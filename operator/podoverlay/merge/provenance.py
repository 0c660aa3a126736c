"""Which overlay set each field, and which overlays wanted something else there."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from podoverlay.merge.added import MatchedPatches, added_containers
from podoverlay.merge.container_patching import fragment_for
from podoverlay.merge.draft import FieldConflict
from podoverlay.merge.env import extends_itself
from podoverlay.merge.leaves import Leaves, differ_at, leaves_of
from podoverlay.merge.patching import merge_target
from podoverlay.merge.target import POD_TEMPLATE, Target, main_container
from podoverlay.schema.containers import containers_in
from podoverlay.schema.node import PodSchema
from podoverlay.schema.rules import ListRule
from podoverlay.spec.patch import Patch
from podoverlay.spec.paths import Path
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import ABSENT, Json


@dataclass(frozen=True)
class FieldChange:
    """One field that overlays changed."""

    path: Path
    # ABSENT where the field was added, or removed.
    old: Any
    new: Any
    overlay: str
    losers: tuple[str, ...]
    # The values of weaker overlays that it was built on, the first one first.
    built_on: tuple[tuple[str, Any], ...]


class Provenance:
    """Answers for one merged target. What overlays ask for is read off their patches; only what
    follows from a removal or a finishing rule is found by merging again."""

    def __init__(
        self,
        target: Target,
        matches: Sequence[MatchedPatches],
        merged: Json,
        schema: PodSchema,
        checkpoint: Callable[[], None] = lambda: None,
    ) -> None:
        self._target, self._matches, self._merged = target, matches, merged
        self._schema, self._checkpoint = schema, checkpoint
        # The leaves after so many overlays.
        self._stages: dict[int, Leaves] = {}
        self._added = added_containers(target, matches)
        self._positions = {match.version: at for at, match in enumerate(matches)}
        # By field, what each overlay asks for there, strongest first.
        self._wishes: dict[Path, list[tuple[OverlayVersion, Leaves]]] = {}
        for version, patches in sorted(matches, key=lambda m: m.version.strength, reverse=True):
            checkpoint()
            wish = self._wish(version, patches)
            for path in wish:
                self._wishes.setdefault(path, []).append((version, wish))

    def setter(self, path: Path, count: int | None = None) -> OverlayVersion | None:
        """Returns the overlay that gave a field its merged value, or took it out. With a `count`,
        that is the value after so many overlays."""
        count = len(self._matches) if count is None else count
        # A stronger overlay that asks for the same value changes nothing, yet it is the cause.
        for version, wish in self._wishes.get(path, ()):
            is_there = self._positions[version] < count and path in self._stage(count)
            if is_there and not differ_at(wish, self._stage(count), path):
                return version
        if not _differ(self._stage(0), self._stage(count), path):
            return None
        if path not in self._stage(count) and (remover := self._remover(path)):
            return remover
        last = next(n for n in reversed(range(count)) if self._changes_at(n, path))
        return self._matches[last].version

    def asking_for(self, path: Path) -> list[OverlayVersion]:
        """Returns the overlays whose patches name a field, whether or not they got their way."""
        return [version for version, _ in self._wishes.get(path, ())]

    def changes(self) -> list[FieldChange]:
        first, final = self._stage(0), self._stage(len(self._matches))
        losers: dict[Path, list[str]] = {}
        for conflict in self.conflicts():
            losers.setdefault(conflict.path, []).append(conflict.loser)
        changes = []
        for path in first | final:
            if _differ(first, final, path) and (version := self.setter(path)):
                above = (each for n in range(len(path)) for each in losers.get(path[: n + 1], ()))
                lost = tuple(each for each in dict.fromkeys(above) if each != version.id)
                old, new = (side[path][0] if path in side else ABSENT for side in (first, final))
                changes.append(
                    FieldChange(path, old, new, version.id, lost, self._bases(version, path))
                )
        return changes

    def _bases(self, version: OverlayVersion, path: Path) -> tuple[tuple[str, Any], ...]:
        """Returns the chain of other overlays' values that an overlay built a field on."""
        bases: list[tuple[str, Any]] = []
        while self._builds_on(version, path) and path in self._stage(
            at := self._positions[version]
        ):
            if not (base := self.setter(path, at)):
                break
            bases.insert(0, (base.id, self._stage(at)[path][0]))
            version = base
        return tuple(bases)

    def _builds_on(self, version: OverlayVersion, path: Path) -> bool:
        """Returns whether it makes a field's value of the one that it finds there."""
        wishes = (wish[path] for asker, wish in self._wishes.get(path, ()) if asker is version)
        if any(node.type_name == "EnvVar" and extends_itself(value) for value, node in wishes):
            return True
        return version.content.builds_on(self._matches[self._positions[version]].patches, path)

    def conflicts(self) -> Iterator[FieldConflict]:
        if len(self._matches) < 2:
            return
        final = leaves_of(self._merged, self._target, self._schema, choices=True)
        for path, wishes in self._wishes.items():
            if path not in final:
                remover = self._remover(path)
                for version, _ in wishes:
                    if remover and version.strength < remover.strength:
                        yield FieldConflict(path, remover.id, version.id)
                continue
            # Two Defaults that both yield to the workload have no quarrel.
            narrows, winner, result = final[path][1].list_rule is ListRule.NARROW, None, final
            for version, wish in wishes if len(wishes) > 1 else ():
                if winner and differ_at(wish, result, path):
                    yield FieldConflict(path, winner.id, version.id)
                elif not winner and self._builds_on(version, path):
                    # The weaker ones are judged by the value that it found.
                    result = self._stage(self._positions[version])
                elif not winner and not differ_at(wish, result, path):
                    winner = None if narrows and version.content.overrides else version

    def yielded(self) -> Iterator[tuple[str, Path]]:
        """Yields each Default that wanted another value than the workload has, with the field."""
        own = leaves_of(self._target.value, self._target, self._schema, choices=True)
        final = leaves_of(self._merged, self._target, self._schema, choices=True)
        for path, wishes in self._wishes.items():
            # What Kubernetes had filled in is not the workload's own, and may have given way.
            for version, wish in wishes if path in own and not _differ(own, final, path) else ():
                if not version.content.overrides and differ_at(wish, own, path):
                    yield version.id, path

    def _remover(self, path: Path) -> OverlayVersion | None:
        for n, (version, patches) in reversed(list(enumerate(self._matches))):
            removes = any(patch.remove or patch.resets for patch in patches)
            if removes and path in self._stage(n) and path not in self._stage(n + 1):
                return version
        return None

    def _changes_at(self, position: int, path: Path) -> bool:
        return _differ(self._stage(position), self._stage(position + 1), path)

    def _stage(self, count: int) -> Leaves:
        if count not in self._stages:
            value, some = self._merged, self._matches[:count]
            if count < len(self._matches):
                value = merge_target(self._target, some, self._schema, (), self._checkpoint).value
            self._stages[count] = leaves_of(value, self._target, self._schema)
        return self._stages[count]

    def _wish(self, version: OverlayVersion, patches: tuple[Patch, ...]) -> Leaves:
        wish: Leaves = {}
        for patch in patches:
            for value in self._as_values(version, patch):
                wish |= leaves_of(value, self._target, self._schema, choices=True)
        return wish

    def _as_values(self, version: OverlayVersion, patch: Patch) -> Iterator[Json]:
        """Yields each part of a patch, where it would stand in the target."""
        target = self._target
        if target.fields:
            yield from target.fields.parts_of(patch)
            return
        if target.shape is not POD_TEMPLATE:
            yield fragment_for(patch.main_container, target, target.value, "containers")
            return
        yield patch.template
        aims = [
            (part, at[0], container)
            for at, container in containers_in(target.value.get("spec") or {})
            if (part := patch.for_container(container.get("name")))
        ]
        aims += (
            (part, added.container_list, added.as_added)
            for name, added in self._added.items()
            if added.is_reached_by(version) and (part := patch.for_container(name))
        )
        if patch.main_container and (main := main_container(target.value, target.main)):
            aims.append((patch.main_container, "containers", main))
        for part, key, own in aims:
            named = {**fragment_for(part, target, own, str(key)), "name": own.get("name")}
            yield {"spec": {key: [named]}}


def _differ(left: Leaves, right: Leaves, path: Path) -> bool:
    """Returns whether a path differs. Unlike `differ_at`, it counts a `false` that was added as a
    change."""
    return (path in left) != (path in right) or differ_at(left, right, path)
