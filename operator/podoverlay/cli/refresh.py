"""`refresh`: replaces a workload's pods that are behind, with the caller's own rights."""

import sys
from functools import partial

from podoverlay.cli.cluster import Loader, with_client
from podoverlay.cli.needs import workload_named
from podoverlay.cli.output import counted, say, warn, write
from podoverlay.cli.status import pods_behind
from podoverlay.cli.tables import Row, show_table
from podoverlay.engine.pods import Pod, PodsBehind
from podoverlay.errors import UserError
from podoverlay.kinds.workload import Workload
from podoverlay.kube.client import Client
from podoverlay.kube.errors import Conflict, NotFound
from podoverlay.kube.pods import find_pods_behind, replace_pod
from podoverlay.offline.files.writer import to_json
from podoverlay.offline.inputs import Inputs
from podoverlay.offline.lookup import find_workload
from podoverlay.offline.overview import pod_entry
from podoverlay.offline.sources import Sources

_STARTED = "it has started; --running replaces it too"
_IF_HELD = "`podoverlay status` says if an overlay is held"


def refresh(reference: str, sources: Sources, running: bool, yes: bool, form: str) -> None:
    inputs, owner, behind = with_client(sources, partial(_find, reference, sources))
    stays = {pod.uid: _why_it_stays(pod, behind, running) for pod in behind.pods}
    chosen = {uid for uid, why in stays.items() if not why}
    if behind.pods and (form == "text" or not yes):
        rows = [
            Row([pod.name, pod.role, pod_entry(pod)["state"], "keep" if why else "replace"], why)
            for pod, why in zip(behind.pods, stays.values(), strict=True)
        ]
        show_table(["POD", "ROLE", "STATE", "ACTION"], rows, err=form == "json")
    replaced: list[str] = []
    at_work = sum(pod.started for pod in behind.pods if pod.uid in chosen)
    try:
        if chosen and (yes or _is_confirmed(len(chosen), at_work)):
            with_client(sources, partial(_replace, owner, chosen, running, inputs, replaced))
    finally:
        done = f"{counted(len(replaced), 'pod')} replaced"
        say(done if behind.pods else f"no pod of {reference} is behind its template; {_IF_HELD}")
    if form == "json":
        pods = [
            pod_entry(pod) | {"replaced": pod.uid in replaced, "message": stays[pod.uid]}
            for pod in behind.pods
        ]
        write(to_json({"pods": pods}))


async def _find(
    reference: str, sources: Sources, client: Client
) -> tuple[Inputs, Workload, PodsBehind]:
    inputs = await Loader(client, sources, []).load_workloads(workload_named(reference))
    workload = find_workload(reference, inputs, sources)
    if parent := workload.parent:
        top = f"{parent['kind'].lower()}/{parent['name']}"
        raise UserError(f"{reference} belongs to {top}; name that instead")
    if not (workload.kind.pods or workload.kind.pods_through_child):
        served = ", ".join(it.name for it in inputs.kinds if it.pods or it.pods_through_child)
        raise UserError(f"refresh is for the pods of {served}, and not of a {workload.kind.name}")
    return inputs, *await pods_behind(client, workload, inputs)


def _why_it_stays(pod: Pod, behind: PodsBehind, running: bool) -> str:
    if not running:
        return _STARTED if pod.started else behind.why_it_stays(pod)
    return behind._replace(bound_to_others=frozenset()).why_it_stays(pod)


def _is_confirmed(count: int, at_work: int) -> bool:
    if at_work:
        warn([f"the work of {counted(at_work, 'started pod')} will be lost"])
    say(f"Replace {counted(count, 'pod')}? [y/N] ", newline=False)
    if not (answer := sys.stdin.readline()):
        say("")
        raise UserError("no answer came on standard input; --yes replaces them without asking")
    return answer.strip().lower() in ("y", "yes")


async def _replace(
    owner: Workload,
    chosen: set[str],
    running: bool,
    inputs: Inputs,
    replaced: list[str],
    client: Client,
) -> None:
    """The pods are read again, since one may have started while we waited for the answer."""
    namespace = inputs.namespace_of(owner)
    behind = await find_pods_behind(client, owner, namespace, inputs.schema)
    for pod in (pod for pod in behind.pods if pod.uid in chosen):
        if why := _why_it_stays(pod, behind, running):
            warn([f"{pod.name} stays, as {why}"])
            continue
        try:
            await replace_pod(client, owner, namespace, pod, spares_its_fellows=not running)
            replaced.append(pod.uid)
        except (Conflict, NotFound):
            warn([f"{pod.name} or its replica changed just now, so it was left alone"])
