"""Decides which workloads to assess after each event, and runs all else that a leader does."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable
from functools import partial

from podoverlay.engine.matching import overlay_miss
from podoverlay.engine.result import State
from podoverlay.kinds.registry import KindRegistry
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.credentials import Credentials
from podoverlay.kube.resources import CLUSTER_OVERLAYS, CRDS, OVERLAYS, PODS
from podoverlay.metrics import Metrics
from podoverlay.reconciler.assessor import WorkloadAssessor
from podoverlay.reconciler.backlog import AssessmentBacklog
from podoverlay.reconciler.crd_tracker import CrdTracker
from podoverlay.reconciler.events import EventRecorder
from podoverlay.reconciler.handlers import kind_handlers, overlay_handlers, workload_handlers
from podoverlay.reconciler.kopf_runner import KopfRunner
from podoverlay.reconciler.patcher import WorkloadPatcher
from podoverlay.reconciler.pod_replacer import PodReplacer
from podoverlay.reconciler.pod_reviewer import PodReviewer
from podoverlay.reconciler.queue import RateCap, WorkQueue
from podoverlay.reconciler.resync import WorkloadResync
from podoverlay.reconciler.snapshot import Snapshot, WorkloadKey
from podoverlay.reconciler.status_writer import StatusWriter
from podoverlay.reconciler.workload_index import IndexedWorkload, WorkloadIndex
from podoverlay.settings import Settings
from podoverlay.spec.overlay import OverlayKey, overlay_key
from podoverlay.timestamps import timestamp
from podoverlay.tree import Json

logger = logging.getLogger(__name__)

_RECENT_SECONDS = 600
# Each overlay's uid and generation, or None if it has gone.
_Versions = dict[OverlayKey, tuple[str, int] | None]


class Reconciler:
    """Lives for one term as leader. Kopf's handlers call its methods that end in `_seen`."""

    def __init__(
        self,
        view: ClusterView,
        kinds: KindRegistry,
        login: Callable[[], Credentials],
        settings: Settings,
        metrics: Metrics,
    ) -> None:
        self._view, self._kinds, self._metrics = view, kinds, metrics
        self._workloads = workloads = WorkloadIndex(kinds)
        self._stale_overlays = set(view.overlays.stored)
        self._stale_workloads: dict[WorkloadKey, None] = {}
        self._tasks = asyncio.TaskGroup()
        self._backlog = AssessmentBacklog(self._assess_slowly, self._tasks)
        self._wake = asyncio.Event()
        self._behind: WorkQueue[WorkloadKey] = WorkQueue()

        cap, seconds = RateCap(settings.request_rate), settings.watch_seconds
        events = self._events = EventRecorder(view, cap, self._behind.drained)
        status = self._status = StatusWriter(view, workloads, cap, events)
        self._assessor = WorkloadAssessor(
            view, workloads, self._behind, events, status.note_counts, settings.namespace
        )
        patcher = WorkloadPatcher(
            view, workloads, self._assessor, self._workload_changed, cap, metrics, seconds
        )
        self._jobs: list[Callable[[], Coroutine[None, None, None]]] = [status.run, events.run]
        self._jobs += [patcher.run] * settings.workers
        replacer = PodReplacer(view, cap, metrics)
        self._pods = PodReviewer(view, workloads, status.stuck, replacer, events, cap)
        self._pod_jobs = self._pods.jobs(kinds, settings, self._behind.drained)

        self._crds: dict[str, CrdTracker] = {}
        self._resyncs: dict[str, WorkloadResync] = {}
        watched = {it: partial(overlay_handlers, it, self) for it in (OVERLAYS, CLUSTER_OVERLAYS)}
        watched |= {it.resource: partial(workload_handlers, it, self) for it in kinds.reconciled}
        runners = {}
        for resource, handlers in watched.items():
            crd = self._crds[resource.crd_name] = CrdTracker(view.client, resource, seconds)
            runner = runners[resource] = KopfRunner(resource, handlers, login, seconds)
            crd.listeners.append(runner.restart)
            self._jobs.append(partial(runner.run, crd.until_served))
        for kind in kinds.reconciled:
            restart = runners[kind.resource].restart
            resync = WorkloadResync(kind, view.client, workloads, self._forget, restart, seconds)
            self._crds[kind.resource.crd_name].listeners.append(resync.hurry)
            self._resyncs[kind.name] = resync
            self._jobs.append(resync.run)
        handlers = partial(kind_handlers, self)
        self._jobs.append(KopfRunner(CRDS, handlers, login, seconds, metadata_only=True).run)

    async def run(self) -> None:
        overlays, namespaces = self._view.overlays, self._view.namespaces
        overlays.listeners.append(self._overlay_changed)
        namespaces.listeners.append(self._namespace_changed)
        self._view.rules.listeners.append(self._rules_changed)
        self._report(active=True)
        try:
            async with self._tasks:
                for job in self._jobs:
                    self._tasks.create_task(job())
                await self._assess_forever()
        finally:
            overlays.listeners.remove(self._overlay_changed)
            namespaces.listeners.remove(self._namespace_changed)
            self._view.rules.listeners.remove(self._rules_changed)
            self._report(active=False)

    def workload_seen(self, snapshot: Snapshot, event: str | None) -> None:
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
            recently = timestamp(time.time() - _RECENT_SECONDS)
            young = snapshot.generation == 1 and snapshot.created > recently
            self._workloads.add(IndexedWorkload(snapshot, is_new=event == "ADDED" or young))
        else:
            unchanged, entry.snapshot = entry.snapshot.packed == snapshot.packed, snapshot
            if unchanged:
                return
        self._mark([key])
        self._workload_changed(snapshot)

    def _workload_changed(self, snapshot: Snapshot) -> None:
        """The answer to our own patch may bring this news before the watch does."""
        children = [child.snapshot.key for child in self._workloads.children_of(snapshot)]
        self._mark(children)
        self._status.note_other_workloads(snapshot.key.namespace)
        for key in filter(None, (snapshot.key, *children, snapshot.parent)):
            self._pods.look_again(key)

    def overlay_seen(self, overlay: Json, event: str | None) -> None:
        """Which overlays exist is for the webhook's cache to say, as Kopf can miss a deletion."""
        store, key = self._view.overlays, overlay_key(overlay)
        if event == "DELETED":
            store.delete(overlay)
        elif key in store.stored and store.stored[key].uid == overlay["metadata"]["uid"]:
            store.put(overlay)
            self._status.queue.add(key)

    def crd_seen(self, name: str, uid: str, event: str | None) -> None:
        if name in self._crds:
            self._crds[name].seen(uid, event)

    def _report(self, active: bool) -> None:
        self._metrics.queue_depth.set_function(self._depth if active else int)
        self._metrics.workloads.clear()
        for state in State if active else ():
            count = partial(self._workloads.states.__getitem__, state)
            self._metrics.workloads.labels(state.value).set_function(count)
        self._metrics.stuck_pods.set_function(self._status.stuck.total if active else int)
        self._metrics.reconciling.set(0)
        self._metrics.kind_unreadable.clear()
        for kind, resync in self._resyncs.items() if active else ():
            unreadable = partial(getattr, resync, "unreadable")
            self._metrics.kind_unreadable.labels(kind).set_function(unreadable)
        if active:
            self._metrics.kind_unreadable.labels(PODS.kind).set_function(self._pods.is_forbidden)

    def _depth(self) -> int:
        return len(self._behind) + len(self._stale_workloads) + len(self._backlog.waiting)

    def _forget(self, entry: IndexedWorkload) -> None:
        for overlay in self._workloads.remove(entry):
            self._status.note_counts(overlay)
        self._status.note_other_workloads(entry.snapshot.key.namespace)
        for key in filter(None, (entry.snapshot.key, entry.snapshot.parent)):
            self._pods.look_again(key)

    def _overlay_changed(self, key: OverlayKey) -> None:
        self._events.overlay_changed(key)
        self._stale_overlays.update((key, *self._view.overlays.index.canaries(key)))
        self._pods.look_at_the_stuck_again(key[0])
        self._wake.set()

    def _rules_changed(self) -> None:
        """Volcano's exemption, or the right to replace pods, may have come or gone."""
        snapshots = (entry.snapshot for entry in self._workloads.entries())
        self._mark(it.key for it in snapshots if it.kind.update_webhook)
        self._pods.look_at_the_stuck_again()
        for overlay in self._view.overlays.index:
            if overlay.version.replaces_pods:
                self._status.queue.add(overlay.key)

    def _namespace_changed(self, name: str) -> None:
        self._stale_overlays.update(key for key in self._view.overlays.stored if key[0] == name)
        self._mark(entry.snapshot.key for entry in self._workloads.entries(name))
        self._status.note_other_workloads(name)

    def _mark(self, keys: Iterable[WorkloadKey]) -> None:
        self._stale_workloads.update(dict.fromkeys(keys))
        self._wake.set()

    def _affected_by(self, key: OverlayKey) -> set[WorkloadKey]:
        affected = set(self._workloads.concerning(key))
        if overlay := self._view.overlays.index.get(key):
            labels = self._view.namespaces.labels
            for entry in self._workloads.entries(overlay.namespace):
                selected, namespace = entry.snapshot.selector_input, entry.snapshot.key.namespace
                if not overlay_miss(overlay, selected, namespace, labels.get(namespace, {})):
                    affected.add(entry.snapshot.key)
        return affected

    async def _assess_forever(self) -> None:
        # Counts from half a list would be wrong, and would have to be written twice.
        for resync in self._resyncs.values():
            await resync.complete.wait()
        logger.info("reconciling")
        self._metrics.reconciling.set(1)
        for job in self._pod_jobs:
            self._tasks.create_task(job())
        everything = True
        while everything or await self._wake.wait():
            self._wake.clear()
            overlays, self._stale_overlays = self._stale_overlays, set()
            versions: defaultdict[str, _Versions] = defaultdict(dict)
            for overlay in overlays:
                versions[overlay[0]][overlay] = self._view.overlays.version_of(overlay)
            for overlay in () if everything else overlays:
                self._stale_workloads.update(dict.fromkeys(self._affected_by(overlay)))
                await asyncio.sleep(0)
            everything = False
            for key in list(self._stale_workloads):
                del self._stale_workloads[key]
                entry = None if key in self._backlog.waiting else self._workloads.get(key)
                if entry and not self._assessor.assess_if_quick(entry):
                    self._backlog.add(key)
                await asyncio.sleep(0)
            for namespace, assessed in versions.items():
                self._backlog.when_done(namespace, partial(self._note_assessed, assessed))

    async def _assess_slowly(self, key: WorkloadKey) -> None:
        """A result is dropped if the workload changed meanwhile, so it gets a second try."""
        for _ in range(2):
            if not (entry := self._workloads.get(key)):
                return
            packed = entry.snapshot.packed
            await self._assessor.assess_in_turn(entry)
            if entry.snapshot.packed == packed:
                return

    def _note_assessed(self, versions: _Versions) -> None:
        for overlay, version in versions.items():
            if version == self._view.overlays.version_of(overlay):
                self._status.note_assessed(overlay, version)
