"""What the commands say of Pending pods: why they wait, and what a change would do to them."""

from typing import NamedTuple

from podoverlay.engine.changes import read_changes
from podoverlay.engine.pods import PodsBehind, is_over, judge_pods
from podoverlay.kinds.workload import Workload
from podoverlay.names import CHANGED
from podoverlay.offline.inputs import Inputs
from podoverlay.tree import Json, dig


class StuckOutlook(NamedTuple):
    """The names of the pods that would be stuck."""

    replaced: list[str]
    left: list[str]


def stuck_outlook(live: Workload, after: Workload, inputs: Inputs) -> StuckOutlook:
    child, outlook = inputs.child_of(live), StuckOutlook([], [])
    if live.parent or not (pods := inputs.pods.get((child or live).metadata["uid"])):
        return outlook
    texts = (it.annotations.get(CHANGED) for it in (after, child) if it)
    changes = sorted((it for text in texts for it in read_changes(text)), key=lambda it: it.time)
    behind = PodsBehind.among(list(judge_pods(child or after, changes, pods, inputs.schema)))
    context = inputs.context(live)
    for pod in (pod for pod in behind.pods if pod.stuck):
        goes = inputs.may_replace_pods and behind.is_to_be_replaced(pod, context)
        (outlook.replaced if goes else outlook.left).append(pod.name)
    return outlook


def others_pending(workload: Workload, behind: PodsBehind, inputs: Inputs) -> Json:
    """The Pending pods that are not behind, and why the first of them waits."""
    owner, known = inputs.child_of(workload) or workload, {pod.uid for pod in behind.pods}
    pods = [
        pod
        for pod in inputs.pods.get(owner.metadata["uid"], ())
        if pod["status"]["phase"] == "Pending"
        and not (is_over(pod) or pod["metadata"]["uid"] in known)
    ]
    return {"count": len(pods), "message": next(filter(None, map(_why_it_waits, pods)), "")}


def _why_it_waits(pod: Json) -> str:
    status = pod["status"]
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    causes = [
        *(it for it in status.get("conditions", ()) if it["type"] == "PodScheduled"),
        *(dig(it, "state", "waiting") or {} for it in containers),
    ]
    return next(filter(None, (it.get("message") or it.get("reason") for it in causes)), "")
