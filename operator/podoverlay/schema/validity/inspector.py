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
# Parts of trees that have no fault. Holding each value keeps its id from being used again.
SoundParts = dict[tuple[int, Node], Any]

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
    """The faults of one object, but not of the objects in it."""
    return Inspector().object_faults(value, node, {}, descends=False)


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
            found = self.object_faults(value, node, before or {})
        elif node.kind == "list" and (item_node := node.item).kind == "object":
            for index, (entry, old) in enumerate(
                zip(value, chain(before or (), repeat(None)), strict=False)
            ):
                if entry is not old:
                    for fault in self.faults(entry, item_node, old):
                        found.append(fault.under(index))
        if not found and not before:
            self.sound[id(value), node] = value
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
            if item is not was(key) and item is not None:
                inner: list[Fault] = []
                for check in by_field.get(key, ()):
                    inner += check(item)
                if descends and key in node.nested:
                    inner += self.faults(item, node.fields[key], was(key))
                if inner:
                    found += [fault.under(key) for fault in inner]
        return found
