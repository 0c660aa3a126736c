"""All that the leader runs to follow the workloads of one kind."""

import asyncio
from collections.abc import Callable
from functools import partial

from podoverlay.kinds.kind import Kind
from podoverlay.kube.client import Client
from podoverlay.kube.credentials import Credentials
from podoverlay.reconciler.crd_tracker import CrdTracker
from podoverlay.reconciler.handlers import Observer, workload_handlers
from podoverlay.reconciler.kopf_runner import KopfRunner
from podoverlay.reconciler.resync import WorkloadResync
from podoverlay.reconciler.workload_index import IndexedWorkload, WorkloadIndex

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
