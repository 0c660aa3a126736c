"""Keeps the ledger current, and hands on what follows from it: patches, status and Events."""

import asyncio
import logging
from collections.abc import Callable, Collection, Coroutine
from datetime import UTC, datetime, timedelta
from functools import partial

from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.credentials import Credentials
from podoverlay.kube.resources import resource_of
from podoverlay.limits import KIB
from podoverlay.metrics import Metrics
from podoverlay.names import SYSTEM_NAMESPACE
from podoverlay.overlay.overlay import OverlayKey
from podoverlay.reconciler.assessment import Assessment, assess
from podoverlay.reconciler.census import Census
from podoverlay.reconciler.crd_watch import CrdWatch
from podoverlay.reconciler.events import Announcer
from podoverlay.reconciler.ledger import Entry, Ledger
from podoverlay.reconciler.mover import Mover
from podoverlay.reconciler.queue import RateCap, WorkQueue
from podoverlay.reconciler.snapshot import Snapshot, WorkloadKey
from podoverlay.reconciler.status import timestamp
from podoverlay.reconciler.status_writer import StatusWriter
from podoverlay.reconciler.watcher import Watcher
from podoverlay.settings import Settings
from podoverlay.step.matching import selector_miss
from podoverlay.step.result import State
from podoverlay.step.verdicts import Verdicts
from podoverlay.workloads.kinds import ADAPTERS, BY_KIND

logger = logging.getLogger(__name__)

# Larger workloads are assessed in a thread, so that admission need not wait for them.
_INLINE_PACKED_BYTES = 8 * KIB
_RECENT = timedelta(minutes=10)


