"""Checks an overlay's content as a record holds it.

This asks only what merging needs. A record outlives the schema and the rules that it was written
under, so unknown fields and values that no pod may have are left for the merged pod's checks.
"""

from collections.abc import Callable, Collection
from typing import Any, get_args

from podoverlay.errors import BadShape, expect, expect_texts
from podoverlay.expressions.outcomes import BadExpression
from podoverlay.limits import OVERLAY_ENTRIES, OVERLAY_EXPRESSIONS, OVERLAY_VARIABLES
from podoverlay.schema.node import Node, PodSchema
from podoverlay.schema.rules import ListRule
from podoverlay.spec.content import ON_TEMPLATE, OverlayContent
from podoverlay.spec.expression_checks import VARIABLE_NAME
from podoverlay.spec.model import Mode
from podoverlay.spec.patch import compile_expression
from podoverlay.spec.paths import (
    FIELD_PARTS,
    FRAGMENTS,
    BadPath,
    parse_path,
    removes_a_container_whole,
)
from podoverlay.spec.references import has_references, references_in
from podoverlay.tree import Json

_LISTS_OF_TEXT = ("tasks", "names", "withResources", "withoutResources", "remove", "types")
_SCALARS: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "boolean": (bool,),
    "int32": (int,),
    "int64": (int,),
    "intOrString": (int, str),
    "quantity": (int, str),
}


def read_content(body: Any, schema: PodSchema, checkpoint: Callable[[], None]) -> OverlayContent:
    """Returns the compiled content. Raises BadShape."""
    if expect(expect(body, dict).get("mode"), str) not in get_args(Mode):
        raise BadShape
    expect(body.get("priority"), int)
    _check_selector(body.get("podSelector", {}))
    patches = [expect(patch, dict) for patch in expect(body.get("patches"), list)]
    selectors = [expect(patch.get("containerSelector", {}), dict) for patch in patches]
    variables = _check_expressions(body, [body, *patches, *selectors], checkpoint)
    for patch in (*patches, *selectors):
        expect(patch.get(ON_TEMPLATE, ""), str)
        for key in _LISTS_OF_TEXT:
            if len(expect_texts(patch.get(key, []))) > OVERLAY_ENTRIES:
                raise BadShape
        for path in patch.get("remove", ()):
            _check_path(path)
        for key in (*FRAGMENTS, *FIELD_PARTS):
            fragment = expect(patch.get(key, {}), dict)
            for _, pieces in references_in(fragment) if variables else ():
                if not set(pieces[1::2]).issubset(variables):
                    raise BadShape
            if key in FRAGMENTS:
                node = schema.template if key == "template" else schema.container
                _check_fragment(fragment, node, bool(variables))
    return OverlayContent(body)


def _check_expressions(
    body: Json, conditional: list[Json], checkpoint: Callable[[], None]
) -> Collection[str]:
    """Returns the names of the variables."""
    listed = [expect(variable, dict) for variable in expect(body.get("variables", []), list)]
    names = expect_texts([variable.get("name") for variable in listed])
    conditions = [each["when"] for each in conditional if "when" in each]
    texts = expect_texts([*(variable.get("expression") for variable in listed), *conditions])
    if len(set(names)) < len(names) or len(names) > OVERLAY_VARIABLES:
        raise BadShape
    if sum(map(len, texts)) > OVERLAY_EXPRESSIONS or not all(map(VARIABLE_NAME.fullmatch, names)):
        raise BadShape
    for position, text in enumerate(texts):
        checkpoint()
        try:
            used = compile_expression("", text).program.variables
        except BadExpression as error:
            raise BadShape from error
        if not set(used).issubset(names[:position]):
            raise BadShape
    return names


def _check_selector(selector: Any) -> None:
    expect_texts(list(expect(expect(selector, dict).get("matchLabels", {}), dict).values()))
    for expression in expect(selector.get("matchExpressions", []), list):
        expect_texts([expect(expression, dict).get("key"), expression.get("operator")])
        expect_texts(expression.get("values", []))


def _check_path(text: str) -> None:
    try:
        path = parse_path(text)
    except BadPath as error:
        raise BadShape from error
    if removes_a_container_whole(path):
        raise BadShape


def _check_fragment(value: Any, node: Node, has_variables: bool) -> None:
    if has_variables and isinstance(value, str) and has_references(value):
        return
    if node.kind in ("object", "map"):
        for key, item in expect(value, dict).items():
            _check_fragment(item, node.child(key), has_variables)
    elif node.kind == "list":
        for entry in expect(value, list):
            _check_fragment(entry, node.item, has_variables)
            is_keyed = node.list_rule is ListRule.KEYED and isinstance(entry, dict)
            if is_keyed and not all(map(entry.get, node.needed_keys)):
                raise BadShape
    elif node.kind != "any" and type(value) not in _SCALARS[node.kind]:
        raise BadShape
