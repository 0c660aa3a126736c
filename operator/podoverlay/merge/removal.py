"""Takes a path out of a template."""

import json
from typing import Any

from podoverlay.schema.equality import same
from podoverlay.schema.node import Node
from podoverlay.spec.paths import Exactly, Path, Step, Where
from podoverlay.tree import ABSENT, with_value


def remove(value: Any, path: Path, node: Node) -> Any:
    """ABSENT if nothing is left. The same object if the path finds nothing."""
    if not path:
        return ABSENT
    step, rest = path[0], path[1:]
    if isinstance(value, list):
        entries = [
            remove(entry, rest, node.item) if selects(step, entry, node.item) else entry
            for entry in value
        ]
        if all(new is old for new, old in zip(entries, value, strict=True)):
            return value
        return [entry for entry in entries if entry is not ABSENT] or ABSENT
    if not isinstance(value, dict) or not isinstance(step, str) or value.get(step) is None:
        return value
    left = with_value(value, step, remove(value[step], rest, node.child(step)))
    return left if left or node.meaningful_when_empty else ABSENT


def selects(step: Step, entry: Any, node: Node) -> bool:
    if isinstance(step, Where):
        return all(_has(entry, name, wanted, node) for name, wanted in step.conditions)
    return same(entry, json.loads(step.text) if isinstance(step, Exactly) else step, node)


def _has(value: Any, dotted: str, wanted: str, node: Node) -> bool:
    for key in dotted.split("."):
        value, node = value.get(key) if isinstance(value, dict) else None, node.child(key)
    if value is None or value == "":
        value = "" if node.default is None else node.default
    return wanted == (value if isinstance(value, str) else json.dumps(value))
