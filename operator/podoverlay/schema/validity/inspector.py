"""Applies the tables of rules to a value."""

from functools import cache
from typing import Any, NamedTuple

from podoverlay.schema.node import Node
from podoverlay.schema.validity import (
    container_rules,
    pod_rules,
    resource_rules,
    scheduling_rules,
    security_rules,
    volume_rules,
)
from podoverlay.schema.validity.checks import Check, Fault, OnlyWith, needs
from podoverlay.tree import Json

TABLES = [
    rules.RULES
    for rules in (
        *(pod_rules, container_rules, resource_rules),
        *(security_rules, scheduling_rules, volume_rules),
    )
]
# Parts of trees that have no fault. Holding each value keeps its id from being used again.
SoundParts = dict[tuple[int, Node], Any]

_NESTED = (dict, list)
_MAY_BE_EMPTY = {("HTTPHeader", "value"), ("Sysctl", "value")}


class _TypeRules(NamedTuple):
    whole: list[Check]
    # By field: those for the whole object that need it, and those for its value.
    whole_with: dict[str, list[Check]]
    fields: dict[str, list[Check]]


@cache
def _rules_of(type_name: str, required: tuple[str, ...]) -> _TypeRules:
    rules = _TypeRules([_present(type_name, required)] if required else [], {}, {})
    for table in TABLES:
        for place, checks in table.items():
            owner, _, field = place.partition(".")
            for check in checks if owner == type_name else ():
                if field:
                    rules.fields.setdefault(field, []).append(check)
                elif isinstance(check, OnlyWith):
                    rules.whole_with.setdefault(check.key, []).append(check.check)
                else:
                    rules.whole.append(check)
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


def own_faults(value: Json, node: Node, sound: Json | None = None) -> list[Fault]:
    """The faults of one object, but not of the objects in it, nor of fields that `sound` has."""
    whole, whole_with, fields = _rules_of(node.type_name, node.required)
    found: list[Fault] = []
    for check in whole:
        found += check(value)
    for key, item in value.items():
        if key in whole_with and item:
            for check in whole_with[key]:
                found += check(value)
        if key in fields and item is not None and not (sound and sound.get(key) is item):
            for check in fields[key]:
                for fault in check(item):
                    found.append(fault.under(key))
    return found


class Inspector:
    """Finds the faults in whole trees. Merging shares the parts that it leaves alone, and an
    overlay's parts among all roles, so most of a tree need not be looked at."""

    def __init__(self) -> None:
        self.sound: SoundParts = {}

    def faults(self, value: Any, node: Node, before: Any = None) -> list[Fault]:
        """Passes over what `value` shares with `before`."""
        found: list[Fault] = []
        if value is before or (id(value), node) in self.sound:
            return found
        if node.kind == "object":
            before, fields = before or {}, node.fields
            found += own_faults(value, node, before)
            for key, item in value.items():
                if type(item) in _NESTED and item is not (old := before.get(key)) and key in fields:
                    inner = fields[key]
                    if inner.kind != "map" and (id(item), inner) not in self.sound:
                        for fault in self.faults(item, inner, old):
                            found.append(fault.under(key))
        elif node.kind == "list" and (item_node := node.item).kind == "object":
            known = len(before or ())
            for index, entry in enumerate(value):
                if entry is not (old := before[index] if index < known else None):
                    for fault in self.faults(entry, item_node, old):
                        found.append(fault.under(index))
        if not found and not before:
            self.sound[id(value), node] = value
        return found
