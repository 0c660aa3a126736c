"""What holds up a whole workload: a suspension, or a queue of Kueue's or Volcano's."""

from collections.abc import Iterator

from podoverlay.diagnosis.evidence import Evidence
from podoverlay.diagnosis.findings import Finding
from podoverlay.names import KUEUE_QUEUE
from podoverlay.scheduling.misfit import nearest_hint
from podoverlay.tree import Json, dig, labels_of

QUEUE = "Queue"
_NOTHING_TO_CHANGE = "It starts once the queue has room. The queue's admin can give it more."


def queue_findings(evidence: Evidence) -> Iterator[Finding]:
    workload = evidence.workload
    if workload.has_a_queue and (workload.suspended_for_queue or evidence.kueue_workloads):
        yield _in_kueue(evidence)
    elif workload.suspended:
        flag = ".".join(workload.kind.suspend_field)
        advice = f"Set `{flag}` to false to start it." * workload.suspended_for_queue
        yield Finding(
            "Suspended",
            "it is suspended, and is not in a queue that would resume it",
            advice=advice,
        )
    for group in evidence.pod_groups:
        if finding := _in_volcano(group, evidence):
            yield finding


def _in_kueue(evidence: Evidence) -> Finding:
    queue, known = labels_of(evidence.workload.obj).get(KUEUE_QUEUE, ""), evidence.local_queues
    field = f'metadata.labels["{KUEUE_QUEUE}"]'
    if known is not None and queue not in known:
        message = f"it names Kueue's LocalQueue {queue}, which does not exist"
        advice = "Correct the label, or have an admin create that queue."
        return Finding(QUEUE, message + nearest_hint(queue, known), field=field, advice=advice)
    waits = f"it waits in Kueue's queue {queue}"
    for entry in evidence.kueue_workloads:
        conditions = {it["type"]: it for it in dig(entry, "status", "conditions") or ()}
        checks = dig(entry, "status", "admissionChecks") or ()
        if dig(entry, "spec", "active") is False:
            why = dig(conditions, "Evicted", "message") or "its Kueue Workload has active: false"
            return Finding(QUEUE, f"Kueue has deactivated it: {why}")
        if dig(conditions, "QuotaReserved", "status") == "False":
            why = conditions["QuotaReserved"]["message"]
            advice = _NOTHING_TO_CHANGE * ("insufficient unused quota" in why)
            return Finding(QUEUE, f"{waits}: {why}", advice=advice)
        if check := next((it for it in checks if it["state"] != "Ready"), None):
            why = f"the admission check {check['name']} is {check['state']}"
            return Finding(QUEUE, f"{waits}: {why}: {check['message']}".removesuffix(": "))
    if known is None and not any("kueue" in it for it in evidence.unseen):
        return Finding(QUEUE, f"it is suspended for the queue {queue}, but Kueue is not installed")
    return Finding(QUEUE, waits)


def _in_volcano(group: Json, evidence: Evidence) -> Finding | None:
    if dig(group, "status", "phase") not in (None, "Pending", "Inqueue"):
        return None
    queue, known = dig(group, "spec", "queue") or "default", evidence.volcano_queues
    if known is not None and queue not in known:
        return Finding(QUEUE, f"Volcano has no queue {queue}{nearest_hint(queue, known)}")
    if (state := dig(known, queue, "status", "state")) not in (None, "Open"):
        return Finding(QUEUE, f"Volcano's queue {queue} is {state}", advice="An admin can open it.")
    if dig(group, "status", "phase") == "Inqueue":
        return None
    # The plugin that keeps a group out says why in a Normal Event. The Warning only counts pods.
    said = [it["message"] for it in evidence.events_on([group]) if it.get("type") == "Normal"]
    why = f": {said[-1]}" if said else ", which has not admitted it yet"
    return Finding(QUEUE, f"it waits in Volcano's queue {queue}{why}", advice=_NOTHING_TO_CHANGE)
