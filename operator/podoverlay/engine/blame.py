"""Finds the place in an overlay that a fault in a merged template comes from."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from podoverlay.errors import format_location
from podoverlay.merge.leaves import step_to
from podoverlay.schema.node import Node, PodSchema
from podoverlay.spec.content import OverlayContent, OverlayVersion
from podoverlay.spec.paths import Exactly, Path, format_path
from podoverlay.tree import Location, dig

# Each trial merges one role again.
_TRIALS = 48


def place_in_overlay(
    version: OverlayVersion, schema: PodSchema, breaks: Callable[[OverlayVersion], bool]
) -> str:
    """The innermost part without which the overlay does no harm, as far as it can be found."""
    content, container = version.content, schema.container
    patches = content.body["patches"]
    parts = {"template": schema.template, "allContainers": container, "mainContainer": container}
    patch = Node("object", fields={**parts, "remove": Node("list")})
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
    if node.kind == "list" and (node.keys or not node.element):
        for index, entry in enumerate(value):
            step = step_to(entry, node) if node.keys else Exactly(str(index))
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
