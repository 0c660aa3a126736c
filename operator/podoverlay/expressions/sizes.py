"""Upper bounds on the values that an expression works with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import orjson

# What a number, or an entry of a list or map, counts as beside its text.
ENTRY = 32


def weight_of(text: bytes) -> int:
    """The size of a value, from its JSON."""
    return len(text) + ENTRY * (1 + len(text) - len(text.translate(None, b"{[,:")))


@dataclass(frozen=True, slots=True)
class Size:
    """No value in some place of an expression is larger than this."""

    # With all that is inside it. For a string, that is at least its bytes.
    weight: int = ENTRY
    entries: int = 0
    # Bounds its keys and entries. None stands for the bounds of the whole.
    inner: "Size | None" = None
    # Every value that it can be, where those are known. They give much closer bounds.
    values: Sequence[Any] | None = None

    @staticmethod
    def among(values: Sequence[Any]) -> "Size":
        weight = max((weight_of(orjson.dumps(it)) for it in values), default=ENTRY)
        entries = max((len(it) for it in values if type(it) in (dict, list)), default=0)
        return Size(weight, entries, None, values)

    @property
    def texts(self) -> list[str] | None:
        return None if self.values is None else [it for it in self.values if type(it) is str]

    def item(self) -> "Size":
        """Any of its keys or entries."""
        if self.values is None:
            return self.inner or self
        lists = [[*it, *it.values()] if type(it) is dict else it for it in self.values]
        return Size.among([item for it in lists if type(it) is list for item in it])

    def field(self, key: str) -> "Size":
        if self.values is None:
            return self.item()
        return Size.among([it[key] for it in self.values if type(it) is dict and key in it])

    def either(self, other: "Size") -> "Size":
        weight, entries = max(self.weight, other.weight), max(self.entries, other.entries)
        if self.values is not None and other.values is not None:
            return Size(weight, entries, None, [*self.values, *other.values])
        return Size(weight, entries, item_of_either(self, other))


def item_of_either(left: Size, right: Size) -> Size | None:
    """What has no entries adds nothing."""
    items = [side.item() for side in (left, right) if side.entries]
    if len(items) < 2:
        return items[0] if items else None
    if items[0] is left and items[1] is right:
        return None
    return items[0].either(items[1])
