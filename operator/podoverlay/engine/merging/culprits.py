"""Finds the overlays that a fault in a merged template comes from, and the place in each."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from podoverlay.engine.context import Context
from podoverlay.engine.merging.budget import NO_ROOM, rank
from podoverlay.errors import format_location
from podoverlay.merge.faults import TemplateFault
from podoverlay.merge.leaves import step_to
from podoverlay.merge.target import Target, containers_of
from podoverlay.schema.node import FREE, Node, PodSchema
from podoverlay.schema.validity.checks import FaultKind
from podoverlay.spec.content import OverlayContent
from podoverlay.spec.patch import Patch
from podoverlay.spec.paths import FIELD_PARTS, Exactly, Path, format_path
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import Location, dig

# Each trial merges one target again.
_TRIALS = 48
# Up to this many overlays, each is tried among all the others. That costs their number squared.
FEW = 8

_FaultsWith = Callable[[Sequence[OverlayVersion]], set[TemplateFault]]


def find_culprits(
    target: Target,
    suspects: Mapping[OverlayVersion, tuple[Patch, ...]],
    faults: set[TemplateFault],
    faults_with: _FaultsWith,
    context: Context,
) -> list[tuple[OverlayVersion, str]]:
    """Returns at least one overlay to leave out, each with the reason in words. If overlays break a
    pod only together, it is the one that yields first. `faults_with` merges the target with
    some."""
    schema = context.schema

    def blamed(
        culprit: OverlayVersion, others: Sequence[OverlayVersion], fault: TemplateFault
    ) -> tuple[OverlayVersion, str]:
        def breaks(smaller: OverlayVersion) -> bool:
            return _shows(fault, faults_with([*others, smaller]))

        cause = f"on {target.key}, {fault}"
        if fault.kind is FaultKind.EXPRESSION_FAILED:
            if fault.place == culprit.id:
                return culprit, fault.message
            cause = f"it would make overlay {fault.place} fail: {fault.message}"
        place = _place_in_overlay(culprit, schema, breaks) if len(others) < FEW else ""
        return culprit, cause + (f" (from its {place})" if place else "")

    if len(suspects) > FEW:
        alone = ((each, faults_with([each]) & faults) for each in suspects)
        if found := [blamed(each, (), min(own, key=str)) for each, own in alone if own]:
            return found

    fault = min(faults, key=str)

    def blame_order(version: OverlayVersion) -> tuple[object, ...]:
        """Returns a sort key. One that only adds the container which another breaks goes last, but
        no tenant's overlay outlasts a cluster Override for that."""
        if fault.kind is FaultKind.OVER_LIMIT or fault.message in NO_ROOM:
            return rank(version)
        added = (c for patch in suspects[version] for c in containers_of(patch.template))
        adds = any(container.get("image") for container in added)
        only_adds = adds and fault.kind is not FaultKind.NAME_TAKEN
        is_a_rule = version.cluster_wide and version.content.overrides
        return is_a_rule, only_adds, _yielding_order(version, context)

    culprit, others = _first_to_go(sorted(suspects, key=blame_order), fault, faults_with)
    if context.is_required(culprit.id):
        # Rather than have the workload refused, a weaker one goes even if it only adds.
        ordered = sorted(suspects, key=lambda version: _yielding_order(version, context))
        culprit, others = _first_to_go(ordered, fault, faults_with)
    return [blamed(culprit, others, fault)]


def _first_to_go(
    ordered: list[OverlayVersion], fault: TemplateFault, faults_with: _FaultsWith
) -> tuple[OverlayVersion, list[OverlayVersion]]:
    """Returns the culprit, and the others beside which it causes the fault."""
    for at, suspect in enumerate(ordered if len(ordered) <= FEW else ()):
        others = [other for other in ordered if other is not suspect]
        if not _shows(fault, faults_with(others)):
            if at == 0 or _shows(fault, faults_with(ordered[at:])):
                return suspect, others
            # Several that yield before it would each cause the fault.
            break
    # The first that takes the fault along, when they are left out one after the other.
    positions = range(len(ordered) - 1)
    at = bisect_left(
        positions, True, key=lambda n: not _shows(fault, faults_with(ordered[n + 1 :]))
    )
    return ordered[at], ordered[at + 1 :]


