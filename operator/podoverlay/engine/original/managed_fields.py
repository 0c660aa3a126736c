"""Reads from `managedFields` what the manifest of a server-side apply holds.

An entry's `fieldsV1` is a tree with a key `f:NAME` for each field, and `k:{…}` for each entry of a
keyed list. A leaf is a value that the manager owns whole, or else a map that it left empty.
"""

import contextlib
from functools import reduce
from typing import Any, NamedTuple

import orjson

from podoverlay.merge.target import Target
from podoverlay.names import RECORD
from podoverlay.schema.node import Node, PodSchema
from podoverlay.schema.rules import ListRule
from podoverlay.sizes import exact_json
from podoverlay.timestamps import timestamp
from podoverlay.tree import Json, Location, dig, with_values

_RECORD = ("f:metadata", "f:annotations", f"f:{RECORD}")
_METADATA = ("labels", "annotations", "finalizers")


class OwnedFields(NamedTuple):
    """The fields of one manifest."""

    tree: Json

    @property
    def has_a_record(self) -> bool:
        return dig(self.tree, *_RECORD) is not None

    def part_of(self, value: Json, target: Target, obj: Json, schema: PodSchema) -> Json | None:
        """Returns what the manifest holds of a value at the place that a target has in `obj`. That
        is `value` itself in a list that is owned whole, and None if it holds nothing."""
        if (path := self._path_to(target, obj)) is None:
            return value
        if not isinstance(fields := dig(self.tree, *path), dict):
            return None
        # In a CRD that keys no list, a leaf is never a list that the manifest left null.
        has_keys = bool(dig(fields, "f:spec", "f:containers"))
        return _owned(value, fields, target.node(schema), "", has_keys)

    def with_part(self, part: Json, target: Target, obj: Json, schema: PodSchema) -> "OwnedFields":
        """Returns these fields, and those of a part of a target."""
        path = self._path_to(target, obj)
        if path is None or not isinstance(fields := dig(self.tree, *path), dict):
            return self
        fields = _with(fields, part, target.node(schema), "")
        return OwnedFields(with_values(self.tree, [(path, fields)]) if path else fields)

    def _path_to(self, target: Target, obj: Any) -> Location | None:
        """Returns None for a target in a list that is owned whole."""
        path: Location = ()
        for step in target.location:
            fields, obj = dig(self.tree, *path), dig(obj, step)
            if isinstance(step, int) and fields == {}:
                return None
            path += (_entry_key(fields, obj) if isinstance(step, int) else f"f:{step}",)
        return path


def apply_entry(obj: Json, manager: str) -> Json | None:
    """Returns a manager's entry for its server-side applies of the object itself."""
    wanted = manager, "Apply", None
    return next((it for it in _entries(obj) if _identity(it) == wanted), None)


def applied_fields(
    new: Json, old: Json, manager: str, now: int | None
) -> tuple[OwnedFields, OwnedFields] | None:
    """Returns the fields of this request's manifest, and all that it replaces: those, and the ones
    of the manifest before that no other manager keeps. Returns None if the request is no
    server-side apply."""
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
    if entry.get("time") == earlier.get("time") and _is_a_removal(new, old, entry, earlier, now):
        return None
    fields, replaced = _fields(entry), _fields(earlier)
    if fields != replaced:
        replaced = _union(reduce(_without, map(_fields, others.values()), replaced), fields)
    return OwnedFields(fields), OwnedFields(replaced)


def _entries(obj: Json) -> list[Json]:
    return [it for it in dig(obj, "metadata", "managedFields") or () if isinstance(it, dict)]


def _identity(entry: Json) -> tuple[object, ...]:
    return entry.get("manager"), entry.get("operation"), entry.get("subresource")


def _fields(entry: Json) -> Json:
    return fields if isinstance(fields := entry.get("fieldsV1"), dict) else {}


