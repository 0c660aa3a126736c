"""Why one workload's pods don't run: its roles' and its tasks'."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from podoverlay.diagnosis.evidence import Evidence
from podoverlay.diagnosis.findings import Finding
from podoverlay.diagnosis.queues import QUEUE, queue_findings
from podoverlay.diagnosis.roles import Role
from podoverlay.diagnosis.scheduler import GANG
from podoverlay.engine import MergedWorkload, UnreadableRecord, replayed
from podoverlay.kinds.pods import has_ended, pods_wanted, roles_of
from podoverlay.kinds.workload import Workload
from podoverlay.merge.target import Target
from podoverlay.names import refresh_command
from podoverlay.plan.folding import fold, roles_title
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.pending_pods import made_from
from podoverlay.plan.prediction import predict_tasks
from podoverlay.scheduling.obstacles import MISSING
from podoverlay.spec.content import SUBMITTER
from podoverlay.status.failures import FAILING_PODS
from podoverlay.status.pods import PodsBehind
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


def diagnose(evidence: Evidence, inputs: Inputs, behind: PodsBehind) -> Diagnosis:
    workload = evidence.workload
    roles = dict(_roles(evidence, inputs, _advice_by_pod(workload, behind, inputs)))
    found = [] if has_ended(workload) else list(queue_findings(evidence))
    is_queued, sees_pods = bool(found), "pods" not in evidence.unseen
    for key, role in roles.items() if sees_pods else ():
        found += (replace(it, roles=(key,)) for it in role.findings())
    is_explained = any(it.cause in (MISSING, "PodSecurity") and not it.pods for it in found)
    lacking = [key for key, it in roles.items() if len(it.pods) < it.wanted and it.is_due]
    if lacking and sees_pods and not (is_queued or is_explained):
        found += _not_made(evidence, tuple(lacking), bool(found))
    if any(it.cause == QUEUE and not it.roles for it in found):
        found = [it for it in found if it.cause not in (GANG, "Gated", "NoScheduler")]
    notes = [*_outlook(roles, found), *_notes(workload, inputs)]
    unseen = list(dict.fromkeys([*evidence.unseen, *inputs.surroundings.unseen]))
    return Diagnosis(workload, roles, _folded(found), notes, unseen)


def _advice_by_pod(workload: Workload, behind: PodsBehind, inputs: Inputs) -> dict[str, str]:
    context, advice = inputs.context(workload), {}
    for pod in behind.pods:
        if why := behind.why_it_stays(pod):
            advice[pod.uid] = f"The pod is not replaced, as {why}."
        elif inputs.operator.may_replace_pods and behind.is_to_be_replaced(pod, context):
            advice[pod.uid] = "The operator is about to replace them."
        else:
            advice[pod.uid] = (
                f"Run {refresh_command(workload.kind.name, workload.name, context.namespace)}."
            )
    return advice


def _outlook(roles: Mapping[str, Role], found: list[Finding]) -> Iterator[str]:
    troubled = {key for it in found for key in it.roles}
    doubts = (
        (key, it) for key, role in roles.items() if key not in troubled for it in role.outlook()
    )
    return (
        f"the next pod of {roles_title(keys)} would not start: {why}" for keys, why in fold(doubts)
    )


def _roles(
    evidence: Evidence, inputs: Inputs, behind: Mapping[str, str]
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
            if is_its_own and (target := made_from(pod, holder, inputs)):
                pods.setdefault(target.key, []).append(pod)
        for target in roles_of(holder):
            wanted = 0 if has_ended(holder) else _wanted(holder, target, evidence)
            own = pods.get(target.key, [])
            yield target.key, Role(holder, merged, target, context, evidence, wanted, own, behind)


def _wanted(holder: Workload, role: Target, evidence: Evidence) -> int:
    """Returns how many pods a role should have. Ray's autoscaler sets that on the child."""
    children = (it for it in evidence.family if it.parent and it.name in holder.children)
    counts = (pods_wanted(it, it.targets[role.key]) for it in children if role.key in it.targets)
    return next(counts, pods_wanted(holder, role))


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
    elif not has_a_cause:
        said = [it["message"] for it in warnings if dig(it, "source", "component") != "podoverlay"]
        words = f"says: {said[-1]}" if said else "reports no cause"
        advice = "" if said else "If this lasts, check that the controller runs, and read its log."
        yield Finding(
            "NotCreated",
            f"its controller has not created the pods, and {words}",
            roles,
            advice=advice,
        )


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
            if state == "pending":
                yield (
                    f"overlay {overlay} has a change that has not reached this workload yet; "
                    "if that lasts, run `podoverlay doctor`"
                )
            elif state in ("held", "skipped") and reason not in ("DryRun", "Replaced"):
                yield f"overlay {overlay} is {state} ({reason}): {message}"
    listed = inputs.operator.entry(inputs.key_of(workload), FAILING_PODS)
    if listed and "nodes" in inputs.surroundings.unseen:
        yield f"the operator blames overlay {listed.overlay}: {listed.message}"
