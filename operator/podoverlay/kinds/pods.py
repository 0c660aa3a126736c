"""From a pod to the workload and the role that it was made for, for any kind."""

from collections.abc import Collection
from typing import NamedTuple

from podoverlay.kinds.lineage import api_kind_of, controller_of
from podoverlay.kinds.registry import KindRegistry, workload_of
from podoverlay.kinds.workload import Workload
from podoverlay.merge.target import POD_TEMPLATE, Target
from podoverlay.names import BATCH_JOB
from podoverlay.tree import Json, dig, labels_of

# Pods of these have a Job or a StatefulSet between them and the workload with the roles.
_ROLE_LABELS = ("jobset.sigs.k8s.io/replicatedjob-name", "training.kubeflow.org/job-role")
_LEADER_WORKER_SET = ("leaderworkerset.x-k8s.io", "LeaderWorkerSet")


class PodOwner(NamedTuple):
    """The object whose template a pod was made from. Its kind may be off."""

    api: tuple[str, str]
    namespace: str
    name: str


def owner_of(pod: Json) -> PodOwner:
    controller, labels = controller_of(pod), labels_of(pod)
    api, name = api_kind_of(controller), controller.get("name", "")
    if api == ("apps", "ReplicaSet") and (digest := labels.get("pod-template-hash")):
        api, name = ("apps", "Deployment"), name.removesuffix(f"-{digest}")
    elif group := labels.get("leaderworkerset.sigs.k8s.io/name"):
        api, name = _LEADER_WORKER_SET, group
    return PodOwner(api, pod["metadata"]["namespace"], name)


def role_hints(pod: Json, kinds: KindRegistry) -> tuple[str, ...]:
    """Returns what its labels call its role. For a kind with many roles and no known label, those
    are all their values."""
    labels, kind = labels_of(pod), kinds.kind_of(controller_of(pod))
    if index := labels.get("leaderworkerset.sigs.k8s.io/worker-index"):
        return ("leader" if index == "0" else "worker",)
    own = kind and workload_of(kind, {}).hooks.role_of_pod(labels)
    if known := next(filter(None, (own, *map(labels.get, _ROLE_LABELS))), ""):
        return (known,)
    return tuple(labels.values()) if kind and (kind.roles[1:] or kind.roles[0].is_list) else ()


def roles_of(workload: Workload) -> list[Target]:
    return [it for it in workload.targets.values() if it.shape is POD_TEMPLATE]


def role_among(workload: Workload, hints: Collection[str]) -> Target | None:
    """Returns a pod's role, or None if that can't be told."""
    if len(roles := roles_of(workload)) > 1:
        roles = [it for it in roles if it.key in hints or it.key.lower() in hints]
    return roles[0] if len(roles) == 1 else None


def pods_wanted(workload: Workload, role: Target) -> int:
    return workload.hooks.pod_count(dig(workload.obj, *role.location[:-1]))


def has_ended(workload: Workload) -> bool:
    """Returns whether it will make no more pods."""
    if workload.kind.name == BATCH_JOB:
        for condition in dig(workload.obj, "status", "conditions") or ():
            if condition["type"] in ("Complete", "Failed") and condition["status"] == "True":
                return True
    return workload.finished or "deletionTimestamp" in workload.metadata
