"""All that touches the CEL library, and keeps from it what it can't take."""

import math
import re
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeAlias

from cel_expr_python import cel
from google.protobuf.message import DecodeError

from podoverlay.expressions import functions
from podoverlay.expressions.outcomes import BadExpression, EvaluationFailed
from podoverlay.expressions.reads import INPUTS, VARIABLES
from podoverlay.expressions.sizes import ENTRY
from podoverlay.expressions.syntax import Packed
from podoverlay.limits import COMPUTED_BYTES, KIB, NESTING
from podoverlay.tree import Json

Runnable: TypeAlias = cel.Expression
DYNAMIC = "DYN"

_Type = cel.Type
_MAP = _Type.Map(_Type.STRING, _Type.DYN)
# Pinned, so that an upgrade of the library changes no expression's meaning.
_EXTENSIONS = {"optional": 2, "strings": 4, "math": 2}
_SCALARS = {"BOOL": _Type.BOOL, "INT": _Type.INT, "DOUBLE": _Type.DOUBLE, "STRING": _Type.STRING}
_PLACED = re.compile(r"ERROR: <input>:(\d+):(\d+): (.*)")
_OVERLOAD = re.compile(r"found no matching overload for '(.*)' applied to '(?:(.*?)\.)?\((.*)\)'")
_NO_OVERLOAD = re.compile(r"No matching overloads found : (?:\((.*?)\)\.)?([^(]*)(?:\((.*)\))?")
_MISSING_KEY = re.compile(r'Key not found in map : "(.*)"', re.DOTALL)
# The rest of these would repeat a value, which may be an input's.
_QUOTING = re.compile(
    r"(Index error(?=: index=)|Key not found in map|invalid regular expression|index out of range"
    r"|unrecognized formatting clause|invalid negative shift).*",
    re.DOTALL,
)
_STATUS = re.compile(r"^[A-Z_]+: | \[[A-Z_]+\]$")
_ARITHMETIC = ("+", "-", "*", "/", "%", "<", "<=", ">", ">=", "==", "!=")
_LONGEST_CAUSE = 200
_TOO_DEEP = "it is nested too deep; move a part into a variable"
_DYNAMIC_ENTRY = "expected type 'optional_type(dyn)' but found 'dyn'"
_OPTIONAL = "a list or map holds an optional value; end that with .orValue(…), or put ? before it"
_PLAIN_WORDS = {
    "Applying SELECT to non-message type": "it asks for a field of a value that is no map",
    "No matching overloads found : <ternary_condition>": "what stands before `?` is no boolean",
    "No matching overloads found : <iter_range>": "it loops over a value that is no list or map",
    "could not convert argument optional_type to string": _OPTIONAL,
    "Index error": "index out of range",
    "Key not found in map": "a map lacks the key that it asks for",
    "Iteration budget exceeded": "its loops turn more than 10,000 times",
}


def _environment(
    extensions: Mapping[str, int], variables: Mapping[str, cel.Type], own: list[cel.FunctionDecl]
) -> cel.Env:
    # Named in the configuration, extensions load no further native module.
    listed = ", ".join(f"{{name: {name}, version: {it}}}" for name, it in extensions.items())
    parts = _Type.Map(_Type.STRING, _Type.STRING)
    image = cel.Overload("image", parts, [_Type.STRING], impl=functions.image)
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(f"extensions: [{listed}]"),
        variables=variables,
        functions=[cel.FunctionDecl("image", [image]), *own],
    )


@cache
def _runtime() -> cel.Env:
    """Returns the library's runtime, with what `rewriting` needs. The library crashes when it hands
    Python a list or map that holds an optional value, so `rewriting` guards `without`."""
    any_map, any_list = _Type.Map(_Type.DYN, _Type.DYN), _Type.List(_Type.DYN)
    own = {
        "amount": (_Type.INT, [_Type.STRING, _Type.INT]),
        "without": (any_map, [any_map, any_list]),
    }
    declared = [
        cel.FunctionDecl(name, [cel.Overload(name, *types, impl=getattr(functions, name))])
        for name, types in own.items()
    ]
    return _environment(_EXTENSIONS | {"lists": 2}, dict.fromkeys(INPUTS, _Type.DYN), declared)


def parse(text: str) -> Any:
    """Returns the packed syntax tree. Raises BadExpression."""
    try:
        return Packed.FromString(_runtime().compile(text, disable_check=True).serialize())
    except RuntimeError as error:
        raise _bad_expression(error) from None
    except DecodeError:
        raise BadExpression(_TOO_DEEP) from None


def load(packed: Any) -> Runnable:
    try:
        return _runtime().deserialize(packed.SerializeToString())
    except RuntimeError:
        raise BadExpression(_TOO_DEEP) from None


