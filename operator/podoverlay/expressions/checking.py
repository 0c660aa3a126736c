"""The checks that an expression gets when its overlay is written: its fields, and its types."""

from collections.abc import Collection, Mapping
from functools import cache

from podoverlay.errors import suggest
from podoverlay.expressions.functions import IMAGE_PARTS
from podoverlay.expressions.library import DYNAMIC, TypeChecker
from podoverlay.expressions.names import IMAGE, Access
from podoverlay.expressions.outcomes import BadExpression
from podoverlay.expressions.program import Program
from podoverlay.expressions.reads import (
    CONTAINER,
    NAMESPACE,
    OBJECT,
    ORIGINAL,
    OWNER_FIELDS,
    ROLE,
    TEMPLATE,
    VARIABLES,
)
from podoverlay.schema.node import Node, PodSchema

_TEXT = Node("string")
_TEXTS = Node("map", element=_TEXT)
_METADATA = {"name": _TEXT, "labels": _TEXTS, "annotations": _TEXTS}
_OWNER = Node("object", fields=dict.fromkeys(OWNER_FIELDS, _TEXT))
_OF_A_WORKLOAD = _METADATA | {"namespace": _TEXT, "ownerReferences": Node("list", element=_OWNER)}
_OWN_INPUTS = {
    OBJECT: Node(
        "object", fields={"kind": _TEXT, "metadata": Node("object", fields=_OF_A_WORKLOAD)}
    ),
    NAMESPACE: Node("object", fields={"metadata": Node("object", fields=_METADATA)}),
    ROLE: Node("object", fields={"name": _TEXT, "names": Node("list", element=_TEXT)}),
    IMAGE: Node("object", fields=dict.fromkeys(IMAGE_PARTS, _TEXT)),
}
# The library's type check takes time and memory for each part of a type, and has no limit.
_MOST_TYPE_PARTS = 4000


def check_fields(
    program: Program, schema: PodSchema, earlier: Collection[str], declared: Collection[str]
) -> None:
    """`earlier` are those of the `declared` variables that it may use. Raises BadExpression."""
    of_a_pod = {TEMPLATE: schema.template, CONTAINER: schema.container}
    inputs = _OWN_INPUTS | of_a_pod | {ORIGINAL: Node("object", fields=of_a_pod)}
    for access in program.accesses:
        if access[0].key != VARIABLES:
            _check_access(program.text, access, inputs[str(access[0].key)])
        elif (name := str(access[1].key)) not in earlier:
            cure = suggest(name, earlier) if earlier else "list it under spec.variables"
            cause = f'there is no variable "{name}"; {cure}'
            if name in declared:
                cause = f'variable "{name}" must be listed before the one that uses it'
            raise BadExpression.at(program.text, access[1].offset, cause)


def _check_access(text: str, access: Access, node: Node) -> None:
    place = str(access[0].key)
    for key, offset in access[1:]:
        if node.kind == "object" and key is not None and key not in node.fields:
            cause = f'{place} has no field "{key}"; {suggest(key, node.fields)}'
            raise BadExpression.at(text, offset, cause)
        node = node.item if key is None else node.child(key)
        place += "[…]" if key is None else f".{key}"


class Types:
    """Checks the types in one overlay's expressions. Its methods raise BadExpression."""

    def __init__(self, variables: Mapping[str, Program]) -> None:
        self._types: dict[str, str] = {}
        for name, program in variables.items():
            try:
                self._types[name] = _type_of(program, _plain_checker())
            except BadExpression:
                self._types[name] = DYNAMIC
        self._checker: TypeChecker | None = None

    def check_variable(self, program: Program) -> str:
        if program.variables and not self._checker:
            self._checker = TypeChecker(self._types)
        return _type_of(program, self._checker or _plain_checker())

    def check_condition(self, program: Program) -> None:
        if (found := self.check_variable(program)) not in ("BOOL", DYNAMIC):
            kind = found.partition("<")[0].lower().removesuffix("_type")
            raise BadExpression(f"a condition must give true or false, and this gives type {kind}")


@cache
def _plain_checker() -> TypeChecker:
    return TypeChecker({})


def _type_of(program: Program, checker: TypeChecker) -> str:
    """Returns an expression's type. Where that would cost too much, a wrong type shows only when it
    is evaluated."""
    return checker.type_of(program.text) if program.type_parts <= _MOST_TYPE_PARTS else DYNAMIC
