"""Bounds the time and memory of an evaluation before it starts, since the library can't stop one.

Costs are in steps: one for each byte that is made or compared, and more for each operation and
entry. A function that has no rule here is not offered.
"""

import math
import re
from collections.abc import Callable, Mapping

from podoverlay.expressions.functions import IMAGE_PARTS
from podoverlay.expressions.outcomes import EvaluationFailed
from podoverlay.expressions.sizes import ENTRY, Size, item_of_either
from podoverlay.expressions.syntax import Expr, call_of, children_of, kind_of, text_of
from podoverlay.limits import EXPRESSION_STEPS

# For the sizes of a call's arguments: the size of its result, and its steps.
_Rule = Callable[[list[Size]], tuple[Size, int]]

_NUMBER = Size()
_OPERATION = 48
_MAP_ENTRY = 4 * ENTRY
_CALL_INTO_PYTHON = 4000
_REPEAT = re.compile(r"\{(?:\d*,)?(\d+),?\}")
_PRECISION = re.compile(r"%\.(\d+)")
_TOO_COSTLY = (
    f"it could take more than {EXPRESSION_STEPS:,} steps, which is the limit; "
    "have it read less, or loop and replace less"
)


def estimate(expr: Expr, inputs: Mapping[str, Size], checkpoint: Callable[[], None]) -> int:
    """The most steps that it can take. Raises EvaluationFailed past the limit."""
    estimator = _Estimator(checkpoint)
    estimator.spend(sum(size.weight for size in inputs.values()))
    estimator.size(expr, inputs)
    return estimator.steps


