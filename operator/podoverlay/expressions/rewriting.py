"""Rewrites a syntax tree into the one that the library runs."""

from functools import cache
from typing import Any

from podoverlay.expressions import library
from podoverlay.expressions.syntax import Expr, call_of, kind_of, nodes_of

# `FIRST` and `SECOND` stand for parts of the user's expression, which are evaluated once.
_LIMIT = "amount(FIRST.?resources.?limits[?SECOND].orValue('0'), {})"
_REQUEST = (
    "[[FIRST, SECOND]].map(it, amount(it[0].?resources.?requests[?it[1]]"
    ".or(it[0].?resources.?limits[?it[1]]).orValue('0'), {}))[0]"
)
_FUNCTIONS = {
    "limit": _LIMIT.format(1),
    "limitMillis": _LIMIT.format(1000),
    "request": _REQUEST.format(1),
    "requestMillis": _REQUEST.format(1000),
    # `format` fails on an optional value at any depth, which must not reach Python.
    "without": "[[FIRST, SECOND]].map(it, '%s'.format([it]) == '' ? {} : without(it[0], it[1]))[0]",
}
# The library goes through a map in an order that differs from one process to the next, so two
# replicas would disagree about a list that is made from one.
_IN_ORDER = "[FIRST].map(it, type(it) == type({}) ? it.map(key, key).sort() : it)[0]"
# An optional value can't leave the library, so it gives what it holds, or null.
_UNWRAPPED = "[FIRST].map(it, type(it) == type(optional.none()) ? it.orValue(null) : it)[0]"
_GIVE_OPTIONALS = {
    *("_?._", "_[?_]", "first", "last"),
    *("optional.of", "optional.ofNonZeroValue", "optional.none"),
}


def rewritten(packed: Any) -> Any:
    copy = _copy(packed)
    root = copy.parsed.expr
    may_be_optional = any(call_of(it)[0] in _GIVE_OPTIONALS for it in nodes_of(root))
    for expr in list(nodes_of(root)):
        kind = kind_of(expr)
        if kind == "loop" and kind_of(expr.loop.range) not in ("list", "loop"):
            _replace(expr.loop.range, _IN_ORDER, [expr.loop.range])
        elif kind == "call" and (call := call_of(expr))[0] in _FUNCTIONS:
            _replace(expr, _FUNCTIONS[call[0]], call[1])
    if may_be_optional:
        _replace(root, _UNWRAPPED, [root])
    return copy


def _replace(expr: Expr, pattern: str, parts: list[Expr]) -> None:
    new, by_name = _copy(_parsed(pattern)), dict(zip(("FIRST", "SECOND"), parts, strict=False))
    for node in list(nodes_of(new)):
        if node.ident.name in by_name:
            node.CopyFrom(by_name[node.ident.name])
    expr.CopyFrom(new)


@cache
def _parsed(pattern: str) -> Expr:
    return library.parse(pattern).parsed.expr


def _copy(message: Any) -> Any:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy
