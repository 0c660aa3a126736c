"""The failing pods that the leader has blamed on each overlay, for status, Events and metrics."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from podoverlay.kube.overlay_store import OverlayStore
from podoverlay.metrics import Metrics
from podoverlay.reconciler.events import EventRecorder
from podoverlay.reconciler.snapshot import WorkloadKey
from podoverlay.reconciler.workload_index import WorkloadIndex
from podoverlay.spec.overlay import OverlayKey, key_of


class Failure(NamedTuple):
    """Pods of one role that can't start for one overlay's value."""

    workload: WorkloadKey
    overlay: str
    # Of the version that the workload has.
    digest: str
    # It names the role and the field.
    message: str
    pods: int
    # It has lasted too long to be passing.
    is_lasting: bool


class FailureIndex:
    """`is_known` once the leader has looked at all Pending pods."""

    def __init__(
        self,
        overlays: OverlayStore,
        workloads: WorkloadIndex,
        events: EventRecorder,
        metrics: Metrics,
        status_is_due: Callable[[OverlayKey], None],
    ) -> None:
        self._overlays, self._workloads, self._events = overlays, workloads, events
        self._metrics, self._status_is_due = metrics, status_is_due
        self.by_overlay: dict[OverlayKey, list[Failure]] = {}
        self.is_known = False

    def replace(self, failures: Iterable[Failure]) -> None:
        old, self.by_overlay = self.by_overlay, {}
        told = {it for some in old.values() for it in some}
        for it in sorted(failures):
            # An inline patch has no status, and nor has a deleted overlay that is still held.
            if (key := key_of(it.overlay, it.workload.namespace)) in self._overlays.stored:
                self.by_overlay.setdefault(key, []).append(it)
            if it.is_lasting and it not in told and (entry := self._workloads.get(it.workload)):
                self._events.pods_fail(entry.snapshot, it.overlay, it.digest, it.message)
        for key in old.keys() | self.by_overlay.keys() if self.is_known else self._overlays.stored:
            if not self.is_known or old.get(key) != self.by_overlay.get(key):
                self._status_is_due(key)
        self.is_known = True
        self.report(active=True)

    def report(self, active: bool) -> None:
        self._metrics.failing_pods.clear()
        self._metrics.degraded.clear()
        for key, failures in self.by_overlay.items() if active else ():
            self._metrics.failing_pods.labels(*key).set(sum(it.pods for it in failures))
            self._metrics.degraded.labels(*key).set(any(it.is_lasting for it in failures))
