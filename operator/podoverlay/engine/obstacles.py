"""The obstacles that overlays bring to a workload's pods, and which overlay brings each."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from podoverlay.engine.context import Context
from podoverlay.engine.merging.merged import MergedWorkload
from podoverlay.errors import abridge
from podoverlay.kinds.workload import Workload
from podoverlay.merge.patching import merge_target
from podoverlay.merge.target import POD_TEMPLATE, WORKLOAD_KEY, Target
from podoverlay.scheduling.obstacles import POOL_AT_ZERO, UNKNOWN_SURROUNDINGS, Obstacle
from podoverlay.tree import ABSENT, Json, with_value

# Finding the overlay takes more merges, so a workload's warnings name only so many obstacles.
_MOST_WARNINGS = 5


def pod_spec(workload: Workload, role: Target, template: Json | None = None) -> Json:
    """Returns the spec of a role's pods, with what its controller adds to the template."""
    spec, rules = (role.value if template is None else template).get("spec") or {}, role.rules
    for key, added in (
        ("containers", rules.added_containers),
        ("initContainers", rules.added_init_containers),
    ):
        if added:
            spec = spec | {key: [*(spec.get(key) or ()), *added]}
    if "serviceAccount" in spec and workload.kind.is_native:
        # The API server's copy of serviceAccountName would pass for the author's.
        spec = with_value(spec, "serviceAccount", ABSENT)
    for key in rules.inherited_fields:
        spec = spec | {key: spec.get(key) or workload.obj["spec"][key]}
    return spec


def added_obstacles(
    original: Workload,
    before: Mapping[str, Json],
    after: Mapping[str, Json],
    changed: Collection[str],
    context: Context,
) -> Iterator[tuple[str, Obstacle]]:
    """Yields by role what its pods would newly meet, if the targets went from one set of values to
    the other. Those that a set lacks are as in `original`."""
    if context.surroundings is UNKNOWN_SURROUNDINGS:
        return
    old, new, site = _Pods(original, before), _Pods(original, after), context.site
    for key in _roles_made_from(changed, original):
        context.checkpoint()
        if site.has_obstacles(spec := new.spec(key)):
            is_queued = original.has_a_queue or new.workload.has_a_queue
            yield from ((key, it) for it in site.added_obstacles(old.spec(key), spec, is_queued))


class Blame:
    """Tells which overlays a role's obstacle comes from, by merging the role without them."""

    def __init__(self, merged: MergedWorkload, role: str, context: Context) -> None:
        self._merged, self._role, self._context = merged, role, context
        self._parts = [
            each
            for key, each in merged.targets.items()
            if role in (key, each.target.rules.joins) or key == WORKLOAD_KEY
        ]
        self._overlays = frozenset(it.version.id for each in self._parts for it in each.matches)
        self._specs: dict[frozenset[str], Json] = {}
        values = {it.target.key: it.value for it in self._parts}
        self.spec = _Pods(merged.original, values).spec(role)

    def culprits(self, obstacle: Obstacle) -> dict[str, Json]:
        """Returns each, with the spec that lacks both it and the obstacle. Empty if the obstacle is
        the author's, or is no longer in the template."""
        if not obstacle.is_in(self.spec):
            return {}
        without = self.without_each()
        if found := {k: spec for k, spec in without.items() if not obstacle.is_in(spec)}:
            return found
        # Several would each bring it alone.
        if obstacle.is_in(authors := self._with(frozenset())):
            return {}
        return {it: authors for it in without if obstacle.is_in(self._with(frozenset([it])))}

    def without_each(self) -> dict[str, Json]:
        """Returns by overlay the spec that the others would give."""
        return {it: self._with(self._overlays - {it}) for it in sorted(self._overlays)}

    def _with(self, overlays: frozenset[str]) -> Json:
        if overlays not in self._specs:
            schema, checkpoint, values = self._context.schema, self._context.checkpoint, {}
            for each in self._parts:
                matches = [it for it in each.matches if it.version.id in overlays]
                draft = merge_target(each.target, matches, schema, (), checkpoint)
                values[each.target.key] = draft.value
            self._specs[overlays] = _Pods(self._merged.original, values).spec(self._role)
        return self._specs[overlays]


class BlamedObstacle(NamedTuple):
    """An obstacle, the roles that meet it, and the overlays that bring it."""

    obstacle: Obstacle
    roles: list[str]
    overlays: list[str]

    @property
    def place(self) -> str:
        who = f"overlay {abridge(self.overlays)}" if self.overlays else "overlays"
        return f"{who} on {abridge(self.roles)}"

    def __str__(self) -> str:
        doubt = f"; {POOL_AT_ZERO}" * self.obstacle.is_of_nodes
        return f"{self.place}: its pods can't start yet, for {self.obstacle}{doubt}"


def blamed(
    merged: MergedWorkload, met: Iterable[tuple[str, Obstacle]], context: Context
) -> Iterator[BlamedObstacle]:
    """Yields each of the obstacles that these roles meet once."""
    roles: dict[str, tuple[Obstacle, list[str]]] = {}
    for key, obstacle in met:
        roles.setdefault(str(obstacle), (obstacle, []))[1].append(key)
    for obstacle, some in list(roles.values())[:_MOST_WARNINGS]:
        yield BlamedObstacle(obstacle, some, [*Blame(merged, some[0], context).culprits(obstacle)])


def obstacles_brought(
    merged: MergedWorkload, keys: Collection[str], context: Context
) -> Iterator[BlamedObstacle]:
    """Yields the obstacles that overlays bring to these targets."""
    values = merged.values()
    changed = [key for key in values if key in keys]
    return blamed(merged, added_obstacles(merged.original, {}, values, changed, context), context)


class _Pods:
    """A workload's pods, when some of its targets have other values."""

    def __init__(self, workload: Workload, values: Mapping[str, Json]) -> None:
        # Only a target that is no template changes what the controller adds.
        if any(workload.targets[key].shape is not POD_TEMPLATE for key in values):
            workload, values = workload.with_targets(values), {}
        self.workload, self._values = workload, values

    def spec(self, role: str) -> Json:
        return pod_spec(self.workload, self.workload.targets[role], self._values.get(role))


def _roles_made_from(keys: Collection[str], workload: Workload) -> Iterable[str]:
    targets = workload.targets
    pods = targets if WORKLOAD_KEY in keys else (targets[key].rules.joins or key for key in keys)
    return [
        key for key in dict.fromkeys(pods) if key in targets and targets[key].shape is POD_TEMPLATE
    ]
