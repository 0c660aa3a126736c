"""`diagnose`: why a workload's pods don't run, and the overlay that would cure that."""

import contextlib
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from podoverlay.cli.cluster import Loader
from podoverlay.cli.connection import with_client
from podoverlay.cli.output import say, show, warn, write
from podoverlay.cli.pod_lookup import locate_pod, topmost
from podoverlay.cli.pods import pods_behind
from podoverlay.cli.selection import workload_named
from podoverlay.cli.tables import show_wrapped
from podoverlay.diagnosis.evidence import Evidence, gather
from podoverlay.diagnosis.findings import AUTHOR, Cure, Finding
from podoverlay.diagnosis.proposal import Proposal, propose
from podoverlay.diagnosis.roles import Role
from podoverlay.diagnosis.workload import Diagnosis, diagnose
from podoverlay.errors import UserError, counted
from podoverlay.files.writer import to_json, to_yaml
from podoverlay.kinds.pods import has_ended
from podoverlay.kube.client import Client
from podoverlay.kube.errors import NotAllowed
from podoverlay.names import INLINE
from podoverlay.plan.folding import roles_title
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.lookup import find_workload, reference_to, refers_to_a_pod
from podoverlay.plan.sources import Sources
from podoverlay.status.pods import PodsBehind
from podoverlay.tree import Json

_HOW_TO_SEE_NODES = "; an admin can bind the ClusterRole podoverlay-diagnose"
_OUTLASTS_THE_JOB = "The overlay also patches later workloads of this name, until you delete it."

# By its number, each cure that needs a choice.
_Choices = dict[int, tuple[Finding, Cure]]


def diagnose_workload(
    reference: str, sources: Sources, form: str, fix: bool = False, chosen: Collection[int] = ()
) -> bool:
    """Returns false if it was to print an overlay, and has none."""
    sources = replace(sources, needs_no_overlays=True)
    if refers_to_a_pod(reference):
        reference = locate_pod(reference, sources).reference
    inputs, evidence, behind = with_client(sources, partial(_read, reference, sources))
    diagnosis = diagnose(evidence, inputs, behind)
    offered = ((it, cure) for it in diagnosis.findings if not it.sure_cure for cure in it.cures)
    choices = dict(enumerate(offered, start=1))
    proposal = _proposal(diagnosis, choices, chosen, inputs)
    if fix and proposal:
        write(to_json(proposal.overlay) if form == "json" else to_yaml([proposal.overlay]))
        uncured = [it for it in diagnosis.findings if not it.cures and it.set_by]
        warn(f"this overlay does not fix {roles_title(it.roles)}: {it.message}" for it in uncured)
        for step in (*proposal.steps, _OUTLASTS_THE_JOB):
            say(step)
    elif form == "json" and not fix:
        write(to_json(_as_json(diagnosis, choices, proposal)))
    else:
        _show(diagnosis, choices, err=fix)
        _show_next_step(diagnosis, choices, proposal, err=fix)
    if diagnosis.unseen:
        hint = _HOW_TO_SEE_NODES * ("nodes" in diagnosis.unseen)
        warn([f"you may not list {', '.join(diagnosis.unseen)}, so a cause may be missed{hint}"])
    return bool(proposal) or not fix


async def _read(
    reference: str, sources: Sources, client: Client
) -> tuple[Inputs, Evidence, PodsBehind]:
    inputs = await Loader(client, sources, []).load(workload_named(reference), with_pods=True)
    named = find_workload(reference, inputs, sources)
    if (top := await topmost(client, named, inputs.kinds, past_tasks=True)) is not named:
        return await _read(reference_to(top), sources, client)
    evidence, behind = await gather(client, top, inputs.kinds), PodsBehind.among([])
    for member in evidence.family[1:]:
        if member.parent or member.hooks.task(member):
            inputs.add_dependent(member)
    with contextlib.suppress(NotAllowed):
        behind = await pods_behind(client, top, inputs)
    return inputs, evidence, behind


def _proposal(
    diagnosis: Diagnosis, choices: _Choices, chosen: Collection[int], inputs: Inputs
) -> Proposal | None:
    """Returns None unless each finding that has cures has exactly one."""
    for number in (it for it in chosen if it not in choices):
        there = f"the choices are 1 to {len(choices)}" if choices else "there is nothing to choose"
        raise UserError(f"--choose {number}: {there}")
    cures = [choices[number] for number in sorted(set(chosen))]
    if len({id(finding) for finding, _ in cures}) < len(cures):
        raise UserError("--choose: give one number for each cause")
    cures += ((it, cure) for it in diagnosis.findings if (cure := it.sure_cure))
    is_whole = len(cures) == sum(bool(it.cures) for it in diagnosis.findings)
    return propose(diagnosis, cures, inputs) if cures and is_whole else None


