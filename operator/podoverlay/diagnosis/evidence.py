"""Reads what bears on one workload's pods, as far as the caller's rights allow."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field

from podoverlay.kinds.pods import owner_of
from podoverlay.kinds.registry import KindRegistry, catalogue, workload_of
from podoverlay.kinds.workload import Workload
from podoverlay.kube.client import Client
from podoverlay.kube.errors import NotAllowed, NotFound
from podoverlay.kube.kueue import kueues_workloads
from podoverlay.kube.resources import EVENTS, PODS, SECRETS
from podoverlay.names import BATCH_JOB
from podoverlay.resource import Resource
from podoverlay.status.pods import is_gated
from podoverlay.status.waits import IMAGE, last_seen, wait_of
from podoverlay.tree import Json, annotations_of, dig

_VOLCANO = "scheduling.volcano.sh"
_POD_GROUPS = Resource(_VOLCANO, "v1beta1", "podgroups", "PodGroup")
_QUEUES = Resource(_VOLCANO, "v1beta1", "queues", "Queue")


@dataclass
class Evidence:
    """What could not be read is missing, and `unseen` names it."""

    workload: Workload
    # The workload, and the clusters, Jobs and the like that make pods for it.
    family: list[Workload]
    # Each with the one of those that it was made for.
    pods: list[tuple[Workload, Json]] = field(default_factory=list)
    # Oldest first.
    events: list[Json] = field(default_factory=list)
    kueue_workloads: list[Json] = field(default_factory=list)
    # None if they were not read.
    local_queues: list[str] | None = None
    pod_groups: list[Json] = field(default_factory=list)
    volcano_queues: dict[str, Json] | None = None
    pull_secrets: list[str] | None = None
    unseen: list[str] = field(default_factory=list)

    def events_on(self, objects: Iterable[Json]) -> list[Json]:
        uids = {it["metadata"]["uid"] for it in objects}
        return [it for it in self.events if dig(it, "involvedObject", "uid") in uids]


async def gather(client: Client, workload: Workload, kinds: KindRegistry) -> Evidence:
    return await _Reader(client, workload, kinds).read()


class _Reader:
    """Asks only for what may matter to this workload."""

    def __init__(self, client: Client, workload: Workload, kinds: KindRegistry) -> None:
        self._client, self._kinds = client, kinds
        self._namespace = workload.metadata["namespace"]
        self._found = Evidence(workload, [workload])

    async def read(self) -> Evidence:
        found, workload = self._found, self._found.workload
        await self._add_family()
        await self._add_pods()
        pods = [pod for _, pod in found.pods]
        found.events = sorted(await self._list(EVENTS) or (), key=last_seen)
        if workload.suspended_for_queue or any(map(is_gated, pods)):
            await self._add_kueues([workload.obj, *filter(is_gated, pods)])
        if any(it["status"]["phase"] == "Pending" for it in pods) or not pods:
            await self._add_volcanos(pods)
        if any((wait := wait_of(it)) and wait.reason == IMAGE for it in pods):
            listed = await self._list(
                SECRETS, True, fieldSelector="type=kubernetes.io/dockerconfigjson"
            )
            found.pull_secrets = _names(listed)
        return found

    async def _add_family(self) -> None:
        family, own = self._found.family, self._found.workload.kind
        kinds = [it for it in self._kinds if own.name in it.parent_kinds]
        if own.is_declared and own.name not in catalogue():
            kinds += (catalogue()[name] for name in ("Deployment", "StatefulSet"))
        for kind in (*kinds, self._kinds[BATCH_JOB]):
            owned = _owned_by([it.obj for it in family], await self._list(kind.resource) or ())
            family += (workload_of(kind, obj) for obj in owned)

    async def _add_pods(self) -> None:
        found = self._found
        owners = {
            ((it.kind.resource.group, it.kind.resource.kind), it.name): it for it in found.family
        }
        makers = [it for it in found.family if not it.kind.pods_through_child]
        selectors = [""]
        if all(it.kind.pod_label for it in makers):
            selectors = [f"{it.kind.pod_label}={it.name}" for it in makers]
        for selector in selectors:
            for pod in await self._list(PODS, labelSelector=selector) or ():
                api, _, name = owner_of(pod)
                owner = owners.get((api, name))
                if owner and "deletionTimestamp" not in pod["metadata"]:
                    found.pods.append((owner, pod))

    async def _add_kueues(self, waiting: list[Json]) -> None:
        if workloads := await kueues_workloads(self._client):
            self._found.kueue_workloads = _owned_by(waiting, await self._list(workloads) or ())
            queues = workloads._replace(plural="localqueues", kind="LocalQueue")
            self._found.local_queues = _names(await self._list(queues, True))

    async def _add_volcanos(self, pods: list[Json]) -> None:
        if not await self._client.serves(_POD_GROUPS):
            return
        found, listed = self._found, await self._list(_POD_GROUPS) or []
        named = {annotations_of(it).get("scheduling.k8s.io/group-name") for it in pods}
        owned = _owned_by([it.obj for it in found.family], listed)
        found.pod_groups = [it for it in listed if it in owned or it["metadata"]["name"] in named]
        if found.pod_groups and (queues := await self._list(_QUEUES)) is not None:
            found.volcano_queues = {it["metadata"]["name"]: it for it in queues}

    async def _list(
        self, resource: Resource, metadata_only: bool = False, **params: str
    ) -> list[Json] | None:
        namespace = "" if resource is _QUEUES else self._namespace
        try:
            with contextlib.suppress(NotFound):
                pages = self._client.pages(resource, namespace, metadata_only, **params)
                return [obj async for page in pages for obj in page["items"]]
        except NotAllowed:
            self._found.unseen.append(resource.crd_name.rstrip("."))
        return None


def _names(objects: list[Json] | None) -> list[str] | None:
    return None if objects is None else [it["metadata"]["name"] for it in objects]


def _owned_by(owners: Iterable[Json], objects: Iterable[Json]) -> list[Json]:
    uids = {it["metadata"]["uid"] for it in owners}
    return [
        obj
        for obj in objects
        if any(it["uid"] in uids for it in obj["metadata"].get("ownerReferences", ()))
    ]
