"""`$(variables.NAME)` in the values of a patch."""

import re
from collections.abc import Iterator
from typing import Any

from podoverlay.tree import ABSENT, Location

# `$$` is an escaped dollar, which starts no reference.
_REFERENCE = re.compile(r"\$\$|\$\(variables\.([^)]{0,253})\)")
_START = "$(variables."


def pieces_of(text: str) -> list[str]:
    """Returns written text and the names of variables in turn. It starts and ends with written
    text."""
    pieces, done = list[str](), 0
    for found in _REFERENCE.finditer(text) if _START in text else ():
        if found[1] is not None:
            pieces += text[done : found.start()], found[1]
            done = found.end()
    return [*pieces, text[done:]]


def is_whole(pieces: list[str]) -> bool:
    """Returns whether one reference is all of the value, which then keeps its type."""
    return len(pieces) == 3 and not pieces[0] and not pieces[2]


def texts_in(value: Any, location: Location = ()) -> Iterator[tuple[Location, str]]:
    if isinstance(value, str):
        yield location, value
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts_in(item, (*location, step))


def references_in(value: Any, location: Location = ()) -> Iterator[tuple[Location, list[str]]]:
    """Yields each value that holds any, with its pieces."""
    found = ((place, pieces_of(text)) for place, text in texts_in(value, location))
    return ((place, pieces) for place, pieces in found if len(pieces) > 1)


def has_references(value: Any) -> bool:
    return any(references_in(value))


def without_references(value: Any) -> Any:
    """Returns what is written out in full, sharing its parts with `value`. A list with a reference
    for an entry goes whole, so that no index shifts."""
    if not has_references(value):
        return value
    if isinstance(value, dict):
        fields = ((key, without_references(item)) for key, item in value.items())
        return {key: item for key, item in fields if item is not ABSENT}
    entries = list(map(without_references, value)) if isinstance(value, list) else [ABSENT]
    return ABSENT if ABSENT in entries else entries
