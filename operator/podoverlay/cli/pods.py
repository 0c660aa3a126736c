"""Reads the pods of a command's workloads, and the Jobs of their auxiliary tasks."""

import contextlib

from podoverlay.engine import Change, read_changes
from podoverlay.kinds.lineage import controller_of
from podoverlay.kinds.registry import workload_of
from podoverlay.kinds.workload import Workload
from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError, NotAllowed
from podoverlay.kube.jobs import try_out_a_copy
from podoverlay.kube.pods import find_events, find_pending_pods, find_pods_behind, find_pods_of
from podoverlay.names import BATCH_JOB, CHANGED, RAY_SUBMITTER, REDIS_CLEANUP
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.pending_pods import waits_for_the_kubelet
from podoverlay.spec.version import CLUSTER_PREFIX
from podoverlay.status.pods import PodsBehind, judge_pods, owner_name
from podoverlay.status.tasks import changes_to_task
from podoverlay.status.waits import last_seen
from podoverlay.tree import labels_of


async def add_pending_pods(client: Client, inputs: Inputs, scope: str) -> None:
    """All pods of each workload that has a Pending one. An empty `scope` is all namespaces."""
    here = (it for it in inputs.existing.values() if scope in ("", inputs.namespace_of(it)))
    owners = {it.metadata["uid"]: it for it in here if it.kind.pod_label}
    for label in {it.kind.pod_label for it in owners.values()}:
        uids = {
            controller_of(it).get("uid") for it in await find_pending_pods(client, label, scope)
        }
        for uid in owners.keys() & uids:
            inputs.pods[uid] = await find_pods_of(client, owners[uid])
    inputs.now = int(client.server_time())


async def add_pending_tasks(client: Client, inputs: Inputs, scope: str) -> None:
    """The submitters and clean-up Jobs that have a Pending pod, with their pods."""
    kind, found = inputs.kinds[BATCH_JOB], set()
    if not any(it.kind.resource.group == "ray.io" for it in inputs.existing.values()):
        return
    for pod in await find_pending_pods(client, kind.pod_label, scope):
        place = pod["metadata"]["namespace"], owner_name(pod, kind)
        cleans_up = REDIS_CLEANUP in labels_of(pod).items()
        if place[1] and (cleans_up or (RAY_SUBMITTER[1], *place) in inputs.existing):
            found.add(place)
    for namespace, name in sorted(found):
        try:
            job = workload_of(kind, await client.find(kind.resource.path(namespace, name)) or {})
        except NotAllowed:
            inputs.warnings.append(f"you may not read the Job {namespace}/{name}, which is Pending")
            continue
        if job.selected_through:
            inputs.add_dependent(job)
            inputs.pods[job.metadata["uid"]] = await find_pods_of(client, job)


async def add_kubelet_warnings(client: Client, inputs: Inputs) -> None:
    """A pod's status does not say why its containers are not made. Its Events do."""
    waiting = [pod for pods in inputs.pods.values() for pod in pods if waits_for_the_kubelet(pod)]
    for namespace in {pod["metadata"]["namespace"] for pod in waiting}:
        with contextlib.suppress(NotAllowed):
            found = await find_events(client, namespace, "Pod", "type=Warning,source=kubelet")
            for uid, events in found.items():
                inputs.kubelet_warnings[uid] = max(reversed(events), key=last_seen).get(
                    "message", ""
                )


async def pods_behind(
    client: Client, workload: Workload, inputs: Inputs, afresh: bool = False
) -> PodsBehind:
    """Returns a workload's pods that are behind, its children's and its tasks' too. Those in
    `inputs` are read again only `afresh`."""
    owners: list[tuple[Workload, list[Change]]] = []
    if CHANGED in workload.annotations and not workload.parent:
        for owner in inputs.children_of(workload) or [workload]:
            owners.append((owner, read_changes(owner.annotations.get(CHANGED))))
    for job in (it for it in inputs.family_of(workload) if it.hooks.task(it)):
        owners.append((job, await _changes_to_task(client, job, inputs)))
    found = []
    for owner, changes in owners:
        if not afresh and (pods := inputs.pods.get(owner.metadata["uid"])):
            found.append(PodsBehind.among(list(judge_pods(owner, changes, pods, inputs.schema))))
        else:
            found.append(await find_pods_behind(client, owner, changes, inputs.schema))
    bound = frozenset[str]().union(*(it.bound_to_others for it in found))
    return PodsBehind([pod for it in found for pod in it.pods], bound)


async def _changes_to_task(client: Client, job: Workload, inputs: Inputs) -> list[Change]:
    """Returns what a task's Job lacks. The webhook is asked, as it also knows the overlays that the
    caller may not read."""
    context = inputs.context(job)
    try:
        return changes_to_task(job, context, await try_out_a_copy(client, job))
    except ApiError as error:
        failure = f"the Job {context.namespace}/{job.name} could not be created again: {error}"
        if not inputs.has_overlays:
            inputs.errors.append(failure)
            return []
        if not isinstance(error, NotAllowed):
            inputs.warnings.append(failure)
    changes = changes_to_task(job, context) if inputs.is_watched(job) else []
    sees_all = inputs.has_cluster_overlays
    return [it for it in changes if sees_all or not it.overlay.startswith(CLUSTER_PREFIX)]
