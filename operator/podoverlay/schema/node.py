"""The pod schema as a tree of nodes, each with the merge rules that hold for it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import orjson

from podoverlay.errors import Problem, type_of
from podoverlay.schema import rules
from podoverlay.schema.openapi import ROOT_TYPE
from podoverlay.schema.rules import ListRule
from podoverlay.tree import Json, Location

BUNDLED_SCHEMA = Path(__file__).with_name("pod.json")
# What the bundled schema's version of Kubernetes refuses by default. See `validity.gates`.
_OFF_BY_DEFAULT = frozenset({"EnvFiles", "SELinuxMount"})


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """The schema of one field, and how values merge there."""

    # object, map, list, string, int32, int64, boolean, quantity, intOrString or any
    kind: str
    type_name: str = ""
    fields: dict[str, "Node"] = field(default_factory=dict)
    # The fields that hold objects, alone or in a list.
    nested: frozenset[str] = frozenset()
    required: tuple[str, ...] = ()
    element: "Node | None" = None
    enum: tuple[str, ...] = ()

    list_rule: ListRule = ListRule.ONE_VALUE
    keys: tuple[str, ...] = ()
    # Kubernetes' own keys, by which it merges an apply. A list with none is replaced whole.
    server_keys: tuple[str, ...] = ()
    defaults_go_first: bool = False

    choice: frozenset[str] = frozenset()
    implied_choice: str | None = None
    tagged: bool = False
    one_value: bool = False
    meaningful_when_empty: bool = False
    # Half a probe or half a volume is of no use, so these come and go whole.
    indivisible: bool = False

    default: Any = None
    # Values that mean the same as leaving the field out.
    unset: tuple[Any, ...] = ()
    # Nothing is known of it: a map merges key by key, and all else is one value, even if empty.
    is_free: bool = False

    @property
    def item(self) -> "Node":
        """Returns the entries of a list, or the values of a map."""
        return self.element or UNKNOWN

    @property
    def needed_keys(self) -> list[str]:
        """Returns the keys that each entry of a list must have."""
        keys = (key for key in self.keys if key not in rules.OPTIONAL_KEYS)
        return [key for key in keys if not self.item.fields[key].default]

    def child(self, key: str) -> "Node":
        return self.fields.get(key) or self.element or UNKNOWN

    def at(self, location: Location) -> "Node":
        node = self
        for step in location:
            node = node.child(step) if isinstance(step, str) else node.item
        return node

    def chosen(self, value: Json) -> str | None:
        """Returns which of the either-or fields a value uses."""
        if self.tagged:
            return value.get("type") or ("Localhost" if value.get("localhostProfile") else None)
        for key in value:
            if key in self.choice and value[key] is not None:
                return key
        return None


# A field that the schema lacks is one opaque value.
UNKNOWN = Node("any")
# The fields beside a template. A record of them must be readable without the kind's CRD.
FREE = Node("any", is_free=True)
FREE.element = FREE


class PodSchema:
    """The nodes of a pod template, for one version of Kubernetes."""

    def __init__(self, types: Json, gates_off: frozenset[str] = frozenset()) -> None:
        self.types = types
        # The feature gates that are known to be off.
        self.gates_off = gates_off
        self._fields: dict[str, dict[str, Node]] = {}
        self.template = self._node({"type": ROOT_TYPE})
        self.container = self.template.fields["spec"].fields["containers"].item
        # Some of a container's fields, from which a controller builds the whole.
        self.container_options = Node("object", fields=self.container.fields)

    def _node(self, definition: Json, owner: str = "", name: str = "") -> Node:
        kind, place = definition["type"], f"{owner}.{name}"
        if kind in self.types:
            return self._object(kind)
        node = Node(kind, enum=tuple(definition.get("enum", ())))
        if "item" in definition:
            node.element = self._node(definition["item"])
        if kind == "list":
            node.server_keys = tuple(definition.get("keys", ()))
            node.keys = rules.LIST_KEYS.get(place) or node.server_keys
            keyed = ListRule.KEYED if node.keys else ListRule.ONE_VALUE
            node.list_rule = rules.LIST_RULES.get(place, keyed)
            node.defaults_go_first = place in rules.DEFAULTS_GO_FIRST
        node.default = rules.IMPLIED.get(place, definition.get("default"))
        if node.default is not None:
            node.unset = (node.default,)
        if kind == "string" and name and name not in rules.EMPTY_STRING_IS_KEPT:
            node.unset += ("",)
        elif name in rules.ZERO_IS_DROPPED:
            node.unset += (0,)
        return node

    def _object(self, name: str) -> Node:
        definition = self.types[name]
        choice = rules.CHOICE_OF.get(name, set())
        if name in rules.CHOICE_OF_ALL_BUT:
            choice = definition["fields"].keys() - rules.CHOICE_OF_ALL_BUT[name]
        if name not in self._fields:
            fields = self._fields[name] = {}
            for key, child in definition["fields"].items():
                fields[key] = self._node(child, name, key)
                fields[key].meaningful_when_empty |= key in choice
                fields[key].indivisible |= key in choice
        node = Node(
            "object",
            type_name=name,
            fields=self._fields[name],
            nested=frozenset(
                key for key, it in self._fields[name].items() if "object" in (it.kind, it.item.kind)
            ),
            required=(*definition.get("required", ()), *rules.ALSO_REQUIRED.get(name, ())),
            choice=frozenset(choice),
            implied_choice=rules.IMPLIED_CHOICE.get(name),
            tagged=name in rules.TAGGED_TYPES,
            one_value=name in rules.ONE_VALUE_TYPES,
            meaningful_when_empty=name in rules.MEANINGFUL_WHEN_EMPTY,
        )
        node.indivisible = bool(
            node.required or choice or node.tagged or node.meaningful_when_empty
        )
        return node


@cache
def bundled_schema() -> PodSchema:
    """Returns the generated copy, for work without a cluster."""
    return PodSchema(orjson.loads(BUNDLED_SCHEMA.read_bytes()), _OFF_BY_DEFAULT)


def shape_problems(value: Any, node: Node, location: Location) -> Iterator[Problem]:
    """Yields the places where a value has the wrong shape. Unknown fields and the types of scalars
    are the API server's business."""
    if node.kind == "any":
        return
    if node.kind in ("object", "map"):
        if not isinstance(value, dict):
            yield Problem(location, f"expected a map, got {type_of(value)}")
            return
        for key, item in value.items():
            if item is not None:
                yield from shape_problems(item, node.child(key), (*location, key))
    elif node.kind == "list":
        if not isinstance(value, list):
            yield Problem(location, f"expected a list, got {type_of(value)}")
            return
        for index, entry in enumerate(value):
            yield from shape_problems(entry, node.item, (*location, index))
    elif isinstance(value, dict | list):
        yield Problem(location, f"expected a single value, got {type_of(value)}")