class _Estimator:
    """Visits each node once, and counts it for each turn of the loops around it."""

    def __init__(self, checkpoint: Callable[[], None]) -> None:
        self._checkpoint = checkpoint
        self.steps, self._turns = 0, 1

    def spend(self, steps: int) -> None:
        self.steps += self._turns * steps
        if self.steps > EXPRESSION_STEPS:
            raise EvaluationFailed(_TOO_COSTLY)

    def size(self, expr: Expr, names: Mapping[str, Size]) -> Size:
        self._checkpoint()
        kind = kind_of(expr)
        if kind == "loop":
            return self._loop(expr.loop, names)
        inner = [self.size(child, names) for child in children_of(expr)]
        steps = 0
        if kind == "constant":
            text = text_of(expr)
            size = Size(ENTRY + len(expr.constant.data)) if text is None else Size.among([text])
        elif kind == "ident":
            size = names.get(expr.ident.name, _NUMBER)
        elif kind == "select":
            size = _NUMBER if expr.select.test_only else inner[0].field(expr.select.field)
        elif kind == "call":
            size, steps = RULES[call_of(expr)[0]](inner)
        else:
            size = _made_of(inner)
            steps = size.weight + (_MAP_ENTRY * (1 + len(inner)) if kind == "map" else 0)
        self.spend(_OPERATION + steps)
        # Our own work on the known values is done once, however often the node runs.
        self.steps += ENTRY * len(size.values or ())
        return size

    def _loop(self, loop: Expr, names: Mapping[str, Size]) -> Size:
        over, start = self.size(loop.range, names), self.size(loop.start, names)
        within = {**names, loop.variable: over.item(), loop.accumulator: start}
        outer, turns = self._turns, max(over.entries, 1)
        self._turns *= turns
        self.size(loop.condition, within)
        once = self.size(loop.step, within)
        self._turns = outer
        # `optMap` only gives its value a name, in a loop that never turns.
        end = start
        if loop.accumulator.startswith("@"):
            end = Size(turns * once.weight, turns * once.entries, once.inner)
        # A list is copied for each entry that it gains, and so are a map's keys, to be sorted.
        is_list = over.values is not None and dict not in map(type, over.values)
        copied = end.entries + (0 if is_list or kind_of(loop.range) == "loop" else turns)
        self.spend(end.weight + turns * copied * ENTRY // 2 + over.weight)
        self.spend((turns + 4) * 4 * _OPERATION)
        return self.size(loop.result, {**names, loop.accumulator: end})


def _made_of(parts: list[Size]) -> Size:
    inner = parts[0] if parts else None
    for part in parts[1:]:
        inner = part.either(inner) if inner else part
    return Size(ENTRY + sum(part.weight for part in parts), len(parts), inner)


def _total(args: list[Size]) -> int:
    return sum(arg.weight for arg in args)


def _constant(args: list[Size]) -> tuple[Size, int]:
    return _NUMBER, 0


def _reads_all(args: list[Size]) -> tuple[Size, int]:
    return _NUMBER, _total(args)


def _compares(args: list[Size]) -> tuple[Size, int]:
    return _NUMBER, 2 * min(arg.weight for arg in args)


def _first(args: list[Size]) -> tuple[Size, int]:
    return args[0], 0


def _one_of_the_last_two(args: list[Size]) -> tuple[Size, int]:
    return args[-2].either(args[-1]), 0


def _index(args: list[Size]) -> tuple[Size, int]:
    whole, key = args[0], args[-1]
    is_named = key.values is not None and len(key.values) == 1 and key.texts
    # A missing key is quoted in the error.
    return whole.field(is_named[0]) if is_named else whole.item(), 6 * key.weight


def _an_entry(args: list[Size]) -> tuple[Size, int]:
    return args[0].item(), 0


def _text(growth: int) -> _Rule:
    return lambda args: (Size(ENTRY + growth * args[0].weight), (growth + 2) * args[0].weight)


def _add(args: list[Size]) -> tuple[Size, int]:
    left, right = args
    if left.values is not None and right.values is not None:
        both = [*left.values, *right.values]
        if len(left.values) < 2 > len(right.values) and all(type(it) is str for it in both):
            return Size.among(["".join(both)] if len(both) == 2 else []), _total(args)
    size = Size(_total(args), left.entries + right.entries, item_of_either(left, right))
    return size, size.weight


def _search(args: list[Size]) -> tuple[Size, int]:
    return _NUMBER, args[0].weight * (4 + args[1].weight // ENTRY)


def _split(args: list[Size]) -> tuple[Size, int]:
    text, pieces = args[0], _occurrences(args[0], args[1]) + 1
    longest = Size(text.weight)
    if len(args) == 2 and (texts := text.texts) and len(marks := args[1].texts or []) == 1:
        lengths = (len(piece) for it in texts for piece in it.encode().split(marks[0].encode()))
        longest = Size(ENTRY + (max(lengths) if marks[0] else 4))
    size = Size(text.weight + ENTRY * pieces, pieces, longest)
    return size, size.weight + _search(args)[1]


def _replace(args: list[Size]) -> tuple[Size, int]:
    size = Size(args[0].weight + _occurrences(args[0], args[1]) * args[2].weight)
    return size, 2 * size.weight + _search(args)[1]


def _occurrences(text: Size, part: Size) -> int:
    if (parts := part.texts) is None or len(parts) > 1:
        return text.weight
    if (texts := text.texts) is None:
        return text.weight // max([1, *map(len, parts)])
    return max((it.count(each) for it in texts for each in parts), default=0)


def _join(args: list[Size]) -> tuple[Size, int]:
    size = Size(args[0].weight + args[0].entries * _total(args[1:]))
    return size, 2 * size.weight


def _format(args: list[Size]) -> tuple[Size, int]:
    # A number may have 309 digits before its point, and as many after it as are asked for.
    digits = 1000 * args[0].weight
    if (forms := args[0].texts) is not None:
        asked = (sum(min(int(n[:5]), 1000) for n in _PRECISION.findall(it)) for it in forms)
        digits = max(asked, default=0)
    size = Size(args[0].weight + 12 * args[1].weight + digits)
    return size, 2 * size.weight


def _matches(args: list[Size]) -> tuple[Size, int]:
    """A pattern is compiled at each call, to a program that its repeats multiply."""
    if (patterns := args[1].texts) is None:
        raise EvaluationFailed(
            "the cost of matches() can't be told; write its pattern out, or give it a variable"
        )

    def program(pattern: str) -> int:
        repeats = math.prod(max(int(n[:5]), 1) for n in _REPEAT.findall(pattern)[:1000])
        length = len(pattern.encode()) + 8000 * pattern.lower().count("\\p")
        return length * min(repeats, 1000)

    return _NUMBER, 8000 + max(map(program, patterns), default=0) * (100 + 3 * args[0].weight)


def _image(args: list[Size]) -> tuple[Size, int]:
    part = Size(args[0].weight + ENTRY)
    size = Size(3 * part.weight + 2 * ENTRY * len(IMAGE_PARTS), len(IMAGE_PARTS), part)
    return size, _CALL_INTO_PYTHON + 2 * size.weight


def _amount(args: list[Size]) -> tuple[Size, int]:
    return _NUMBER, _CALL_INTO_PYTHON + _total(args)


# Only without a time zone, whose rules the library would read from a file and keep for good.
TIME_GETTERS = (
    *("getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear"),
    *("getHours", "getMinutes", "getSeconds", "getMilliseconds"),
)
_MATH = (
    *("@max", "@min", "ceil", "floor", "round", "trunc", "abs", "sign", "sqrt"),
    *("isInf", "isNaN", "isFinite", "bitAnd", "bitOr", "bitXor", "bitNot"),
    *("bitShiftLeft", "bitShiftRight"),
)
# By function: its rule, and the fewest and most arguments, with the receiver.
_FUNCTIONS: list[tuple[_Rule, int, int, tuple[str, ...]]] = [
    (_constant, 0, 0, ("optional.none",)),
    (_constant, 1, 1, ("!_", "-_", "@not_strictly_false", "hasValue", "type", *TIME_GETTERS)),
    (_constant, 2, 2, ("_&&_", "_||_", "_-_", "_*_", "_/_", "_%_")),
    (_reads_all, 1, 1, ("size", "bool", "int", "uint", "double", "duration", "timestamp")),
    (_reads_all, 1, 2, tuple(f"math.{name}" for name in _MATH)),
    (_reads_all, 2, 2, ("@in", "charAt")),
    (_compares, 2, 2, ("_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "startsWith", "endsWith")),
    (_first, 1, 1, ("dyn", "value", "optional.of", "optional.ofNonZeroValue")),
    (_one_of_the_last_two, 2, 2, ("or", "orValue")),
    (_one_of_the_last_two, 3, 3, ("_?_:_",)),
    (_index, 2, 2, ("_[_]", "_[?_]", "_?._")),
    (_an_entry, 1, 1, ("first", "last")),
    (_text(1), 1, 1, ("string", "bytes", "lowerAscii", "upperAscii", "trim", "reverse")),
    (_text(1), 2, 3, ("substring",)),
    (_text(3), 1, 1, ("strings.quote",)),
    (_add, 2, 2, ("_+_",)),
    (_search, 2, 2, ("contains",)),
    (_search, 2, 3, ("indexOf", "lastIndexOf")),
    (_split, 2, 3, ("split",)),
    (_replace, 3, 4, ("replace",)),
    (_join, 1, 2, ("join",)),
    (_format, 2, 2, ("format",)),
    (_matches, 2, 2, ("matches",)),
    (_image, 1, 1, ("image",)),
    (_amount, 2, 2, ("limit", "request")),
]
RULES = {name: rule for rule, _, _, names in _FUNCTIONS for name in names}
ARGUMENTS = {name: range(least, most + 1) for _, least, most, names in _FUNCTIONS for name in names}
