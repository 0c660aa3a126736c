"""The pods that the controllers make."""

from podoverlay.merge.patching import MatchedPatches, merge_target
from podoverlay.sandbox.stand_ins import pod_status
from podoverlay.schema.node import bundled_schema
from tests.support.api import eventually
from tests.support.builders import GPU_TOLERATION, as_workload, main_of, overlay, ray_cluster
from tests.support.steps import compiled

HEADS, WORKERS = "ray.io/node-type=head", "ray.io/node-type=worker"


def running(api, selector, count=1, other_than=()):
    """Waits until just this many pods run, and returns them."""
    gone = uids(other_than)

    def check():
        pods = api.list("v1", "Pod", labelSelector=selector)
        states = [(p["status"]["phase"], p["metadata"].get("deletionTimestamp")) for p in pods]
        assert states == [("Running", None)] * count, states
        assert not uids(pods) & gone
        return [pod | {"apiVersion": "v1", "kind": "Pod"} for pod in pods]

    return eventually(check, 60)


def succeed(api, pod):
    api.set_status(pod, **pod_status(pod, "Succeeded", {"terminated": {"exitCode": 0}}))


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def pool_under(pod):
    return pod["spec"]["nodeName"].partition("-")[0]


def level_in(pod):
    """What `builders.env` sets."""
    env = pod["spec"]["containers"][0].get("env", ())
    return next((entry["value"] for entry in env if entry["name"] == "LEVEL"), None)


def needing_a_gpu(workload=None):
    """Its last role can't be scheduled, as it does not tolerate the taint of the GPU nodes."""
    workload = workload or ray_cluster()
    main_of(workload)["resources"] = {"limits": {"nvidia.com/gpu": 1}}
    return workload


def gpu_access():
    tolerant = {"template": {"spec": {"tolerations": [GPU_TOLERATION]}}}
    return overlay("gpu-access", roles=[{"withResources": ["*/gpu"], **tolerant}])


def forced(workload, manifest):
    """The workload as it would be if the overlay were not left out."""
    version, base = compiled(manifest).version, as_workload(workload)
    reach = MatchedPatches(version, tuple(version.content.patches))
    roles = {key: role for key, role in base.targets.items() if key != "autoscaler"}
    merged = {
        key: merge_target(role, [reach], bundled_schema()).value for key, role in roles.items()
    }
    return base.with_targets(merged).obj


def unschedulable(api, selector, count=1):
    """Waits until a scheduler has given up on just this many pods, and returns them."""

    def check():
        pods = api.list("v1", "Pod", labelSelector=selector)
        assert [pod["status"]["conditions"][0]["status"] for pod in pods] == ["False"] * count
        assert {pod["status"]["phase"] for pod in pods} == {"Pending"}
        return pods

    return eventually(check, 60)