def _show(diagnosis: Diagnosis, choices: _Choices, err: bool) -> None:
    workload = diagnosis.workload
    title = f"{workload.kind.name} {workload.metadata['namespace']}/{workload.name}"
    show(title + " has ended" * has_ended(workload), bold=True, err=err)
    groups: dict[tuple[int, ...], list[str]] = {}
    for key, role in diagnosis.roles.items() if "pods" not in diagnosis.unseen else ():
        own = tuple(n for n, it in enumerate(diagnosis.findings) if key in it.roles)
        if own or role.pods or (role.wanted and role.is_due):
            groups.setdefault(own, []).append(key)
    for finding in (it for it in diagnosis.findings if not it.roles):
        _show_finding(finding, choices, "  ", err)
    for numbers, keys in groups.items():
        roles = [diagnosis.roles[key] for key in keys]
        show(f"  {_title(roles)}: {_pods_in_words(roles)}", "cyan", err=err)
        for number in numbers:
            _show_finding(diagnosis.findings[number], choices, "    ", err)
    for note in diagnosis.notes:
        show_wrapped(_sentence(note), "yellow", err)
    if not (
        diagnosis.findings or diagnosis.notes or has_ended(workload) or "pods" in diagnosis.unseen
    ):
        show("  Nothing keeps its pods from running.", "green", err=err)


def _show_next_step(
    diagnosis: Diagnosis, choices: _Choices, proposal: Proposal | None, err: bool
) -> None:
    workload = diagnosis.workload
    command = (
        f"podoverlay diagnose {reference_to(workload)} -n {workload.metadata['namespace']} --fix"
    )
    if proposal and proposal.is_applied:
        show(f"Overlay {proposal.overlay['metadata']['name']} already contains this fix.", err=err)
    elif proposal:
        show(f"To get it running:\n  {command} | kubectl apply -f -", err=err)
    elif choices:
        numbers: dict[int, int | str] = {}
        for number, (finding, _) in choices.items():
            numbers[id(finding)] = "NUMBER" if id(finding) in numbers else number
        flags = "".join(f" --choose {it}" for it in numbers.values())
        show("You have to accept one choice for each cause, by its number:", err=err)
        show(f"  {command}{flags} | kubectl apply -f -", err=err)
    elif err:
        say(f"No overlay is proposed{', as none would help' * (not diagnosis.unseen)}.")
    for step in proposal.steps if proposal else ():
        show_wrapped(step, None, err, "")


def _show_finding(finding: Finding, choices: _Choices, indent: str, err: bool) -> None:
    show_wrapped(_sentence(finding.message), "yellow", err, indent)
    lines = [" ".join(filter(None, (_origin(finding), finding.advice)))]
    if cure := finding.sure_cure:
        lines.append(f"The fix is to {cure.words}.")
    lines += (f"Choice {n}: {cure.words}." for n, (it, cure) in choices.items() if it is finding)
    for line in lines:
        show_wrapped(line, None, err, indent)


def _origin(finding: Finding) -> str:
    what = f"`{finding.field}`" if finding.field else "this setting"
    if finding.set_by == (AUTHOR,):
        return f"No overlay is to blame: {what} is as the author left it."
    names = ["the job's own patch" if it == INLINE else f"overlay {it}" for it in finding.set_by]
    return _sentence(f"{' and '.join(names)} set {what}") if names else ""


def _title(roles: list[Role]) -> str:
    tasks = [f"task {it.target.key}" for it in roles if it.target.task]
    keys = [it.target.key for it in roles if not it.target.task]
    return " and ".join([roles_title(keys)] * bool(keys) + tasks)


def _pods_in_words(roles: list[Role]) -> str:
    phases = Counter(pod["status"]["phase"] for role in roles for pod in role.pods)
    parts = [f"{counted(number, 'pod')} {phase}" for phase, number in sorted(phases.items())]
    if lacking := sum(max(it.wanted - len(it.pods), 0) for it in roles):
        parts.append(f"{counted(lacking, 'pod')} not made yet")
    return ", ".join(parts)


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:].rstrip('.')}."


def _as_json(diagnosis: Diagnosis, choices: _Choices, proposal: Proposal | None) -> Json:
    workload = diagnosis.workload
    return {
        "kind": workload.kind.name,
        "namespace": workload.metadata["namespace"],
        "name": workload.name,
        "roles": [
            {
                "role": key,
                "wanted": role.wanted,
                "pods": {it["metadata"]["name"]: it["status"]["phase"] for it in role.pods},
            }
            for key, role in diagnosis.roles.items()
        ],
        "findings": [
            {
                "cause": finding.cause,
                "message": finding.message,
                "roles": finding.roles,
                "pods": finding.pods,
                "field": finding.field,
                "setBy": finding.set_by,
                "advice": finding.advice,
                "cure": finding.sure_cure.words if finding.sure_cure else "",
                "choices": [
                    {"number": number, "cure": cure.words}
                    for number, (it, cure) in choices.items()
                    if it is finding
                ],
            }
            for finding in diagnosis.findings
        ],
        "fix": proposal and proposal.overlay,
        "steps": proposal.steps if proposal else [],
        "notes": diagnosis.notes,
        "notSeen": diagnosis.unseen,
    }
