"""Keeps requests within limits after overlays have set either side."""

from collections.abc import Callable
from typing import NamedTuple

from podoverlay.schema.quantity import clashes, must_be_equal
from podoverlay.tree import ABSENT, Json, dig, with_value

SIDES = REQUESTS, LIMITS = "requests", "limits"


class Setter(NamedTuple):
    """Who set a request or a limit, and how strong they are."""

    # Below zero for what only fills in, zero for the workload, above zero for an Override.
    rank: float
    overlay: str = ""


WORKLOAD = Setter(0)
PLATFORM = Setter(float("-inf"))

# By side and resource name.
Setters = dict[tuple[str, str], Setter]


def fit(resources: Json, setters: Setters, warn: Callable[[str, str], None]) -> Json:
    """Returns resources whose requests are within their limits. The weaker side gives way: a
    Default's value is skipped, and any other is moved."""
    for name in clashes(resources):
        by_side = {side: setters.get((side, name), WORKLOAD) for side in (REQUESTS, LIMITS)}
        if by_side[REQUESTS] == by_side[LIMITS] == WORKLOAD:
            continue
        weak, strong = sorted(by_side, key=lambda side: by_side[side].rank)
        if by_side[weak].overlay and by_side[weak].rank < 0:
            warn(by_side[weak].overlay, f"{weak}.{name} is skipped, as it does not fit {strong}")
            resources = _with(resources, weak, name, ABSENT)
        else:
            value = resources[strong][name]
            warn(by_side[strong].overlay, f"{weak}.{name} is moved to {value}, to meet {strong}")
            resources = _with(resources, weak, name, value)
    for (side, name), setter in setters.items():
        request = dig(resources, REQUESTS, name) if side == REQUESTS else None
        if request is not None and must_be_equal(name) and dig(resources, LIMITS, name) is None:
            warn(setter.overlay, f"limits.{name} is set too, as Kubernetes needs it")
            resources = _with(resources, LIMITS, name, request)
    return resources


def _with(resources: Json, side: str, name: str, value: object) -> Json:
    return with_value(resources, side, with_value(resources.get(side) or {}, name, value) or ABSENT)
