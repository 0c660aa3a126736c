"""Applies the tables of rules to a value."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from podoverlay.schema.node import Node
from podoverlay.schema.validity import (
    container_rules,
    pod_rules,
    resource_rules,
    scheduling_rules,
    security_rules,
    volume_rules,
)
from podoverlay.schema.validity.checks import Check, Fault, needs
from podoverlay.tree import Json

TABLES = [
    rules.RULES
    for rules in (
        *(pod_rules, container_rules, resource_rules),
        *(security_rules, scheduling_rules, volume_rules),
    )
]
_MAY_BE_EMPTY = {("HTTPHeader", "value"), ("Sysctl", "value")}


@cache
def _rules_of(type_name: str, required: tuple[str, ...]) -> dict[str, list[Check]]:
    """By field, and under "" for the whole object."""
    rules: dict[str, list[Check]] = {"": [_present(type_name, required)] if required else []}
    for table in TABLES:
        for place, checks in table.items():
            owner, _, field = place.partition(".")
            if owner == type_name:
                rules.setdefault(field, []).extend(checks)
    return rules


def _present(type_name: str, required: tuple[str, ...]) -> Check:
    check = needs(*required)

    def present(value: Json) -> list[Fault]:
        if all(map(value.get, required)):
            return []
        return [
            fault
            for fault in check(value)
            if fault.mendable or (type_name, *fault.location) not in _MAY_BE_EMPTY
        ]

    return present


def own_faults(value: Json, node: Node, sound: Json | None = None) -> Iterator[Fault]:
    """The faults of one object, but not of the objects in it, nor of fields that `sound` has."""
    rules = _rules_of(node.type_name, node.required)
    for check in rules[""]:
        yield from check(value)
    for key, item in value.items():
        if key and key in rules and item is not None and not (sound and sound.get(key) is item):
            for check in rules[key]:
                for fault in check(item):
                    yield fault.under(key)


class Inspector:
    """Finds the faults in whole trees. Merging shares the parts that it leaves alone, and an
    overlay's parts among all roles, so most of a tree need not be looked at."""

    def __init__(self) -> None:
        # Holding each value keeps its id from being used again.
        self._sound: dict[tuple[int, Node], Any] = {}

    def faults(self, value: Any, node: Node, before: Any = None) -> list[Fault]:
        """Passes over what `value` shares with `before`."""
        if value is before or (id(value), node) in self._sound:
            return []
        found: list[Fault] = []
        if node.kind == "object":
            before = before or {}
            found += own_faults(value, node, before)
            for key, item in value.items():
                if isinstance(item, dict | list) and key in node.fields:
                    inner = self.faults(item, node.fields[key], before.get(key))
                    found += [fault.under(key) for fault in inner]
        elif node.kind == "list" and node.item.kind == "object":
            for index, entry in enumerate(value):
                old = before[index] if before and index < len(before) else None
                if entry is not old:
                    found += [fault.under(index) for fault in self.faults(entry, node.item, old)]
        if not found and not before:
            self._sound[id(value), node] = value
        return found
