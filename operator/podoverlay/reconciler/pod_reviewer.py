"""Looks at the pods of each workload that an overlay has changed, until none is behind."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from functools import partial

from podoverlay.engine.changes import DOUBTFUL_SECONDS, Change, read_changes
from podoverlay.engine.pods import WAS_REFUSED, PodsBehind, stuck_by_overlay
from podoverlay.kinds.kind import Kind
from podoverlay.kube.client import JSON_PATCH
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.errors import ApiError, NotAllowed, NotFound, Refused, safe_to_log
from podoverlay.kube.informer import Informer
from podoverlay.kube.pods import find_pods_behind
from podoverlay.kube.resources import PODS
from podoverlay.names import CHANGED, PODS_CURRENT_MANAGER
from podoverlay.reconciler.events import EventRecorder
from podoverlay.reconciler.pod_index import PodIndex
from podoverlay.reconciler.pod_replacer import PodReplacer
from podoverlay.reconciler.queue import RateCap, WorkQueue
from podoverlay.reconciler.snapshot import Snapshot, WorkloadKey
from podoverlay.reconciler.stuck_index import StuckIndex, StuckReport
from podoverlay.reconciler.workload_index import WorkloadIndex
from podoverlay.settings import Settings

logger = logging.getLogger(__name__)

_CHANGED_PATH = f"/metadata/annotations/{CHANGED.replace('/', '~1')}"


class PodReviewer:
    """Reports stuck pods, has them replaced, and at last takes the time of the change off."""

    def __init__(
        self,
        view: ClusterView,
        workloads: WorkloadIndex,
        stuck: StuckIndex,
        replacer: PodReplacer,
        events: EventRecorder,
        cap: RateCap,
    ) -> None:
        self._view, self._workloads, self._stuck = view, workloads, stuck
        self._replacer, self._events, self._cap = replacer, events, cap
        self._to_review: WorkQueue[WorkloadKey] = WorkQueue()
        # Those that seem to have no pod behind wait apart, so that they never delay a stuck one.
        self._to_clear: WorkQueue[WorkloadKey] = WorkQueue()
        self._alarms: dict[WorkloadKey, asyncio.TimerHandle] = {}
        self._indexes: dict[str, PodIndex] = {}
        self._informers: list[Informer] = []

    def jobs(
        self, kinds: Iterable[Kind], settings: Settings, patches_sent: asyncio.Event
    ) -> list[Callable[[], Coroutine[None, None, None]]]:
        client, seconds = self._view.client, settings.watch_seconds
        for kind in kinds:
            if kind.pods:
                index = self._indexes[kind.name] = PodIndex(kind, self.look_again)
                label = kind.pods.owner_label
                informer = Informer(client, PODS, index, seconds, label=label, keep=index.summary)
                self._informers.append(informer)

        async def clear(key: WorkloadKey) -> bool:
            await patches_sent.wait()
            return await self._clear(key)

        reviewing = [partial(self._work, self._to_review, self._review)] * settings.workers
        clearing = partial(self._work, self._to_clear, clear)
        return [*(it.run for it in self._informers), *reviewing, clearing]

    def is_forbidden(self) -> bool:
        return any(informer.forbidden for informer in self._informers)

    def look_again(self, key: WorkloadKey) -> None:
        entry = self._workloads.get(key)
        if (entry and entry.snapshot.changed) or key in self._stuck.reports:
            self._to_review.add(key)

    def look_at_the_stuck_again(self, namespace: str = "") -> None:
        for key in self._stuck.reports:
            if namespace in ("", key.namespace):
                self._to_review.hurry(key)

    async def _work(
        self, queue: WorkQueue[WorkloadKey], step: Callable[[WorkloadKey], Awaitable[bool]]
    ) -> None:
        for informer in self._informers:
            await informer.filled.wait()
        while True:
            key, done = await queue.take(), False
            place = {"kind": key.kind, "namespace": key.namespace, "workload": key.name}
            try:
                done = await step(key)
            except ApiError as error:
                logger.warning("cannot see to the pods: %s", safe_to_log(error), extra=place)
            except Exception:  # one odd workload never stops the others
                logger.exception("cannot see to the pods", extra=place)
            (queue.done if done else queue.retry)(key)
            await asyncio.sleep(0)

    async def _review(self, key: WorkloadKey) -> bool:
        """False if it is to be tried again."""
        if not (found := self._changed(key)):
            self._stuck.put(key, None)
            return True
        snapshot, top, changes = found
        settled = self._is_settled(key, changes)
        may_be_stuck, surely_behind = self._by_the_index(key, changes)
        if not may_be_stuck:
            self._stuck.put(key, None)
            if settled and not surely_behind:
                self._to_clear.add(key)
            return True

        behind, owner = await self._pods_behind(snapshot), snapshot.unpack()
        if settled and not behind.pods:
            self._to_clear.add(key)
        if not settled:
            self._report(key, top, behind, self._replacer.hindrance)
            return True
        replaced, failure = await self._replacer.replace(owner, key.namespace, behind)
        if replaced:
            self._events.pods_replaced(top, replaced)
        hindrance = self._replacer.hindrance
        if isinstance(failure, NotAllowed | Refused):
            hindrance = f"{WAS_REFUSED}: {safe_to_log(failure)}"
        gone = {pod.uid for pod in replaced}
        left = behind._replace(pods=[pod for pod in behind.pods if pod.uid not in gone])
        self._report(key, top, left, hindrance)
        if replaced:
            # A pod that is only marked may stay.
            self._set_alarm(key, DOUBTFUL_SECONDS)
        return not failure

    def _changed(self, key: WorkloadKey) -> tuple[Snapshot, Snapshot, list[Change]] | None:
        """The workload, the top-level one, and the changes. A child's annotation is not guarded by
        the webhook, and may be a copy of its parent's, so it counts only beside that."""
        entry = self._workloads.get(key)
        if not entry or not entry.snapshot.changed or not entry.snapshot.packed:
            return None
        snapshot = top = entry.snapshot
        if snapshot.parent:
            parent = self._workloads.get(snapshot.parent)
            if not parent or key.name not in (top := parent.snapshot).children:
                return None
            if not top.kind.pods_through_child or not top.changed:
                return None
        return snapshot, top, read_changes(snapshot.changed)

    def _is_settled(self, key: WorkloadKey, changes: Sequence[Change]) -> bool:
        """Whether every pod that is made from now on is known to be new. If not, it wakes us."""
        latest = max((change.settles for change in changes), default=0)
        if (wait := latest - self._view.client.server_time()) > 0:
            self._set_alarm(key, wait)
        return wait <= 0

    def _set_alarm(self, key: WorkloadKey, seconds: float) -> None:
        def ring() -> None:
            del self._alarms[key]
            self.look_again(key)

        if earlier := self._alarms.get(key):
            earlier.cancel()
        self._alarms[key] = asyncio.get_running_loop().call_later(seconds, ring)

    def _by_the_index(self, key: WorkloadKey, changes: Sequence[Change]) -> tuple[bool, bool]:
        """Whether any pod may be stuck, and whether any is behind for sure."""
        times, settles = dict[str, int](), dict[str, int]()
        for change in changes:
            for role in change.roles:
                times[role] = max(times.get(role, 0), change.time)
                settles[role] = max(settles.get(role, 0), change.settles)
        index = self._indexes.get(key.kind)
        pods = [pod for pod in (index.pods_of(key) if index else ()) if pod.role in times]
        return (
            any(not it.started and it.created < settles[it.role] for it in pods),
            any(it.created < times[it.role] for it in pods),
        )

    async def _pods_behind(self, snapshot: Snapshot) -> PodsBehind:
        view = self._view
        await self._cap.wait()
        return await find_pods_behind(
            view.client, snapshot.unpack(), snapshot.key.namespace, view.overlays.schema
        )

    def _report(self, key: WorkloadKey, top: Snapshot, behind: PodsBehind, hindrance: str) -> None:
        if not self._changed(key):
            # It went while its pods were read, so no later news would take a report back.
            behind = PodsBehind.among([])
        context = self._view.context(key.namespace)
        by_overlay = stuck_by_overlay(behind, top.kind, top.key.name, context, hindrance)
        total = sum(pod.stuck for pod in behind.pods)
        if self._stuck.put(key, StuckReport(top.key, total, by_overlay)):
            self._events.pods_stuck(top, by_overlay)

    async def _clear(self, key: WorkloadKey) -> bool:
        if not (found := self._changed(key)) or not self._is_settled(key, found[2]):
            return True
        snapshot = found[0]
        if snapshot.kind.pods_through_child:
            # Its child follows only while the time is there. News of the child brings us back.
            parent, children = snapshot.unpack(), self._workloads.children_of(snapshot)
            if len(children) < len(snapshot.children) and parent.hooks.awaits_child(parent):
                return True
            for child in (it for it in children if it.snapshot.packed):
                if child.snapshot.changed:
                    return True
                if not (child.standing and child.standing.has_caught_up_with(snapshot)):
                    return False
        if snapshot.kind.pods and (await self._pods_behind(snapshot)).pods:
            return True
        await self._cap.wait()
        operations = [
            {"op": "test", "path": _CHANGED_PATH, "value": snapshot.changed},
            {"op": "remove", "path": _CHANGED_PATH},
        ]
        path = snapshot.kind.resource.path(key.namespace, key.name)
        try:
            await self._view.client.patch(
                path, operations, JSON_PATCH, fieldManager=PODS_CURRENT_MANAGER
            )
        except (NotFound, Refused):
            # Most likely it has gone or changed, and our watch is about to say so.
            return False
        return True
