"""Reads a workload's pods, and has one made anew. The operator and `refresh` share this."""

from podoverlay.engine.changes import read_changes
from podoverlay.engine.pods import Pod, PodsBehind, judge_pods
from podoverlay.kinds.workload import Workload
from podoverlay.kube.client import Client
from podoverlay.kube.resources import PODS
from podoverlay.names import CHANGED, INSTALL_NAME
from podoverlay.schema.node import PodSchema


async def find_pods_behind(
    client: Client, owner: Workload, namespace: str, schema: PodSchema
) -> PodsBehind:
    """Always from the API server, since a cache could show a pod that has started as Pending."""
    source, changes = owner.kind.pods, read_changes(owner.annotations.get(CHANGED))
    pods: list[Pod] = []
    if source and changes:
        selector = f"{source.owner_label}={owner.name}"
        async for page in client.pages(PODS, namespace, labelSelector=selector):
            pods += judge_pods(owner, changes, page["items"], schema)
    return PodsBehind.among(pods)


async def replace_pod(client: Client, owner: Workload, namespace: str, pod: Pod) -> None:
    """Raises Conflict if a pod that had not started has changed at all since it was read."""
    assert owner.kind.pods
    path = PODS.path(namespace, pod.name)
    as_read = {"uid": pod.uid} | ({} if pod.started else {"resourceVersion": pod.version})
    if annotation := owner.kind.pods.replace_annotation:
        patch = {"metadata": as_read | {"annotations": {annotation: "true"}}}
        await client.patch(path, patch, fieldManager=INSTALL_NAME)
    else:
        await client.delete(path, as_read)
