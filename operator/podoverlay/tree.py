"""Helpers for JSON trees. Nothing here changes its input, so trees can share their parts."""

from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]
Location = tuple[str | int, ...]


class _Absent:
    """The type of ABSENT."""

    def __repr__(self) -> str:
        return "ABSENT"

    def __bool__(self) -> bool:
        return False


# No such key, as opposed to a key that holds null.
ABSENT: Any = _Absent()


def dig(tree: Any, *location: str | int) -> Any:
    """Returns the value at a location, or None where the way there is missing."""
    for step in location:
        if type(tree) is dict:
            tree = tree.get(step)
        elif tree and type(step) is int and type(tree) is list and -len(tree) <= step < len(tree):
            tree = tree[step]
        else:
            return None
    return tree


def with_value(tree: Json, key: str, value: Any) -> Json:
    """Returns `tree` with one key set, or dropped if the value is ABSENT."""
    if tree.get(key, ABSENT) is value:
        return tree
    if value is ABSENT:
        return {name: item for name, item in tree.items() if name != key}
    return {**tree, key: value}


def with_values(tree: Json, changes: Iterable[tuple[Location, Any]]) -> Json:
    """Returns `tree` with many locations set or dropped. Each parent is copied once."""
    result = tree
    copies: set[int] = set()
    parent: Any = None
    way: Location = ()
    for location, value in changes:
        # Neighbours often come in a row, and then the way to them is known.
        if location[:-1] != way or result is tree:
            way = location[:-1]
            parent = result = tree.copy() if result is tree else result
            for step in way:
                child = parent.get(step) if isinstance(parent, dict) else parent[step]
                if id(child) not in copies:
                    child = parent[step] = child.copy() if child else {}
                    copies.add(id(child))
                parent = child
        if value is ABSENT:
            parent.pop(location[-1], None)
        else:
            parent[location[-1]] = value
    return result


def with_annotation(obj: Json, key: str, text: str | None) -> Json:
    """Returns `obj` with this annotation, or without it."""
    annotations = annotations_of(obj)
    if annotations.get(key) == text:
        return obj
    annotations = with_value(annotations, key, text or ABSENT)
    return {**obj, "metadata": with_value(obj["metadata"], "annotations", annotations or ABSENT)}


def labels_of(obj: Any) -> dict[str, str]:
    return dig(obj, "metadata", "labels") or {}


def annotations_of(obj: Any) -> dict[str, str]:
    return dig(obj, "metadata", "annotations") or {}


def managers_of_annotation(obj: Json, key: str) -> list[str]:
    """Returns the field managers that own it."""
    return [
        entry.get("manager")
        for entry in dig(obj, "metadata", "managedFields") or ()
        if dig(entry, "fieldsV1", "f:metadata", "f:annotations", f"f:{key}") is not None
    ]


def nests_deeper_than(tree: Any, limit: int) -> bool:
    level = [tree]
    for _ in range(limit):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True
