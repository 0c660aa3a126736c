"""The workloads, and the change that every contender makes to them."""

from itertools import count

from benchmarks import policies
from benchmarks.policies import GROUPS
from benchmarks.rules import gpu_workers
from podoverlay.tree import Json
from tests.support.builders import as_workload

# One for all benchmarks, so that none sends a contender a template that it has seen.
NUMBERS = count(1)
# More than one trial sends requests, so that it has none twice.
TEAMS = 2000


def overlay(name: str, selector: Json | None = None, pool: str = "gpu") -> Json:
    [manifest] = policies.overlays([gpu_workers(pool)._replace(name=name)])
    manifest["spec"]["selector"] = selector or {}
    return manifest


def ray_cluster(number: int, labels: Json | None = None) -> Json:
    """Its groups all differ, from each other and from those of any other number."""

    def template(size: int) -> Json:
        resources = {"cpu": str(size + 1), "memory": f"{4 * size + 4}Gi"}
        container = {
            "name": "ray",
            "image": "rayproject/ray:2.52.0",
            "env": [{"name": "RUN", "value": str(number)}],
            "resources": {"requests": resources, "limits": resources},
            "volumeMounts": [{"name": "logs", "mountPath": "/tmp/ray"}],
        }
        return {"spec": {"containers": [container], "volumes": [{"name": "logs", "emptyDir": {}}]}}

    groups = [
        {
            "groupName": f"group-{n}",
            "replicas": 1,
            "rayStartParams": {},
            "template": template(n + 1),
        }
        for n in range(GROUPS)
    ]
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayCluster",
        "metadata": {"name": f"cluster-{number}", "labels": labels or {"team": "rl"}},
        "spec": {
            "headGroupSpec": {"rayStartParams": {}, "template": template(0)},
            "workerGroupSpecs": groups,
        },
    }


def unlike_any(obj: Json, number: int) -> Json:
    """Gives each template a variable that no earlier request has had, so that podoverlay can reuse
    no merge and no answer."""
    workload = as_workload(obj)
    for template in workload.templates() if workload else [obj]:
        template["spec"]["containers"][0]["env"].append({"name": f"ONLY_IN_{number}", "value": "1"})
    return obj


def pod(number: int) -> Json:
    """A worker of that cluster, as a Spark driver would make it."""
    template = ray_cluster(number)["spec"]["workerGroupSpecs"][0]["template"]
    driver = {"apiVersion": "v1", "kind": "Pod", "name": "driver", "uid": "1", "controller": True}
    metadata = {"name": f"pod-{number}", "labels": {"spark-role": "worker"}}
    head = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | {"ownerReferences": [driver]}}
    return head | template


def unseen_cluster(number: int) -> Json:
    """The label, the image and each group's CPUs are new too, as expressions read those."""
    return cluster_of(number, team=number % TEAMS, tag=number, size=number)


def fleet_cluster(number: int) -> Json:
    """What expressions read recurs: there are 23 teams, 11 images and 7 sets of sizes."""
    return cluster_of(number, team=number % 23, tag=number % 11, size=number % 7)


def cluster_of(number: int, team: int, tag: int, size: int) -> Json:
    cluster = ray_cluster(number, {"team": f"t{team}"})
    for position, group in enumerate(cluster["spec"]["workerGroupSpecs"]):
        container = group["template"]["spec"]["containers"][0]
        container["image"] += f"-{tag}"
        limits = container["resources"]["limits"]
        limits["cpu"] = str(2 + GROUPS * size + position)
        if position:
            limits["nvidia.com/gpu"] = str(2**position)
    return cluster


def node(team: int) -> Json:
    """Each team has a node that fits all sizes, so that no request earns a warning."""
    sizes = {"cpu": "1M", "memory": "1Ti", "pods": "250"}
    sizes |= dict.fromkeys(("nvidia.com/gpu", "vpc.amazonaws.com/efa"), "32")
    metadata = {"name": f"team-{team}", "labels": {"team": f"t{team}"}}
    return {"metadata": metadata, "status": {"capacity": sizes, "allocatable": sizes}}
