"""Assessments that take too long for the reconciler's main loop."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from podoverlay.reconciler.snapshot import WorkloadKey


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
