"""Checks a part of a pod against the pod schema, and gives it one spelling."""

from collections.abc import Collection, Hashable, Iterable
from decimal import Decimal
from typing import Any

from podoverlay.errors import Problem, abridge, suggest, type_of
from podoverlay.limits import AFFINITY_TERMS
from podoverlay.schema.equality import identity
from podoverlay.schema.node import Node, PodSchema
from podoverlay.schema.quantity import parse_quantity
from podoverlay.schema.rules import ListRule
from podoverlay.schema.validity.checks import Fault
from podoverlay.schema.validity.classes import SET_BY_A_CLASS
from podoverlay.schema.validity.container_rules import regular_container
from podoverlay.schema.validity.inspector import field_faults, own_faults
from podoverlay.spec.references import has_references, is_whole, pieces_of
from podoverlay.tree import ABSENT, Json, Location, dig

_BITS = {"int32": 31, "int64": 63, "intOrString": 31}
_EXPECTED = {
    "string": "a string",
    "boolean": "true or false",
    "int32": "a whole number",
    "int64": "a whole number",
    "intOrString": "a whole number or a name",
    "quantity": "a quantity such as 2, 500m or 4Gi",
}
_TAKE_TEXT = ("string", "intOrString", "quantity", "any")
_EMPTIES = "replaces the workload's own list"
# Types that mean nothing until one of their either-or fields is given.
_NEED_A_CHOICE = {"Volume", "EnvFromSource", "PodResourceClaim"}


