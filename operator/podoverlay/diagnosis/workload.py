"""Why one workload's pods don't run: its roles' and its tasks'."""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from podoverlay.diagnosis.evidence import Evidence
from podoverlay.diagnosis.findings import Finding
from podoverlay.diagnosis.queues import QUEUE, queue_findings
from podoverlay.diagnosis.roles import OLD_TEMPLATE, Role
from podoverlay.diagnosis.scheduler import GANG
from podoverlay.engine import MergedWorkload, UnreadableRecord, replayed
from podoverlay.kinds.pods import pods_wanted, role_among, role_hints, roles_of
from podoverlay.kinds.workload import Workload
from podoverlay.names import BATCH_JOB, refresh_command
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.prediction import predict_tasks
from podoverlay.scheduling.obstacles import MISSING
from podoverlay.spec.content import SUBMITTER
from podoverlay.status.failures import FAILING_PODS
from podoverlay.tree import Json, dig

_REFUSALS = ("FailedCreate", "FailedToCreate", "FailedPodCreation", "PVCError")


@dataclass(frozen=True)
class Diagnosis:
    """Roles that wait alike share a finding."""

    workload: Workload
    roles: dict[str, Role]
    findings: list[Finding]
    # What else bears on it, such as an overlay that is held.
    notes: list[str]
    # The resources that the caller may not list.
    unseen: list[str]


def diagnose(evidence: Evidence, inputs: Inputs, behind: Collection[str]) -> Diagnosis:
    """Returns the diagnosis. `behind` are the UIDs of the pods that lack an overlay's change."""
    workload, roles = evidence.workload, dict(_roles(evidence, inputs, behind))
    found = [] if has_ended(workload) else list(queue_findings(evidence))
    is_queued = bool(found)
    for key, role in roles.items() if "pods" not in evidence.unseen else ():
        found += (replace(it, roles=(key,)) for it in role.findings())
    is_explained = any(it.cause in (MISSING, "PodSecurity") and not it.pods for it in found)
    lacking = [key for key, it in roles.items() if len(it.pods) < it.wanted and _is_due(it)]
    if lacking and not (is_queued or is_explained or "pods" in evidence.unseen):
        found += _not_made(evidence, tuple(lacking), bool(found))
    if any(it.cause == QUEUE and not it.roles for it in found):
        found = [it for it in found if it.cause not in (GANG, "Gated", "NoScheduler")]
    refresh = refresh_command(workload.kind.name, workload.name, inputs.namespace_of(workload))
    found = [
        replace(it, advice=f"Run {refresh}.") if it.cause == OLD_TEMPLATE else it for it in found
    ]
    unseen = list(dict.fromkeys([*evidence.unseen, *inputs.surroundings.unseen]))
    return Diagnosis(workload, roles, _folded(found), list(_notes(workload, inputs)), unseen)


def has_ended(workload: Workload) -> bool:
    conditions = (
        dig(workload.obj, "status", "conditions") if workload.kind.name == BATCH_JOB else ()
    )
    is_done = any(
        it["type"] in ("Complete", "Failed") and it["status"] == "True" for it in conditions or ()
    )
    return is_done or workload.finished or "deletionTimestamp" in workload.metadata


def _roles(
    evidence: Evidence, inputs: Inputs, behind: Collection[str]
) -> Iterator[tuple[str, Role]]:
    top = evidence.workload
    for member in evidence.family:
        inputs.add_owner(member)
    tasks = {task: it for it in evidence.family if (task := it.hooks.task(it)) and it is not top}
    holders = [top, *tasks.values()]
    if SUBMITTER not in tasks and inputs.has_cluster_overlays and not has_ended(top):
        # It is made once the cluster is ready, and inherits no toleration.
        for task, (job, result) in predict_tasks(top, inputs, inputs.index).items():
            holders += [job.with_obj(result.obj)] * (task == SUBMITTER)
    for holder in holders:
        context = inputs.context(holder if holder in evidence.family else top)
        merged, pods = MergedWorkload(holder), dict[str, list[Json]]()
        with contextlib.suppress(UnreadableRecord):
            merged = replayed(holder, context)
        for owner, pod in evidence.pods:
            is_its_own = owner is holder or (holder is top and owner not in holders)
            if is_its_own and (target := role_among(holder, role_hints(pod, inputs.kinds))):
                pods.setdefault(target.key, []).append(pod)
        for target in roles_of(holder):
            wanted = 0 if has_ended(holder) else pods_wanted(holder, target)
            own = pods.get(target.key, [])
            yield target.key, Role(holder, merged, target, context, evidence, wanted, own, behind)


def _is_due(role: Role) -> bool:
    """Returns whether its controller should have made its pods by now."""
    family = role.evidence.family
    is_between_runs = role.holder.kind.runs_separately and all(map(has_ended, family[1:]))
    return role.holder in family and not is_between_runs


def _not_made(evidence: Evidence, roles: tuple[str, ...], has_a_cause: bool) -> Iterator[Finding]:
    workload = evidence.workload
    own = evidence.events_on(it.obj for it in evidence.family)
    # A Deployment's pods, and those of a LeaderWorkerSet, are made by objects named after it.
    for event in evidence.events if workload.kind.is_declared else ():
        about = event["involvedObject"]
        is_a_maker = about.get("kind") in ("ReplicaSet", "StatefulSet")
        if is_a_maker and workload.name in (about["name"], about["name"].rpartition("-")[0]):
            own.append(event)
    warnings = [
        it for it in own if it.get("type") == "Warning" and it.get("reason") != FAILING_PODS
    ]
    if refusals := [it["message"] for it in warnings if it.get("reason", "").startswith(_REFUSALS)]:
        cause = "Quota" if "quota" in refusals[-1] else "NotCreated"
        why = refusals[-1].partition("is forbidden: ")[2].partition("}")[0] or refusals[-1]
        yield Finding(cause, f"its controller can't create its pods: {why}", roles)
    elif not evidence.pods and not has_a_cause:
        said = [it["message"] for it in warnings if dig(it, "source", "component") != "podoverlay"]
        words = f", and says: {said[-1]}" if said else " yet"
        advice = "" if said else "If this lasts, check that the controller runs, and read its log."
        yield Finding("NotCreated", f"its controller has made no pod{words}", roles, advice=advice)


def _folded(findings: Iterable[Finding]) -> list[Finding]:
    alike: dict[str, Finding] = {}
    for finding in findings:
        likeness = repr(replace(finding, roles=(), pods=()))
        if first := alike.get(likeness):
            roles = tuple(dict.fromkeys(first.roles + finding.roles))
            finding = replace(first, roles=roles, pods=first.pods + finding.pods)
        alike[likeness] = finding
    return list(alike.values())


def _notes(workload: Workload, inputs: Inputs) -> Iterator[str]:
    if workload.kind.reconciled and not has_ended(workload):
        for overlay, (state, reason, message) in inputs.assess(workload, True).outcomes.items():
            if state in ("held", "skipped") and reason not in ("DryRun", "Replaced"):
                yield f"overlay {overlay} is {state} ({reason}): {message}"
    listed = inputs.operator.entry(inputs.key_of(workload), FAILING_PODS)
    if listed and "nodes" in inputs.surroundings.unseen:
        yield f"the operator blames overlay {listed.overlay}: {listed.message}"
