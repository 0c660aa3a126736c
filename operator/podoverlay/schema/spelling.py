"""One spelling of a pod's fields for expressions, however the author or a controller wrote them."""

from decimal import Decimal
from functools import lru_cache
from typing import Any

from podoverlay.schema.equality import canonical
from podoverlay.schema.node import Node
from podoverlay.schema.quantity import FACTORS, parse_quantity
from podoverlay.tree import Json


def standard_spelling(value: Json, node: Node) -> Json:
    """Without what Go drops, with what the API server fills in, and with quantities as text."""
    return _completed(canonical(value, node) or {}, node)


def _completed(value: Any, node: Node) -> Any:
    if isinstance(value, dict):
        return _defaults(node) | {key: _completed(it, node.child(key)) for key, it in value.items()}
    if isinstance(value, list):
        empty: Any = "" if node.item.kind == "string" else {}
        return [_completed(empty if it is None else it, node.item) for it in value]
    if node.kind == "quantity" and (number := parse_quantity(value)) is not None:
        return _shortest(number)
    return value


@lru_cache(maxsize=1024)
def _defaults(node: Node) -> Json:
    return {key: child.default for key, child in node.fields.items() if child.default}


@lru_cache(maxsize=1024)
def _shortest(number: Decimal) -> str:
    """With a whole number before the unit, as in 500m, 2 and 64Gi."""
    counts = ((number / factor, unit) for unit, factor in FACTORS.items())
    whole = [f"{int(count)}{unit}" for count, unit in counts if count == count.to_integral_value()]
    return min(whole, key=len, default=str(number))
