"""The leader's work queues, and the cap on the rate of its requests."""

import asyncio
import random
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from typing import Generic, TypeVar

from podoverlay.reconciler.snapshot import WorkloadKey

Key = TypeVar("Key", bound=Hashable)

_FIRST_DELAY, _LONGEST_DELAY = 0.1, 60.0


class WorkQueue(Generic[Key]):
    """A key waits at most once, and no two workers have it at the same time."""

    def __init__(self) -> None:
        self._waiting: OrderedDict[Key, None] = OrderedDict()
        # Keys at work, and whether each was added again meanwhile.
        self._working: dict[Key, bool] = {}
        self._failures: dict[Key, int] = {}
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._filled = asyncio.Event()
        self.drained = asyncio.Event()
        self.drained.set()

    def __len__(self) -> int:
        return len(self._waiting) + len(self._working) + len(self._timers)

    def add(self, key: Key) -> None:
        """A key that is backing off keeps its delay."""
        if key in self._working:
            self._working[key] = True
        elif key not in self._timers:
            self._waiting[key] = None
            self._filled.set()
            self.drained.clear()

    async def take(self) -> Key:
        while not self._waiting:
            self._filled.clear()
            await self._filled.wait()
        key, _ = self._waiting.popitem(last=False)
        self._working[key] = False
        if not self._waiting:
            self.drained.set()
        return key

    def done(self, key: Key) -> None:
        self._failures.pop(key, None)
        if self._working.pop(key):
            self.add(key)

    def retry(self, key: Key) -> None:
        del self._working[key]
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        delay = min(_FIRST_DELAY * 2 ** min(failures, 20), _LONGEST_DELAY) * random.uniform(0.5, 1)
        self._timers[key] = asyncio.get_running_loop().call_later(delay, self.hurry, key)

    def hurry(self, key: Key) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        self.add(key)


class RateCap:
    """Spaces requests evenly, after a burst of one second's worth."""

    def __init__(self, per_second: float) -> None:
        self._gap = 1 / per_second if per_second else 0
        self._next = 0.0

    async def wait(self) -> None:
        if self._gap:
            now = time.monotonic()
            turn = max(self._next, now - 1)
            self._next = turn + self._gap
            if turn > now:
                await asyncio.sleep(turn - now)


class PatchQueues:
    """Finds the queue of a workload."""

    def __init__(self) -> None:
        self.built_in: WorkQueue[WorkloadKey] = WorkQueue()
        self.declared: dict[str, WorkQueue[WorkloadKey]] = {}

    def __len__(self) -> int:
        return len(self.built_in) + sum(map(len, self.declared.values()))

    def of(self, key: WorkloadKey) -> WorkQueue[WorkloadKey]:
        return self.declared.get(key.kind, self.built_in)


class AssessmentBacklog:
    """Each namespace works through its own in order, so that other namespaces need not wait."""

    def __init__(
        self, assess: Callable[[WorkloadKey], Awaitable[None]], tasks: asyncio.TaskGroup
    ) -> None:
        self._assess, self._tasks = assess, tasks
        # An event in a line is set when all that stood before it is done.
        self._lines: dict[str, deque[WorkloadKey | asyncio.Event]] = {}
        # Those that have not begun, and so will see any change that is made now.
        self.waiting: set[WorkloadKey] = set()

    def add(self, key: WorkloadKey) -> None:
        if key in self.waiting:
            return
        if key.namespace not in self._lines:
            self._lines[key.namespace] = deque()
            self._tasks.create_task(self._work_through(key.namespace))
        self._lines[key.namespace].append(key)
        self.waiting.add(key)

    def when_done(self, namespace: str, then: Callable[[], None]) -> None:
        """Waits for what the namespace has now, or all namespaces for "". What comes later does not
        count, or a workload that never rests would keep its overlays from having a status."""
        events = []
        for name in self._lines.keys() & {namespace} if namespace else self._lines:
            events.append(event := asyncio.Event())
            self._lines[name].append(event)
        if events:
            self._tasks.create_task(_call_after(events, then))
        else:
            then()

    async def _work_through(self, namespace: str) -> None:
        line = self._lines[namespace]
        while line:
            if isinstance(first := line.popleft(), asyncio.Event):
                first.set()
            else:
                self.waiting.remove(first)
                await self._assess(first)
        del self._lines[namespace]


async def _call_after(events: list[asyncio.Event], then: Callable[[], None]) -> None:
    for event in events:
        await event.wait()
    then()


Job = Callable[[], Coroutine[None, None, None]]
