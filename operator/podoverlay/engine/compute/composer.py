"""Works out an overlay's patches beside the others. An Override's expressions see a pod as the
weaker overlays left it, and `allContainers` is worked out for the containers that others add.

Each overlay is first worked out on the original, once for a request. That stands for most, as few
read a field that a weaker one writes.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from podoverlay.engine.compute.evaluate import ComputationFailed
from podoverlay.engine.compute.inputs import RoleInputs
from podoverlay.engine.compute.patches import Computation
from podoverlay.engine.context import Context
from podoverlay.engine.select.match import patches_for
from podoverlay.merge.added import MatchedPatches, added_containers
from podoverlay.merge.patching import merge_target
from podoverlay.merge.target import Target
from podoverlay.spec.footprint import ANY_FIELD, CONTAINERS, Footprint, overlap
from podoverlay.spec.patch import Patch
from podoverlay.spec.version import OverlayVersion

# What is read of a role can be as large as the role.
_ROLES_KEPT = 16
ALL_READS, CONDITIONS_READ = attrgetter("content.reads"), attrgetter("content.conditions_read")

# For a target's key, the overlays that may reach it in merging order, with their patches as they
# are on the original.
Offered = Callable[[str], Sequence[MatchedPatches]]


class Reach(NamedTuple):
    """One overlay on the original."""

    # By target, the patches that reach it. Or why they can't be worked out.
    patches: dict[str, tuple[Patch, ...]]
    failure: str = ""
    computation: Computation | None = None


class CompositionFailed(Exception):
    """An overlay's expressions fail beside the others."""

    def __init__(self, version: OverlayVersion, cause: str) -> None:
        super().__init__(cause)
        self.version = version


def sees(version: OverlayVersion, other: OverlayVersion, reads: Footprint | None = None) -> bool:
    """Returns whether an overlay's expressions, or those with these reads, may see what another
    has written."""
    is_weaker = other.strength < version.strength and other.id != version.id
    return is_weaker and overlap(reads or version.content.reads, other.content.writes)


def seeing_others(
    versions: Collection[OverlayVersion], reads_of: Callable[[OverlayVersion], Footprint]
) -> Iterator[OverlayVersion]:
    """Yields those that may see what a weaker one has written, by these of their reads."""
    if not any(map(reads_of, versions)):
        return
    written: Footprint = frozenset()
    for version in sorted(versions, key=attrgetter("strength")):
        if overlap(reads := reads_of(version), written) and any(
            sees(version, other, reads) for other in versions
        ):
            yield version
        written |= version.content.writes


def depending(versions: Iterable[OverlayVersion]) -> set[OverlayVersion]:
    """Returns those whose patches may be other beside the rest than on the original."""
    versions = list(versions)
    adders = [it for it in versions if not it.content.writes.isdisjoint((CONTAINERS, ANY_FIELD))]
    pickers = (it for it in versions if adders and it.content.picks_containers)
    return {
        *seeing_others(versions, ALL_READS),
        *(it for it in pickers if any(other.id != it.id for other in adders)),
    }


def inputs_beside(
    version: OverlayVersion, target: Target, matches: Sequence[MatchedPatches], context: Context
) -> RoleInputs:
    """Returns what an overlay sees of a target that these reach. Raises OverLimit."""
    weaker, merged = [it for it in matches if sees(version, it.version)], None
    if weaker:
        merged = merge_target(target, weaker, context.schema, (), context.checkpoint).value
    return RoleInputs(target, context.schema, merged, added_containers(target, matches))


class Composer:
    """Serves one run on one workload."""

    def __init__(self, targets: Iterable[Target], context: Context) -> None:
        self._targets, self._context = targets, context
        self._reaches: dict[object, Reach] = {}
        self._inputs: dict[Target, RoleInputs] = {}
        self._composed: dict[tuple[object, ...], list[MatchedPatches]] = {}

    def reach(self, version: OverlayVersion, only: Iterable[Target] | None = None) -> Reach:
        """Returns the overlay on the original. A version that serves one trial needs `only` the
        targets of that."""
        # No two overlays share their content, so that also says whose it is.
        likeness = version.content, version.inputs, version.only_roles
        if (known := self._reaches.get(likeness)) is None:
            self._context.checkpoint()
            known = self._reaches[likeness] = self._on_the_original(version, only or self._targets)
        return known

    def may_reach(self, version: OverlayVersion) -> Iterator[str]:
        """Yields the targets that it would reach if all of its conditions held."""
        return (it.key for it in self._targets if patches_for(version, it, self._context.owner))

    def renew_budgets(self) -> None:
        """Each pass over the targets may cost an overlay as much as the first."""
        for reach in self._reaches.values():
            if reach.computation:
                reach.computation.renew_budget()

    def composed(self, target: Target, offered: Offered) -> list[MatchedPatches]:
        """Returns the overlays that reach a target beside each other, with their patches. Raises
        CompositionFailed and OverLimit."""
        matches = offered(target.key)
        if target.fields:
            found = (self._for_fields(it, target, offered) for it in matches)
            return [it for it in found if it.patches]
        if (known := self._composed.get(key := (target, *matches))) is None:
            known = self._composed[key] = self._in_turn(target, matches)
        return known

    def _on_the_original(self, version: OverlayVersion, targets: Iterable[Target]) -> Reach:
        if not version.content.is_computed:
            owner = self._context.owner
            return Reach(
                {it.key: some for it in targets if (some := patches_for(version, it, owner))}
            )
        computation, inputs = Computation(version, self._context), self._original
        try:
            found = {it.key: some for it in targets if (some := computation.patches(it, inputs))}
            return Reach(found, "", computation)
        except ComputationFailed as error:
            return Reach({}, str(error), computation)

    def _original(self, target: Target) -> RoleInputs:
        inputs = self._inputs.get(target) or RoleInputs(target, self._context.schema)
        if len(self._inputs) < _ROLES_KEPT:
            self._inputs[target] = inputs
        return inputs

    def _in_turn(self, target: Target, offered: Sequence[MatchedPatches]) -> list[MatchedPatches]:
        done: list[MatchedPatches] = []
        # By position in `done`, how many added containers each has been worked out for.
        counts: dict[int, int] = {}

        def beside_the_others(version: OverlayVersion) -> MatchedPatches:
            return self._again(version, target, lambda _: done)

        def catch_up() -> int:
            count = len(added_containers(target, done))
            for at, (version, patches) in enumerate(done if count else ()):
                if counts.get(at, 0) < count and any(it.picks_containers for it in patches):
                    done[at], counts[at] = beside_the_others(version), count
            return count

        for match in offered:
            version = match.version
            if version.content.reads and (
                any(it.patches and sees(version, it.version) for it in done)
                or self.reach(version).failure
            ):
                counts[len(done)] = catch_up()
                match = beside_the_others(version)
            done.append(match)
        catch_up()
        return [it for it in done if it.patches]

    def _for_fields(
        self, match: MatchedPatches, target: Target, offered: Offered
    ) -> MatchedPatches:
        if not match.version.content.reads:
            return match
        return self._again(match.version, target, lambda pod: self.composed(pod, offered))

    def _again(
        self,
        version: OverlayVersion,
        target: Target,
        matches_on: Callable[[Target], Sequence[MatchedPatches]],
    ) -> MatchedPatches:
        def inputs_of(pod: Target) -> RoleInputs:
            return inputs_beside(version, pod, matches_on(pod), self._context)

        computation = self.reach(version).computation
        assert computation
        try:
            return MatchedPatches(version, computation.patches(target, inputs_of))
        except ComputationFailed as error:
            raise CompositionFailed(version, str(error)) from None
