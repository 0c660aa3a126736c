"""Plain YAML scalars, as kubectl's parser reads them. That is neither YAML 1.1 nor 1.2."""

import re
from typing import Any

_WORDS: dict[str, Any] = {
    **dict.fromkeys(
        ("y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE"), True
    ),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "off", "Off", "OFF"), False),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), None),
}
_NOT_A_NUMBER = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_INTEGER = re.compile(r"([-+]?)(?:(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|[1-9]\d*)|(0[0-7]*))")
_FLOAT = re.compile(r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?", re.ASCII)
_LONGEST_NUMBER = 400


def read_plain(text: str) -> Any:
    """Returns a plain scalar's value. Raises ValueError for a number that JSON can't hold."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789" or len(text) > _LONGEST_NUMBER or not text.isascii():
        return text
    if _NOT_A_NUMBER.fullmatch(text):
        raise ValueError(f"{text} can't be written as JSON; put it in quotes")
    digits = text if text[0] == "." else text.replace("_", "")
    if integer := _INTEGER.fullmatch(digits):
        sign, prefixed, octal = integer.groups()
        number = int(sign + prefixed, 0) if prefixed else int(sign + octal, 8)
        if -(2**63) <= number < 2**64:
            return number
    if _FLOAT.fullmatch(digits) and abs(real := float(digits)) != float("inf"):
        return int(real) if real.is_integer() and abs(real) < 2**63 else real
    return text


def needs_quotes(text: str) -> bool:
    try:
        return read_plain(text) is not text or text == "<<"
    except ValueError:
        return True


def as_key(value: Any) -> str:
    """Returns a map's key as text. kubectl turns every key into a string, so `on:` becomes
    `true`."""
    return str(value).lower() if isinstance(value, bool) else str(value)
