"""What the commands say of Pending pods: why they wait, and what a change would do to them."""

from typing import NamedTuple

from podoverlay.engine import original_of, read_changes
from podoverlay.kinds.pods import role_among, role_hints, roles_of
from podoverlay.kinds.workload import Workload
from podoverlay.merge.target import Target
from podoverlay.names import CHANGED, POD
from podoverlay.plan.inputs import Inputs
from podoverlay.status.pods import (
    BEING_MADE,
    PodsBehind,
    fields_lacking,
    is_over,
    judge_pods,
    role_of,
    why_it_waits,
)
from podoverlay.tree import Json


class StuckOutlook(NamedTuple):
    """The names of the pods that would be stuck."""

    replaced: list[str]
    left: list[str]


def stuck_outlook(live: Workload, after: Workload, inputs: Inputs) -> StuckOutlook:
    outlook, context = StuckOutlook([], []), inputs.context(live)
    if live.parent or CHANGED not in after.annotations:
        return outlook
    templates = {key: target.value for key, target in after.targets.items()}
    # A child is about to get its parent's.
    children = [
        it.with_targets({key: templates[key] for key in it.targets.keys() & templates})
        for it in inputs.children_of(live)
    ]
    for owner in children or [after]:
        texts = (it.annotations.get(CHANGED) for it in (after, owner))
        changes = sorted(
            (it for text in texts for it in read_changes(text)), key=lambda it: it.time
        )
        pods = inputs.pods.get(owner.metadata["uid"], ())
        behind = PodsBehind.among(list(judge_pods(owner, changes, pods, inputs.schema)))
        for pod in (pod for pod in behind.pods if pod.stuck):
            goes = inputs.operator.may_replace_pods and behind.is_to_be_replaced(pod, context)
            (outlook.replaced if goes else outlook.left).append(pod.name)
    return outlook


def pending_pods(workload: Workload, inputs: Inputs) -> dict[str, Json]:
    """Returns by UID, the name and role of each, and why it waits. Its children's and its tasks'
    count."""
    return {
        pod["metadata"]["uid"]: {
            "name": pod["metadata"]["name"],
            "role": role_of(pod, owner),
            "message": _in_words(pod, inputs),
        }
        for owner, pod in inputs.pods_of(workload)
        if pod["status"]["phase"] == "Pending" and not is_over(pod)
    }


def made_from(pod: Json, workload: Workload, inputs: Inputs) -> Target | None:
    """Returns a pod's role. Where no label tells it, that is the one whose template is closest."""
    if (
        role := role_among(workload, role_hints(pod, inputs.kinds))
    ) or not workload.kind.is_declared:
        return role
    roles = roles_of(workload)
    return min(roles, key=lambda it: len(fields_lacking(pod, it, inputs.schema)), default=None)


def pod_standing(pod: Json, owner: Workload, workload: Workload, inputs: Inputs) -> Json:
    """Returns whether a pod has a workload's present template. `owner` controls the pod."""
    if own := inputs.kinds.workload({"apiVersion": "v1", "kind": POD} | pod):
        pod = original_of(own, inputs.context(own)).obj
    role = made_from(pod, workload, inputs)
    changes = read_changes(owner.annotations.get(CHANGED))
    judged = judge_pods(owner, changes, [pod], inputs.schema) if changes else ()
    behind = sorted({change.overlay for it in judged for change in it.behind})
    lacking = fields_lacking(pod, role, inputs.schema) if role else []
    return {
        "name": pod["metadata"]["name"],
        "role": role.key if role else "",
        "hasPresentTemplate": role and not (behind or lacking),
        "behind": behind,
        "differsIn": lacking,
    }


def waits_for_the_kubelet(pod: Json) -> bool:
    return why_it_waits(pod).get("reason") in BEING_MADE


def _in_words(pod: Json, inputs: Inputs) -> str:
    cause = why_it_waits(pod)
    reason, warning = cause.get("reason", ""), inputs.kubelet_warnings.get(pod["metadata"]["uid"])
    if warning and reason in BEING_MADE:
        return f"{reason}: {warning}"
    return cause.get("message") or reason
