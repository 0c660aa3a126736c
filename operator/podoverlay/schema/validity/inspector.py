"""Applies the tables of rules to a value."""

from functools import cache
from itertools import chain, repeat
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
# Parts of trees that have no fault: by a value's id, and the list or the field that it is in.
# Holding each value keeps its id from being used again.
SoundParts = dict[tuple[int, Node] | tuple[int, Node, str], Any]

_MAY_BE_EMPTY = {("HTTPHeader", "value"), ("Sysctl", "value")}


class _TypeRules(NamedTuple):
    """The rules for one type of object."""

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


def own_faults(value: Json, node: Node) -> list[Fault]:
    """Returns the faults of one object, but not of the objects in it."""
    return Inspector().object_faults(value, node, {}, descends=False)


def field_faults(value: Json, node: Node) -> list[Fault]:
    """Returns those of its faults that one field shows by itself."""
    by_field = _rules_of(node.type_name, node.required).fields
    found = ((key, check(item)) for key, item in value.items() for check in by_field.get(key, ()))
    return [fault.under(key) for key, faults in found for fault in faults]


class Inspector:
    """Finds the faults in whole trees. Merging shares the parts that it leaves alone, and an
    overlay's parts among all roles, so most of a tree need not be looked at."""

    def __init__(self) -> None:
        self.sound: SoundParts = {}

    def faults(self, value: Any, node: Node, before: Any = None) -> list[Fault]:
        """Returns a value's faults. Passes over what `value` shares with `before`."""
        if value is before:
            return []
        if node.kind == "object":
            return self.object_faults(value, node, before or {})
        found: list[Fault] = []
        if node.kind == "list" and (item_node := node.item).kind == "object":
            pairs = zip(value, chain(before or (), repeat(None)), strict=False)
            for index, (entry, old) in enumerate(pairs):
                if entry is old or (id(entry), node) in self.sound:
                    continue
                if inner := self.object_faults(entry, item_node, old or {}):
                    found += [fault.under(index) for fault in inner]
                elif not old:
                    self.sound[id(entry), node] = entry
        return found

    def object_faults(
        self, value: Json, node: Node, before: Json, descends: bool = True
    ) -> list[Fault]:
        whole, whole_with, by_field = _rules_of(node.type_name, node.required)
        found: list[Fault] = []
        for check in whole:
            found += check(value)
        for key in filter(value.get, whole_with):
            for check in whole_with[key]:
                found += check(value)
        was = before.get
        for key, item in value.items():
            if item is was(key) or item is None or (id(item), node, key) in self.sound:
                continue
            inner: list[Fault] = []
            for check in by_field.get(key, ()):
                inner += check(item)
            if descends and key in node.nested:
                inner += self.faults(item, node.fields[key], was(key))
            if inner:
                found += [fault.under(key) for fault in inner]
            elif descends and not was(key) and isinstance(item, dict | list):
                self.sound[id(item), node, key] = item
        return found
