"""From pod/NAME, or a workload that another has made, to the workload that has the overlays."""

import contextlib
from typing import NamedTuple

from podoverlay.cli.cluster_kinds import find_install
from podoverlay.cli.connection import with_client
from podoverlay.errors import UserError
from podoverlay.kinds.pods import owner_of
from podoverlay.kinds.registry import KindRegistry, workload_of
from podoverlay.kinds.workload import Workload
from podoverlay.kube.client import Client
from podoverlay.kube.errors import NotAllowed
from podoverlay.kube.resources import PODS
from podoverlay.plan.lookup import reference_to, split_reference
from podoverlay.plan.sources import Sources
from podoverlay.tree import Json


class FoundPod(NamedTuple):
    """A pod, and the workload that controls it."""

    obj: Json
    owner: Workload


def locate_pod(reference: str, sources: Sources) -> tuple[str, FoundPod]:
    """Returns a reference to the workload that has a pod's overlays, and the pod."""

    async def find(client: Client) -> tuple[str, FoundPod]:
        namespace = sources.namespace or client.login.credentials.namespace
        kinds = (await find_install(client, namespace)).kinds
        pod = await _find_pod(client, reference, namespace, kinds)
        return reference_to(await topmost(client, pod.owner, kinds, past_tasks=False)), pod

    split_reference(reference)
    return with_client(sources, find)


async def _find_pod(
    client: Client, reference: str, namespace: str, kinds: KindRegistry
) -> FoundPod:
    if not (pod := await client.find(PODS.path(namespace, reference.partition("/")[2]))):
        raise UserError(f"there is no {reference} in namespace {namespace}")
    (_, made_by), _, name = owner = owner_of(pod)
    if not name:
        raise UserError(f"{reference} has no controller, so no overlay reaches it")
    if not (kind := kinds.get(kinds.name_of(owner.api))):
        cause = "a kind that is not on; see `kubectl get workloadkinds`"
        raise UserError(f"{reference} belongs to the {made_by} {name}, of {cause}")
    if not (obj := await client.find(kind.resource.path(namespace, name))):
        raise UserError(f"{reference} belongs to the {made_by} {name}, which is gone")
    return FoundPod(pod, workload_of(kind, obj))


async def topmost(
    client: Client, workload: Workload, kinds: KindRegistry, past_tasks: bool
) -> Workload:
    """Returns the workload that made this one, and so on up. A task's Job has its own overlays."""
    seen = {workload.metadata["uid"]}
    while above := workload.maker or (past_tasks and workload.selected_through):
        kind, obj = kinds[above["kind"]], None
        with contextlib.suppress(NotAllowed):
            obj = await client.find(
                kind.resource.path(workload.metadata["namespace"], above["name"])
            )
        if not obj or obj["metadata"]["uid"] in seen:
            break
        seen.add(obj["metadata"]["uid"])
        workload = workload_of(kind, obj)
    return workload
