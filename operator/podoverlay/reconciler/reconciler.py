"""Decides which workloads to assess after each event, and runs all else that a leader does."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

from podoverlay.engine import CANNOT_START, State, overlay_miss
from podoverlay.kinds.kind import Kind
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.credentials import Credentials
from podoverlay.kube.resources import CLUSTER_OVERLAYS, CRDS, OVERLAYS, PODS
from podoverlay.metrics import Metrics
from podoverlay.names import DEFAULT_KINDS, EVERY_KIND
from podoverlay.reconciler.assessor import WorkloadAssessor
from podoverlay.reconciler.events import EventRecorder
from podoverlay.reconciler.handlers import kind_handlers, overlay_handlers
from podoverlay.reconciler.kinds.follower import KindFollower
from podoverlay.reconciler.kinds.status import KindPublisher
from podoverlay.reconciler.kinds.watch import CrdTracker, KindWatch
from podoverlay.reconciler.kopf_runner import KopfRunner
from podoverlay.reconciler.patcher import WorkloadPatcher
from podoverlay.reconciler.pods.failure_finder import FailureFinder
from podoverlay.reconciler.pods.replacer import PodReplacer
from podoverlay.reconciler.pods.reviewer import PodReviewer
from podoverlay.reconciler.pods.submitters import Submitters
from podoverlay.reconciler.pods.watches import PodWatches
from podoverlay.reconciler.queues import AssessmentBacklog, Job, PatchQueues, RateCap, WorkQueue
from podoverlay.reconciler.snapshot import Snapshot, WorkloadKey
from podoverlay.reconciler.status_writer import StatusWriter
from podoverlay.reconciler.workload_index import IndexedWorkload, WorkloadIndex
from podoverlay.settings import STATUS_WRITES_PER_WRITE, Settings
from podoverlay.spec.overlay import OverlayKey, overlay_key
from podoverlay.timestamps import timestamp
from podoverlay.tree import Json

logger = logging.getLogger(__name__)

_RECENT_SECONDS = 600
_BURST_SECONDS = 1
_OVERLAY_RESOURCES = (OVERLAYS, CLUSTER_OVERLAYS)
# Each overlay's uid and generation, or None if it has gone.
_Versions = dict[OverlayKey, tuple[str, int] | None]


class Reconciler:
    """Lives for one term as leader. Kopf's handlers call its methods that end in `_seen`."""

    def __init__(
        self,
        view: ClusterView,
        kinds_listed: asyncio.Event,
        login: Callable[[], Credentials],
        settings: Settings,
        metrics: Metrics,
    ) -> None:
        self._view, self._login, self._settings, self._metrics = view, login, settings, metrics
        kinds = view.kind_store.kinds
        self._workloads = workloads = WorkloadIndex(kinds)
        self._stale_overlays = set(view.overlays.stored)
        self._stale_workloads: dict[WorkloadKey, None] = {}
        self._tasks = asyncio.TaskGroup()
        self._backlog = AssessmentBacklog(self._assess_slowly, self._tasks)
        self._wake, self._obstacles_changed = asyncio.Event(), asyncio.Event()
        self._behind = PatchQueues()
        patches_sent = self._behind.built_in.drained

        self._follower = KindFollower(kinds, self._behind, self)
        self._watches = self._follower.watches

        cap, seconds = RateCap(settings.request_rate), settings.watch_seconds
        events = self._events = EventRecorder(view, cap, patches_sent)
        for_status = RateCap(STATUS_WRITES_PER_WRITE * settings.request_rate)
        status = self._status = StatusWriter(
            view, workloads, for_status, events, self._follower, metrics
        )
        pods = self._pod_watches = PodWatches(
            view.client, kinds, seconds, self._pods_changed, self._pods_listed
        )
        unwatched = settings.unwatched_namespaces
        self._assessor = WorkloadAssessor(
            view, workloads, pods, self._behind, events, status.note_counts, unwatched
        )
        self._cap = cap
        self._jobs: list[Job] = [events.run, self._look_at_the_held_again]
        self._jobs += [status.run] * settings.workers
        self._jobs += self._workers_for(self._behind.built_in)
        replacer = PodReplacer(view, cap, metrics)
        submitters = Submitters(view, workloads, pods, cap, unwatched)
        self._pods = PodReviewer(
            view, workloads, pods, submitters, status.stuck, replacer, events, cap
        )
        self._pod_jobs = self._pods.jobs(settings.workers, patches_sent)
        self._failures = FailureFinder(view, workloads, pods, status.failures.replace, seconds)
        self._pod_jobs.append(self._failures.informer.run)
        self._pod_jobs += (
            partial(pods.run, it) for it in kinds if it.pod_label and not it.is_declared
        )

        self._crds = {
            it.crd_name: CrdTracker(view.client, it, seconds) for it in _OVERLAY_RESOURCES
        }
        for resource in _OVERLAY_RESOURCES:
            runner = KopfRunner(resource, partial(overlay_handlers, resource, self), login, seconds)
            self._crds[resource.crd_name].listeners.append(runner.restart)
            self._jobs.append(partial(runner.run, self._crds[resource.crd_name].until_served))
        self._jobs += (watch.run for watch in self._follower.built_in)
        self._publisher = KindPublisher(view.client, view.kind_store, self._watches, seconds)
        self._jobs.append(partial(self._publisher.run, kinds_listed))
        handlers = partial(kind_handlers, self)
        self._jobs.append(KopfRunner(CRDS, handlers, login, seconds, metadata_only=True).run)

    def watch_for(self, kind: Kind) -> KindWatch:
        client, seconds = self._view.client, self._settings.watch_seconds
        return KindWatch(kind, client, self._login, self, self._workloads, self._forget, seconds)

    def jobs_for(self, kind: Kind, queue: WorkQueue[WorkloadKey]) -> list[Job]:
        """Returns the jobs that follow a declared kind."""
        watching: list[Job] = [partial(self._pod_watches.run, kind)] if kind.pod_label else []
        return watching + self._workers_for(queue)

    def _workers_for(self, queue: WorkQueue[WorkloadKey]) -> list[Job]:
        patcher = WorkloadPatcher(
            *(self._view, self._workloads, self._assessor, queue, self._workload_changed),
            *(self._cap, self._metrics, self._settings.watch_seconds),
        )
        return [patcher.run] * self._settings.workers

    async def run(self) -> None:
        overlays, namespaces = self._view.overlays, self._view.namespaces
        overlays.listeners.append(self._overlay_changed)
        namespaces.listeners.append(self._namespace_changed)
        self._view.rules.listeners.append(self._rules_changed)
        self._view.surroundings.listeners.append(self._surroundings_changed)
        self._view.kind_store.listeners.append(self._follower.catch_up)
        self._report(active=True)
        try:
            async with self._tasks:
                for job in self._jobs:
                    self._tasks.create_task(job())
                self._follower.catch_up()
                await self._assess_forever()
        finally:
            self._follower.stop()
            overlays.listeners.remove(self._overlay_changed)
            namespaces.listeners.remove(self._namespace_changed)
            self._view.rules.listeners.remove(self._rules_changed)
            self._view.surroundings.listeners.remove(self._surroundings_changed)
            self._view.kind_store.listeners.remove(self._follower.catch_up)
            self._report(active=False)

    def workload_seen(self, snapshot: Snapshot, event: str | None) -> None:
        key = snapshot.key
        if not (watch := self._watches.get(key.kind)) or watch.kind is not snapshot.kind:
            return  # its kind has been turned off or edited since
        watch.resync.saw(key, snapshot.version, from_list=event is None)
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

    def _pods_changed(self, key: WorkloadKey) -> None:
        self._pods.look_again(key)
        if entry := self._workloads.get(key):
            parent = entry.snapshot.parent and self._workloads.get(entry.snapshot.parent)
            self._mark_if_pods_differ([parent or entry])

    def _pods_listed(self) -> None:
        self._pods.start_once_pods_are_listed()
        self._mark_if_pods_differ(self._workloads.entries())

    def _mark_if_pods_differ(self, entries: Iterable[IndexedWorkload]) -> None:
        """From what their last assessment was told of them."""
        for entry in entries:
            told = entry.summary.started_roles if entry.summary else None
            if told is not None and told != self._pod_watches.started_roles(entry.snapshot):
                self._mark([entry.snapshot.key])

    def overlay_seen(self, overlay: Json, event: str | None) -> None:
        """Which overlays exist is for the webhook's cache to say, as Kopf can miss a deletion."""
        store, key = self._view.overlays, overlay_key(overlay)
        if event == "DELETED":
            store.delete(overlay)
        elif key in store.stored and store.stored[key].uid == overlay["metadata"]["uid"]:
            store.put(overlay)
            self._status.queue.add(key)

    def crd_seen(self, name: str, uid: str, event: str | None) -> None:
        watched = (it.crd for it in self._watches.values() if it.kind.resource.crd_name == name)
        for tracker in filter(None, (self._crds.get(name), *watched)):
            tracker.seen(uid, event)

    def kind_dropped(self, name: str) -> None:
        for entry in [it for it in self._workloads.entries() if it.snapshot.key.kind == name]:
            self._forget(entry)

    def kinds_changed(self, names: set[str]) -> None:
        """Each has come or gone, has been listed, or has another schema."""
        self._publisher.wake.set()
        if not names:
            return
        # A workload with a controller may have become a child, or ceased to be one.
        snapshots = (entry.snapshot for entry in self._workloads.entries())
        self._mark(it.key for it in snapshots if it.has_a_controller or it.key.kind in names)
        for overlay in self._view.overlays.index:
            if {*names, EVERY_KIND}.intersection(overlay.kinds or DEFAULT_KINDS):
                self._stale_overlays.add(overlay.key)
        self._report_kinds(active=True)

    def _report(self, active: bool) -> None:
        self._metrics.queue_depth.set_function(self._depth if active else int)
        self._metrics.workloads.clear()
        for state in State if active else ():
            count = partial(self._workloads.states.__getitem__, state)
            self._metrics.workloads.labels(state.value).set_function(count)
        self._metrics.stuck_pods.set_function(self._status.stuck.total if active else int)
        self._metrics.reconciling.set(0)
        self._status.failures.report(active)
        self._report_kinds(active)

    def _report_kinds(self, active: bool) -> None:
        self._metrics.kind_unreadable.clear()
        for kind, watch in self._watches.items() if active else ():
            unreadable = partial(getattr, watch.resync, "unreadable")
            self._metrics.kind_unreadable.labels(kind).set_function(unreadable)
        if active:
            self._metrics.kind_unreadable.labels(PODS.kind).set_function(
                self._pod_watches.is_forbidden
            )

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

    def _surroundings_changed(self) -> None:
        self._obstacles_changed.set()
        self._failures.wake.set()

    async def _look_at_the_held_again(self) -> None:
        """Nodes come and go in bursts, and one look serves each."""
        while await self._obstacles_changed.wait():
            self._obstacles_changed.clear()
            for entry in self._workloads.entries():
                outcomes = entry.summary.outcomes.values() if entry.summary else ()
                if any(it.reason == CANNOT_START for it in outcomes):
                    self._mark([entry.snapshot.key])
            await asyncio.sleep(_BURST_SECONDS)

    def _namespace_changed(self, name: str) -> None:
        self._stale_overlays.update(key for key in self._view.overlays.stored if key[0] == name)
        self._mark(entry.snapshot.key for entry in self._workloads.entries(name))
        self._status.note_other_workloads(name)
        self._pods.look_at_the_stuck_again(name)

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
        for watch in self._follower.built_in:
            await watch.resync.complete.wait()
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
            for key in list(self._stale_workloads):
                del self._stale_workloads[key]
                entry = None if key in self._backlog.waiting else self._workloads.get(key)
                self._metrics.assessments.inc(bool(entry))
                if entry and not self._assessor.assess_if_quick(entry):
                    self._backlog.add(key)
                await asyncio.sleep(0)
            for namespace, assessed in versions.items():
                self._backlog.when_done(namespace, partial(self._note_assessed, assessed))
            if everything:
                self._backlog.when_done("", self._start_to_find_failures)
            everything = False
            self._failures.wake.set()

    def _start_to_find_failures(self) -> None:
        self._tasks.create_task(self._failures.run())

    async def _assess_slowly(self, key: WorkloadKey) -> None:
        """A result is dropped if the workload changed meanwhile, so it gets a second try."""
        for _ in range(2):
            if not (entry := self._workloads.get(key)):
                return
            packed = entry.snapshot.packed
            await self._assessor.assess_in_turn(entry)
            self._mark_if_pods_differ([entry])
            if entry.snapshot.packed == packed:
                return

    def _note_assessed(self, versions: _Versions) -> None:
        for overlay, version in versions.items():
            if version == self._view.overlays.version_of(overlay):
                self._status.note_assessed(overlay, version)
