"""`explain`: which overlay set each field of one workload, or whom one overlay reaches."""

import json
from collections.abc import Callable
from dataclasses import replace

from podoverlay.cli.loading import load
from podoverlay.cli.output import show, warn, write
from podoverlay.cli.selection import Needed, all_workloads, workload_named
from podoverlay.cli.tables import Row, show_table
from podoverlay.errors import UserError, abridge, counted
from podoverlay.files.manifests import read_manifests
from podoverlay.files.writer import to_json
from podoverlay.names import POD, PODS_LABEL
from podoverlay.plan.explanation import NOT_MATCHED, explanation
from podoverlay.plan.folding import roles_title
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.lookup import find_overlay, find_workload, overlay_id, refers_to_a_pod
from podoverlay.plan.pending_pods import pod_standing
from podoverlay.plan.reach import reach_of
from podoverlay.plan.sources import Sources
from podoverlay.tree import Json, dig

_LONGEST_VALUE = 100
_Load = Callable[[Needed], Inputs]


def explain(reference: str, sources: Sources, form: str) -> None:
    overlay, files = overlay_id(reference), read_manifests(sources.files, sources.recursive)
    sources = sources.for_overlay(overlay) if overlay else replace(sources, needs_no_overlays=True)

    def loaded(needed: Needed) -> Inputs:
        inputs = load(sources, needed, files=files)
        inputs.raise_errors()
        return inputs

    if overlay:
        inputs = loaded(all_workloads)
        explained = reach_of(find_overlay(overlay, inputs, sources), inputs)
    elif refers_to_a_pod(reference) and all(it.obj["kind"] != POD for it in files[0]):
        explained, inputs = _explain_pod(reference, sources, loaded)
    else:
        explained, inputs = _explain_workload(reference, sources, loaded)
    warn(inputs.take_warnings())
    if form == "json":
        write(to_json(explained))
    elif overlay:
        _show_reach(explained)
        warn(explained["warnings"])
    else:
        for each in filter(None, (explained, dig(explained, "pod", "own"))):
            _show_explanation(each, inputs.is_offline or inputs.has_cluster_overlays)
            warn(each["warnings"])


def _explain_workload(reference: str, sources: Sources, loaded: _Load) -> tuple[Json, Inputs]:
    inputs = loaded(workload_named(reference))
    return explanation(find_workload(reference, inputs, sources), inputs), inputs


def _explain_pod(reference: str, sources: Sources, loaded: _Load) -> tuple[Json, Inputs]:
    """Returns the explanation of its workload, with that of the pod's own overlays inside. With no
    workload, the pod is explained by itself."""
    # The HTTP client takes a while to import, and most runs need none.
    from podoverlay.cli.pod_lookup import NoWorkload, locate_pod, serves_pods

    try:
        pod = locate_pod(reference, sources)
    except NoWorkload as error:
        if serves_pods(sources):
            return _explain_workload(reference, sources, loaded)
        hint = f"overlays apply to such a pod only if the WorkloadKind for {POD} is installed"
        raise UserError(f"{error}; {hint}") from None
    explained, inputs = _explain_workload(pod.reference, sources, loaded)
    workload = find_workload(pod.reference, inputs, sources)
    explained["pod"] = pod_standing(pod.obj, pod.owner, workload, inputs)
    if inputs.kinds.get(POD) and PODS_LABEL in inputs.labels_of(inputs.namespace_of(workload)):
        explained["pod"]["own"], _ = _explain_workload(reference, sources, loaded)
    return explained, inputs


def _show_reach(explained: Json) -> None:
    place = "/".join(filter(None, (explained["namespace"], explained["name"])))
    show(
        f"{explained['kind']} {place} reaches {counted(len(explained['workloads']), 'workload')}",
        bold=True,
    )
    rows = [
        Row(
            [
                f"{entry['kind']} {entry['namespace']}/{entry['name']}",
                entry["state"],
                entry["reason"],
                abridge([*entry["roles"], *(f"task {it}" for it in entry["tasks"])], 4),
            ],
            entry["message"],
        )
        for entry in explained["workloads"]
    ]
    if rows:
        show_table(["WORKLOAD", "STATE", "REASON", "ROLES"], rows)


def _show_explanation(explained: Json, sees_all: bool) -> None:
    show(f"{explained['kind']} {explained['namespace']}/{explained['name']}", bold=True)
    if pod := explained.get("pod"):
        _show_pod(pod)
    if not explained["overlays"]:
        show(
            "  there is no overlay in its namespace, and no cluster overlay"
            if sees_all
            else "  it has no overlay"
        )
    for entry in (it for it in explained["overlays"] if not (pod and it["state"] == NOT_MATCHED)):
        state = "does not match" if entry["state"] == NOT_MATCHED else f"is {entry['state']}"
        reason = f" ({entry['reason']})" if entry["reason"] else ""
        message = f": {entry['message']}" if entry["message"] else ""
        show(
            f"  overlay {entry['overlay']} {state}{reason}{message}", "yellow" if message else None
        )
    for group in (*explained["roles"], *explained["tasks"]):
        task = group.get("task")
        heading = f"task {task}, when its Job is next made" if task else roles_title(group["roles"])
        show(f"  {heading}", "cyan")
        for field in group["fields"]:
            notes = [f"by {field['overlay']}"]
            notes += [f"was {_brief(field['replaced'])}"] if "replaced" in field else []
            notes += [f"beats {', '.join(field['losers'])}"] if field["losers"] else []
            value = f"= {_brief(field['value'])}" if "value" in field else "is removed"
            show(f"    {field['path']} {value}  ({'; '.join(notes)})")
            for base in reversed(field.get("builtOn", ())):
                show(f"      built on {_brief(base['value'])}  (by {base['overlay']})")
    for group in explained["expressions"]:
        show(f"  expressions on {roles_title(group['roles'])}", "cyan")
        for evaluation in group["evaluations"]:
            _show_evaluation(evaluation)


def _show_pod(pod: Json) -> None:
    title = f"  pod {pod['name']}" + f" of role {pod['role']}" * bool(pod["role"])
    if pod["hasPresentTemplate"] is None:
        show(f"{title} is of a role that the workload no longer has", "yellow")
    elif pod["hasPresentTemplate"]:
        show(f"{title} has the present template", "green")
    else:
        behind = (
            f"it was made before overlay {abridge(pod['behind'])} was applied, edited or deleted"
        )
        why = behind if pod["behind"] else f"it differs in {abridge(pod['differsIn'])}"
        show(f"{title} does not have the present template: {why}", "yellow")


def _show_evaluation(each: Json) -> None:
    result = f"= {_brief(each['value'])}" if "value" in each else "failed"
    container = f"; for container {each['container']}" if "container" in each else ""
    show(f"    {each['name']} {result}  (in {each['overlay']}{container})")
    show(f"      from {' '.join(each['expression'].split())}")
    for path, value in each["inputs"].items():
        show(f"      with {path} {'not set' if value is None else f'= {_brief(value)}'}")


def _brief(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."
