"""Every workload with its overlays and its pods, as data. `status` prints this."""

from podoverlay.engine import State, lacking_overlays
from podoverlay.kinds.workload import Workload
from podoverlay.plan.diffing import note_if_unchecked
from podoverlay.plan.explanation import overlay_entries
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.pending_pods import pending_pods
from podoverlay.spec.status import stall_of
from podoverlay.status.pods import NEEDS_CHART_VALUE, STUCK_PODS, Pod, PodsBehind, stuck_by_overlay
from podoverlay.timestamps import timestamp
from podoverlay.tree import Json, dig

# The workload no longer has the overlay, and some of its pods still do.
_UNDONE = "undone"
_PODS_UNKNOWN = {"pods": None, "otherPendingPods": None}


def workload_overview(
    workload: Workload, behind: PodsBehind | None, inputs: Inputs, with_pods: bool
) -> Json:
    """`behind` is None if its pods could not be read."""
    found, context = inputs.standing(workload), inputs.context(workload)
    note_if_unchecked(workload, found.outcomes, inputs)
    entries, more = overlay_entries(found), []
    if behind and behind.pods:
        is_off = any(NEEDS_CHART_VALUE in text for text in overlay_warnings(inputs))
        hindrance = NEEDS_CHART_VALUE if is_off else ""
        stuck = stuck_by_overlay(behind, workload.kind, workload.name, context, hindrance)
        refusal = inputs.pods_refused.get((workload.kind.name, context.namespace, workload.name))
        for overlay, pods in stuck.items():
            state = State.HELD.value if pods.of_a_task else _UNDONE
            entry = entries.get(overlay, {"overlay": overlay, "state": state})
            message = refusal if refusal and pods.in_hand else pods.message
            more.append(entry | {"reason": STUCK_PODS, "message": message})
            if not entry.get("reason"):
                entries.pop(overlay, None)
    overview: Json = {
        "kind": workload.kind.name,
        "namespace": context.namespace,
        "name": workload.name,
        "overlays": sorted([*more, *entries.values()], key=lambda entry: entry["overlay"]),
        "lacksRequired": lacking_overlays(found.outcomes, found.result, context),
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
    """What the operator has put in the overlays' status."""
    found: list[str] = []
    for (namespace, name), overlay in inputs.cluster_overlays.items():
        texts = [stall_of(overlay), *(dig(overlay, "status", "warnings") or ())]
        title = f"overlay {name} in {namespace}" if namespace else f"overlay {name}"
        found += (f"{title}: {it}" for it in texts if it)
    return found
