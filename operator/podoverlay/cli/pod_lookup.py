"""From pod/NAME, or a workload that another has made, to the workload that has the overlays."""

import contextlib
from functools import partial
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
from podoverlay.names import POD
from podoverlay.plan.lookup import reference_to, split_reference
from podoverlay.plan.sources import Sources
from podoverlay.tree import Json


class FoundPod(NamedTuple):
    """A pod, and the workloads that have to do with it."""

    obj: Json
    # What controls it, and a reference to the workload that has its overlays.
    owner: Workload
    reference: str


class NoWorkload(UserError):
    """The pod is from no workload of a served kind."""


def locate_pod(reference: str, sources: Sources) -> FoundPod:
    split_reference(reference)
    return with_client(sources, partial(_find_pod, reference, sources))


def serves_pods(sources: Sources) -> bool:
    async def find(client: Client) -> bool:
        namespace = sources.namespace or client.login.credentials.namespace
        return bool((await find_install(client, namespace)).kinds.get(POD))

    return with_client(sources, find)


async def _find_pod(reference: str, sources: Sources, client: Client) -> FoundPod:
    namespace = sources.namespace or client.login.credentials.namespace
    kinds = (await find_install(client, namespace)).kinds
    if not (pod := await client.find(PODS.path(namespace, reference.partition("/")[2]))):
        raise UserError(f"there is no {reference} in namespace {namespace}")
    (_, made_by), _, name = owner = owner_of(pod)
    if not name or made_by == POD:
        raise NoWorkload(f"{reference} belongs to no workload")
    if not (kind := kinds.get(kinds.name_of(owner.api))):
        cause = "a kind that is not enabled; see `kubectl get workloadkinds`"
        raise NoWorkload(f"{reference} belongs to the {made_by} {name}, of {cause}")
    if not (obj := await client.find(kind.resource.path(namespace, name))):
        raise NoWorkload(f"{reference} belongs to the {made_by} {name}, which is gone")
    top = await topmost(client, controller := workload_of(kind, obj), kinds, past_tasks=False)
    return FoundPod(pod, controller, reference_to(top))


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
