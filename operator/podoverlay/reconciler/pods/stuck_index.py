"""The stuck pods that the leader has found, for status, Events and the metric."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from podoverlay.reconciler.snapshot import WorkloadKey
from podoverlay.spec.overlay import OverlayKey, key_of
from podoverlay.status.pods import StuckPods


class StuckReport(NamedTuple):
    """About the pods of one owner."""

    # The owner, or its parent.
    workload: WorkloadKey
    total: int
    by_overlay: Mapping[str, StuckPods]


class StuckIndex:
    """Keyed by the workload that controls the pods."""

    def __init__(self, status_is_due: Callable[[OverlayKey], None]) -> None:
        self._status_is_due = status_is_due
        self.reports: dict[WorkloadKey, StuckReport] = {}
        self._owners: dict[OverlayKey, set[WorkloadKey]] = defaultdict(set)

    def total(self) -> int:
        return sum(report.total for report in self.reports.values())

    def of_overlay(self, key: OverlayKey) -> Iterator[tuple[WorkloadKey, StuckPods]]:
        for owner in self._owners.get(key, ()):
            yield self.reports[owner].workload, self.reports[owner].by_overlay[key[1]]

    def put(self, owner: WorkloadKey, report: StuckReport | None) -> bool:
        """Returns whether that is news."""
        report = report if report and report.total else None
        if (old := self.reports.pop(owner, None)) is not None:
            for key in _overlays(old):
                self._owners[key].discard(owner)
                if not self._owners[key]:
                    del self._owners[key]
        if report:
            self.reports[owner] = report
            for key in _overlays(report):
                self._owners[key].add(owner)
        for each in filter(None, (old, report)) if old != report else ():
            for key in _overlays(each):
                self._status_is_due(key)
        return old != report


def _overlays(report: StuckReport) -> list[OverlayKey]:
    return [key_of(overlay, report.workload.namespace) for overlay in report.by_overlay]
