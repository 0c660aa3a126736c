"""Checks an overlay's content as a record holds it.

This asks only what merging needs. A record outlives the schema and the rules that it was written
under, so unknown fields and values that no pod may have are left for the merged pod's checks.
"""

from typing import Any, get_args

from podoverlay.errors import BadShape, expect
from podoverlay.limits import OVERLAY_ENTRIES
from podoverlay.schema.node import Node, PodSchema
from podoverlay.schema.rules import ListRule
from podoverlay.spec.content import OverlayContent
from podoverlay.spec.model import Mode
from podoverlay.spec.paths import BadPath, parse_path, removes_a_container_whole

_LISTS_OF_TEXT = ("tasks", "names", "withResources", "withoutResources", "remove")
_SCALARS: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "boolean": (bool,),
    "int32": (int,),
    "int64": (int,),
    "intOrString": (int, str),
    "quantity": (int, str),
}


def read_content(body: Any, schema: PodSchema) -> OverlayContent:
    """Raises BadShape."""
    if expect(expect(body, dict).get("mode"), str) not in get_args(Mode):
        raise BadShape
    expect(body.get("priority"), int)
    _check_selector(body.get("podSelector", {}))
    for patch in expect(body.get("patches"), list):
        for key in _LISTS_OF_TEXT:
            if len(_texts(expect(patch, dict).get(key, []))) > OVERLAY_ENTRIES:
                raise BadShape
        for path in patch.get("remove", ()):
            _check_path(path)
        _check_fragment(patch.get("template", {}), schema.template)
        for key in ("allContainers", "mainContainer"):
            _check_fragment(patch.get(key, {}), schema.container)
    return OverlayContent(body)


def _texts(value: Any) -> list[str]:
    return [expect(text, str) for text in expect(value, list)]


def _check_selector(selector: Any) -> None:
    _texts(list(expect(expect(selector, dict).get("matchLabels", {}), dict).values()))
    for expression in expect(selector.get("matchExpressions", []), list):
        _texts([expect(expression, dict).get("key"), expression.get("operator")])
        _texts(expression.get("values", []))


def _check_path(text: str) -> None:
    try:
        path = parse_path(text)
    except BadPath as error:
        raise BadShape from error
    if removes_a_container_whole(path):
        raise BadShape


def _check_fragment(value: Any, node: Node) -> None:
    if node.kind in ("object", "map"):
        for key, item in expect(value, dict).items():
            _check_fragment(item, node.child(key))
    elif node.kind == "list":
        needed = [key for key in node.keys if not node.item.fields[key].default]
        for entry in expect(value, list):
            _check_fragment(entry, node.item)
            if node.list_rule is ListRule.KEYED and not all(map(entry.get, needed)):
                raise BadShape
    elif node.kind != "any" and type(value) not in _SCALARS[node.kind]:
        raise BadShape
