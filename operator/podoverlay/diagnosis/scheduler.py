"""Why a scheduler leaves a pod, where no obstacle is known to explain that."""

import re

from podoverlay.diagnosis.findings import Finding
from podoverlay.diagnosis.queues import QUEUE
from podoverlay.scheduling.misfit import some_nodes
from podoverlay.scheduling.needs import needs_of, unjudged
from podoverlay.scheduling.obstacles import Site
from podoverlay.status.pods import why_it_waits
from podoverlay.status.waits import UNSCHEDULABLE
from podoverlay.tree import Json

GANG = "Gang"
_LACKING = re.compile(r"Insufficient ([\w./-]*\w)|Too many (pods)")
# What follows says nothing more about the pod.
_AFTERTHOUGHTS = re.compile(r"\.? (no new claims to deallocate|preemption:).*", re.DOTALL)


def unplaced(pod: Json, site: Site) -> Finding:
    said = _AFTERTHOUGHTS.sub("", why_it_waits(pod).get("message", "")).rstrip(".")
    words = f"the scheduler says: {said}"
    if "can possibly be assigned" in said or "pod group is not ready" in said:
        return Finding(GANG, "it waits until its whole pod group (gang) can be scheduled")
    if "queue" in said.lower():
        return Finding(QUEUE, f"its queue holds it back; {words}")
    if not (nodes := site.surroundings.nodes()):
        return Finding(UNSCHEDULABLE, words)
    fitting = some_nodes(nodes, nodes.fitting(needs_of(pod["spec"])))
    if doubts := unjudged(pod["spec"]):
        message = f"its labels, taints and size fit {fitting}, but {' and '.join(doubts)}"
        return Finding("NotJudged", f"{message} are not checked by podoverlay; {words}")
    if lacking := [first or second for first, second in _LACKING.findall(said)]:
        message = (
            f"it fits {fitting}, where too little {' or '.join(dict.fromkeys(lacking))} is free"
        )
        return Finding("Capacity", message, advice="It starts once there is room.")
    return Finding(UNSCHEDULABLE, f"it fits {fitting}, but {words}")
