"""Spares each round of a loop the work of the round before."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

_Found = TypeVar("_Found")


class RoundMemory:
    """What one round has read or worked out is kept for as long as each next one asks for it."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Any] = {}
        self._earlier: dict[Hashable, Any] = {}

    def next_round(self) -> None:
        self._earlier, self._known = self._known, {}

    async def once(self, key: Hashable, find: Callable[[], Awaitable[_Found]]) -> _Found:
        if key not in self._known:
            self._known[key] = self._earlier[key] if key in self._earlier else await find()
        return self._known[key]
