"""Starts and stops the watches and the workers of each kind, as WorkloadKinds come and go."""

import asyncio
import logging
from typing import Protocol

from podoverlay.kinds.kind import Kind
from podoverlay.kinds.registry import KindRegistry
from podoverlay.reconciler.kinds.watch import KindWatch
from podoverlay.reconciler.queues import Job, PatchQueues, WorkQueue
from podoverlay.reconciler.snapshot import WorkloadKey

logger = logging.getLogger(__name__)

_PAUSE_SECONDS = 30


class Leader(Protocol):
    """What the follower needs of the reconciler."""

    def watch_for(self, kind: Kind) -> KindWatch: ...

    def jobs_for(self, kind: Kind, queue: WorkQueue[WorkloadKey]) -> list[Job]: ...

    def kind_dropped(self, name: str) -> None: ...

    def kinds_changed(self, names: set[str]) -> None: ...


class KindFollower:
    """A declared kind is followed in a task of its own, so that its faults end no term."""

    def __init__(self, kinds: KindRegistry, queues: PatchQueues, leader: Leader) -> None:
        self._kinds, self._queues, self._leader = kinds, queues, leader
        self.built_in = [leader.watch_for(it) for it in kinds.reconciled if not it.is_declared]
        self.watches = {watch.kind.name: watch for watch in self.built_in}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        # What the leader has been told of.
        self._schemas, self._broken = dict(kinds.schemas), kinds.broken

    def is_listing(self, name: str) -> bool:
        return name in self._tasks and not self.watches[name].resync.complete.is_set()

    def is_unreadable(self, name: str) -> bool:
        return name in self._tasks and self.watches[name].resync.unreadable

    def catch_up(self) -> None:
        """With the registry. A kind that is off leaves its workloads as they are."""
        kinds = self._kinds
        changed = {name for name in self._tasks if kinds.get(name) is not self.watches[name].kind}
        for name in changed:
            self._tasks.pop(name).cancel()
            del self.watches[name], self._queues.declared[name]
            self._leader.kind_dropped(name)
        for kind in (it for it in kinds.declared if it.reconciled and it.name not in self._tasks):
            watch = self.watches[kind.name] = self._leader.watch_for(kind)
            queue = self._queues.declared[kind.name] = WorkQueue()
            self._tasks[kind.name] = asyncio.create_task(self._follow(watch, queue))
            changed.add(kind.name)
        for old, new in ((self._schemas, kinds.schemas), (self._broken, kinds.broken)):
            changed.update(name for name in {*old, *new} if old.get(name) != new.get(name))
        self._schemas, self._broken = dict(kinds.schemas), kinds.broken
        self._leader.kinds_changed(changed)

    def stop(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    async def _follow(self, watch: KindWatch, queue: WorkQueue[WorkloadKey]) -> None:
        while True:
            try:
                async with asyncio.TaskGroup() as tasks:
                    for job in (watch.run, *self._leader.jobs_for(watch.kind, queue)):
                        tasks.create_task(job())
                    await watch.resync.complete.wait()
                    self._leader.kinds_changed({watch.kind.name})
            except Exception:
                logger.exception("cannot follow a kind", extra={"kind": watch.kind.name})
                await asyncio.sleep(_PAUSE_SECONDS)