class Reconciler:
    """Lives for one term as leader."""

    def __init__(
        self,
        view: ClusterView,
        login: Callable[[], Credentials],
        settings: Settings,
        metrics: Metrics,
    ) -> None:
        self._view, self._settings, self._metrics = view, settings, metrics
        self._unwatched = (SYSTEM_NAMESPACE, settings.namespace)
        self._ledger = Ledger()
        self._stale_overlays = set(view.overlays.stored)
        self._stale_workloads: dict[WorkloadKey, None] = {}
        self._wake = asyncio.Event()
        self._behind: WorkQueue[WorkloadKey] = WorkQueue()
        cap = RateCap(settings.request_rate)
        self._announcer = Announcer(view, cap, self._behind.drained)
        self._status = StatusWriter(view, self._ledger, cap, self._announcer)
        self._mover = Mover(
            view.client, self._ledger, self._behind, cap, metrics, self._reassess, self._consult
        )
        seconds = settings.watch_seconds
        self._watchers = {
            adapter.kind: Watcher(adapter, login, self._observe, seconds)
            for adapter in ADAPTERS
            if adapter.reconciled
        }
        self._censuses = {
            kind: Census(
                BY_KIND[kind], view.client, self._ledger, self._forget, it.restart, seconds
            )
            for kind, it in self._watchers.items()
        }

    async def run(self) -> None:
        overlays, namespaces = self._view.overlays, self._view.namespaces
        overlays.listeners.append(self._overlay_changed)
        overlays.status_listeners.append(self._status.queue.add)
        namespaces.listeners.append(self._namespace_changed)
        self._report(active=True)
        try:
            async with asyncio.TaskGroup() as tasks:
                jobs: list[Callable[[], Coroutine[None, None, None]]]
                jobs = [self._status.run, self._announcer.run]
                for kind, census in self._censuses.items():
                    resource, seconds = resource_of(BY_KIND[kind]), self._settings.watch_seconds
                    crd = CrdWatch(self._view.client, resource, seconds, census.crd_changed)
                    watch = partial(crd.before, self._watchers[kind].run)
                    jobs += [watch, census.run, crd.run, crd.informer.run]
                for job in jobs + [self._mover.run] * self._settings.workers:
                    tasks.create_task(job())
                await self._assess_forever()
        finally:
            overlays.listeners.remove(self._overlay_changed)
            overlays.status_listeners.remove(self._status.queue.add)
            namespaces.listeners.remove(self._namespace_changed)
            self._report(active=False)

    def _report(self, active: bool) -> None:
        self._metrics.queue_depth.set_function(self._depth if active else int)
        self._metrics.workloads.clear()
        for state in State if active else ():
            count = partial(self._ledger.states.__getitem__, state)
            self._metrics.workloads.labels(state.value).set_function(count)
        self._metrics.reconciling.set(0)
        self._metrics.kind_unreadable.clear()
        for kind, census in self._censuses.items() if active else ():
            unreadable = partial(getattr, census, "unreadable")
            self._metrics.kind_unreadable.labels(kind).set_function(unreadable)

    def _depth(self) -> int:
        return len(self._behind) + len(self._stale_workloads)

    def _observe(self, snapshot: Snapshot, event: str | None) -> None:
        key = snapshot.key
        self._censuses[key.kind].saw(key, snapshot.version, from_list=event is None)
        entry = self._ledger.get(key)
        if entry and entry.snapshot.version > snapshot.version:
            return
        if entry and (event == "DELETED" or entry.snapshot.uid != snapshot.uid):
            self._forget(entry)
            entry = None
        if event == "DELETED":
            return
        if entry is None:
            young = snapshot.generation == 1 and snapshot.created > timestamp(
                datetime.now(UTC) - _RECENT
            )
            self._ledger.add(Entry(snapshot, is_new=event == "ADDED" or young))
        else:
            unchanged, entry.snapshot = entry.snapshot.packed == snapshot.packed, snapshot
            if unchanged:
                return
        self._mark([key])

    def _forget(self, entry: Entry) -> None:
        for overlay in self._ledger.remove(entry):
            self._status.queue.add(overlay)

    def _overlay_changed(self, key: OverlayKey) -> None:
        self._announcer.overlay_changed(key)
        self._stale_overlays.add(key)
        self._wake.set()

    def _namespace_changed(self, name: str) -> None:
        self._stale_overlays.update(key for key in self._view.overlays.stored if key[0] == name)
        self._mark([entry.snapshot.key for entry in self._ledger.entries(name)])

    def _mark(self, keys: Collection[WorkloadKey]) -> None:
        self._stale_workloads.update(dict.fromkeys(keys))
        self._wake.set()

    def _affected_by(self, key: OverlayKey) -> set[WorkloadKey]:
        affected = set(self._ledger.concerning(key))
        if overlay := self._view.overlays.catalog.get(key):
            labels = self._view.namespaces.labels
            for entry in self._ledger.entries(overlay.namespace):
                namespace = entry.snapshot.key.namespace
                if not selector_miss(
                    overlay, entry.snapshot.subject, namespace, labels.get(namespace, {})
                ):
                    affected.add(entry.snapshot.key)
        return affected

    async def _assess_forever(self) -> None:
        # Counts from half a list would be wrong, and would have to be written twice.
        for census in self._censuses.values():
            await census.complete.wait()
        logger.info("reconciling")
        self._metrics.reconciling.set(1)
        everything = True
        while everything or await self._wake.wait():
            self._wake.clear()
            overlays, self._stale_overlays = self._stale_overlays, set()
            stored = {key: self._view.overlays.stored.get(key) for key in overlays}
            for overlay in () if everything else overlays:
                self._stale_workloads.update(dict.fromkeys(self._affected_by(overlay)))
                await asyncio.sleep(0)
            everything = False
            for key in list(self._stale_workloads):
                del self._stale_workloads[key]
                if entry := self._ledger.get(key):
                    await self._reassess(entry, None)
                    await asyncio.sleep(0)
            for overlay, version in stored.items():
                if version:
                    self._status.assessed[overlay] = version.uid, version.generation
                    self._status.queue.add(overlay)
                else:
                    self._status.assessed.pop(overlay, None)

    async def _reassess(self, entry: Entry, newer: Snapshot | None) -> None:
        if newer and newer.uid == entry.snapshot.uid and newer.version > entry.snapshot.version:
            entry.snapshot = newer
        snapshot, before = entry.snapshot, entry.assessment
        predict = partial(self._assess, snapshot, entry.refused_goal, self._view.judge.verdicts())
        large = len(snapshot.packed) > _INLINE_PACKED_BYTES
        assessment = await asyncio.to_thread(predict) if large else predict()
        if self._ledger.get(snapshot.key) is not entry or entry.snapshot.packed != snapshot.packed:
            return
        for overlay in self._ledger.set_assessment(entry, assessment):
            self._status.queue.add(overlay)
        self._announcer.workload_assessed(entry, before)
        if assessment.intent and (not before or before.goal != assessment.goal):
            self._behind.hurry(snapshot.key)
        elif assessment.intent:
            self._behind.add(snapshot.key)

    async def _consult(self, entry: Entry) -> None:
        """Asks the API server what the webhook asked it, which another replica may have done."""
        predict = partial(self._assess, entry.snapshot, entry.refused_goal)
        await self._view.judge.settle(lambda verdicts: asyncio.to_thread(predict, verdicts))
        await self._reassess(entry, None)

    def _assess(
        self, snapshot: Snapshot, refused_goal: int | None, verdicts: Verdicts
    ) -> Assessment:
        kind, namespace, name = snapshot.key
        if not snapshot.packed or namespace in self._unwatched:
            return Assessment()
        try:
            context = self._view.context(namespace, verdicts=verdicts)
            return assess(snapshot.unpack(), context, refused_goal)
        except Exception:  # one odd workload never stops the others
            logger.exception(
                "cannot assess", extra={"kind": kind, "namespace": namespace, "workload": name}
            )
            return Assessment()
