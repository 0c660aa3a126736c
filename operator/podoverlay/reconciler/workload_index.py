"""The workloads that exist, and which overlays each has to do with."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from podoverlay.engine import REPLACED, Intent, Outcome, Refusal, State
from podoverlay.kinds.kind import Kind
from podoverlay.reconciler.snapshot import Snapshot, WorkloadKey
from podoverlay.scheduling.references import Reference
from podoverlay.spec.overlay import OverlayKey, key_of
from podoverlay.spec.version import alike_but_for_inputs

_WORST_FIRST = (State.PENDING, State.HELD, State.SKIPPED, State.APPLIED)


@dataclass(frozen=True, slots=True)
class Summary:
    """What is kept of a workload's last assessment."""

    # By overlay: how it stands, what it loses to others, and the digest in the stored record.
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    conflicts: dict[str, str] = field(default_factory=dict)
    recorded: dict[str, str] = field(default_factory=dict)
    # The request that would bring it up to date, if it is behind.
    intent: Intent | None = None
    goal: str = ""
    # A hash of our annotations.
    record: int = 0
    # Why nothing is known of what it carries.
    unreadable: str = ""
    # The workload that has named it as its own, and carries the overlays for it.
    child_of: WorkloadKey | None = None
    # The overlays that this child lacks, though its parent has them.
    lags: Mapping[str, Outcome] = field(default_factory=dict)
    # A hash of the parent as it was then, if an overlay had changed it.
    parent_then: int = 0
    # By overlay, the numbers of its patches that reach no role here, if there are any.
    unmatched: Mapping[str, frozenset[int]] = field(default_factory=dict)
    # The roles in which a pod had started, if the assessment turned on that.
    started_roles: frozenset[str] | None = None
    # The classes and accounts that its templates name, if it has overlays.
    names: tuple[Reference, ...] = ()
    since: float = field(default_factory=time.monotonic, compare=False)

    def has_caught_up_with(self, parent: Snapshot) -> bool:
        return not self.lags and self.parent_then == hash(parent.packed)

    def wants_the_overlays_of(self, before: "Summary") -> bool:
        """Returns whether it has the same goal, but for what the overlays read."""
        return alike_but_for_inputs(self.goal, before.goal)

    def is_no_further_than(self, before: "Summary") -> bool:
        """Returns whether a patch has achieved nothing. If only the inputs are new, another webhook
        may be changing one at each of our writes."""
        if self.goal == before.goal:
            return self.record == before.record
        return self.wants_the_overlays_of(before)


@dataclass(slots=True)
class IndexedWorkload:
    """All that the leader knows of one workload."""

    snapshot: Snapshot
    # False for one that was there before we started, so that its past is not announced again.
    is_new: bool
    summary: Summary | None = None
    # How many quick assessments it has had.
    assessments: int = 0
    # The cluster's last refusal of a move, how many came in a row, and whether to try again now.
    refusal: Refusal | None = None
    refusals: int = 0
    retry_is_due: bool = False
    # Our last move's goal, time and namespace, and how many in a row have each caused the next.
    last_move: tuple[str, float, object] = ("", 0, None)
    echoes: int = 0


class WorkloadIndex:
    """Finds workloads by namespace, and by the overlays that they have an outcome for."""

    def __init__(self, kinds: Iterable[Kind]) -> None:
        self._child_kinds = [kind.name for kind in kinds if kind.parent_kinds]
        self._by_namespace: dict[str, dict[WorkloadKey, IndexedWorkload]] = defaultdict(dict)
        self._by_overlay: dict[OverlayKey, set[WorkloadKey]] = defaultdict(set)
        self.states: Counter[State] = Counter()

    def get(self, key: WorkloadKey) -> IndexedWorkload | None:
        return self._by_namespace.get(key.namespace, {}).get(key)

    def add(self, entry: IndexedWorkload) -> None:
        self._by_namespace[entry.snapshot.key.namespace][entry.snapshot.key] = entry

    def remove(self, entry: IndexedWorkload) -> set[OverlayKey]:
        key, concerned = entry.snapshot.key, self.set_summary(entry, None)
        del self._by_namespace[key.namespace][key]
        if not self._by_namespace[key.namespace]:
            del self._by_namespace[key.namespace]
        return concerned

    def entries(self, namespace: str = "") -> Iterator[IndexedWorkload]:
        for name in [namespace] if namespace else self._by_namespace:
            yield from self._by_namespace.get(name, {}).values()

    def children_of(self, snapshot: Snapshot) -> list[IndexedWorkload]:
        keys = (
            WorkloadKey(k, snapshot.key.namespace, n)
            for k in self._child_kinds
            for n in snapshot.children
        )
        return [it for it in map(self.get, keys) if it and it.snapshot.parent == snapshot.key]

    def concerning(self, overlay: OverlayKey) -> set[WorkloadKey]:
        return self._by_overlay.get(overlay, set())

    def set_summary(self, entry: IndexedWorkload, summary: Summary | None) -> set[OverlayKey]:
        """Returns the overlays whose status this may change."""
        key, old, entry.summary = entry.snapshot.key, entry.summary, summary
        before, after = _overlays(old, key), _overlays(summary, key)
        for overlay in before - after:
            self._by_overlay[overlay].discard(key)
            if not self._by_overlay[overlay]:
                del self._by_overlay[overlay]
        for overlay in after:
            self._by_overlay[overlay].add(key)
        self.states.subtract(_worst(old))
        self.states.update(_worst(summary))
        if old == summary:
            return set()
        lags = (overlay for each in (old, summary) if each for overlay in each.lags)
        return before | after | {key_of(overlay, key.namespace) for overlay in lags}


def _overlays(summary: Summary | None, key: WorkloadKey) -> set[OverlayKey]:
    return {key_of(overlay, key.namespace) for overlay in summary.outcomes} if summary else set()


def _worst(summary: Summary | None) -> list[State]:
    outcomes = summary.outcomes.values() if summary else ()
    states = {outcome.state for outcome in outcomes if outcome.reason != REPLACED}
    return [state for state in _WORST_FIRST if state in states][:1]
