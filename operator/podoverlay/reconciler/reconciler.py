"""Assesses workloads, and hands on what follows from that: patches, status and Events."""

import asyncio
import logging
from collections.abc import Callable, Collection, Coroutine
from datetime import UTC, datetime, timedelta
from functools import partial

from podoverlay.engine.matching import selector_miss
from podoverlay.engine.result import State
from podoverlay.engine.verdicts import Verdicts
from podoverlay.kinds.registry import ADAPTERS, BY_KIND
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.credentials import Credentials
from podoverlay.kube.resources import resource_of
from podoverlay.limits import KIB
from podoverlay.metrics import Metrics
from podoverlay.names import SYSTEM_NAMESPACE
from podoverlay.reconciler.assessment import Assessment, assess
from podoverlay.reconciler.crd_watch import CrdWatch
from podoverlay.reconciler.events import EventRecorder
from podoverlay.reconciler.patcher import WorkloadPatcher
from podoverlay.reconciler.queue import RateCap, WorkQueue
from podoverlay.reconciler.resync import WorkloadResync
from podoverlay.reconciler.snapshot import Snapshot, WorkloadKey
from podoverlay.reconciler.status import timestamp
from podoverlay.reconciler.status_writer import StatusWriter
from podoverlay.reconciler.watcher import Watcher
from podoverlay.reconciler.workload_index import IndexedWorkload, WorkloadIndex
from podoverlay.settings import Settings
from podoverlay.spec.overlay import OverlayKey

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
        self._workloads = WorkloadIndex()
        self._stale_overlays = set(view.overlays.stored)
        self._stale_workloads: dict[WorkloadKey, None] = {}
        self._wake = asyncio.Event()
        self._behind: WorkQueue[WorkloadKey] = WorkQueue()
        cap = RateCap(settings.request_rate)
        self._events = EventRecorder(view, cap, self._behind.drained)
        self._status = StatusWriter(view, self._workloads, cap, self._events)
        self._patcher = WorkloadPatcher(
            view.client, self._workloads, self._behind, cap, metrics, self._reassess, self._consult
        )
        seconds = settings.watch_seconds
        self._watchers = {
            adapter.kind: Watcher(adapter, login, self._observe, seconds)
            for adapter in ADAPTERS
            if adapter.reconciled
        }
        self._resyncs = {
            kind: WorkloadResync(
                BY_KIND[kind], view.client, self._workloads, self._forget, it.restart, seconds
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
                jobs = [self._status.run, self._events.run]
                for kind, resync in self._resyncs.items():
                    resource, seconds = resource_of(BY_KIND[kind]), self._settings.watch_seconds
                    crd = CrdWatch(self._view.client, resource, seconds, resync.crd_changed)
                    watch = partial(crd.before, self._watchers[kind].run)
                    jobs += [watch, resync.run, crd.run, crd.informer.run]
                for job in jobs + [self._patcher.run] * self._settings.workers:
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
            count = partial(self._workloads.states.__getitem__, state)
            self._metrics.workloads.labels(state.value).set_function(count)
        self._metrics.reconciling.set(0)
        self._metrics.kind_unreadable.clear()
        for kind, resync in self._resyncs.items() if active else ():
            unreadable = partial(getattr, resync, "unreadable")
            self._metrics.kind_unreadable.labels(kind).set_function(unreadable)

    def _depth(self) -> int:
        return len(self._behind) + len(self._stale_workloads)

    def _observe(self, snapshot: Snapshot, event: str | None) -> None:
        key = snapshot.key
        self._resyncs[key.kind].saw(key, snapshot.version, from_list=event is None)
        entry = self._workloads.get(key)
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
            self._workloads.add(IndexedWorkload(snapshot, is_new=event == "ADDED" or young))
        else:
            unchanged, entry.snapshot = entry.snapshot.packed == snapshot.packed, snapshot
            if unchanged:
                return
        self._mark([key])

    def _forget(self, entry: IndexedWorkload) -> None:
        for overlay in self._workloads.remove(entry):
            self._status.queue.add(overlay)

    def _overlay_changed(self, key: OverlayKey) -> None:
        self._events.overlay_changed(key)
        self._stale_overlays.add(key)
        self._wake.set()

    def _namespace_changed(self, name: str) -> None:
        self._stale_overlays.update(key for key in self._view.overlays.stored if key[0] == name)
        self._mark([entry.snapshot.key for entry in self._workloads.entries(name)])

    def _mark(self, keys: Collection[WorkloadKey]) -> None:
        self._stale_workloads.update(dict.fromkeys(keys))
        self._wake.set()

    def _affected_by(self, key: OverlayKey) -> set[WorkloadKey]:
        affected = set(self._workloads.concerning(key))
        if overlay := self._view.overlays.index.get(key):
            labels = self._view.namespaces.labels
            for entry in self._workloads.entries(overlay.namespace):
                namespace = entry.snapshot.key.namespace
                if not selector_miss(
                    overlay, entry.snapshot.selector_input, namespace, labels.get(namespace, {})
                ):
                    affected.add(entry.snapshot.key)
        return affected

    async def _assess_forever(self) -> None:
        # Counts from half a list would be wrong, and would have to be written twice.
        for resync in self._resyncs.values():
            await resync.complete.wait()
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
                if entry := self._workloads.get(key):
                    await self._reassess(entry, None)
                    await asyncio.sleep(0)
            for overlay, version in stored.items():
                if version:
                    self._status.assessed[overlay] = version.uid, version.generation
                    self._status.queue.add(overlay)
                else:
                    self._status.assessed.pop(overlay, None)

    async def _reassess(self, entry: IndexedWorkload, newer: Snapshot | None) -> None:
        if newer and newer.uid == entry.snapshot.uid and newer.version > entry.snapshot.version:
            entry.snapshot = newer
        snapshot, before = entry.snapshot, entry.assessment
        predict = partial(
            self._assess, snapshot, entry.refused_goal, self._view.dry_runs.verdicts()
        )
        large = len(snapshot.packed) > _INLINE_PACKED_BYTES
        assessment = await asyncio.to_thread(predict) if large else predict()
        if (
            self._workloads.get(snapshot.key) is not entry
            or entry.snapshot.packed != snapshot.packed
        ):
            return
        for overlay in self._workloads.set_assessment(entry, assessment):
            self._status.queue.add(overlay)
        self._events.workload_assessed(entry, before)
        if assessment.intent and (not before or before.goal != assessment.goal):
            self._behind.hurry(snapshot.key)
        elif assessment.intent:
            self._behind.add(snapshot.key)

    async def _consult(self, entry: IndexedWorkload) -> None:
        """Asks the API server what the webhook asked it, which another replica may have done."""
        predict = partial(self._assess, entry.snapshot, entry.refused_goal)
        await self._view.dry_runs.settle(lambda verdicts: asyncio.to_thread(predict, verdicts))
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
