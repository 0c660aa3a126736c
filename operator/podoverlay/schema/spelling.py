"""One spelling of a pod's fields for expressions, however the author or a controller wrote them."""

import math
from decimal import Decimal
from functools import lru_cache
from typing import Any

from podoverlay.schema.equality import canonical
from podoverlay.schema.node import Node
from podoverlay.schema.quantity import FACTORS, parse_quantity
from podoverlay.tree import Json

_BILLION = 10**9
_NANOS = [(unit, int(factor * _BILLION)) for unit, factor in FACTORS.items()]


def standard_spelling(value: Any, node: Node) -> Any:
    """Returns a value as expressions see it. Without what Go drops, with what the API server fills
    in, and with quantities as text. ABSENT stands for all that means "not set"."""
    return _completed(canonical(value, node), node)


def is_set(value: Any, node: Node) -> bool:
    """Returns whether its spelling is not ABSENT, at a fraction of the cost."""
    if isinstance(value, dict) and not node.meaningful_when_empty and node.kind != "any":
        return any(is_set(item, node.child(key)) for key, item in value.items())
    return value not in (None, [], *node.unset)


def _completed(value: Any, node: Node) -> Any:
    if isinstance(value, dict):
        return defaults_of(node) | {
            key: _completed(it, node.child(key)) for key, it in value.items()
        }
    if isinstance(value, list):
        empty: Any = "" if node.item.kind == "string" else {}
        return [_completed(empty if it is None else it, node.item) for it in value]
    if node.kind == "quantity" and (number := parse_quantity(value)) is not None:
        return _shortest(number)
    return value


@lru_cache(maxsize=1024)
def defaults_of(node: Node) -> Json:
    return {key: child.default for key, child in node.fields.items() if child.default}


@lru_cache(maxsize=1024)
def _shortest(number: Decimal) -> str:
    """Returns a quantity with a whole number before the unit, as in 500m, 2 and 64Gi."""
    nanos = math.ceil(number * _BILLION)
    return min((f"{nanos // size}{unit}" for unit, size in _NANOS if not nanos % size), key=len)
