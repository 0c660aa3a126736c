"""The smallest overlay that has some cures, and what else it takes to get the pods running."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from podoverlay.diagnosis.findings import Cure, Finding, joined
from podoverlay.diagnosis.workload import Diagnosis
from podoverlay.engine import PENDING, Outcome, State
from podoverlay.kinds.pods import has_ended
from podoverlay.kinds.workload import Workload
from podoverlay.names import (
    API_VERSION,
    APPLIED,
    BATCH_JOBS_LABEL,
    NAMESPACED_KIND,
    refresh_command,
)
from podoverlay.plan.inputs import Inputs
from podoverlay.spec.content import SUBMITTER
from podoverlay.spec.reading import read_overlay
from podoverlay.tree import Json, dig, with_values

_LONGEST_NAME = 240


class Proposal(NamedTuple):
    """An overlay, and in sentences what to know or do once it is applied."""

    overlay: Json
    steps: list[str]
    # The cluster has it already.
    is_applied: bool


def propose(
    diagnosis: Diagnosis, cures: Iterable[tuple[Finding, Cure]], inputs: Inputs
) -> Proposal:
    workload, patches = diagnosis.workload, dict[str, Json]()
    for finding, cure in cures:
        for role in finding.roles:
            patches[role] = joined(patches.get(role, {}), cure.patch)
    selected = workload.selector_input(inputs.context(workload).owner)
    overlay: Json = {
        "apiVersion": API_VERSION,
        "kind": NAMESPACED_KIND,
        "metadata": {"name": "", "namespace": inputs.namespace_of(workload)},
        "spec": {
            "selector": {"kinds": [selected.kind], "names": [selected.name]},
            "pendingPods": "Replace",
            **_placed(patches, diagnosis),
        },
    }
    name, is_applied = _name_for(overlay, workload, inputs)
    overlay["metadata"]["name"] = name
    steps, outcome = [], _outcome(overlay, workload, inputs)
    if outcome and outcome.state is State.HELD:
        always = with_values(overlay, [(("spec", "rollout"), "Always")])
        if not (then := _outcome(always, workload, inputs)) or then.state is not State.HELD:
            why = outcome.message.partition(";")[0].partition(", so it waits")[0]
            steps.append(
                "The overlay has `rollout: Always`, because with the default, Safe, it would "
                f"not change this workload ({why})."
            )
            overlay, outcome = always, then
    return Proposal(
        overlay, [*steps, *_steps(diagnosis, patches.keys(), outcome, inputs)], is_applied
    )


def _name_for(overlay: Json, workload: Workload, inputs: Inputs) -> tuple[str, bool]:
    """Returns a name that replaces no other cure, and whether this very one has it already."""
    namespace = inputs.namespace_of(workload)
    stem = f"fix-{workload.name[:_LONGEST_NAME].rstrip('.-')}"
    applied = workload.annotations.get(APPLIED, "").split(",")
    for number in count(1):
        name = stem if number == 1 else f"{stem}-{number}"
        stored = dig(inputs.cluster_overlays.get((namespace, name)), "spec")
        if not (stored or name in applied):
            break
        live = inputs.index.get((namespace, name))
        own = with_values(overlay, [(("metadata", "name"), name)])
        if (
            live
            and dig(stored, "selector") == overlay["spec"]["selector"]
            and live.version.merges_like(read_overlay(own, inputs.schema).version)
        ):
            return name, True
    return name, False


def _placed(patches: dict[str, Json], diagnosis: Diagnosis) -> Json:
    """Returns the patches as the parts of an overlay's spec."""
    targets = {key: role.target for key, role in diagnosis.roles.items()}
    roles = [patches.get(key) for key, it in targets.items() if not it.task]
    top = roles[0] if roles and roles[0] and roles.count(roles[0]) == len(roles) else {}
    # A submitter takes the tolerations of the top-level patch.
    inherited = {
        "template": {
            "spec": {"tolerations": top.get("template", {}).get("spec", {}).get("tolerations")}
        }
    }
    entries: dict[str, dict[str, Json]] = {"roles": {}, "auxiliary": {}}
    for key, patch in patches.items():
        if task := targets[key].task:
            if (task, patch) != (SUBMITTER, inherited):
                entries["auxiliary"][task] = {"tasks": [task], **patch}
        elif not top:
            entry = entries["roles"].setdefault(repr(patch), {"names": [], **patch})
            entry["names"].append(targets[key].name)
    return top | {part: list(some.values()) for part, some in entries.items() if some}


def _outcome(overlay: Json, workload: Workload, inputs: Inputs) -> Outcome | None:
    """Returns how the workload would stand with it, or None if it would not be among its own."""
    index, compiled = inputs.index.copy(), read_overlay(overlay, inputs.schema)
    index.put(compiled)
    if not workload.kind.reconciled or has_ended(workload):
        return None
    found = replace(inputs, index=index).assess(workload, exists=True)
    outcome = found.outcomes.get(compiled.id)
    return found.result.outcomes[compiled.id] if outcome == PENDING else outcome


def _steps(
    diagnosis: Diagnosis, cured: Iterable[str], outcome: Outcome | None, inputs: Inputs
) -> Iterator[str]:
    workload, context = diagnosis.workload, inputs.context(diagnosis.workload)
    kind, roles = workload.kind, [diagnosis.roles[key] for key in cured]
    refresh = refresh_command(kind.name, workload.name, context.namespace)
    if not kind.reconciled:
        if workload.selector_input().opt_in and BATCH_JOBS_LABEL not in context.namespace_labels:
            label = f"`kubectl label namespace {context.namespace} {BATCH_JOBS_LABEL}=enabled`"
            yield f"Overlays reach a plain Job only once an admin has run {label}."
        yield "A Job's template can't change. Apply the overlay, then delete and recreate the Job."
    elif outcome and outcome.reason:
        yield f"The overlay will be {outcome.state} ({outcome.reason}): {outcome.message}."
        if outcome.state is not State.SKIPPED:
            yield f"To get it in any case, apply it, then delete and recreate the {kind.name}."
    elif any(it.target.task and it.holder in it.evidence.family for it in roles):
        yield f"The template of a task's Job can't change. Apply the overlay, then run {refresh}."
    elif kind.pods or kind.pods_through_child:
        if not inputs.operator.may_replace_pods and any(it.pods for it in roles):
            yield f"The operator may not replace pods here. Apply the overlay, then run {refresh}."
    elif any(it.pods for it in roles):
        made = "Job" if kind.runs_separately else "pod"
        yield f"If the old {made} is still Pending after you apply the overlay, delete the {made}."
