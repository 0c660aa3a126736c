"""CEL on a whole workload: whether it is suspended or finished, and its kind's rules for fields."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

from podoverlay.expressions.outcomes import BadExpression
from podoverlay.expressions.reads import OBJECT, only_what_is_read
from podoverlay.schema.crd import RULES, child_schema
from podoverlay.schema.validity.checks import Fault
from podoverlay.sizes import exact_json
from podoverlay.tree import Json, Location

if TYPE_CHECKING:
    from podoverlay.expressions.program import Program

_ONE_FIELD = re.compile(r"object((?:\.\??\w+)+)\.orValue\(false\)")
_SELF = re.compile(r"(?<![.\w])self\b")


def field_of(condition: str) -> tuple[str, ...]:
    """Returns the path, for a condition such as `object.spec.?suspend.orValue(false)`. Empty
    otherwise."""
    found = _ONE_FIELD.fullmatch(condition.strip())
    return tuple(found[1].replace("?", "").split(".")[1:]) if found else ()


def paths_read(condition: str) -> list[tuple[str, ...]]:
    program = _program(condition) if condition else None
    return [read[1:] for read in program.reads] if program else []


def verdict(condition: str, value: object) -> bool | None:
    """Returns a condition's value, or None if it gives neither true nor false, as for a field that
    is not there yet."""
    if not (program := _program(condition)):
        return None
    inputs = only_what_is_read({OBJECT: value}, program.read_tree)
    outcome = program.evaluate(inputs, exact_json(inputs), lambda: None).value
    return outcome if isinstance(outcome, bool) else None


def rule_faults(value: object, sound: object, schema: Json, at: Location = ()) -> Iterator[Fault]:
    """Yields the schema's rules that are false where `value` differs from `sound`, and were not
    before. One with a function that only Kubernetes has is left to the API server."""
    if value is sound or value is None:
        return
    for rule, message in schema.get(RULES, ()):
        condition = _SELF.sub(OBJECT, rule)
        if verdict(condition, value) is False and verdict(condition, sound) is not False:
            yield Fault(at, message or f"it fails the rule {rule}")
    for key, item in value.items() if isinstance(value, dict) else ():
        known = sound.get(key) if isinstance(sound, dict) else None
        yield from rule_faults(item, known, child_schema(schema, key) or {}, (*at, key))


@lru_cache(maxsize=256)
def _program(text: str) -> "Program | None":
    # Here, so that the CEL library is loaded only where a workload needs it.
    from podoverlay.expressions.program import Program

    try:
        return Program(text)
    except BadExpression:
        return None
