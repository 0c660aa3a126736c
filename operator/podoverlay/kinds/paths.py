"""Follows a kind's paths into an object."""

from collections.abc import Iterable, Iterator
from typing import Any

from podoverlay.errors import Problem, type_of
from podoverlay.kinds.kind import FieldPath
from podoverlay.schema.crd import EACH
from podoverlay.tree import Json, Location


def values_at(
    value: Any, path: FieldPath, location: Location = ()
) -> Iterator[tuple[Location, Any]]:
    if not path:
        yield location, value
    elif path[0] == EACH and isinstance(value, list | dict):
        for index, entry in value.items() if isinstance(value, dict) else enumerate(value):
            yield from values_at(entry, path[1:], (*location, index))
    elif isinstance(value, dict) and value.get(path[0]) is not None:
        yield from values_at(value[path[0]], path[1:], (*location, path[0]))


def misshapen(obj: Json, shape: Iterable[tuple[FieldPath, tuple[type, ...]]]) -> list[Problem]:
    """Maps where lists belong, and the like."""
    return [
        Problem(location, f"expected {type_of(expected[0]())}, got {type_of(value)}")
        for path, expected in shape
        for location, value in values_at(obj, path)
        if not isinstance(value, expected)
    ]
