"""Checks the index of workloads against the cluster's own list of names.

Kopf says neither when its first list is complete, nor what was deleted while its watch was broken.
"""

import asyncio
import logging
import time
from collections.abc import Callable

from podoverlay.kinds.kind import Kind
from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError, NotAllowed, NotFound, safe_to_log
from podoverlay.kube.waiting import until_set
from podoverlay.reconciler.snapshot import WorkloadKey
from podoverlay.reconciler.workload_index import IndexedWorkload, WorkloadIndex

logger = logging.getLogger(__name__)

# In lengths of a watch.
_BETWEEN_COUNTS = 5
_PAUSE_SECONDS = 2
_STUCK_SECONDS = 20


class WorkloadResync:
    """Does this for one kind, at the start and then now and again."""

    def __init__(
        self,
        kind: Kind,
        client: Client,
        workloads: WorkloadIndex,
        forget: Callable[[IndexedWorkload], None],
        restart_watch: Callable[[], None],
        watch_seconds: int,
    ) -> None:
        self._kind, self._client, self._workloads = kind, client, workloads
        self._forget, self._restart_watch, self._seconds = forget, restart_watch, watch_seconds
        # The versions that the watch has yet to bring.
        self._awaited: dict[WorkloadKey, int] = {}
        self._seen_meanwhile: dict[WorkloadKey, int] | None = None
        self._due = asyncio.Event()
        self.complete = asyncio.Event()
        self.unreadable = False

    def saw(self, key: WorkloadKey, version: int, from_list: bool) -> None:
        if self._seen_meanwhile is not None:
            self._seen_meanwhile[key] = version
        if version >= self._awaited.get(key, 0):
            self._awaited.pop(key, None)
        if from_list and self.complete.is_set():
            self._due.set()

    def hurry(self) -> None:
        self._due.set()

    async def run(self) -> None:
        while True:
            self._due.clear()
            try:
                await self._catch_up()
            except ApiError as error:
                if not self.unreadable:
                    logger.warning("cannot list %s: %s", self._kind.name, safe_to_log(error))
                self.unreadable = True
                self._due.set()
                # Missing rights to one kind, or a broken declared one, must not hold up the others.
                if isinstance(error, NotAllowed) or self._kind.is_declared:
                    self.complete.set()
            else:
                self.complete.set()
            await asyncio.sleep(_PAUSE_SECONDS)
            await until_set(self._due, _BETWEEN_COUNTS * self._seconds)

    async def _catch_up(self) -> None:
        """What stays away may just have been deleted, so it is counted again before any restart."""
        overdue: set[WorkloadKey] = set()
        since = time.monotonic()
        while True:
            await self._count()
            self.unreadable = False
            if await self._all_arrive():
                return
            overdue &= self._awaited.keys()
            if not overdue:
                overdue, since = set(self._awaited), time.monotonic()
            elif time.monotonic() - since > _STUCK_SECONDS:
                logger.warning("the watch on %s is behind; restarting it", self._kind.name)
                self._restart_watch()
                overdue = set()

    async def _count(self) -> None:
        kind, listed = self._kind.name, {}
        known = [entry for entry in self._workloads.entries() if entry.snapshot.key.kind == kind]
        seen = self._seen_meanwhile = {}
        try:
            async for page in self._client.pages(self._kind.resource, metadata_only=True):
                for metadata in (item["metadata"] for item in page["items"]):
                    key = WorkloadKey(kind, metadata["namespace"], metadata["name"])
                    listed[key] = int(metadata["resourceVersion"])
        except NotFound:
            pass  # a kind that is not installed has no objects
        finally:
            self._seen_meanwhile = None
        for entry in known:
            if (
                entry.snapshot.key not in listed
                and self._workloads.get(entry.snapshot.key) is entry
            ):
                self._forget(entry)
        self._awaited = {
            key: version
            for key, version in listed.items()
            if max(seen.get(key, 0), self._version_of(key)) < version
        }

    def _version_of(self, key: WorkloadKey) -> int:
        entry = self._workloads.get(key)
        return entry.snapshot.version if entry else 0

    async def _all_arrive(self) -> bool:
        missing, since = len(self._awaited), time.monotonic()
        while self._awaited:
            await asyncio.sleep(0.05)
            if len(self._awaited) < missing:
                missing, since = len(self._awaited), time.monotonic()
            elif time.monotonic() - since > _PAUSE_SECONDS:
                return False
        return True
