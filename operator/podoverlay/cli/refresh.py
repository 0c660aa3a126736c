"""`refresh`: replaces the pods that are behind, with the caller's own rights."""

from collections.abc import Callable
from functools import partial

from podoverlay.cli.cluster import Loader
from podoverlay.cli.connection import with_client
from podoverlay.cli.output import confirmed, say, warn, write
from podoverlay.cli.pods import add_pending_pods, add_pending_tasks, pods_behind
from podoverlay.cli.selection import Selection
from podoverlay.cli.tables import Row, show_table
from podoverlay.errors import UserError, counted
from podoverlay.files.writer import to_json
from podoverlay.kinds.workload import Workload
from podoverlay.kube.client import Client
from podoverlay.kube.errors import Conflict, NotFound
from podoverlay.kube.jobs import make_anew
from podoverlay.kube.pods import replace_pod
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.overview import pod_entry
from podoverlay.status.pods import Pod, PodsBehind

_STARTED = "it has started; --running replaces it too"
_IF_HELD = "to see whether an overlay is held, run `podoverlay status`"
_WITH_ITS_JOB = "its Job is deleted and created again"

# By workload, its pods that are behind, each with why it stays if it does.
_Found = dict[Workload, list[tuple[Pod, str]]]


def refresh(selection: Selection, running: bool, yes: bool, form: str) -> None:
    judge = partial(_judged, selection, running)
    inputs, found = with_client(selection.sources, partial(_find, selection, running, judge))
    warn(inputs.take_warnings())
    listed = [(workload, *each) for workload, pods in found.items() for each in pods]
    chosen = [pod for _, pod, why in listed if not why]
    if listed and (form == "text" or not yes):
        _show(listed, selection.sources.all_namespaces, err=form == "json")
    replaced: list[str] = []
    try:
        if chosen and (yes or _is_confirmed(chosen)):
            with_client(
                selection.sources, partial(_replace, found, judge, running, inputs, replaced)
            )
    finally:
        nothing = f"found no pod{selection.of_what} with an outdated template; {_IF_HELD}"
        say(f"{counted(len(replaced), 'pod')} replaced" if listed else nothing)
    if form == "json":
        pods = [
            pod_entry(pod)
            | {"namespace": inputs.namespace_of(it), "kind": it.kind.name, "workload": it.name}
            | {"replaced": pod.uid in replaced, "message": why}
            for it, pod, why in listed
        ]
        write(to_json({"pods": pods}))
    # Among many workloads, a Job that could not be judged may have nothing to do with the overlay.
    if selection.is_one_workload:
        inputs.raise_errors()
    warn(inputs.errors)


_Judge = Callable[[PodsBehind], list[tuple[Pod, str]]]


def _judged(selection: Selection, running: bool, behind: PodsBehind) -> list[tuple[Pod, str]]:
    """Returns the pods to replace. Among many workloads, the pods that have started are left unsaid
    unless they are to go."""
    if running:
        behind = behind._replace(bound_to_others=frozenset())
    return [
        (pod, _STARTED if pod.started and not running else behind.why_it_stays(pod))
        for pod in behind.pods
        if any(selection.includes(change.overlay) for change in pod.behind)
        and (running or selection.is_one_workload or not pod.started)
    ]


async def _find(
    selection: Selection, running: bool, judge: _Judge, client: Client
) -> tuple[Inputs, _Found]:
    loader = Loader(client, selection.sources, [])
    inputs = await loader.load_workloads(selection.needed)
    workloads = selection.workloads(inputs)
    if selection.is_one_workload:
        _refuse_if_it_has_no_pods(workloads[0], inputs)
    await add_pending_tasks(client, inputs, loader.scope)
    if not (running or selection.is_one_workload):
        await add_pending_pods(client, inputs, loader.scope)
        workloads = [it for it in workloads if inputs.pods_of(it)]
    return inputs, {it: judge(await pods_behind(client, it, inputs)) for it in workloads}


def _refuse_if_it_has_no_pods(workload: Workload, inputs: Inputs) -> None:
    if not (workload.kind.pods or workload.kind.pods_through_child):
        served = ", ".join(it.name for it in inputs.kinds if it.pods or it.pods_through_child)
        raise UserError(f"refresh is for the pods of {served}, and not of a {workload.kind.name}")


def _show(listed: list[tuple[Workload, Pod, str]], with_namespace: bool, err: bool) -> None:
    first, rows = 0 if with_namespace else 1, []
    for workload, pod, why in listed:
        cells = [workload.metadata["namespace"], pod.name, pod.role, pod_entry(pod)["state"]]
        message = why or _WITH_ITS_JOB * pod.is_of_a_task
        rows.append(Row([*cells, "keep" if why else "replace"][first:], message))
    show_table(["NAMESPACE", "POD", "ROLE", "STATE", "ACTION"][first:], rows, err)


def _is_confirmed(chosen: list[Pod]) -> bool:
    if at_work := sum(pod.started for pod in chosen):
        warn([f"the work of {counted(at_work, 'started pod')} will be lost"])
    return confirmed(f"Replace {counted(len(chosen), 'pod')}?")


async def _replace(
    found: _Found, judge: _Judge, running: bool, inputs: Inputs, replaced: list[str], client: Client
) -> None:
    """The pods are read again, since one may have started while we waited for the answer."""
    for workload, listed in found.items():
        if not (chosen := {pod.uid for pod, why in listed if not why}):
            continue
        for pod, why in judge(await pods_behind(client, workload, inputs, afresh=True)):
            if pod.uid not in chosen:
                continue
            if why:
                warn([f"{pod.name} is not replaced, as {why}"])
                continue
            try:
                if pod.is_of_a_task:
                    await make_anew(client, pod.owner)
                else:
                    await replace_pod(client, pod, spares_its_fellows=not running)
                replaced.append(pod.uid)
            except (Conflict, NotFound):
                warn([f"{pod.name}, its replica or its Job changed just now, so it was left alone"])
