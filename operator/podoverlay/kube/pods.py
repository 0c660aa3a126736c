"""Reads a workload's pods, and has one made anew. The operator and `refresh` share this."""

from collections.abc import AsyncIterator, Iterable

from podoverlay.engine.changes import read_changes
from podoverlay.engine.pods import Pod, PodsBehind, controller_of, has_started, is_over, judge_pods
from podoverlay.kinds.workload import Workload
from podoverlay.kube.client import Client
from podoverlay.kube.errors import Conflict
from podoverlay.kube.resources import PODS
from podoverlay.names import CHANGED, INSTALL_NAME
from podoverlay.schema.node import PodSchema
from podoverlay.tree import Json


async def find_pods_behind(
    client: Client, owner: Workload, namespace: str, schema: PodSchema
) -> PodsBehind:
    """Always from the API server, since a cache could show a pod that has started as Pending."""
    changes = read_changes(owner.annotations.get(CHANGED))
    pods: list[Pod] = []
    if owner.kind.pods and changes:
        async for page in _pods_of(client, owner, namespace):
            pods += judge_pods(owner, changes, page["items"], schema)
    return PodsBehind.among(pods)


async def find_pods_where_one_is_pending(
    client: Client, workloads: Iterable[Workload], scope: str
) -> dict[str, list[Json]]:
    """By the UID of their controller. `scope` is a namespace, or empty for all."""
    owners = {it.metadata["uid"]: it for it in workloads if it.kind.pods}
    found: dict[str, list[Json]] = {}
    for label in {it.kind.pods.owner_label for it in owners.values() if it.kind.pods}:
        selectors = {"labelSelector": label, "fieldSelector": "status.phase=Pending"}
        async for page in client.pages(PODS, scope, True, **selectors):
            uids = (controller_of(pod).get("uid", "") for pod in page["items"])
            found |= {uid: [] for uid in uids if uid in owners}
    for uid, pods in found.items():
        async for page in _pods_of(client, owners[uid], owners[uid].metadata["namespace"]):
            pods += (pod for pod in page["items"] if controller_of(pod).get("uid") == uid)
    return found


def _pods_of(client: Client, owner: Workload, namespace: str) -> AsyncIterator[Json]:
    assert owner.kind.pods
    selector = f"{owner.kind.pods.owner_label}={owner.name}"
    return client.pages(PODS, namespace, labelSelector=selector)


async def replace_pod(
    client: Client, owner: Workload, namespace: str, pod: Pod, spares_its_fellows: bool = True
) -> None:
    """Raises Conflict if a pod that had not started has changed at all since it was read, or if one
    that shares its fate has started."""
    assert owner.kind.pods
    if pod.fate and spares_its_fellows:
        selector = f"{owner.kind.pods.fate_label}={pod.fate}"
        async for page in client.pages(PODS, namespace, labelSelector=selector):
            if any(has_started(it) and not is_over(it) for it in page["items"]):
                raise Conflict(f"another host of {pod.fate} has started")
    path = PODS.path(namespace, pod.name)
    as_read = {"uid": pod.uid} | ({} if pod.started else {"resourceVersion": pod.version})
    if annotation := owner.kind.pods.replace_annotation:
        patch = {"metadata": as_read | {"annotations": {annotation: "true"}}}
        await client.patch(path, patch, fieldManager=INSTALL_NAME)
    else:
        await client.delete(path, as_read)
