"""Looks at the pods of each workload that an overlay has changed, until none is behind."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from podoverlay.engine import DOUBTFUL_SECONDS, Change, read_changes
from podoverlay.kube.client import JSON_PATCH
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.errors import ApiError, NotAllowed, NotFound, Refused, safe_to_log
from podoverlay.kube.pods import find_pods_behind
from podoverlay.names import BATCH_JOB, CHANGED, PODS_CURRENT_MANAGER
from podoverlay.reconciler.events import EventRecorder
from podoverlay.reconciler.pods.replacer import PodReplacer
from podoverlay.reconciler.pods.stuck_index import StuckIndex, StuckReport
from podoverlay.reconciler.pods.submitters import Submitters
from podoverlay.reconciler.pods.watches import PodWatches
from podoverlay.reconciler.queues import Job, RateCap, WorkQueue
from podoverlay.reconciler.snapshot import Snapshot, WorkloadKey
from podoverlay.reconciler.workload_index import WorkloadIndex
from podoverlay.status.pods import PodsBehind, stuck_by_overlay

logger = logging.getLogger(__name__)

_CHANGED_PATH = f"/metadata/annotations/{CHANGED.replace('/', '~1')}"


class PodReviewer:
    """Reports stuck pods, has them replaced, and at last takes the time of the change off."""

    def __init__(
        self,
        view: ClusterView,
        workloads: WorkloadIndex,
        pods: PodWatches,
        submitters: Submitters,
        stuck: StuckIndex,
        replacer: PodReplacer,
        events: EventRecorder,
        cap: RateCap,
    ) -> None:
        self._view, self._workloads, self._pods, self._stuck = view, workloads, pods, stuck
        self._replacer, self._events, self._cap = replacer, events, cap
        self._submitters = submitters
        self._to_review: WorkQueue[WorkloadKey] = WorkQueue()
        # Those that seem to have no pod behind wait apart, so that they never delay a stuck one.
        self._to_clear: WorkQueue[WorkloadKey] = WorkQueue()
        self._to_spare: WorkQueue[WorkloadKey] = WorkQueue()
        self._alarms: dict[WorkloadKey, asyncio.TimerHandle] = {}
        self._pods_listed = asyncio.Event()

    def jobs(self, workers: int, patches_sent: asyncio.Event) -> list[Job]:
        async def clear(key: WorkloadKey) -> bool:
            await patches_sent.wait()
            return await self._clear(key)

        reviewing: list[Job] = [partial(self._work, self._to_review, self._review)] * workers
        others = ((self._to_clear, clear), (self._to_spare, self._spare))
        return [*reviewing, *(partial(self._work, *each) for each in others)]

    def start_once_pods_are_listed(self) -> None:
        if all(self._pods.knows(kind.name) for kind in self._view.kind_store.kinds if kind.pods):
            self._pods_listed.set()
        self.look_at_the_stuck_again()

    def look_again(self, key: WorkloadKey) -> None:
        if self._mark_for(key):
            self._to_spare.add(key)
        entry = self._workloads.get(key)
        if entry and entry.snapshot.changed:
            self._to_review.add(key)
        for owner in filter(None, (key, self._submitters.job_of(key))):
            if self._may_be_stuck(owner):
                self._to_review.add(owner)

    def look_at_the_stuck_again(self, namespace: str = "") -> None:
        """A submitter becomes stuck with no change to any workload."""
        for key in (*self._stuck.reports, *self._pods.owners(BATCH_JOB)):
            if namespace in ("", key.namespace) and self._may_be_stuck(key):
                self._to_review.hurry(key)

    def _may_be_stuck(self, owner: WorkloadKey) -> bool:
        """Returns whether it may be with no change noted on it: it was found so before, or it is a
        submitter that waits."""
        return owner in self._stuck.reports or bool(self._submitters.ray_job_that_waits_for(owner))

    async def _work(
        self, queue: WorkQueue[WorkloadKey], step: Callable[[WorkloadKey], Awaitable[bool]]
    ) -> None:
        await self._pods_listed.wait()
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

    async def _spare(self, key: WorkloadKey) -> bool:
        for pod in self._pods.started_though_marked(key):
            await self._replacer.spare(key, pod, self._mark_for(key))
        return True

    def _mark_for(self, key: WorkloadKey) -> str:
        """Returns the annotation that has one of its pods replaced. Empty if they are deleted
        instead."""
        kind = self._view.kind_store.kinds.get(key.kind)
        return kind.pods.replace_annotation if kind and kind.pods else ""

    async def _review(self, key: WorkloadKey) -> bool:
        """Returns false if it is to be tried again."""
        if top := self._submitters.ray_job_that_waits_for(key):
            self._report(key, top, await self._submitters.pods_behind(top), "")
            return True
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

        behind = await self._pods_behind(snapshot)
        if settled and not behind.pods:
            self._to_clear.add(key)
        if not settled:
            self._report(key, top, behind, self._replacer.hindrance)
            return True
        replaced, failure = await self._replacer.replace(key.namespace, behind)
        if replaced:
            self._events.pods_replaced(top, replaced)
        hindrance = self._replacer.hindrance
        if isinstance(failure, NotAllowed | Refused):
            hindrance = f"the operator was refused when it tried: {safe_to_log(failure)}"
        gone = {pod.uid for pod in replaced}
        left = behind._replace(pods=[pod for pod in behind.pods if pod.uid not in gone])
        self._report(key, top, left, hindrance)
        if replaced:
            # A pod that is only marked may stay.
            self._set_alarm(key, DOUBTFUL_SECONDS)
        return not failure

    def _changed(self, key: WorkloadKey) -> tuple[Snapshot, Snapshot, list[Change]] | None:
        """Returns the workload, the top-level one, and the changes. A child's annotation is not
        guarded by the webhook, and may be a copy of its parent's, so it counts only beside that."""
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
        """Returns whether every pod that is made from now on is known to be new. If not, it wakes
        us."""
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
        """Returns whether any pod may be stuck, and whether any is behind for sure."""
        times, settles = dict[str, int](), dict[str, int]()
        for change in changes:
            for role in change.roles:
                times[role] = max(times.get(role, 0), change.time)
                settles[role] = max(settles.get(role, 0), change.settles)
        pods = [pod for pod in self._pods.pods_of(key) if pod.role in times]
        return (
            any(not it.started and it.created < settles[it.role] for it in pods),
            any(it.created < times[it.role] for it in pods),
        )

    async def _pods_behind(self, snapshot: Snapshot) -> PodsBehind:
        view, changes = self._view, read_changes(snapshot.changed)
        await self._cap.wait()
        return await find_pods_behind(view.client, snapshot.unpack(), changes, view.overlays.schema)

    def _report(self, key: WorkloadKey, top: Snapshot, behind: PodsBehind, hindrance: str) -> None:
        if not (self._changed(key) or self._submitters.ray_job_that_waits_for(key)):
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
                if not (child.summary and child.summary.has_caught_up_with(snapshot)):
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
