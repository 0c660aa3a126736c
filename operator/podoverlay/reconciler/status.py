"""An overlay's status, worked out from the index of workloads."""

import heapq
from collections import Counter
from collections.abc import Sequence

from podoverlay.engine import LEFT_OUT_EARLIER, REPLACED, State
from podoverlay.errors import Problem, abridge
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.lint.canaries import why_it_replaces_nothing
from podoverlay.reconciler.pods.stuck_index import StuckIndex
from podoverlay.reconciler.snapshot import WorkloadKey
from podoverlay.reconciler.workload_index import WorkloadIndex
from podoverlay.spec.overlay import OverlayKey
from podoverlay.spec.status import FIRST_RULES, LISTED_WORKLOADS, TODAYS_RULES
from podoverlay.status.pods import STUCK_PODS
from podoverlay.status.workload import Entry, entry_of, stuck_entry
from podoverlay.timestamps import timestamp
from podoverlay.tree import Json

_LONGEST_MESSAGE = 1000
# The order of the list: stuck pods come first, and what nobody can act on last.
_RANKS = {STUCK_PODS: -1, "Finished": 1, "OptedOut": 1}


def stall(key: OverlayKey, view: ClusterView) -> tuple[str, Sequence[Problem]] | None:
    """Returns why an overlay is not in force."""
    if (overlay := view.overlays.index.get(key)) is None:
        return "Invalid", view.overlays.stored[key].problems
    return overlay.stall(view.namespaces.labels.get(key[0], {}))


def status_of(
    key: OverlayKey,
    view: ClusterView,
    workloads: WorkloadIndex,
    stuck: StuckIndex,
    warnings: list[str],
) -> Json:
    stored, overlay_id = view.overlays.stored[key], key[1]
    is_older = key in view.overlays.index.left_out_earlier
    entries: dict[WorkloadKey, Entry] = {}
    conflicts = 0
    for workload in workloads.concerning(key):
        indexed = workloads.get(workload)
        assert indexed and indexed.summary
        children = workloads.children_of(indexed.snapshot) if indexed.snapshot.changed else ()
        entries[workload] = entry_of(
            overlay_id, indexed.summary, filter(None, (it.summary for it in children))
        )
        conflicts += overlay_id in indexed.summary.conflicts
    states, stuck_pods = Counter(it.state for it in entries.values()), list(stuck.of_overlay(key))
    listed = [(at, it) for at, it in entries.items() if it.reason not in ("", REPLACED)]
    listed += ((at, stuck_entry(overlay_id, entries.get(at), pods)) for at, pods in stuck_pods)
    is_left_out = any((it.reason, it.message) == LEFT_OUT_EARLIER for _, it in listed)
    return {
        "observedGeneration": stored.generation,
        "conditions": _conditions(key, view),
        "matched": states.total(),
        **{state.value: states[state] for state in State},
        **_split(key, view, workloads),
        "conflicts": conflicts,
        "stuckPods": sum(pods.number for _, pods in stuck_pods),
        **({"warnings": [text[:_LONGEST_MESSAGE] for text in warnings]} if warnings else {}),
        "rulesVersion": FIRST_RULES if is_older and is_left_out else TODAYS_RULES,
        "workloads": [
            workload._asdict()
            | {"state": state, "reason": reason, "message": text[:_LONGEST_MESSAGE]}
            for workload, (_, state, reason, text) in heapq.nsmallest(
                LISTED_WORKLOADS, listed, _rank
            )
        ],
    }


def _rank(listed: tuple[WorkloadKey, Entry]) -> tuple[object, ...]:
    return _RANKS.get(listed[1].reason, 0), *listed


def _split(key: OverlayKey, view: ClusterView, workloads: WorkloadIndex) -> Json:
    def carriers(overlay: OverlayKey) -> int:
        entries = map(workloads.get, workloads.concerning(overlay))
        return sum(overlay[1] in it.summary.recorded for it in entries if it and it.summary)

    family = view.overlays.index.family(key)
    return {"split": {it[1]: carriers(it) for it in family}} if len(family) > 1 else {}


def _conditions(key: OverlayKey, view: ClusterView) -> list[Json]:
    stored, overlay = view.overlays.stored[key], view.overlays.index.get(key)
    labels = view.namespaces.labels.get(key[0], {})
    if stalled := stall(key, view):
        reason, message = stalled[0], abridge(map(str, stalled[1]))
    elif overlay and (nothing := why_it_replaces_nothing(overlay, view.overlays.index, labels)):
        reason, message = "NothingToReplace", str(nothing)
    elif overlay and overlay.dry_run:
        reason, message = "DryRun", "reports what it would change, and changes nothing"
    else:
        reason, message = "InForce", "in force for new workloads"
    holds = {"Ready": not stalled, "Stalled": bool(stalled)}
    return conditions(holds, reason, message, stored.generation, stored.status)


def conditions(
    holds: dict[str, bool], reason: str, message: str, generation: int, earlier: Json
) -> list[Json]:
    """Returns them as kstatus reads them. `earlier` is the stored status."""
    since = {
        (old.get("type"), old.get("status")): old.get("lastTransitionTime")
        for old in earlier.get("conditions") or ()
    }
    return [
        {
            "type": kind,
            "status": str(value),
            "reason": reason,
            "message": message[:_LONGEST_MESSAGE],
            "observedGeneration": generation,
            "lastTransitionTime": since.get((kind, str(value))) or timestamp(),
        }
        for kind, value in holds.items()
    ]
