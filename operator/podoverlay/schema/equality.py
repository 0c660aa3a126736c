"""When two values mean the same, however servers and Go controllers have respelt them."""

from collections.abc import Hashable
from typing import Any

import orjson

from podoverlay.schema.node import Node
from podoverlay.schema.quantity import parse_quantity
from podoverlay.tree import ABSENT


def canonical(value: Any, node: Node) -> Any:
    """Returns one spelling for each meaning. ABSENT stands for all that means "not set"."""
    if isinstance(value, dict):
        fields = {}
        for key, item in value.items():
            if (plain := canonical(item, node.child(key))) is not ABSENT:
                fields[key] = plain
        return fields if fields or node.meaningful_when_empty or node.kind == "any" else ABSENT
    if isinstance(value, list):
        entries = (canonical(entry, node.item) for entry in value)
        plain = [None if entry is ABSENT else entry for entry in entries]
        return plain if plain or node.is_free else ABSENT
    if value is None or value in node.unset:
        return ABSENT
    if node.kind == "quantity" and (number := parse_quantity(value)) is not None:
        return str(number.normalize())
    return value


def same(left: Any, right: Any, node: Node) -> bool:
    if left is right or left == right:
        return True
    # Going down only where they differ spares most of the respelling.
    if isinstance(left, dict) and isinstance(right, dict):
        return all(same(left.get(key), right.get(key), node.child(key)) for key in left | right)
    if isinstance(left, list) and isinstance(right, list):
        pairs = zip(left, right, strict=True)
        return len(left) == len(right) and all(same(*pair, node.item) for pair in pairs)
    return canonical(left, node) == canonical(right, node)


def same_to_go(left: Any, right: Any) -> bool:
    """Returns whether two values are the same, in fields that we have no schema of. A Go controller
    may drop any zero value there."""
    return _without_zeroes(left) == _without_zeroes(right)


def _without_zeroes(value: Any) -> Any:
    if isinstance(value, dict):
        value = {key: kept for key, item in value.items() if (kept := _without_zeroes(item))}
    elif isinstance(value, list):
        value = list(map(_without_zeroes, value))
    return value or None


def spelt_like(value: Any, model: Any, node: Node) -> Any:
    """Returns `value`, with the model's spelling wherever the two mean the same."""
    if same(value, model, node):
        return model
    if isinstance(value, dict) and isinstance(model, dict):
        fields = (
            (key, spelt_like(value.get(key), model.get(key), node.child(key)))
            for key in value | model
        )
        return {key: item for key, item in fields if item is not None}
    if isinstance(value, list) and isinstance(model, list) and node.keys:
        models = {identity(entry, node): entry for entry in model}
        return [spelt_like(it, models.get(identity(it, node)), node.item) for it in value]
    return value


def identity(entry: Any, list_node: Node) -> Hashable:
    """Returns what tells an entry from the others in its list."""
    keys = list_node.keys
    if len(keys) == 1:
        return entry.get(keys[0])
    if keys:
        fields = list_node.item.fields
        return tuple([entry.get(key) or fields[key].default for key in keys])
    plain = canonical(entry, list_node.item)
    return orjson.dumps(None if plain is ABSENT else plain, option=orjson.OPT_SORT_KEYS)