class TypeChecker:
    """Knows the variables that hold a plain value by their types, and any other as dynamic."""

    def __init__(self, variable_types: Mapping[str, str]) -> None:
        inputs = dict.fromkeys(INPUTS, _MAP) | {
            f"{VARIABLES}.{name}": _SCALARS[kind]
            for name, kind in variable_types.items()
            if kind in _SCALARS
        }
        own = [
            cel.FunctionDecl(name, [cel.Overload(name, _Type.INT, [_MAP, _Type.STRING], True)])
            for name in functions.AMOUNTS
        ]
        without = cel.Overload("without", _MAP, [_MAP, _Type.List(_Type.STRING)], True)
        own.append(cel.FunctionDecl("without", [without]))
        self._environment = _environment(_EXTENSIONS, inputs, own)

    def type_of(self, text: str) -> str:
        """Returns an expression's type. Raises BadExpression."""
        try:
            name = self._environment.compile(text).return_type().name()
        except RuntimeError as error:
            # The library refuses `{?k: m[?k]}` and `[?m[?k]]` where the type of `m` is dynamic.
            if all(_DYNAMIC_ENTRY in found[3] for found in _PLACED.finditer(str(error))):
                return DYNAMIC
            raise _bad_expression(error) from None
        if "<optional_type" in name or " optional_type" in name:
            raise BadExpression(_OPTIONAL)
        return name


def run(runnable: Runnable, inputs: Json) -> Any:
    """Returns the value as JSON. Raises EvaluationFailed."""
    try:
        result = runnable.eval(None, inputs)
        if (kind := result.type().name()) in ("BOOL", "INT"):
            return result.value()
        if kind != "ERROR":
            return _Conversion().of(result, NESTING // 2)
    except RuntimeError as error:
        raise _failure(str(error)) from None
    except UnicodeError:
        raise EvaluationFailed("it gives text that is not UTF-8") from None
    try:
        message = str(result.plain_value())
    except (RuntimeError, UnicodeError):
        # The library has no type for an optional value, and can't convert one.
        message = _OPTIONAL
    raise _failure(message)


class _Conversion:
    """Converts a value entry by entry. The library's own way crashes on an optional one."""

    def __init__(self) -> None:
        self._room = COMPUTED_BYTES

    def of(self, value: cel.Value, levels: int) -> Any:
        kind = value.type().name().partition("<")[0]
        if kind not in (*_SCALARS, "UINT", "NULL", "LIST", "MAP"):
            cure = f"it gives a {kind.lower()}; convert that with string() or int()"
            raise EvaluationFailed(_OPTIONAL if kind == "ERROR" else cure)
        inner = value.value()
        self._spend(inner)
        if not levels:
            raise EvaluationFailed("its value is nested too deep")
        if kind == "LIST":
            return [self.of(item, levels - 1) for item in inner]
        if kind == "MAP":
            if not all(type(key) is str for key in inner):
                raise EvaluationFailed("it gives a map whose keys are not strings")
            self._spend("".join(inner))
            # The library's order differs from one process to the next.
            return {key: self.of(inner[key], levels - 1) for key in sorted(inner)}
        if kind == "DOUBLE" and not math.isfinite(inner):
            raise EvaluationFailed("it gives a number that is not finite")
        return inner

    def _spend(self, value: Any) -> None:
        self._room -= ENTRY + (len(value.encode()) if type(value) is str else 0)
        if self._room < 0:
            raise EvaluationFailed(f"its value is larger than {COMPUTED_BYTES // KIB} KiB")


def _bad_expression(error: RuntimeError) -> BadExpression:
    if not (placed := _PLACED.search(str(error))):
        is_deep = "recursion" in str(error)
        return BadExpression(_TOO_DEEP if is_deep else _STATUS.sub("", str(error))[:_LONGEST_CAUSE])
    cause = _OVERLOAD.sub(lambda it: _wrong_types(it[1], it[2], it[3]), placed[3]).replace(
        "Syntax error", "syntax error"
    )
    return BadExpression(f"line {placed[1]}, column {placed[2]}: {cause[:_LONGEST_CAUSE]}")


def _failure(message: str) -> EvaluationFailed:
    cause, missing = _STATUS.sub("", message)[:_LONGEST_CAUSE], _MISSING_KEY.search(message)
    cause = _QUOTING.sub(r"\1", cause)
    cause = _PLAIN_WORDS.get(cause) or _NO_OVERLOAD.sub(
        lambda it: _wrong_types(it[2], it[1], it[3]), cause
    )
    return EvaluationFailed(cause, missing[1] if missing else None)


def _wrong_types(function: str, receiver: str | None, arguments: str | None) -> str:
    name = function.lstrip("@").replace("_", "")
    types = ", ".join(filter(None, (receiver, arguments))).replace("int64", "int")
    kinds, cure = set(re.findall(r"\w+", types)), ""
    if name == "contains" and types.startswith(("list", "map")):
        cure = "; write VALUE in LIST"
    elif name in _ARITHMETIC and kinds == {"int", "double"}:
        cure = "; convert with double() or int()"
    elif name in _ARITHMETIC and kinds == {"int", "string"}:
        cure = "; convert with string() or int(), or for a quantity use container.limit()"
    return f"`{name}` does not take {f'({types})' if types else 'a value of that type'}{cure}"
