"""Compares a workload with the one that is expected, by what the two mean."""

from typing import Any

from podoverlay.engine import annotated
from podoverlay.kinds.workload import Workload
from podoverlay.plan.template_diff import template_diff
from podoverlay.schema.equality import identity, spelt_like
from podoverlay.schema.node import Node, PodSchema
from podoverlay.schema.rules import ListRule
from podoverlay.tree import ABSENT, Json, dig, with_value

_ORDERED = ("Container", "EnvFromSource")
_COMPARED_METADATA = ("name", "labels", "annotations")


def whole_difference(expected: Workload, found: Workload, schema: PodSchema) -> list[str]:
    """Returns the lines that differ. `-` marks what is expected, and `+` what was found."""
    theirs, ours = (_templates(it, schema) for it in (expected, found))
    for key in theirs.keys() & ours.keys():
        theirs[key] = spelt_like(theirs[key], ours[key], found.targets[key].node(schema))
    sides = _compared(expected, theirs), _compared(found, ours)
    return template_diff(*sides) if sides[0] != sides[1] else []


def _templates(workload: Workload, schema: PodSchema) -> dict[str, Json]:
    return {key: _sorted(it.value, it.node(schema)) for key, it in workload.targets.items()}


def _compared(workload: Workload, templates: dict[str, Json]) -> Json:
    obj = annotated(workload.with_targets(templates).obj, {})
    metadata = {key: it for key in _COMPARED_METADATA if (it := dig(obj, "metadata", key))}
    return with_value(obj, "status", ABSENT) | {"metadata": metadata}


def _sorted(value: Any, node: Node) -> Any:
    """Returns a value with each list in one order, unless its order has a meaning. Other tools put
    new entries first."""
    if isinstance(value, dict):
        return {key: _sorted(item, node.child(key)) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    entries = [_sorted(it, node.item) for it in value]
    # A variable can use only those before it.
    has_references = node.item.type_name == "EnvVar" and "$(" in str(entries)
    if node.list_rule is ListRule.ONE_VALUE or node.item.type_name in _ORDERED or has_references:
        return entries
    return sorted(entries, key=lambda it: str(identity(it, node)))
