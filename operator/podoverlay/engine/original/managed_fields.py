"""Reads from `managedFields` what the manifest of a server-side apply holds.

An entry's `fieldsV1` is a tree with a key `f:NAME` for each field, and `k:{…}` for each entry of a
keyed list. A leaf is a value that the manager owns whole, or else a map that it left empty.
"""

import contextlib
from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

import orjson

from podoverlay.merge.target import Target
from podoverlay.names import RECORD
from podoverlay.schema.node import Node, PodSchema
from podoverlay.schema.rules import ListRule
from podoverlay.tree import Json, dig

_RECORD = ("f:metadata", "f:annotations", f"f:{RECORD}")
# We merge these by name, but Kubernetes replaces them whole.
_WHOLE_LISTS = ("sysctls", "options")


class OwnedFields(NamedTuple):
    """The fields of one manifest."""

    tree: Json

    @property
    def has_a_record(self) -> bool:
        return dig(self.tree, *_RECORD) is not None

    def without(self, others: Iterable[Json]) -> "OwnedFields":
        return OwnedFields(reduce(_without, others, self.tree))

    def part_of(self, value: Json, target: Target, obj: Json, schema: PodSchema) -> Json | None:
        """Returns what the manifest holds of a value at the place that a target has in `obj`. That
        is `value` itself in a list that is owned whole, and None if it holds nothing."""
        fields: Any = self.tree
        for step in target.location:
            obj = obj[step] if isinstance(step, int) else obj.get(step) or {}  # type: ignore[index]
            if isinstance(step, int) and fields == {}:
                return value
            fields = (
                _entry_fields(fields, obj) if isinstance(step, int) else fields.get(f"f:{step}")
            )
            if not isinstance(fields, dict):
                return None
        # In a CRD that keys no list, a leaf is never a list that the manifest left null.
        has_keys = bool(dig(fields, "f:spec", "f:containers"))
        return _owned(value, fields, target.node(schema), "", has_keys)


def apply_entry(obj: Json, manager: str) -> Json | None:
    """Returns a manager's entry for its server-side applies of the object itself."""
    wanted = manager, "Apply", None
    return next((it for it in _entries(obj) if _identity(it) == wanted), None)


def applied_fields(new: Json, old: Json, manager: str) -> tuple[OwnedFields, OwnedFields] | None:
    """Returns the fields of this request's manifest, and those of the manifest before that no other
    manager keeps. Returns None if the request is no server-side apply."""
    if not (entry := apply_entry(new, manager)):
        return None
    earlier = apply_entry(old, manager) or {}
    others, were = (
        {_identity(it): it for it in _entries(obj) if it is not own}
        for obj, own in ((new, entry), (old, earlier))
    )
    # A tool may also send plain updates under the same name, or edit `managedFields` itself.
    update = manager, "Update", None
    if _has_grown(others.get(update, {}), were.get(update, {})):
        return None
    if others.keys() != were.keys() and new.get("spec") == old.get("spec"):
        return None
    before = OwnedFields(_fields(earlier))
    dropped = (
        before if _fields(entry) == before.tree else before.without(map(_fields, others.values()))
    )
    return OwnedFields(_fields(entry)), dropped


def _entries(obj: Json) -> list[Json]:
    return [it for it in dig(obj, "metadata", "managedFields") or () if isinstance(it, dict)]


def _identity(entry: Json) -> tuple[object, ...]:
    return entry.get("manager"), entry.get("operation"), entry.get("subresource")


def _fields(entry: Json) -> Json:
    return fields if isinstance(fields := entry.get("fieldsV1"), dict) else {}


def _has_grown(entry: Json, before: Json) -> bool:
    is_newer = entry and entry.get("time") != before.get("time")
    return bool(is_newer or _without(_fields(entry), _fields(before)))


def _without(fields: Json, other: Json) -> Json:
    left = {}
    for key, inner in fields.items():
        if not isinstance(other.get(key), dict):
            left[key] = inner
        elif isinstance(inner, dict) and (rest := _without(inner, other[key])):
            left[key] = rest
    return left


def _entry_fields(fields: Json, entry: Any) -> Any:
    """A key that the entry lacks is one that has its default, such as a port's protocol."""
    if isinstance(entry, dict) and (by_name := fields.get(f'k:{{"name":"{entry.get("name")}"}}')):
        return by_name
    for text, inner in fields.items() if isinstance(entry, dict) else ():
        if text.startswith("k:") and not text.startswith('k:{"name":'):
            with contextlib.suppress(orjson.JSONDecodeError, AttributeError):
                if all(entry.get(k, v) == v for k, v in orjson.loads(text[2:]).items()):
                    return inner
    return None


def _owned(value: Any, fields: Any, node: Node, name: str, has_keys: bool) -> Any:
    if not isinstance(fields, dict):
        return value
    if isinstance(value, dict):
        if not fields and (name == "nodeSelector" or node.type_name.endswith("Selector")):
            return value
        return {
            key: _owned(item, inner, node.child(key), key, has_keys)
            for key, item in value.items()
            if (inner := fields.get(f"f:{key}")) is not None
        }
    is_keyed = isinstance(value, list) and node.list_rule is ListRule.KEYED
    if not is_keyed or not (fields or (has_keys and name not in _WHOLE_LISTS)):
        return value
    owned = ((entry, _entry_fields(fields, entry)) for entry in value)
    return [
        {key: entry[key] for key in node.keys if key in entry}
        | _owned(entry, inner, node.item, "", has_keys)
        for entry, inner in owned
        if isinstance(inner, dict)
    ]
