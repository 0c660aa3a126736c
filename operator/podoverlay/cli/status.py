"""`status`: every workload with its overlays, and the pods that are behind."""

from collections.abc import Iterator

from podoverlay.cli.cluster import Loader, with_client
from podoverlay.cli.needs import all_workloads
from podoverlay.cli.output import counted, say, show, warn, write
from podoverlay.cli.tables import Row, show_table
from podoverlay.engine.changes import read_changes
from podoverlay.engine.pods import PodsBehind, judge_pods
from podoverlay.kinds.workload import Workload
from podoverlay.kube.client import Client
from podoverlay.kube.errors import NotAllowed
from podoverlay.kube.pods import find_pods_behind
from podoverlay.names import CHANGED
from podoverlay.offline.files.writer import to_json
from podoverlay.offline.inputs import Inputs
from podoverlay.offline.overview import overlay_warnings, workload_overview
from podoverlay.offline.sources import Sources
from podoverlay.tree import Json, dig

_NO_OVERLAY = {"overlay": "", "state": "", "reason": "", "message": ""}


def status(sources: Sources, with_pods: bool, form: str) -> None:
    async def read(client: Client) -> tuple[list[Json], list[str]]:
        inputs, overviews = await Loader(client, sources, []).load(all_workloads, with_pods), []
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
        if not (overviews or sources.all_namespaces):
            inputs.warnings.append(f"found no workload in namespace {inputs.default_namespace}")
        return overviews, list(dict.fromkeys(inputs.warnings + overlay_warnings(inputs)))

    workloads, warnings = with_client(sources, read)
    workloads.sort(key=lambda it: (it["namespace"], it["kind"], it["name"]))
    if form == "json":
        write(to_json({"workloads": workloads, "warnings": warnings}))
    elif workloads:
        _show(workloads, sources.all_namespaces)
    warn(warnings)
    stuck = sum(workload["stuckPods"] or 0 for workload in workloads)
    others = sum(dig(workload, "otherPendingPods", "count") or 0 for workload in workloads)
    also = f", {counted(others, 'other Pending pod')}" if others else ""
    if lacking := sum(bool(workload["lacksRequired"]) for workload in workloads):
        also += f"; a required overlay is missing from {lacking}"
    say(f"{counted(len(workloads), 'workload')}, {counted(stuck, 'stuck pod')}{also}")


async def pods_behind(
    client: Client, workload: Workload, inputs: Inputs
) -> tuple[Workload, PodsBehind]:
    """With the workload that controls them. Pods among the inputs are not read again."""
    owner = inputs.child_of(workload) or workload
    if workload.parent or CHANGED not in workload.annotations:
        return owner, PodsBehind.among([])
    if pods := inputs.pods.get(owner.metadata["uid"]):
        changes = read_changes(owner.annotations.get(CHANGED))
        return owner, PodsBehind.among(list(judge_pods(owner, changes, pods, inputs.schema)))
    namespace = inputs.namespace_of(workload)
    return owner, await find_pods_behind(client, owner, namespace, inputs.schema)


def _show(workloads: list[Json], with_namespace: bool) -> None:
    tables = (
        (["WORKLOAD", "OVERLAY", "STATE", "REASON"], _overlay_rows),
        (["WORKLOAD", "REQUIRED OVERLAY THAT IT LACKS", "REASON"], _lacking_rows),
        (["POD", "ROLE", "STATE", "TEMPLATE CHANGED BY"], _pod_rows),
        (["WORKLOAD", "OTHER PENDING PODS"], _pending_rows),
    )
    first = 0 if with_namespace else 1
    for number, (header, rows_of) in enumerate(tables):
        rows = [
            row._replace(cells=[workload["namespace"], *row.cells][first:])
            for workload in workloads
            for row in rows_of(workload)
        ]
        if rows:
            if number:
                show()
            show_table(["NAMESPACE", *header][first:], rows)


def _overlay_rows(workload: Json) -> Iterator[Row]:
    for it in workload["overlays"] or [_NO_OVERLAY]:
        yield Row([_reference(workload), it["overlay"], it["state"], it["reason"]], it["message"])


def _lacking_rows(workload: Json) -> Iterator[Row]:
    # An overlay's entry for its stuck pods comes before its own.
    reasons = {it["overlay"]: it["reason"] or it["state"] for it in workload["overlays"]}
    for overlay in workload["lacksRequired"]:
        yield Row([_reference(workload), overlay, reasons[overlay]])


def _pod_rows(workload: Json) -> Iterator[Row]:
    for pod in workload.get("pods") or ():
        yield Row([pod["name"], pod["role"], pod["state"], ", ".join(pod["overlays"])])


def _pending_rows(workload: Json) -> Iterator[Row]:
    if (others := workload.get("otherPendingPods")) and others["count"]:
        yield Row([_reference(workload), str(others["count"])], others["message"])


def _reference(workload: Json) -> str:
    return f"{workload['kind'].lower()}/{workload['name']}"
