"""Finds maps where lists belong, and the like, in a workload's own template."""

from collections.abc import Iterator
from typing import Any

from podoverlay.errors import Problem, type_of
from podoverlay.schema.node import Node
from podoverlay.tree import Location


def shape_problems(value: Any, node: Node, location: Location) -> Iterator[Problem]:
    """Yields the places where a value has the wrong shape. Unknown fields and the types of scalars
    are the API server's business."""
    if node.kind == "any":
        return
    if node.kind in ("object", "map"):
        if not isinstance(value, dict):
            yield Problem(location, f"expected a map, got {type_of(value)}")
            return
        for key, item in value.items():
            if item is not None:
                yield from shape_problems(item, node.child(key), (*location, key))
    elif node.kind == "list":
        if not isinstance(value, list):
            yield Problem(location, f"expected a list, got {type_of(value)}")
            return
        for index, entry in enumerate(value):
            yield from shape_problems(entry, node.item, (*location, index))
    elif isinstance(value, dict | list):
        yield Problem(location, f"expected a single value, got {type_of(value)}")
