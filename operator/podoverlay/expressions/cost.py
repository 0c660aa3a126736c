"""Bounds the time and memory of an evaluation before it starts, since the library can't stop one.

Costs are in steps: one for each byte that is made or compared, and more for each operation and
entry. The estimate's own work counts too.
"""

import math
from collections.abc import Callable, Mapping

from podoverlay.expressions.offered import FUNCTIONS, NUMBER
from podoverlay.expressions.outcomes import EvaluationFailed
from podoverlay.expressions.sizes import ENTRY, Size, any_of
from podoverlay.expressions.syntax import Expr, call_of, children_of, kind_of, text_of
from podoverlay.limits import EXPRESSION_STEPS

_OPERATION = 48
_MAP_ENTRY = 4 * ENTRY


class TooCostly(EvaluationFailed):
    """The estimate has passed its limit."""

    def __init__(self, place: str) -> None:
        super().__init__(
            f"{place} could take more than {EXPRESSION_STEPS:,} steps, which is the limit; give "
            "it less to work on, or move that into a variable, whose real size then counts"
        )


class OutOfPatience(Exception):
    """The estimate itself would take more work than its caller allows."""


class Estimator:
    """Visits each node once, and counts it for each turn of the loops around it."""

    def __init__(
        self, checkpoint: Callable[[], None] = lambda: None, patience: float = math.inf
    ) -> None:
        self._checkpoint, self._patience = checkpoint, patience
        self.steps, self._turns = 0, 1

    def estimate(self, expr: Expr, inputs: Mapping[str, Size]) -> Size:
        """Returns the bounds of its value. Raises EvaluationFailed unless it may be run."""
        self._spend(sum(size.weight for size in inputs.values()), "reading its inputs")
        return self._size(expr, inputs)

    def meter(self, steps: int) -> None:
        """For our own work, which is done once however often a node runs."""
        self._checkpoint()
        self._patience -= steps
        if self._patience < 0:
            raise OutOfPatience
        self.steps += steps
        if self.steps > EXPRESSION_STEPS:
            raise TooCostly("going through its values")

    def _spend(self, steps: int, place: str) -> None:
        self.steps += self._turns * steps
        if self.steps > EXPRESSION_STEPS:
            raise TooCostly(place if self._turns == 1 else f"{place} in a loop")

    def _size(self, expr: Expr, names: Mapping[str, Size]) -> Size:
        self._checkpoint()
        kind = kind_of(expr)
        if kind == "loop":
            return self._loop(expr.loop, names)
        inner = [self._size(child, names) for child in children_of(expr)]
        steps, place = 0, "its work"
        if kind == "constant":
            size = Size(ENTRY + len(expr.constant.data))
            if (text := text_of(expr)) is not None:
                size = Size.among([text], self.meter)
        elif kind == "ident":
            size = names.get(expr.ident.name, NUMBER)
        elif kind == "select":
            size = NUMBER if expr.select.test_only else inner[0].field(expr.select.field)
        elif kind == "call":
            function = call_of(expr)[0]
            size, steps = FUNCTIONS[function].rule(inner)
            place = f"{function}()" if function.isalpha() else place
        else:
            weight, item = ENTRY + sum(it.weight for it in inner), any_of(inner) if inner else None
            size = Size(weight, len(inner), item, is_no_map=kind == "list")
            steps = weight + (_MAP_ENTRY * (1 + len(inner)) if kind == "map" else 0)
        self._spend(_OPERATION + steps, place)
        return size

    def _loop(self, loop: Expr, names: Mapping[str, Size]) -> Size:
        over, start = self._size(loop.range, names), self._size(loop.start, names)
        within = {**names, loop.variable: over.item(), loop.accumulator: start}
        outer, turns = self._turns, max(over.entries, 1)
        self._turns *= turns
        self._size(loop.condition, within)
        once = self._size(loop.step, within)
        self._turns = outer
        # `optMap` only gives its value a name, in a loop that never turns.
        end = start
        if loop.accumulator.startswith("@"):
            end = Size(turns * once.weight, turns * once.entries, once.inner, is_no_map=True)
        # A list is copied for each entry that it gains, and so are a map's keys, to be sorted.
        copies = turns * (end.entries + (0 if over.is_no_map else turns)) * ENTRY // 2
        turning = (turns + 4) * 4 * _OPERATION
        self._spend(end.weight + over.weight + copies + turning, "a loop")
        return self._size(loop.result, {**names, loop.accumulator: end})
