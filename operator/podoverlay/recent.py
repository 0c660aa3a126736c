"""A small memory for the results of pure work."""

from collections.abc import Hashable
from typing import Generic, TypeVar

Result = TypeVar("Result")

_MOST_ENTRIES, _LARGEST_ENTRY = 2048, 2048


class RecentResults(Generic[Result]):
    """Keeps only small results, and starts anew when it is full. Threads may share it."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Result] = {}
        self.get = self._results.get

    def put(self, key: Hashable, result: Result, size: int) -> None:
        """`size` is about the bytes of both as JSON."""
        if size <= _LARGEST_ENTRY:
            if len(self._results) >= _MOST_ENTRIES:
                self._results.clear()
            self._results[key] = result
