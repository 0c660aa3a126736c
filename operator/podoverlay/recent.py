"""A small memory for the results of pure work."""

from collections.abc import Hashable
from typing import Generic, TypeVar

Result = TypeVar("Result")


class RecentResults(Generic[Result]):
    """Starts anew when it is full. Threads may share it."""

    def __init__(self, room: int) -> None:
        self._results: dict[Hashable, Result] = {}
        self._room, self._used = room, 0
        self.get = self._results.get

    def put(self, key: Hashable, result: Result, size: int) -> None:
        """`size` is in the unit of its room. A result that would crowd out the rest is not kept."""
        if size > self._room // 16:
            return
        if self._used + size > self._room:
            self._results.clear()
            self._used = 0
        self._results[key] = result
        self._used += size
