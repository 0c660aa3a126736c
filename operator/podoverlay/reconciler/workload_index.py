"""The workloads that exist, and which overlays each has to do with."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from podoverlay.engine.result import State
from podoverlay.reconciler.assessment import Assessment
from podoverlay.reconciler.snapshot import Snapshot, WorkloadKey
from podoverlay.spec.overlay import OverlayKey, key_of

_WORST_FIRST = (State.PENDING, State.HELD, State.SKIPPED, State.APPLIED)


@dataclass(slots=True)
class IndexedWorkload:
    snapshot: Snapshot
    # False for one that was there before we started, so that its past is not announced again.
    is_new: bool
    assessment: Assessment | None = None
    refused_goal: int | None = None


class WorkloadIndex:
    def __init__(self) -> None:
        self._by_namespace: dict[str, dict[WorkloadKey, IndexedWorkload]] = defaultdict(dict)
        self._by_overlay: dict[OverlayKey, set[WorkloadKey]] = defaultdict(set)
        self.states: Counter[State] = Counter()

    def get(self, key: WorkloadKey) -> IndexedWorkload | None:
        return self._by_namespace.get(key.namespace, {}).get(key)

    def add(self, entry: IndexedWorkload) -> None:
        self._by_namespace[entry.snapshot.key.namespace][entry.snapshot.key] = entry

    def remove(self, entry: IndexedWorkload) -> set[OverlayKey]:
        key, concerned = entry.snapshot.key, self.set_assessment(entry, None)
        del self._by_namespace[key.namespace][key]
        if not self._by_namespace[key.namespace]:
            del self._by_namespace[key.namespace]
        return concerned

    def entries(self, namespace: str = "") -> Iterator[IndexedWorkload]:
        for name in [namespace] if namespace else self._by_namespace:
            yield from self._by_namespace.get(name, {}).values()

    def concerning(self, overlay: OverlayKey) -> set[WorkloadKey]:
        return self._by_overlay.get(overlay, set())

    def set_assessment(
        self, entry: IndexedWorkload, assessment: Assessment | None
    ) -> set[OverlayKey]:
        """Returns the overlays whose status this may change."""
        key, old, entry.assessment = entry.snapshot.key, entry.assessment, assessment
        before, after = _overlays(old, key), _overlays(assessment, key)
        for overlay in before - after:
            self._by_overlay[overlay].discard(key)
            if not self._by_overlay[overlay]:
                del self._by_overlay[overlay]
        for overlay in after:
            self._by_overlay[overlay].add(key)
        self.states.subtract(_worst(old))
        self.states.update(_worst(assessment))
        return set() if old == assessment else before | after


def _overlays(assessment: Assessment | None, key: WorkloadKey) -> set[OverlayKey]:
    return (
        {key_of(overlay, key.namespace) for overlay in assessment.outcomes} if assessment else set()
    )


def _worst(assessment: Assessment | None) -> list[State]:
    states = {outcome.state for outcome in assessment.outcomes.values()} if assessment else ()
    return [state for state in _WORST_FIRST if state in states][:1]
