"""`status`: every workload with its overlays, and the pods that are behind."""

from podoverlay.cli.cluster import Loader, with_client
from podoverlay.cli.output import counted, say, show, warn, write
from podoverlay.cli.tables import Row, show_table
from podoverlay.engine.pods import PodsBehind
from podoverlay.kinds.registry import builtin_kinds
from podoverlay.kinds.workload import Workload
from podoverlay.kube.client import Client
from podoverlay.kube.errors import NotAllowed
from podoverlay.kube.pods import find_pods_behind
from podoverlay.names import CHANGED
from podoverlay.offline.files.writer import to_json
from podoverlay.offline.inputs import Inputs
from podoverlay.offline.overview import overlay_warnings, workload_overview
from podoverlay.offline.sources import Sources
from podoverlay.tree import Json

_NO_OVERLAY = {"overlay": "", "state": "", "reason": "", "message": ""}


def status(sources: Sources, with_pods: bool, form: str) -> None:
    async def read(client: Client) -> tuple[list[Json], list[str]]:
        kinds, overviews = builtin_kinds(), []
        inputs = await Loader(client, sources, [], kinds).load(kinds.reconciled)
        for workload in inputs.existing.values():
            behind = None
            try:
                behind = (await pods_behind(client, workload, inputs))[1]
            except NotAllowed:
                where = inputs.namespace_of(workload)
                inputs.warnings.append(f"you may not list pods in {where}, so none is shown stuck")
            overview = workload_overview(workload, behind, inputs, with_pods)
            if overview["overlays"] or not workload.parent:
                overviews.append(overview)
        return overviews, list(dict.fromkeys(inputs.warnings + overlay_warnings(inputs)))

    workloads, warnings = with_client(sources, read)
    workloads.sort(key=lambda it: (it["namespace"], it["kind"], it["name"]))
    if form == "json":
        write(to_json({"workloads": workloads, "warnings": warnings}))
    elif workloads:
        _show(workloads, sources.all_namespaces)
    warn(warnings)
    stuck = sum(workload["stuckPods"] or 0 for workload in workloads)
    say(f"{counted(len(workloads), 'workload')}, {counted(stuck, 'stuck pod')}")


async def pods_behind(
    client: Client, workload: Workload, inputs: Inputs
) -> tuple[Workload, PodsBehind]:
    """With the workload that controls them."""
    owner = inputs.child_of(workload) or workload
    if workload.parent or CHANGED not in workload.annotations:
        return owner, PodsBehind.among([])
    namespace = inputs.namespace_of(workload)
    return owner, await find_pods_behind(client, owner, namespace, inputs.schema)


def _show(workloads: list[Json], with_namespace: bool) -> None:
    def place(workload: Json) -> list[str]:
        name = f"{workload['kind'].lower()}/{workload['name']}"
        return [workload["namespace"], name] if with_namespace else [name]

    first = ["NAMESPACE", "WORKLOAD"] if with_namespace else ["WORKLOAD"]
    rows = [
        Row([*place(workload), entry["overlay"], entry["state"], entry["reason"]], entry["message"])
        for workload in workloads
        for entry in workload["overlays"] or [_NO_OVERLAY]
    ]
    show_table([*first, "OVERLAY", "STATE", "REASON"], rows)
    pods = [
        Row(
            [
                *place(workload)[:-1],
                pod["name"],
                pod["role"],
                pod["state"],
                ",".join(pod["overlays"]),
            ]
        )
        for workload in workloads
        for pod in workload.get("pods") or ()
    ]
    if pods:
        show()
        show_table([*first[:-1], "POD", "ROLE", "STATE", "LACKS"], pods)
