"""The workloads, and the change that every contender makes to them."""

from podoverlay.names import API_VERSION, NAMESPACED_KIND
from podoverlay.tree import Json

GROUPS = 4
TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
NODE_SELECTOR = {"pool": "gpu"}
VARIABLE = {"name": "NCCL_DEBUG", "value": "WARN"}
PROBE = {"httpGet": {"path": "/health", "port": 8000}, "periodSeconds": 10}


def overlay(name: str, selector: Json | None = None, pool: str = "gpu") -> Json:
    patch = {
        "names": ["worker", "server"],
        "template": {"spec": {"tolerations": [TOLERATION], "nodeSelector": {"pool": pool}}},
        "mainContainer": {"env": [VARIABLE], "livenessProbe": PROBE},
    }
    spec = {"selector": selector or {}, "roles": [patch]}
    return {
        "apiVersion": API_VERSION,
        "kind": NAMESPACED_KIND,
        "metadata": {"name": name},
        "spec": spec,
    }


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
