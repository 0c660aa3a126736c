"""What KubeRay's controller and Kueue's webhook refuse in the fields beside Ray's templates."""

from collections.abc import Iterator

from podoverlay.kinds.workload import Workload
from podoverlay.names import KUEUE_QUEUE
from podoverlay.schema.validity.checks import Fault
from podoverlay.tree import Json, dig

_ELASTIC = "kueue.x-k8s.io/elastic-job"
_QUEUE_LABEL = ("metadata", "labels", KUEUE_QUEUE)
_RESOURCE_PARAMS = ("num-cpus", "num-gpus", "memory", "resources")
_LEAST = {
    **dict.fromkeys(("ttlSecondsAfterFinished", "backoffLimit"), 0),
    **dict.fromkeys(("activeDeadlineSeconds", "preRunningDeadlineSeconds"), 1),
}


def cluster_faults(workload: Workload) -> Iterator[Fault]:
    scales = dig(workload.obj, *workload.kind.root, "enableInTreeAutoscaling")
    if scales and workload.queued and workload.annotations.get(_ELASTIC) != "true":
        yield Fault(_QUEUE_LABEL, f"Kueue refuses a cluster that autoscales, without {_ELASTIC}")


def job_faults(workload: Workload) -> Iterator[Fault]:
    spec = workload.obj.get("spec") or {}
    numbers = {key: spec[key] for key in _LEAST if isinstance(spec.get(key), int)}
    for key, number in numbers.items():
        if number < _LEAST[key]:
            yield Fault(("spec", key), f"must be at least {_LEAST[key]}")
    if not spec.get("shutdownAfterJobFinishes"):
        needs = "needs shutdownAfterJobFinishes: true"
        if numbers.get("ttlSecondsAfterFinished"):
            yield Fault(("spec", "ttlSecondsAfterFinished"), f"for this, KubeRay {needs}")
        if workload.queued:
            yield Fault(_QUEUE_LABEL, f"to be queued, a RayJob {needs}")
        elif spec.get("suspend"):
            yield Fault(("spec",), f"to be suspended, a RayJob {needs}")
    elif dig(spec, "deletionStrategy", "deletionRules"):
        yield Fault(("spec", "shutdownAfterJobFinishes"), "KubeRay refuses it beside deletionRules")
    borrows = spec.get("clusterSelector")
    if borrows and workload.queued:
        yield Fault(_QUEUE_LABEL, "a RayJob with a clusterSelector can't be suspended")
    if numbers.get("backoffLimit") and (borrows or spec.get("submissionMode") == "InteractiveMode"):
        yield Fault(("spec", "backoffLimit"), "KubeRay can't retry this kind of RayJob")
    if spec.get("submissionMode") == "SidecarMode":
        for key in filter(spec.get, ("clusterSelector", "submitterConfig", "submitterPodTemplate")):
            yield Fault(("spec", "submissionMode"), f"KubeRay refuses SidecarMode beside {key}")


def group_faults(group: Json, cluster: Json) -> Iterator[Fault]:
    params = group.get("rayStartParams") or {}
    for key in filter(params.get, _RESOURCE_PARAMS) if group.get("resources") else ():
        yield Fault(("rayStartParams", key), "KubeRay refuses this beside the group's `resources`")
    refused = ["labels", "redis-username"]
    if cluster.get("gcsFaultToleranceOptions") is not None:
        refused.append("redis-password")
    for key in filter(params.get, refused):
        yield Fault(("rayStartParams", key), "KubeRay refuses this, and has a field for it")
