"""All that the leader runs to follow the workloads of one kind."""

import asyncio
from collections.abc import Callable
from functools import partial

from podoverlay.kinds.kind import Kind
from podoverlay.kube.client import Client
from podoverlay.kube.credentials import Credentials
from podoverlay.kube.errors import ApiError
from podoverlay.kube.waiting import until_set
from podoverlay.reconciler.handlers import Observer, workload_handlers
from podoverlay.reconciler.kinds.resync import WorkloadResync
from podoverlay.reconciler.kopf_runner import KopfRunner
from podoverlay.reconciler.workload_index import IndexedWorkload, WorkloadIndex
from podoverlay.resource import Resource

_FIRST_PAUSE, _PAUSE_AFTER_ERRORS = 0.1, 2.0


class CrdTracker:
    """One kind's. If no event comes, as without the right to watch CRDs, it asks now and then."""

    def __init__(self, client: Client, resource: Resource, longest_pause: float) -> None:
        self._client, self._resource, self._longest_pause = client, resource, longest_pause
        # Called when the CRD has gone or been replaced, and when it has come.
        self.listeners: list[Callable[[], None]] = []
        self._uid: str | None = None
        self._changed = asyncio.Event()

    def seen(self, uid: str, event: str | None) -> None:
        known, self._uid = self._uid, None if event == "DELETED" else uid
        self._changed.set()
        if known != self._uid and (known or event):
            for listener in self.listeners:
                listener()

    async def until_served(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            self._changed.clear()
            longest = self._longest_pause
            try:
                if await self._client.serves(self._resource):
                    return
            except ApiError:
                longest = _PAUSE_AFTER_ERRORS
            await until_set(self._changed, min(pause, longest))
            pause = _FIRST_PAUSE if self._changed.is_set() else min(2 * pause, longest)


_PAUSE_SECONDS = 0.25


class KindWatch:
    """Its Kopf, and the checks of what that has brought."""

    def __init__(
        self,
        kind: Kind,
        client: Client,
        login: Callable[[], Credentials],
        observer: Observer,
        workloads: WorkloadIndex,
        forget: Callable[[IndexedWorkload], None],
        seconds: int,
    ) -> None:
        self.kind, self.crd = kind, CrdTracker(client, kind.resource, seconds)
        handlers = partial(workload_handlers, kind, observer)
        self._runner = KopfRunner(kind.resource, handlers, login, seconds)
        self.resync = WorkloadResync(kind, client, workloads, forget, self._runner.restart, seconds)
        self.crd.listeners += self._runner.restart, self.resync.hurry

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._runner.run(self._until_readable))
            tasks.create_task(self.resync.run())

    async def _until_readable(self) -> None:
        """A Kopf that can't list would only start and fail, again and again."""
        await self.crd.until_served()
        while self.resync.unreadable:
            await asyncio.sleep(_PAUSE_SECONDS)
