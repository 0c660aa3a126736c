"""What the cluster's refusal of a move means for the workload."""

from collections.abc import Iterable, Iterator
from typing import Any

from podoverlay.engine import IMMUTABLE, REFUSED
from podoverlay.kinds.hooks import Reason
from podoverlay.kube.errors import (
    TEMPLATES_MAY_NOT_CHANGE,
)

_LONGEST_TEXT = 600
# Shorter values are no secrets, and would garble any text.
_SHORTEST_SECRET = 4


def reason_for(message: str, quotable: Iterable[Any]) -> Reason:
    """Returns the reason for a refusal. The message may quote the workload, so env values in
    `quotable` are taken out of it."""
    if TEMPLATES_MAY_NOT_CHANGE.search(message):
        return IMMUTABLE
    secrets = {value for tree in quotable for value in _env_values(tree)}
    for secret in sorted(secrets, key=len, reverse=True):
        message = message.replace(secret, "...")
    return Reason(REFUSED, f"{message[:_LONGEST_TEXT]}; it is tried again now and then")


def _env_values(tree: Any) -> Iterator[str]:
    if isinstance(tree, dict):
        for variable in tree["env"] if isinstance(tree.get("env"), list) else ():
            value = variable.get("value") if isinstance(variable, dict) else None
            if isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
                yield value
    for inner in (
        tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    ):
        yield from _env_values(inner)
