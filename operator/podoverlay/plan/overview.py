"""Every workload with its overlays and its pods, as data. `status` prints this."""

from podoverlay.engine import Outcome, State, lacking_overlays
from podoverlay.kinds.workload import Workload
from podoverlay.names import NEEDS_CHART_VALUE
from podoverlay.plan.diffing import note_if_unchecked
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.pending_pods import pending_pods
from podoverlay.spec.status import stall_of
from podoverlay.status.failures import FAILING_PODS
from podoverlay.status.pods import STUCK_PODS, Pod, PodsBehind, stuck_by_overlay
from podoverlay.status.workload import stuck_entry
from podoverlay.timestamps import timestamp
from podoverlay.tree import Json, dig

_PODS_UNKNOWN = {"pods": None, "otherPendingPods": None}


def workload_overview(
    workload: Workload, behind: PodsBehind | None, inputs: Inputs, with_pods: bool
) -> Json:
    """Returns a workload's row in `status`. `behind` is None if its pods could not be read."""
    found, context = inputs.assess(workload, exists=True), inputs.context(workload)
    note_if_unchecked(workload, found.outcomes, inputs)
    entries, more = inputs.entries(workload, found), []
    outcomes = {key: Outcome(State(it.state), it.reason) for key, it in entries.items()}
    if behind and behind.pods:
        hindrance = "" if inputs.operator.may_replace_pods else NEEDS_CHART_VALUE
        stuck = stuck_by_overlay(behind, workload.kind, workload.name, context, hindrance)
        for overlay, pods in stuck.items():
            # Only the operator knows whether it has tried in vain to replace them.
            listed = inputs.operator.entry(inputs.key_of(workload), STUCK_PODS, overlay)
            pods = pods._replace(message=listed.message) if listed and pods.in_hand else pods
            more.append(stuck_entry(overlay, own := entries.get(overlay), pods))
            if own and not own.reason:
                del entries[overlay]
    for overlay, own in list(entries.items()):
        if failing := inputs.operator.entry(inputs.key_of(workload), FAILING_PODS, overlay):
            more.append(failing)
            if not own.reason:
                del entries[overlay]
    overview: Json = {
        "kind": workload.kind.name,
        "namespace": context.namespace,
        "name": workload.name,
        "overlays": [
            it._asdict() for it in sorted([*more, *entries.values()], key=lambda it: it.overlay)
        ],
        "lacksRequired": lacking_overlays(outcomes, found.result, context),
        "stuckPods": behind and sum(pod.stuck for pod in behind.pods),
    }
    if with_pods:
        overview |= _pods(workload, behind, inputs) if behind else _PODS_UNKNOWN
    return overview


def _pods(workload: Workload, behind: PodsBehind, inputs: Inputs) -> Json:
    pending = pending_pods(workload, inputs)
    pods = [
        pod_entry(pod) | {"message": pending.pop(pod.uid, {}).get("message", "")}
        for pod in behind.pods
    ]
    others = list(pending.values())
    first = next(filter(None, (pod["message"] for pod in others)), "")
    return {
        "pods": pods,
        "otherPendingPods": {"count": len(others), "message": first, "pods": others},
    }


def pod_entry(pod: Pod) -> Json:
    return {
        "name": pod.name,
        "role": pod.role,
        "state": "started" if pod.started else "gated" if pod.gated else "stuck",
        "created": timestamp(pod.created),
        "overlays": sorted(change.overlay for change in pod.behind),
    }


def overlay_warnings(inputs: Inputs) -> list[str]:
    """Returns what the operator has put in the overlays' status."""
    found: list[str] = []
    for (namespace, name), overlay in inputs.cluster_overlays.items():
        texts = [stall_of(overlay), *(dig(overlay, "status", "warnings") or ())]
        title = f"overlay {name} in {namespace}" if namespace else f"overlay {name}"
        found += (f"{title}: {it}" for it in texts if it)
    return found
