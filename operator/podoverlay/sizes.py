"""Sizes of JSON as the API server counts them, and how much a text will hold once parsed."""

import re
from typing import Any

import orjson

_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"')
_LINE_SEPARATORS = ("\u2028".encode(), "\u2029".encode())


def go_size(text: bytes) -> int:
    """Returns the size of JSON as Go writes it. Go's encoder writes `<`, `>`, `&` and Unicode's two
    line separators as six bytes each."""
    size = 6 * len(text) - 5 * len(text.translate(None, b"<>&"))
    return size if text.isascii() else size + 3 * sum(map(text.count, _LINE_SEPARATORS))


def text_size(text: str) -> int:
    return go_size(orjson.dumps(text)) - 2


def holds_more_values(text: bytes, limit: int) -> bool:
    """Returns whether JSON has more keys and values than a limit. Counts keys and values by the
    punctuation before them, without parsing."""
    if len(text) <= limit or punctuation(text) <= limit:
        return False
    bare, strings = _STRING.subn(b"", text, count=limit + 1)
    return strings > limit or punctuation(bare) > limit


def parsed_size(text: bytes, marks: int = 0) -> int:
    """Returns about the most memory that the text and its parsed values take. `marks` is its
    punctuation, if that has been counted."""
    return 3 * len(text) + 100 * (marks or punctuation(text))


def exact_json(value: Any) -> bytes:
    """Returns JSON with sorted keys, so that equal values give equal bytes. Those are copied, since
    orjson leaves spare room in what it returns."""
    return bytes(memoryview(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)))


def punctuation(text: bytes) -> int:
    """Returns a count that is no less than that of the keys and values inside the JSON."""
    return len(text) - len(text.translate(None, b"{[,:"))
