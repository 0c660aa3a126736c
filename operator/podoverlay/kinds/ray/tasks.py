"""The Jobs that KubeRay makes for a workload. Those built here are for previews, and lack the
commands and variables that it writes into them."""

from podoverlay.kinds.ray.pod_rules import SUBMITTER_CONTAINER, asks_for_fault_tolerance
from podoverlay.kinds.workload import Workload
from podoverlay.names import KUEUE_QUEUE, RAY_SUBMITTER, REDIS_CLEANUP
from podoverlay.tree import Json, dig, labels_of

_CLEANUP_SIZE = {"cpu": "200m", "memory": "256Mi"}
_DROPPED_PROBES = ("livenessProbe", "readinessProbe")


def redis_cleanup_job(workload: Workload) -> Json | None:
    options = dig(workload.obj, *workload.kind.root, "gcsFaultToleranceOptions")
    tolerant = options is not None or asks_for_fault_tolerance(workload.annotations)
    head, main = _head(workload)
    if not main or not tolerant or dig(options, "backend") == "rocksdb":
        return None
    container = {key: value for key, value in main.items() if key not in _DROPPED_PROBES}
    container["resources"] = {"limits": _CLEANUP_SIZE, "requests": _CLEANUP_SIZE}
    pod = head | {"spec": head["spec"] | {"containers": [container], "restartPolicy": "Never"}}
    return _job(workload, "RayCluster", REDIS_CLEANUP, pod)


def submitter_job(workload: Workload) -> Json | None:
    spec = workload.obj.get("spec") or {}
    if spec.get("submissionMode") not in (None, "", "K8sJobMode"):
        return None
    container = SUBMITTER_CONTAINER | {"image": _head(workload)[1].get("image", "ray")}
    default = {"spec": {"containers": [container], "restartPolicy": "Never"}}
    return _job(workload, "RayJob", RAY_SUBMITTER, spec.get("submitterPodTemplate") or default)


def submitter_inherits(template: Json, ray_job: Json | None) -> tuple[str, ...]:
    """Returns the pod fields that a submitter takes from a top-level patch. It needs the head's
    pull secrets where KubeRay gives it the head's image."""
    if not ray_job:
        return ("tolerations",)
    is_default = not dig(ray_job, "spec", "submitterPodTemplate")
    if not is_default and KUEUE_QUEUE in labels_of(ray_job):
        # Kueue writes KubeRay's default out when it admits the RayJob.
        head = dig(ray_job, "spec", "rayClusterSpec", "headGroupSpec", "template")
        own, heads = (dig(it, "spec", "containers", 0, "image") for it in (template, head))
        is_default = own == heads
    return ("tolerations", "imagePullSecrets") if is_default else ("tolerations",)


def _head(workload: Workload) -> tuple[Json, Json]:
    """Returns the head's template and main container."""
    template = workload.targets["head"].value if "head" in workload.targets else {}
    return template, dig(template, "spec", "containers", 0) or {}


def _job(workload: Workload, owner_kind: str, mark: tuple[str, str], pod: Json) -> Json:
    labels, owner = dict([mark]), {"kind": owner_kind, "name": workload.name}
    pod = pod | {"metadata": (pod.get("metadata") or {}) | {"labels": labels_of(pod) | labels}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": workload.name, "labels": labels, "ownerReferences": [owner]},
        "spec": {"template": pod},
    }
