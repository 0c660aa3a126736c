"""Writes overlays' status, and only when it has changed."""

import asyncio
import logging
from collections import defaultdict

from podoverlay.cpu_sharing import CpuSharing
from podoverlay.kube.client import JSON_PATCH
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.errors import ApiError, Denied, NotFound, Refused, safe_to_log
from podoverlay.kube.resources import overlay_path
from podoverlay.metrics import Metrics
from podoverlay.reconciler.events import EventRecorder
from podoverlay.reconciler.kinds.follower import KindFollower
from podoverlay.reconciler.pods.failure_index import FailureIndex
from podoverlay.reconciler.pods.stuck_index import StuckIndex
from podoverlay.reconciler.queues import RateCap, WorkQueue
from podoverlay.reconciler.status import status_of, warnings_of
from podoverlay.reconciler.workload_index import WorkloadIndex
from podoverlay.spec.overlay import OverlayKey

logger = logging.getLogger(__name__)

# Counts change with every workload of a rollout; one write covers all that changed in this time.
_PAUSE_SECONDS = 0.25


class StatusWriter:
    """Waits until the workloads have been assessed for an overlay's generation. Several tasks may
    run it at once."""

    def __init__(
        self,
        view: ClusterView,
        workloads: WorkloadIndex,
        cap: RateCap,
        events: EventRecorder,
        kinds: KindFollower,
        metrics: Metrics,
    ) -> None:
        self._view, self._workloads, self._cap, self._events = view, workloads, cap, events
        self._kinds = kinds
        self.queue: WorkQueue[OverlayKey] = WorkQueue()
        self._cpu = CpuSharing(threads=1)
        self.stuck = StuckIndex(self.queue.add)
        self.failures = FailureIndex(view.overlays, workloads, events, metrics, self.queue.add)
        # By namespace, the overlays that have warnings, and those of them that are about to be
        # looked at again.
        self._warned = defaultdict[str, set[OverlayKey]](set)
        self._outdated = defaultdict[str, set[OverlayKey]](set)
        # The uid and generation of each overlay that the workloads' assessments stand for.
        self._assessed: dict[OverlayKey, tuple[str, int]] = {}
        # By overlay, those whose status has its count in a split, and is not due already.
        self._shown_by: dict[OverlayKey, set[OverlayKey]] = {}

    def note_assessed(self, key: OverlayKey, version: tuple[str, int] | None) -> None:
        """`version` is None for an overlay that has gone."""
        if version:
            self._assessed[key] = version
        else:
            self._assessed.pop(key, None)
            _discard(self._warned, key)
        self.note_counts(key)
        for each in self._view.overlays.index.family(key):
            self.queue.add(each)

    def note_counts(self, key: OverlayKey) -> None:
        for each in (key, *self._shown_by.pop(key, ())):
            self.queue.add(each)

    def note_other_workloads(self, namespace: str) -> None:
        """A warning names workloads that its overlay has nothing to do with. They may come and go
        all the time, so the more warnings a namespace has, the less often each is worded anew."""
        loop = asyncio.get_running_loop()
        for scope in self._warned.keys() & {"", namespace}:
            outdated = self._outdated[scope]
            for key in self._warned[scope] - outdated:
                outdated.add(key)
                loop.call_later(_PAUSE_SECONDS * len(outdated), self.queue.add, key)

    async def run(self) -> None:
        while True:
            key = await self.queue.take()
            try:
                wrote = await self._write(key)
            except ApiError as error:
                if isinstance(error, NotFound | Refused) and not isinstance(error, Denied):
                    # It was deleted or edited meanwhile, which queues it again.
                    self.queue.done(key)
                    continue
                logger.warning(
                    "cannot write status: %s", safe_to_log(error), extra={"overlay": key[1]}
                )
                self.queue.retry(key)
            else:
                delay = _PAUSE_SECONDS if wrote else 0
                asyncio.get_running_loop().call_later(delay, self.queue.done, key)
            await asyncio.sleep(0)

    async def _write(self, key: OverlayKey) -> bool:
        _discard(self._outdated, key)
        stored = self._view.overlays.stored.get(key)
        if not stored or self._assessed.get(key) != (stored.uid, stored.generation):
            return False
        if stored.status.get("failingPods") and not self.failures.is_known:
            return False  # a new leader must not let the workloads go that the last one held
        overlay = self._view.overlays.index.get(key)
        named = self._view.kind_store.kinds.spelt_out((overlay and overlay.kinds) or ())
        if any(map(self._kinds.is_listing, named)):
            return False
        warnings = []
        if overlay:
            unseen = list(filter(self._kinds.is_unreadable, named))
            warnings = await warnings_of(overlay, self._view, self._workloads, self._cpu, unseen)
        if self._view.overlays.stored.get(key) is not stored:
            return False
        if warnings:
            self._warned[key[0]].add(key)
        else:
            _discard(self._warned, key)
        failures = self.failures.by_overlay.get(key, [])
        status = status_of(key, self._view, self._workloads, self.stuck, failures, warnings)
        for shown in status.get("split", ()):
            self._shown_by.setdefault((key[0], shown), set()).add(key)
        if status == stored.status:
            return False
        operations = [
            {"op": "test", "path": "/metadata/uid", "value": stored.uid},
            {"op": "test", "path": "/metadata/generation", "value": stored.generation},
            {"op": "add", "path": "/status", "value": status},
        ]
        await self._cap.wait()
        written = await self._view.client.patch(
            f"{overlay_path(key)}/status", operations, JSON_PATCH
        )
        if self._view.overlays.stored.get(key) is stored:
            self._view.overlays.put(written)
            self._events.overlay_status(key, status)
        return True


def _discard(by_namespace: defaultdict[str, set[OverlayKey]], key: OverlayKey) -> None:
    by_namespace[key[0]].discard(key)
    if not by_namespace[key[0]]:
        del by_namespace[key[0]]
