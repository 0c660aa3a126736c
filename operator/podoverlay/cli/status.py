"""`status`: every workload with its overlays, and the pods that are behind."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

from podoverlay.cli.cluster import Loader
from podoverlay.cli.connection import with_client
from podoverlay.cli.output import say, show, warn, write
from podoverlay.cli.pods import add_kubelet_warnings, add_pending_tasks, pods_behind
from podoverlay.cli.selection import all_workloads
from podoverlay.cli.tables import Row, show_table
from podoverlay.errors import counted
from podoverlay.files.writer import to_json
from podoverlay.kinds.workload import Workload
from podoverlay.kube.client import Client
from podoverlay.kube.errors import NotAllowed
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.overview import overlay_warnings, workload_overview
from podoverlay.plan.sources import Sources
from podoverlay.status.pods import PodsBehind
from podoverlay.tree import Json, dig

_NO_OVERLAY = {"overlay": "", "state": "", "reason": "", "message": ""}


def status(sources: Sources, with_pods: bool, form: str) -> None:
    inputs, found = with_client(sources, partial(_read, sources, with_pods))
    overviews = (
        (it, workload_overview(it, behind, inputs, with_pods)) for it, behind in found.items()
    )
    workloads = [
        overview for it, overview in overviews if overview["overlays"] or _is_listed(it, inputs)
    ]
    if not (workloads or sources.all_namespaces):
        inputs.warnings.append(f"found no workload in namespace {inputs.default_namespace}")
    warnings = list(dict.fromkeys(inputs.warnings + overlay_warnings(inputs)))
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


async def _read(
    sources: Sources, with_pods: bool, client: Client
) -> tuple[Inputs, dict[Workload, PodsBehind | None]]:
    """Returns the inputs, and each workload's pods that are behind, or None if the caller may not
    list pods."""
    loader = Loader(client, replace(sources, needs_no_overlays=True), [])
    inputs = await loader.load(all_workloads, with_pods)
    found: dict[Workload, PodsBehind | None] = dict.fromkeys(inputs.existing.values())
    try:
        await add_pending_tasks(client, inputs, loader.scope)
        if with_pods:
            await add_kubelet_warnings(client, inputs)
        for workload in found:
            is_its_own = inputs.stands_alone(workload)
            found[workload] = (
                await pods_behind(client, workload, inputs) if is_its_own else PodsBehind.among([])
            )
    except NotAllowed:
        where = loader.scope or "all namespaces"
        inputs.warnings.append(f"you may not list pods in {where}, so stuck pods are not shown")
    return inputs, found


def _is_listed(workload: Workload, inputs: Inputs) -> bool:
    """Returns whether it has a row of its own. A child's pods are shown with its parent, while that
    is there."""
    return not workload.parent or (inputs.stands_alone(workload) and bool(inputs.pods_of(workload)))


def _show(workloads: list[Json], with_namespace: bool) -> None:
    tables = (
        (["WORKLOAD", "OVERLAY", "STATE", "REASON"], _overlay_rows),
        (["WORKLOAD", "REQUIRED OVERLAY THAT IT LACKS", "REASON"], _lacking_rows),
        (["POD", "ROLE", "STATE", "TEMPLATE CHANGED BY"], _pod_rows),
        (["WORKLOAD", "OTHER PENDING POD", "ROLE"], _pending_rows),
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
    for pod, message in _with_messages(workload.get("pods") or []):
        yield Row([pod["name"], pod["role"], pod["state"], ", ".join(pod["overlays"])], message)


def _pending_rows(workload: Json) -> Iterator[Row]:
    for pod, message in _with_messages(dig(workload, "otherPendingPods", "pods") or []):
        yield Row([_reference(workload), pod["name"], pod["role"]], message)


def _with_messages(pods: list[Json]) -> Iterator[tuple[Json, str]]:
    """Yields each pod with the message to show. Pods in a row that wait for one reason have it
    below the last of them."""
    for pod, after in pairwise([*pods, {}]):
        yield pod, "" if pod["message"] == after.get("message") else pod["message"]


def _reference(workload: Json) -> str:
    return f"{workload['kind'].lower()}/{workload['name']}"
