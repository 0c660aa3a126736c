"""Resolves the names in an expression: its functions, and the parts of inputs that it reads."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from podoverlay.errors import nearest, suggest
from podoverlay.expressions.functions import AMOUNTS
from podoverlay.expressions.offered import FUNCTIONS, TIME_GETTERS
from podoverlay.expressions.outcomes import BadExpression
from podoverlay.expressions.reads import INPUTS, VARIABLES, Read
from podoverlay.expressions.syntax import (
    Expr,
    call_of,
    children_of,
    is_reserved,
    kind_of,
    text_of,
)

IMAGE = "image()"

_TYPES = ("bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint")
_MACROS = ("has", "all", "exists", "exists_one", "map", "filter", "optMap", "optFlatMap")
_OFFERED = (
    *(name for name in FUNCTIONS if name.replace(".", "").isalpha()),
    *(*_MACROS, "math.greatest", "math.least"),
)


class Step(NamedTuple):
    """One name on the way into an input, and where it is written."""

    # None for an entry that only the evaluation picks.
    key: str | None
    offset: int


Access = tuple[Step, ...]
_Bound = Mapping[str, "_Binding"]


class _Binding:
    """A name that a macro gives to each entry of its range."""

    def __init__(self, access: Access) -> None:
        self.access, self.uses = access, 0


class Names:
    """Goes through one expression. Raises BadExpression for a name that is not offered."""

    def __init__(self, text: str, packed: Any) -> None:
        self._text = text
        self._offsets = {each.id: each.offset for each in packed.parsed.source.positions}
        self.accesses: list[Access] = []
        # No type in it has more parts than this, as each use of a name may repeat that name's type.
        self.type_parts = len(self._offsets)
        self._use(packed.parsed.expr, {})

    def reads(self) -> list[Read]:
        found: dict[Read, None] = {}
        for access in self.accesses:
            keys = [step.key for step in access]
            found[tuple(map(str, keys[: keys.index(None)] if None in keys else keys))] = None
        return [read for read in found if read[0] != IMAGE]

    def _use(self, expr: Expr, bound: _Bound) -> None:
        if access := self._access(expr, bound):
            self.accesses.append(access)

    def _access(self, expr: Expr, bound: _Bound) -> Access:
        """Returns the part of an input that this node stands for, if any. What it uses up is
        noted."""
        kind, offset = kind_of(expr), self._offsets.get(expr.id, 0)
        if kind == "ident":
            return self._named(expr.ident.name, offset, bound)
        if kind == "select":
            select, step = expr.select, Step(expr.select.field, offset + 1)
            operand = select.operand.ident.name
            if operand == VARIABLES and operand not in bound and not select.test_only:
                return Step(VARIABLES, offset), step
            inside = self._access(select.operand, bound)
            return inside and (*inside, step)
        if kind == "call":
            return self._call(expr, offset, bound)
        if kind == "loop":
            self._loop(expr.loop, offset, bound)
            return ()
        if expr.map.message_name:
            raise self._bad(offset, "write a map as {'key': value}, with no name before it")
        for child in children_of(expr):
            self._use(child, bound)
        return ()

    def _named(self, name: str, offset: int, bound: _Bound) -> Access:
        if name in bound:
            bound[name].uses += 1
            return bound[name].access
        if name == VARIABLES:
            raise self._bad(offset, "a variable is written as variables.NAME")
        if name not in INPUTS and name not in _TYPES:
            known = [*INPUTS, *(each for each in bound if each.isidentifier())]
            raise self._bad(offset, f'unknown name "{name}"; {suggest(name, known)}')
        return (Step(name, offset),) if name in INPUTS else ()

    def _call(self, expr: Expr, offset: int, bound: _Bound) -> Access:
        function, args = call_of(expr)
        self._check_call(function, args, max(offset - len(expr.call.function), 0))
        if function == "@in":
            args.reverse()
        first = self._access(args[0], bound) if args else ()
        for arg in args[1:]:
            self._use(arg, bound)
        if function in ("value", "orValue"):
            return first
        if function == "image":
            self.accesses += filter(None, [first])
            return (Step(IMAGE, offset),)
        if not first:
            return ()
        written_at = offset + 2 if function == "_?._" else self._offsets.get(args[-1].id, offset)
        key = Step(text_of(args[-1]), written_at)
        if function in ("_[_]", "_[?_]", "_?._"):
            return (*first, key)
        if function in AMOUNTS:
            for side in sorted(AMOUNTS[function]):
                self.accesses.append((*first, Step("resources", offset), Step(side, offset), key))
        else:
            self.accesses.append((*first, key) if function == "@in" else first)
        return ()

    def _check_call(self, function: str, args: list[Expr], offset: int) -> None:
        if function in _MACROS:
            raise self._bad(offset, f"{function} is written like this: {_usage(function)}")
        if function not in FUNCTIONS:
            meant = nearest(function, _OFFERED, 0.75) or nearest(f"math.{function}", _OFFERED, 0.9)
            hint = f'; did you mean "{meant}"?' if meant else ""
            raise self._bad(offset, f'unknown function "{function}"{hint}')
        if function in TIME_GETTERS and len(args) > 1:
            raise self._bad(offset, f"{function} is not offered with a time zone")
        if len(args) not in FUNCTIONS[function].arguments:
            raise self._bad(offset, f"{function} has the wrong number of arguments")

    def _loop(self, loop: Expr, offset: int, bound: _Bound) -> None:
        if reserved := next(filter(is_reserved, (loop.variable, loop.accumulator)), None):
            raise self._bad(offset, f'"{reserved}" is taken; choose another name')
        over = self._access(loop.range, bound)
        self.accesses += filter(None, [over])
        self._use(loop.start, bound)
        entry, result = _Binding(over and (*over, Step(None, offset))), _Binding(())
        for part in (loop.condition, loop.step):
            self._use(part, {**bound, loop.variable: entry, loop.accumulator: result})
        self._use(loop.result, {**bound, loop.accumulator: result})
        named = result.uses if loop.accumulator.isidentifier() else entry.uses
        self.type_parts *= max(named, 1)

    def _bad(self, offset: int, cause: str) -> BadExpression:
        return BadExpression.at(self._text, offset, cause)


def _usage(macro: str) -> str:
    return "has(container.args)" if macro == "has" else f"VALUE.{macro}(NAME, EXPRESSION)"
