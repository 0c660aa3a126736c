"""The functions that are offered, each with a rule that bounds its result and its steps."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from podoverlay.expressions.functions import AMOUNTS, IMAGE_PARTS
from podoverlay.expressions.outcomes import EvaluationFailed
from podoverlay.expressions.patterns import program_size
from podoverlay.expressions.sizes import ENTRY, Size, any_of, item_of_any

# For the sizes of a call's arguments, with the receiver: the size of its result, and its steps.
Rule = Callable[[list[Size]], tuple[Size, int]]

NUMBER = Size()

_CALL_INTO_PYTHON = 4000
_PRECISION = re.compile(r"%\.(\d+)")
# So much of a result is worked out ahead, for the sake of closer bounds on what follows.
_WORKED_OUT = 32_000
_WHITE_SPACE = " \t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


class Function(NamedTuple):
    """One that may be called."""

    rule: Rule
    # How many it takes, with the receiver.
    arguments: range


def _total(args: list[Size]) -> int:
    return sum(arg.weight for arg in args)


def _constant(args: list[Size]) -> tuple[Size, int]:
    return NUMBER, 0


def _reads_all(args: list[Size]) -> tuple[Size, int]:
    return NUMBER, _total(args)


def _compares(args: list[Size]) -> tuple[Size, int]:
    return NUMBER, 2 * min(arg.weight for arg in args)


def _first(args: list[Size]) -> tuple[Size, int]:
    return args[0], 0


def _one_of_the_last_two(args: list[Size]) -> tuple[Size, int]:
    return any_of(args[-2:]), 0


def _index(args: list[Size]) -> tuple[Size, int]:
    whole, key = args[0], args[1].only_text()
    # A missing key is quoted in the error.
    return whole.item() if key is None else whole.field(key), 6 * args[1].weight


def _an_entry(args: list[Size]) -> tuple[Size, int]:
    return args[0].item(), 0


def _text(growth: int) -> Rule:
    return lambda args: (Size(ENTRY + growth * args[0].weight), (growth + 2) * args[0].weight)


def _reverse(args: list[Size]) -> tuple[Size, int]:
    """Returns the bounds of a result. The library also reverses a list."""
    return Size(args[0].weight, args[0].entries, item_of_any(args)), 3 * args[0].weight


def _add(args: list[Size]) -> tuple[Size, int]:
    size = Size(_total(args), sum(arg.entries for arg in args), item_of_any(args), is_no_map=True)
    return size, size.weight


def _search(args: list[Size]) -> tuple[Size, int]:
    return NUMBER, args[0].weight * (4 + args[1].weight // ENTRY)


def _split(args: list[Size]) -> tuple[Size, int]:
    text, pieces = args[0], _occurrences(args[0], args[1]) + 1
    size = Size(text.weight + ENTRY * pieces, pieces, Size(text.weight), is_no_map=True)
    return size, size.weight + 2 * ENTRY * pieces + _search(args)[1]


def _replace(args: list[Size]) -> tuple[Size, int]:
    size = Size(args[0].weight + _occurrences(args[0], args[1]) * args[2].weight)
    return size, 2 * size.weight + _search(args)[1]


def _occurrences(text: Size, part: Size) -> int:
    if not (sought := part.only_text()):
        return text.weight
    if (texts := text.texts()) is None:
        return text.weight // len(sought)
    return max((it.count(sought) for it in texts), default=0)


def _join(args: list[Size]) -> tuple[Size, int]:
    size = Size(args[0].weight + args[0].entries * _total(args[1:]))
    return size, 2 * size.weight


def _format(args: list[Size]) -> tuple[Size, int]:
    # A number may have 309 digits before its point, and as many after it as are asked for.
    digits = 1000 * args[0].weight
    if (forms := args[0].texts()) is not None:
        asked = (sum(min(int(n[:5]), 1000) for n in _PRECISION.findall(it)) for it in forms)
        digits = max(asked, default=0)
    size = Size(args[0].weight + 12 * args[1].weight + digits)
    return size, 2 * size.weight


def _matches(args: list[Size]) -> tuple[Size, int]:
    """Returns the bounds of a match. A pattern is compiled at each call."""
    if (patterns := args[1].texts()) is None:
        raise EvaluationFailed(
            "cannot estimate the cost of matches(); use a literal pattern, or put it in a variable"
        )
    args[1].meter(200 * sum(map(len, patterns)))
    program = max(map(program_size, patterns), default=0)
    return NUMBER, _CALL_INTO_PYTHON + program * (60 + 2 * args[0].weight)


def _image(args: list[Size]) -> tuple[Size, int]:
    part = Size(args[0].weight + ENTRY)
    size = Size(3 * part.weight + 2 * ENTRY * len(IMAGE_PARTS), len(IMAGE_PARTS), part)
    return size, _CALL_INTO_PYTHON + 2 * size.weight


def _amount(args: list[Size]) -> tuple[Size, int]:
    return NUMBER, _CALL_INTO_PYTHON + _total(args)


def _without(args: list[Size]) -> tuple[Size, int]:
    """Returns the bounds of a map. Both arguments are formatted, and then copied into Python."""
    size = Size(args[0].weight, args[0].entries, item_of_any(args[:1]))
    return size, _CALL_INTO_PYTHON + 32 * _total(args)


def _worked_out(rule: Rule, function: Callable[..., Any], further_arguments: int = 0) -> Rule:
    """Returns a rule for a function's cost. `function` does in Python just what the library does,
    or gives None where that fails."""

    def closer(args: list[Size]) -> tuple[Size, int]:
        (size, steps), first = rule(args), args[0]
        texts = [arg.only_text() for arg in args[1:]]
        if first.values is None or len(texts) != further_arguments or None in texts:
            return size, steps
        if size.weight > _WORKED_OUT:
            return size, steps
        first.meter(size.weight * len(first.values))
        results = (function(value, *texts) for value in first.values)
        return Size.among((it for it in results if it is not None), first.meter), steps

    return closer


def _on_text(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda value, *more: function(value, *more) if type(value) is str else None


def _joined(value: Any, mark: str) -> str | None:
    is_texts = type(value) is list and all(type(it) is str for it in value)
    return mark.join(value) if is_texts else None


def _added(args: list[Size]) -> tuple[Size, int]:
    # An input that is not there gives no value, and nor does the sum.
    if nothing := next((arg for arg in args if arg.values == []), None):
        return nothing, 0
    return _worked_out(_add, _on_text(str.__add__), 1)(args)


def _split_text(text: str, mark: str) -> list[str]:
    return text.split(mark) if mark else list(text) or [""]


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
# A rule, the fewest and most arguments, and the functions.
_TABLE: list[tuple[Rule, int, int, tuple[str, ...]]] = [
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
    (_text(1), 1, 1, ("string", "bytes")),
    (_text(1), 2, 3, ("substring",)),
    (_text(3), 1, 1, ("strings.quote",)),
    (
        _worked_out(_text(1), _on_text(lambda it: it.encode().lower().decode())),
        1,
        1,
        ("lowerAscii",),
    ),
    (
        _worked_out(_text(1), _on_text(lambda it: it.encode().upper().decode())),
        1,
        1,
        ("upperAscii",),
    ),
    (_worked_out(_text(1), _on_text(lambda it: it.strip(_WHITE_SPACE))), 1, 1, ("trim",)),
    (_worked_out(_split, _on_text(_split_text), 1), 2, 3, ("split",)),
    (_worked_out(_replace, _on_text(str.replace), 2), 3, 4, ("replace",)),
    (_worked_out(_join, _joined, 1), 1, 2, ("join",)),
    (_reverse, 1, 1, ("reverse",)),
    (_added, 2, 2, ("_+_",)),
    (_search, 2, 2, ("contains",)),
    (_search, 2, 3, ("indexOf", "lastIndexOf")),
    (_format, 2, 2, ("format",)),
    (_matches, 2, 2, ("matches",)),
    (_image, 1, 1, ("image",)),
    (_amount, 2, 2, tuple(AMOUNTS)),
    (_without, 2, 2, ("without",)),
]
FUNCTIONS = {
    name: Function(rule, range(least, most + 1))
    for rule, least, most, names in _TABLE
    for name in names
}