class FragmentReader:
    """Collects every problem. No message repeats a value, since it may be a secret."""

    def __init__(
        self,
        schema: PodSchema,
        has_variables: bool = False,
        checked: Collection[int] = (),
        is_computed: bool = False,
    ) -> None:
        """`checked` has the ids of maps and lists that need no second look."""
        self._schema, self._has_variables, self._checked = schema, has_variables, checked
        self._is_computed = is_computed
        self.problems: list[Problem] = []
        # What can be merged, and would make any pod invalid.
        self.faults: list[Problem] = []
        self.warnings: list[Problem] = []

    def template(self, value: Json, location: Location) -> Json:
        fragment = self._read(value, self._schema.template, location, whole=False) or {}
        for key, (source, _) in SET_BY_A_CLASS.items():
            if dig(fragment, "spec", key) is not None:
                message = f"Kubernetes refuses a pod if this differs from what {source} gives; "
                place = (*location, "spec", key)
                self.warnings.append(Problem(place, f"{message}set only {source}"))
        return fragment

    def container(self, value: Json, location: Location) -> Json:
        if "name" in value:
            hint = "to patch a container by name, list it under template.spec.containers"
            self._refuse((*location, "name"), f"a container's name can't be set; {hint}")
        fragment = self._read(value, self._schema.container, location, whole=False) or {}
        self._note(regular_container(self._written(fragment)), location, whole=False)
        return fragment

    def _written(self, fields: Json) -> Json:
        """Returns those that hold no reference. The others are checked once they are computed."""
        if not self._has_variables:
            return fields
        return {key: value for key, value in fields.items() if not has_references(value)}

    def _refuse(self, location: Location, message: str) -> Any:
        self.problems.append(Problem(location, message))
        return ABSENT

    def _read(self, value: Any, node: Node, location: Location, whole: bool) -> Any:
        """Returns a checked fragment. `whole` is for values that are never merged into, so nothing
        can complete them."""
        if id(value) in self._checked:
            return value
        if self._has_variables and isinstance(value, str) and len(pieces := pieces_of(value)) > 1:
            if is_whole(pieces) or node.kind in _TAKE_TEXT:
                return value
            why = "this field is not a string, so $(variables.NAME) must be its whole value"
            return self._refuse(location, why)
        if node.kind in ("object", "map"):
            if not isinstance(value, dict):
                return self._refuse(location, f"expected a map, got {type_of(value)}")
            return self._map(value, node, location, whole)
        if node.kind == "list":
            if not isinstance(value, list):
                return self._refuse(location, f"expected a list, got {type_of(value)}")
            return self._list(value, node, location, whole)
        return value if node.kind == "any" else self._scalar(value, node, location)

    def _map(self, value: Json, node: Node, location: Location, whole: bool) -> Any:
        fields, known_problems = {}, len(self.problems)
        whole = whole or node.one_value
        for key, item in value.items():
            place = (*location, key)
            if self._has_variables and has_references(key):
                self._refuse(place, "a key can't hold a variable; compute the whole map instead")
            elif key.startswith("$"):
                self._refuse(place, "patch directives are not supported; use `remove` instead")
            elif node.kind == "object" and key not in node.fields:
                self._refuse(place, f"unknown field; {self._advice(key, node)}")
            elif (read := self._read(item, node.child(key), place, whole)) is not ABSENT:
                fields[key] = read
            elif whole and item == {} and key in node.required:
                fields[key] = item
        if not fields and not node.meaningful_when_empty:
            return ABSENT
        if len(self.problems) == known_problems:
            self._check_together(fields, node, location, whole)
        return fields

    def _advice(self, key: str, node: Node) -> str:
        pod = self._schema.template.fields["spec"]
        if node is self._schema.template and key in pod.fields:
            return "it belongs under template.spec"
        if node is pod and key in self._schema.container.fields:
            return "it belongs under mainContainer or allContainers"
        if node.type_name == "Container" and key in pod.fields:
            return "it belongs under template.spec"
        return suggest(key, node.fields)

    def _check_together(self, fields: Json, node: Node, location: Location, whole: bool) -> None:
        known_problems = len(self.problems)
        chosen = [key for key in fields if key in node.choice]
        if len(chosen) > 1:
            self._refuse(location, f"give only one of {abridge(chosen)}")
        elif not chosen and node.type_name in _NEED_A_CHOICE:
            self._refuse(location, f"needs one of {abridge(sorted(node.choice), 30)}")
        if node.kind == "object" and len(self.problems) == known_problems:
            written = self._written(fields)
            find = own_faults if len(written) == len(fields) else field_faults
            self._note(find(written, node), location, whole)

    def _note(self, faults: Iterable[Fault], location: Location, whole: bool) -> None:
        for fault in faults:
            if (whole or not fault.mendable) and fault.arises(self._schema.gates_off):
                otherwise = f", or turn on the feature gate {fault.gate}" if fault.gate else ""
                message = fault.message.replace(fault.quote if self._is_computed else "", "")
                self.faults.append(Problem((*location, *fault.location), message + otherwise))

    def _list(self, value: list[Any], node: Node, location: Location, whole: bool) -> Any:
        keyed = node.list_rule is ListRule.KEYED
        if node.list_rule is ListRule.NARROW and len(value) > AFFINITY_TERMS:
            return self._refuse(location, f"{len(value)} terms, and the limit is {AFFINITY_TERMS}")
        if not value and not whole:
            effect = _EMPTIES if node.list_rule is ListRule.ONE_VALUE else "adds nothing"
            cure = "to take a list or its entries out, use `remove`"
            self.warnings.append(Problem(location, f"an empty list {effect}; {cure}"))
        entries = []
        seen: set[Hashable] = set()
        for index, item in enumerate(value):
            place, known_problems = (*location, index), len(self.problems)
            known_faults = len(self.faults)
            entry = self._read(item, node.item, place, whole or not keyed)
            if len(self.problems) > known_problems:
                continue
            if entry is ABSENT:
                self._refuse(place, "this entry is empty")
            elif isinstance(entry, str) and node.item.kind == "object":
                entries.append(entry)  # a reference
            elif keyed and (missing := [it for it in node.needed_keys if not entry.get(it)]):
                del self.faults[known_faults:]
                self._refuse(place, f"needs {abridge(missing)}")
            elif node.list_rule is ListRule.ONE_VALUE:
                entries.append(entry)
            elif (key := identity(entry, node)) not in seen:
                seen.add(key)
                entries.append(entry)
            elif keyed:
                self._refuse(place, f"an earlier entry has the same {' and '.join(node.keys)}")
        # An empty `args` replaces the workload's; an empty `env` has nothing to add.
        return entries if entries or node.list_rule is ListRule.ONE_VALUE else ABSENT

    def _scalar(self, value: Any, node: Node, location: Location) -> Any:
        kind = node.kind
        if type(value) is float and value.is_integer() and abs(value) < 2**63 and kind != "string":
            value = int(value)
        if kind == "quantity" and type(value) in (str, int, float):
            text = format(Decimal(str(value)), "f") if type(value) is float else value
            if (number := parse_quantity(text)) is not None:
                return text if number >= 0 else self._refuse(location, "must not be negative")
            return self._refuse(location, f"expected {_EXPECTED[kind]}")
        if type(value) is int and kind in _BITS:
            fits = -(2 ** _BITS[kind]) <= value < 2 ** _BITS[kind]
            return value if fits else self._refuse(location, "the number is too large")
        is_number = self._is_computed and kind == "intOrString" and str(value).isdecimal()
        if type(value) is str and kind in ("string", "intOrString") and not is_number:
            if node.enum and value not in (*node.enum, ""):
                return self._refuse(location, f"unknown value; {suggest(value, node.enum)}")
            return value
        if type(value) is bool and kind == "boolean":
            return value
        quote = "; put it in quotes" if kind == "string" and isinstance(value, int | float) else ""
        if self._is_computed and type(value) is str:
            quote = f"; convert it with {'bool' if kind == 'boolean' else 'int'}()"
        return self._refuse(location, f"expected {_EXPECTED[kind]}, got {type_of(value)}{quote}")
