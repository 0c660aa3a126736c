"""An overlay's status, worked out from the index of workloads."""

import heapq
from collections import Counter
from collections.abc import Sequence

from podoverlay.engine import OUTDATED, REPLACED, State
from podoverlay.errors import Problem, abridge
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.lint.canaries import why_it_replaces_nothing
from podoverlay.reconciler.pods.stuck_index import StuckIndex
from podoverlay.reconciler.snapshot import WorkloadKey
from podoverlay.reconciler.workload_index import WorkloadIndex
from podoverlay.spec.overlay import OverlayKey
from podoverlay.spec.status import FIRST_RULES, LISTED_WORKLOADS, TODAYS_RULES
from podoverlay.status.pods import STUCK_PODS
from podoverlay.timestamps import timestamp
from podoverlay.tree import Json

_LONGEST_MESSAGE = 1000
# The order of the list: stuck pods come first, and what nobody can act on last.
_FIRST, _MIDDLE, _LAST = range(3)


def stall(key: OverlayKey, view: ClusterView) -> tuple[str, Sequence[Problem]] | None:
    """Why an overlay is not in force."""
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
    conflicts, listed = 0, []
    state_of: dict[WorkloadKey, State] = {}
    for workload in workloads.concerning(key):
        entry = workloads.get(workload)
        assert entry and entry.summary
        state, reason, message = entry.summary.outcomes[overlay_id]
        for child in workloads.children_of(entry.snapshot) if entry.snapshot.changed else ():
            if child.summary and overlay_id in child.summary.lags and state is State.APPLIED:
                state, reason, message = child.summary.lags[overlay_id]
        state_of[workload] = state
        if lost := entry.summary.conflicts.get(overlay_id):
            conflicts += 1
            reason, message = reason or "Conflict", message or lost
        if reason and reason != REPLACED:
            rank = _LAST if reason in ("Finished", "OptedOut") else _MIDDLE
            listed.append((rank, workload, state.value, reason, message))
    is_left_out = any(it[2:4] == (State.HELD, OUTDATED) for it in listed)
    states, stuck_pods = Counter(state_of.values()), list(stuck.of_overlay(key))
    for workload, pods in stuck_pods:
        # With no outcome, the overlay is only for a task, or has been taken out.
        state = state_of.get(workload, State.HELD if pods.of_a_task else State.APPLIED)
        listed.append((_FIRST, workload, state.value, STUCK_PODS, pods.message))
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
            for _, workload, state, reason, text in heapq.nsmallest(LISTED_WORKLOADS, listed)
        ],
    }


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
    """As kstatus reads them. `earlier` is the stored status."""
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