def _is_a_removal(new: Json, old: Json, entry: Json, earlier: Json, now: int | None) -> bool:
    """Returns whether a request that left the time of the Apply entry as it was is a patch that
    only removes something. An apply that changes anything sets that time, but in whole seconds."""
    before, after = _stated(old), _stated(new)
    if not (before - after or new.get("spec") != old.get("spec")):
        return False
    if now is not None and str(entry.get("time")) < timestamp(now - 1):
        return True
    keeps_the_spec = new.get("spec") == old.get("spec") and (
        _fields(entry).get("f:spec") == _fields(earlier).get("f:spec")
    )
    return keeps_the_spec and after < before


def _stated(obj: Json) -> set[tuple[str, object]]:
    """Returns an object's labels, annotations and finalizers."""
    parts = ((name, dig(obj, "metadata", name) or ()) for name in _METADATA)
    return {
        (name, it) for name, part in parts for it in (part.items() if type(part) is dict else part)
    }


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


def _union(fields: Any, other: Any) -> Any:
    if not (isinstance(fields, dict) and isinstance(other, dict)):
        return other
    return fields | {key: _union(fields.get(key), inner) for key, inner in other.items()}


def _entry_key(fields: Any, entry: Any) -> str:
    """Returns the key of a list's entry, or an empty one. A key field that the entry lacks has its
    default, as a port's protocol may."""
    if not (isinstance(fields, dict) and isinstance(entry, dict)):
        return ""
    if (by_name := f'k:{{"name":"{entry.get("name")}"}}') in fields:
        return by_name
    for text in (it for it in fields if it.startswith("k:") and not it.startswith('k:{"name":')):
        with contextlib.suppress(orjson.JSONDecodeError, AttributeError):
            if all(entry.get(name, it) == it for name, it in orjson.loads(text[2:]).items()):
                return text
    return ""


def _is_one_value(value: Any, node: Node, name: str) -> bool:
    """Returns whether Kubernetes replaces it whole."""
    if isinstance(value, list):
        return not node.server_keys
    is_atomic = name == "nodeSelector" or node.type_name.endswith(("Selector", "Reference"))
    return is_atomic or not isinstance(value, dict)


def _owned(value: Any, fields: Any, node: Node, name: str, has_keys: bool) -> Any:
    if not isinstance(fields, dict) or not isinstance(value, dict | list):
        return value
    if not fields and (_is_one_value(value, node, name) or (type(value) is list and not has_keys)):
        return value
    if isinstance(value, dict):
        return {
            key: _owned(item, fields[f"f:{key}"], node.child(key), key, has_keys)
            for key, item in value.items()
            if f"f:{key}" in fields
        }
    if node.list_rule is not ListRule.KEYED:
        return value
    return [
        {name: entry[name] for name in node.server_keys if name in entry}
        | _owned(entry, fields[key], node.item, "", has_keys)
        for entry in value
        if (key := _entry_key(fields, entry))
    ]


def _with(fields: Any, value: Any, node: Node, name: str) -> Any:
    """Returns `fields`, which is None for a value that is not owned yet, with all of the value."""
    if not isinstance(fields, dict | None) or _is_one_value(value, node, name):
        return fields or {}
    if isinstance(value, dict):
        inner = ((f"f:{key}", key, item) for key, item in value.items())
        return (fields or {}) | {
            f: _with(dig(fields, f), it, node.child(k), k) for f, k, it in inner
        }
    if fields == {}:
        return fields
    fields = dict(fields or {})
    for entry in value:
        names = {
            name: entry.get(name) or node.item.fields[name].default for name in node.server_keys
        }
        key = _entry_key(fields, entry) or f"k:{exact_json(names).decode()}"
        fields[key] = _with(fields.get(key, {".": {}}), entry, node.item, "")
    return fields


def with_applied_fields(obj: Json, manager: str, fields: OwnedFields) -> Json:
    """Returns `obj` with these as the fields of a manager's server-side apply."""
    own = apply_entry(obj, manager)
    entries = [it | {"fieldsV1": fields.tree} if it is own else it for it in _entries(obj)]
    return with_values(obj, [(("metadata", "managedFields"), entries)])
