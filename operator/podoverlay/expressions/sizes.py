"""Upper bounds on the values that an expression works with."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import orjson

from podoverlay.sizes import punctuation

# What a number, or an entry of a list or map, counts as beside its text.
ENTRY = 32
# The steps that it takes us to look at one known value.
_LOOK = 200

# Is told of our own work on known values before it is done, and may raise.
Meter = Callable[[int], None]


def weight_of(text: bytes) -> int:
    """Returns the size of a value, from its JSON."""
    return len(text) + ENTRY * (1 + punctuation(text))


@dataclass(frozen=True, slots=True)
class Size:
    """No value in some place of an expression is larger than this."""

    # With all that is inside it. For a string, that is at least its bytes.
    weight: int = ENTRY
    entries: int = 0
    # Bounds its keys and entries. None stands for the bounds of the whole.
    inner: "Size | None" = None
    is_no_map: bool = False
    # Every value that it can be, where those are known. They give much closer bounds.
    values: Sequence[Any] | None = None
    meter: Meter = lambda _: None

    @staticmethod
    def among(values: Iterable[Any], meter: Meter) -> "Size":
        distinct, weight, entries = {}, ENTRY, 0
        for value in values:
            meter(_LOOK)
            if id(value) not in distinct:
                distinct[id(value)], text = value, orjson.dumps(value)
                meter(len(text))
                weight = max(
                    weight, weight_of(text) if type(value) is not str else ENTRY + len(text)
                )
                entries = max(entries, len(value) if type(value) in (dict, list) else 0)
        known = list(distinct.values())
        return Size(weight, entries, None, dict not in map(type, known), known, meter)

    def texts(self) -> list[str] | None:
        """Returns the strings among its values, for a rule that is about to read them."""
        if self.values is None:
            return None
        found = [it for it in self.values if type(it) is str]
        self.meter(_LOOK * len(self.values) + sum(map(len, found)))
        return found

    def only_text(self) -> str | None:
        values = self.values or ()
        return values[0] if len(values) == 1 and type(values[0]) is str else None

    def item(self) -> "Size":
        """Returns the bounds of any of its keys or entries."""
        if self.values is None:
            return self.inner or replace(self, is_no_map=False)
        self.meter(_LOOK * len(self.values))
        lists = ([*it, *it.values()] if type(it) is dict else it for it in self.values)
        return Size.among((item for it in lists if type(it) is list for item in it), self.meter)

    def field(self, key: str) -> "Size":
        if self.values is None:
            return self.item()
        self.meter(_LOOK * len(self.values))
        found = (it[key] for it in self.values if type(it) is dict and key in it)
        return Size.among(found, self.meter)


def any_of(sizes: Sequence[Size]) -> Size:
    weight, entries = max(it.weight for it in sizes), max(it.entries for it in sizes)
    is_no_map = all(it.is_no_map for it in sizes)
    if any(it.values is None for it in sizes):
        return Size(weight, entries, item_of_any(sizes), is_no_map)
    sizes[0].meter(_LOOK * sum(len(it.values or ()) for it in sizes))
    values = {id(value): value for it in sizes for value in it.values or ()}
    return Size(weight, entries, None, is_no_map, list(values.values()), sizes[0].meter)


def item_of_any(sizes: Sequence[Size]) -> Size | None:
    """Returns the bounds of an entry of any of these. What has no entries adds nothing."""
    filled = [it for it in sizes if it.entries]
    if all(it.values is None and it.inner is None for it in filled):
        return None
    items = [it.item() for it in filled]
    return any_of(items) if len(items) > 1 else items[0]