def weakest_until_sound(
    target: Target, suspects: Sequence[OverlayVersion], faults_with: _FaultsWith, context: Context
) -> list[tuple[OverlayVersion, str]]:
    """Returns the weakest overlays without which the target is sound, where there are too many
    faults to find the cause of each."""
    ordered = sorted(suspects, key=lambda version: _yielding_order(version, context))
    positions = range(len(ordered) - 1)
    last = bisect_left(positions, True, key=lambda n: not faults_with(ordered[n + 1 :]))
    why = f"on {target.key}, too many overlays clash, so those of lowest precedence are left out"
    return [(version, why) for version in ordered[: last + 1]]


def _yielding_order(version: OverlayVersion, context: Context) -> tuple[object, ...]:
    """Returns a sort key that puts the weakest first. A required overlay outlasts the others of its
    level, but a tenant can't push out a cluster Override with one."""
    required, (level, *rest) = context.is_required(version.id), version.strength
    return required and version.cluster_wide, level, required, rest


def _shows(fault: TemplateFault, found: set[TemplateFault]) -> bool:
    """Returns whether the fault is among those found. A merge that stopped early may have had
    the fault too."""
    if fault.kind is FaultKind.EXPRESSION_FAILED:
        return any((each.kind, each.place) == (fault.kind, fault.place) for each in found)
    stops = (FaultKind.OVER_LIMIT, FaultKind.EXPRESSION_FAILED)
    return fault in found or any(each.kind in stops for each in found)


def _place_in_overlay(
    version: OverlayVersion, schema: PodSchema, breaks: Callable[[OverlayVersion], bool]
) -> str:
    """Returns the innermost part without which the overlay does no harm, as far as it can be
    found."""
    content, container = version.content, schema.container
    patches = content.body["patches"]
    parts = {"template": schema.template, "allContainers": container, "mainContainer": container}
    patch = Node("object", fields={**parts, "remove": Node("list")})
    patch.fields |= dict.fromkeys(FIELD_PARTS, FREE)
    trials = iter(range(_TRIALS))

    def is_the_cause(location: Location) -> bool:
        body = {**content.body, "patches": _without(patches, location)}
        return next(trials, None) is not None and not breaks(
            replace(version, content=OverlayContent(body))
        )

    indices = range(len(patches))
    index = 0 if len(patches) == 1 else next((i for i in indices if is_the_cause((i,))), None)
    if index is None:
        return ""
    location: Location = (index,)
    path: Path = ()
    node = patch
    while found := next(
        (c for c in _children(dig(patches, *location), node) if is_the_cause((*location, c[0]))),
        None,
    ):
        location, path, node = (*location, found[0]), (*path, *found[1]), found[2]
    start = format_location(content.locations[index]) if content.locations else ""
    return f"{start}.{format_path(path)}".strip(".")


def _children(value: Any, node: Node) -> Iterator[tuple[str | int, Path, Node]]:
    # Text in the place of a list, an entry or a map is a reference, which is blamed whole.
    if isinstance(value, str):
        return
    if node.kind == "list" and (node.keys or not node.element):
        for index, entry in enumerate(value):
            is_keyed = node.keys and isinstance(entry, dict)
            step = step_to(entry, node) if is_keyed else Exactly(str(index))
            # An entry is blamed whole, unless it is a container.
            yield index, (step,), node.item if node.item.type_name == "Container" else Node("any")
    elif node.kind in ("object", "map"):
        for key in value:
            # Without these the whole container goes, which mends any fault in it.
            optional = key not in node.required or node.type_name == "PodSpec"
            if optional and (node.kind == "map" or key in node.fields):
                yield key, (key,), node.child(key)


def _without(value: Any, location: Location) -> Any:
    step, rest = location[0], location[1:]
    copy = value.copy()
    if rest and (inner := _without(value[step], rest)):
        copy[step] = inner
    else:
        del copy[step]
    return copy
