"""Reads a workload's pods, and has one made anew. The operator and the commands share this."""

from collections.abc import AsyncIterator, Iterable, Sequence

from podoverlay.engine import Change
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.lineage import controller_of
from podoverlay.kinds.registry import workload_of
from podoverlay.kinds.workload import Workload
from podoverlay.kube.client import Client
from podoverlay.kube.errors import Conflict
from podoverlay.kube.resources import EVENTS, PODS
from podoverlay.names import INSTALL_NAME
from podoverlay.schema.node import PodSchema
from podoverlay.status.pods import Pod, PodsBehind, has_started, is_over, judge_pods, owner_name
from podoverlay.tree import Json, labels_of, managers_of_annotation

PENDING = "status.phase=Pending"
_NOT_OVER = "status.phase!=Succeeded,status.phase!=Failed"
_AT_WORK = f"status.phase!=Pending,{_NOT_OVER}"
# A mark by this manager is meant for a pod that runs, and stays.
_REPLACES_A_STARTED_POD = f"{INSTALL_NAME}-refresh"


async def find_pods_behind(
    client: Client, owner: Workload, changes: Sequence[Change], schema: PodSchema
) -> PodsBehind:
    """Returns the pods that are behind. A cache could show a started pod as Pending, so they come
    from the API server."""
    pods: list[Pod] = []
    if owner.kind.pod_label and changes:
        async for page in _pages_of(client, owner):
            pods += judge_pods(owner, changes, page["items"], schema)
    return PodsBehind.among(pods)


async def find_pending_pods(client: Client, label: str, scope: str) -> list[Json]:
    """Returns only their metadata. `scope` is a namespace, or empty for all."""
    pages = client.pages(PODS, scope, True, labelSelector=label, fieldSelector=PENDING)
    return [pod async for page in pages for pod in page["items"]]


async def find_pods_at(client: Client, address: str) -> list[tuple[str, str]]:
    """Returns the namespace and name of each live pod that has this address to itself."""
    fields = f"status.podIP={address},spec.hostNetwork=false,{_NOT_OVER}"
    # From the API server's cache, as etcd would have to read every pod.
    pages = client.pages(PODS, "", True, fieldSelector=fields, resourceVersion="0")
    found = [pod["metadata"] async for page in pages for pod in page["items"]]
    return [(it["namespace"], it["name"]) for it in found]


async def find_pods_of(client: Client, owner: Workload) -> list[Json]:
    pods = [pod async for page in _pages_of(client, owner) for pod in page["items"]]
    return [pod for pod in pods if controller_of(pod).get("uid") == owner.metadata["uid"]]


async def find_events(
    client: Client, namespace: str, kind: str, fields: str
) -> dict[str, list[Json]]:
    """Returns the Events that have these fields, by the UID of their object."""
    found: dict[str, list[Json]] = {}
    wanted = f"involvedObject.kind={kind},{fields}"
    async for page in client.pages(EVENTS, namespace, fieldSelector=wanted):
        for event in page["items"]:
            found.setdefault(event["involvedObject"].get("uid", ""), []).append(event)
    return found


async def find_started_roles(
    client: Client, kind: Kind, scope: str, names: Iterable[str] | None = None
) -> dict[tuple[str, str], frozenset[str]]:
    """Returns the roles that have a started pod, by the namespace and name of each workload of the
    kind, or of those named."""
    label = kind.pod_label if names is None else f"{kind.pod_label} in ({','.join(names)})"
    hooks, found = workload_of(kind, {}).hooks, dict[tuple[str, str], frozenset[str]]()
    for phases, surely in ((_AT_WORK, True), (PENDING, False)):
        pages = client.pages(PODS, scope, surely, labelSelector=label, fieldSelector=phases)
        async for page in pages:
            for pod in (it for it in page["items"] if surely or has_started(it)):
                if not is_over(pod) and (name := owner_name(pod, kind)):
                    key = pod["metadata"]["namespace"], name
                    found[key] = found.get(key, frozenset()) | {hooks.role_of_pod(labels_of(pod))}
    return found


def _pages_of(client: Client, owner: Workload) -> AsyncIterator[Json]:
    selector = f"{owner.kind.pod_label}={owner.name}"
    return client.pages(PODS, owner.metadata["namespace"], labelSelector=selector)


async def replace_pod(client: Client, pod: Pod, spares_its_fellows: bool = True) -> None:
    """Raises Conflict if a pod that had not started has changed at all since it was read, or if one
    that shares its fate has started."""
    source, namespace = pod.owner.kind.pods, pod.owner.metadata["namespace"]
    assert source
    if pod.fate and spares_its_fellows:
        selector = f"{source.fate_label}={pod.fate}"
        async for page in client.pages(PODS, namespace, labelSelector=selector):
            if any(has_started(it) and not is_over(it) for it in page["items"]):
                raise Conflict(f"another host of {pod.fate} has started")
    path = PODS.path(namespace, pod.name)
    as_read = {"uid": pod.uid} | ({} if pod.started else {"resourceVersion": pod.version})
    if source.replace_annotation:
        patch = {"metadata": as_read | {"annotations": {source.replace_annotation: "true"}}}
        manager = _REPLACES_A_STARTED_POD if pod.started else INSTALL_NAME
        await client.patch(path, patch, fieldManager=manager)
    else:
        await client.delete(path, as_read)


async def unmark_started_pod(client: Client, namespace: str, name: str, mark: str) -> bool:
    """Takes our own mark off a pod that has started in spite of it. Its controller sets the same
    annotation when it restarts a job. Raises Conflict."""
    listed = await client.get(PODS.path(namespace), fieldSelector=f"metadata.name={name}")
    for pod in (it for it in listed["items"] if has_started(it) and not is_over(it)):
        if INSTALL_NAME in managers_of_annotation(pod, mark):
            as_read = {"resourceVersion": pod["metadata"]["resourceVersion"]}
            patch = {"metadata": as_read | {"annotations": {mark: None}}}
            await client.patch(PODS.path(namespace, name), patch, fieldManager=INSTALL_NAME)
            return True
    return False
