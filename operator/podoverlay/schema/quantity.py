"""Quantities as exact numbers, and what Kubernetes demands of requests and limits."""

import re
from decimal import Decimal
from functools import lru_cache

from podoverlay.tree import Json

_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
FACTORS = {unit: Decimal(10) ** power for unit, power in _DECIMAL.items()} | {
    unit: Decimal(2) ** power for unit, power in _BINARY.items()
}
_QUANTITY = re.compile(
    r"([+-]?(?:\d+\.?\d*|\.\d+))(?:([eE][+-]?\d{1,3})|([KMGTPE]i|[numkMGTPE]))?", re.ASCII
)
_LONGEST = 64


def parse_quantity(value: object) -> Decimal | None:
    """Returns a quantity's number, or None for anything that is no quantity."""
    text = str(value)
    return _parse(text) if len(text) <= _LONGEST else None


@lru_cache(maxsize=1024)
def _parse(text: str) -> Decimal | None:
    match = _QUANTITY.fullmatch(text)
    if not match:
        return None
    number, exponent, unit = match.groups("")
    return Decimal(number + exponent) * FACTORS[unit]


def must_be_equal(name: str) -> bool:
    """Returns whether a request must equal its limit. GPUs and the like can't be overcommitted."""
    return name.startswith("hugepages-") or ("/" in name and "kubernetes.io/" not in name)


def clashes(resources: Json) -> list[str]:
    """Returns the resources whose request does not fit their limit."""
    limits = resources.get("limits") or {}
    names = []
    for name, value in (resources.get("requests") or {}).items():
        request, limit = parse_quantity(value), parse_quantity(limits.get(name))
        if request is None or limit is None:
            continue
        if request > limit or (request != limit and must_be_equal(name)):
            names.append(name)
    return names
