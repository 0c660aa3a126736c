"""The lists of a pod template that a CRD keys more narrowly than podoverlay merges them. The API
server refuses a workload in which two entries share such a key, though its pods are valid."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import orjson

from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.schema.node import Node, bundled_schema
from podoverlay.schema.rules import ListRule
from podoverlay.schema.validity.checks import Fault
from podoverlay.tree import Json, Location, dig

# Our key for them in a kind's schema.
LIST_KEYS = "listKeys"
_DEEPEST = 24


class KeyedList(NamedTuple):
    """A list by the fields that lead to it from the template. One with no keys is a set."""

    path: tuple[str, ...]
    keys: tuple[str, ...]


# As in any CRD that is generated from Kubernetes' own types.
USUAL_LIST_KEYS = tuple(
    KeyedList(("spec", key, "resources", "claims"), ("name",)) for key in CONTAINER_LISTS
)


def list_keys_of(crd_schema: Json) -> tuple[KeyedList, ...]:
    node = bundled_schema().template
    found = (it for pod in _templates(crd_schema, _DEEPEST) for it in _narrower(pod, node, ()))
    return tuple(dict.fromkeys(found))


def _templates(schema: Any, levels: int) -> Iterator[Json]:
    if dig(schema, "properties", "spec", "properties", "containers"):
        yield schema
    elif levels and isinstance(schema, dict):
        entries = schema.get("items"), schema.get("additionalProperties")
        for child in (*schema.get("properties", {}).values(), *entries):
            yield from _templates(child, levels - 1)


def _narrower(schema: Json, node: Node, path: tuple[str, ...]) -> Iterator[KeyedList]:
    if node.kind == "list":
        keys = tuple(map(str, schema.get("x-kubernetes-list-map-keys", ())))
        is_a_set = schema.get("x-kubernetes-list-type") == "set"
        if keys and not (node.keys and set(node.keys).issubset(keys)):
            yield KeyedList(path, keys)
        elif is_a_set and node.list_rule is not ListRule.UNIQUE:
            yield KeyedList(path, ())
        schema, node = schema.get("items", {}), node.item
    for key, child in schema.get("properties", {}).items():
        if key in node.fields:
            yield from _narrower(child, node.fields[key], (*path, key))


def repeated_keys(template: Json, lists: Sequence[KeyedList]) -> Iterator[Fault]:
    text = orjson.dumps(template) if lists else b""
    for path, keys in (it for it in lists if f'"{it.path[-1]}":['.encode() in text):
        for location, entries in _lists_at(template, path, ()):
            ids = [str([dig(it, key) for key in keys] if keys else it) for it in entries]
            if len(set(ids)) < len(ids):
                what = " and ".join(keys) or "value"
                yield Fault(location, f"the workload's CRD takes only one entry for each {what}")


def _lists_at(value: Any, path: Sequence[str], at: Location) -> Iterator[tuple[Location, Any]]:
    if isinstance(value, list) and not path:
        yield at, value
    elif isinstance(value, list):
        for index, entry in enumerate(value):
            yield from _lists_at(entry, path, (*at, index))
    elif isinstance(value, dict) and path:
        yield from _lists_at(value.get(path[0]), path[1:], (*at, path[0]))
