"""Stand-ins for the kubelet, and for KubeRay's and Volcano's pods and webhook. No container
runs."""

import asyncio
import contextlib
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from podoverlay.install.volcano_exemption import exemption
from podoverlay.kinds.hooks import whole_number
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.lineage import controller_of
from podoverlay.kinds.registry import workload_of
from podoverlay.kinds.workload import Workload
from podoverlay.kube.client import Client
from podoverlay.kube.credentials import load_credentials
from podoverlay.kube.errors import ApiError
from podoverlay.kube.resources import PODS, POLICIES, POLICY_BINDINGS
from podoverlay.resource import Resource
from podoverlay.timestamps import timestamp
from podoverlay.tree import Json, annotations_of, dig, labels_of

STAND_IN_POLICY = "volcano-stand-in"


def volcano_stand_in(
    kind: Kind,
    exempt_account: str = "",
    name: str = STAND_IN_POLICY,
    message: str = "job updates may not change task templates",
) -> list[Json]:
    """Returns the policy and its binding."""
    rule = {"apiGroups": [kind.resource.group], "resources": [kind.resource.plural]}
    old, new = (f"{it}.spec.tasks.map(task, task.template)" for it in ("oldObject", "object"))
    policy = {
        "matchConstraints": {
            "resourceRules": [rule | {"apiVersions": ["*"], "operations": ["UPDATE"]}]
        },
        "matchConditions": [exemption(exempt_account)] if exempt_account else [],
        "validations": [
            {"expression": f"{old} == {new}", "reason": "Forbidden", "message": message}
        ],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        {"apiVersion": it.api_version, "kind": it.kind, "metadata": {"name": name}, "spec": spec}
        for it, spec in ((POLICIES, policy), (POLICY_BINDINGS, binding))
    ]


_PAUSE_SECONDS = 0.2
_MOST_REPLICAS = 100


@contextlib.contextmanager
def running_stand_ins(kubeconfig: Path, kinds: Iterable[Kind] = ()) -> Iterator[None]:
    """The kubelet, and a controller for each of these kinds that has pods of its own."""
    done, served = threading.Event(), [kind for kind in kinds if kind.pods]

    async def run() -> None:
        async with Client(partial(load_credentials, str(kubeconfig))) as client:
            while not done.is_set():
                with contextlib.suppress(ApiError):
                    await _one_round(client, served)
                await asyncio.sleep(_PAUSE_SECONDS)

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(asyncio.run, run())
        try:
            yield
        finally:
            done.set()
        running.result()


def pod_status(pod: Json, phase: str, state: Json) -> Json:
    ready = phase == "Running"
    containers = [
        {"name": it["name"], "image": it["image"], "ready": ready, "state": state}
        for it in pod["spec"]["containers"]
    ]
    conditions = [{"type": name, "status": str(ready)} for name in ("ContainersReady", "Ready")]
    return {
        "phase": phase,
        "podIP": "192.0.2.1",
        "conditions": conditions,
        "containerStatuses": containers,
    }


async def _one_round(client: Client, kinds: list[Kind]) -> None:
    pods = await _listed(client, PODS)
    marks = {kind.pods.replace_annotation for kind in kinds if kind.pods}
    for pod in pods:
        with contextlib.suppress(ApiError):  # it has just gone
            await _tend(client, pod, is_marked=not marks.isdisjoint(annotations_of(pod)))
    made = {(controller_of(pod).get("uid"), pod["metadata"].get("generateName")) for pod in pods}
    for kind in [it for it in kinds if await client.serves(it.resource)]:
        for workload in (workload_of(kind, obj) for obj in await _listed(client, kind.resource)):
            for pod in _pods_of(workload):
                if (workload.metadata["uid"], pod["metadata"]["generateName"]) not in made:
                    with contextlib.suppress(ApiError):  # as a real controller, it tries again
                        await client.create(PODS.path(workload.metadata["namespace"]), pod)


async def _listed(client: Client, resource: Resource) -> list[Json]:
    return [obj async for page in client.pages(resource) for obj in page["items"]]


async def _tend(client: Client, pod: Json, is_marked: bool) -> None:
    metadata = pod["metadata"]
    path = PODS.path(metadata["namespace"], metadata["name"])
    if "deletionTimestamp" in metadata or is_marked:
        await client.delete(path, {"uid": metadata["uid"]}, gracePeriodSeconds=0)
    elif pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
        status = pod_status(pod, "Running", {"running": {"startedAt": timestamp()}})
        await client.patch(f"{path}/status", {"status": status})


def _pods_of(workload: Workload) -> Iterator[Json]:
    kind, metadata = workload.kind, workload.metadata
    if not kind.pods or workload.suspended or "deletionTimestamp" in metadata:
        return
    owner = {"apiVersion": kind.resource.api_version, "kind": kind.resource.kind}
    owner |= {"name": workload.name, "uid": metadata["uid"]}
    for key, target in ((k, it) for k, it in workload.targets.items() if not it.task):
        replicas = whole_number(dig(workload.obj, *target.location[:-1]), "replicas")
        labels = labels_of(target.value) | _role_labels(kind, key)
        for number in range(min(replicas, _MOST_REPLICAS)):
            own = {
                "generateName": f"{workload.name}-{key.rpartition('/')[2]}-{number}-",
                "labels": labels | {kind.pods.owner_label: workload.name},
                "annotations": annotations_of(target.value),
                "ownerReferences": [{**owner, "controller": True}],
            }
            yield {"metadata": own, "spec": target.value.get("spec")}


def _role_labels(kind: Kind, key: str) -> dict[str, str]:
    if kind.name == "VolcanoJob":
        return {"volcano.sh/task-spec": key}
    node_type, _, group = key.partition("/")
    return {"ray.io/node-type": node_type, "ray.io/group": group or "headgroup"}
