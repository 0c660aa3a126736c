"""Small objects for tests."""

import copy
from pathlib import Path

import yaml

from podoverlay.kinds.registry import builtin_kinds, offline_kinds
from podoverlay.schema.equality import canonical
from podoverlay.schema.node import bundled_schema

ROOT = Path(__file__).parents[2]
# Upstream CRDs and samples, where someone has put them beside the checkout.
UPSTREAM = ROOT.parent / "shared" / "upstream"

KINDS = builtin_kinds()
as_workload = offline_kinds().workload

RECORD, APPLIED, CHANGED, SKIP, USE, PATCH = (
    f"podoverlay.dev/{name}" for name in ("record", "applied", "changed", "skip", "use", "patch")
)
INLINE_PATCHES = {"podoverlay.dev/inline-patches": "enabled"}
HOST_ACCESS = {"podoverlay.dev/host-access": "allowed"}
BATCH_JOBS = {"podoverlay.dev/batch-jobs": "enabled"}
QUEUE = {"kueue.x-k8s.io/queue-name": "research"}
GPU_TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}


def y(text):
    """Flow-style YAML keeps tables readable."""
    return yaml.safe_load("{" + text + "}")


def overlay(name="patch", cluster=False, namespace=None, **spec):
    kind = "ClusterPodTemplateOverlay" if cluster else "PodTemplateOverlay"
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {
        "apiVersion": "podoverlay.dev/v1alpha1",
        "kind": kind,
        "metadata": metadata,
        "spec": spec,
    }


def pool(value="gpu", name="patch", **spec):
    """The simplest overlay: one node selector."""
    return overlay(name, template={"spec": {"nodeSelector": {"pool": value}}}, **spec)


def env(name="patch", variable="LEVEL", value="1", **spec):
    return overlay(name, mainContainer={"env": [{"name": variable, "value": value}]}, **spec)


def pod_label(value, **spec):
    """Kueue takes no new copy of a workload for this."""
    return overlay(template={"metadata": {"labels": {"stage": value}}}, **spec)


def template(name="main", labels=None, **spec):
    metadata = {"metadata": {"labels": labels}} if labels else {}
    return metadata | {
        "spec": {"containers": [{"name": name, "image": "app:1"}], **copy.deepcopy(spec)}
    }


def _object(api_version, kind, name, spec, labels=None, annotations=None):
    given = {"name": name, "labels": labels, "annotations": annotations}
    metadata = {key: copy.copy(value) for key, value in given.items() if value}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def ray_spec(head=None, workers=None, **spec):
    groups = {"small": template()} if workers is None else workers
    return {
        "headGroupSpec": {"template": head or template()},
        "workerGroupSpecs": [
            {"groupName": name, "replicas": 1, "template": pod} for name, pod in groups.items()
        ],
        **spec,
    }


def ray_cluster(name="train", labels=None, annotations=None, **spec):
    return _object("ray.io/v1", "RayCluster", name, ray_spec(**spec), labels, annotations)


def ray_job(name="train", labels=None, cluster=None, **spec):
    return _object(
        "ray.io/v1", "RayJob", name, {"rayClusterSpec": cluster or ray_spec(), **spec}, labels
    )


def ray_service(name="serve", labels=None, **cluster):
    return _object(
        "ray.io/v1", "RayService", name, {"rayClusterConfig": ray_spec(**cluster)}, labels
    )


def volcano_job(name="train", tasks=None, labels=None, annotations=None):
    pods = tasks or {"trainer": template()}
    spec = {"tasks": [{"name": task, "replicas": 1, "template": pod} for task, pod in pods.items()]}
    return _object("batch.volcano.sh/v1alpha1", "Job", name, spec, labels, annotations)


def one_task(pod="", main="", **spec):
    """A Volcano Job with these fields, as flow YAML, in its pod and its main container."""
    job = volcano_job(tasks={"trainer": template(**y(pod))})
    main_of(job).update(y(main))
    job["spec"] |= spec
    return job


def with_http_port(obj, number=80):
    """`audit` would break it."""
    main_of(obj)["ports"] = [{"name": "http", "containerPort": number}]
    return obj


def audit(name="audit", required=True, **spec):
    port = {"ports": [{"name": "http", "containerPort": 8081}]}
    return overlay(name, required=required, mainContainer=port, **spec)


def pinned_to_cpus():
    job = one_task(main="resources: {limits: {cpu: 2}}")
    job["spec"]["tasks"][0]["topologyPolicy"] = "restricted"
    return job


def batch_job(name="step", labels=None, owner=None, pod=None):
    pod = copy.deepcopy(pod or template())
    pod["spec"].setdefault("restartPolicy", "Never")
    job = _object("batch/v1", "Job", name, {"template": pod}, labels)
    return owned_by(job, owner) if owner else job


def redis_cleanup(cluster=None, pod=None):
    return batch_job("cleanup", {"ray.io/node-type": "redis-cleanup"}, cluster, pod)


def checkpoint_gc(pod=None, name="gc"):
    return batch_job(name, {"determined.ai/task_type": "CHECKPOINT_GC"}, pod=pod)


def submitter(job=None):
    return batch_job("submit", {"ray.io/originated-from-crd": "RayJob"}, job)


def owned_by(obj, owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {"name": owner["metadata"]["name"], "uid": owner["metadata"].get("uid", "u-1")}
    obj["metadata"]["ownerReferences"] = [reference | {"controller": True}]
    return obj


def torchx_job(replicas, name="rollout"):
    """Shaped as TorchX makes it: one task for each replica, named like its container."""
    tasks = {}
    for number in range(replicas):
        labels = {
            "torchx.pytorch.org/role-name": "server",
            "torchx.pytorch.org/replica-id": str(number),
            "torchx.pytorch.org/app-name": name,
            "app.kubernetes.io/managed-by": "torchx.pytorch.org",
        }
        size = {"cpu": "8000m", "memory": "32768M", "nvidia.com/gpu": "1"}
        volumes = [{"name": "dshm", "emptyDir": {"medium": "Memory"}}]
        pod = template(
            f"server-{number}", labels, restartPolicy="Never", nodeSelector={}, volumes=volumes
        )
        pod["spec"]["containers"][0] |= {
            "command": ["python", "-m", "vllm.entrypoints.openai.api_server"],
            "env": [{"name": "TORCHX_RANK0_HOST", "value": "localhost"}],
            "ports": [{"name": "http", "containerPort": 8000}],
            "resources": {"limits": size, "requests": dict(size)},
            "securityContext": {},
            "volumeMounts": [{"name": "dshm", "mountPath": "/dev/shm"}],
        }
        tasks[f"server-{number}"] = pod
    return volcano_job(name, tasks)


def first_release():
    """By case: an overlay, a workload as its author wrote it, and as commit 23ef6c5 stored it."""
    return yaml.safe_load((ROOT / "tests/fixtures/first-release.yaml").read_text())


def first_release_cluster():
    """Overlays and workloads of every kind as commit 23ef6c5 stored them, and what it offered."""
    return yaml.safe_load((ROOT / "tests/fixtures/first-release-cluster.yaml").read_text())


def pods(obj):
    """Each role's pod spec, by role. Changing one changes the object."""
    roles = as_workload(obj).targets
    return {key: role.value["spec"] for key, role in roles.items() if key != "autoscaler"}


def meaning(obj):
    """Each role's template, with the spelling that servers and controllers may change evened out."""
    roles = as_workload(obj).targets
    return {key: canonical(role.value, role.node(bundled_schema())) for key, role in roles.items()}


def pod_of(obj):
    """The last role's: a Ray workload's worker, or a Job's only one."""
    return list(pods(obj).values())[-1]


def main_of(obj):
    return pod_of(obj)["containers"][0]


def pool_of(obj):
    return (pod_of(obj).get("nodeSelector") or {}).get("pool")


def stage_of(obj):
    """What `pod_label` sets."""
    return [it for it in as_workload(obj).targets.values() if not it.task][-1].pod_labels.get(
        "stage"
    )


def applied(obj):
    names = obj["metadata"].get("annotations", {}).get(APPLIED)
    return names.split(",") if names else []


def edited(obj, change):
    obj = fresh(obj)
    change(obj)
    return obj


def fresh(value):
    """A deep copy in which no two places share an object, as after a trip over the network."""
    if isinstance(value, dict):
        return {key: fresh(item) for key, item in value.items()}
    return [fresh(item) for item in value] if isinstance(value, list) else value


def places(value):
    """Every parent and key in a tree."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def computed(text, name="patch", cluster=False, **variables):
    """An overlay from flow YAML, with these variables."""
    listed = [{"name": key, "expression": value} for key, value in variables.items()]
    return overlay(name, cluster, **({"variables": listed} if listed else {}), **y(text))


def annotate(holder, key, text):
    """Sets or drops an annotation of a workload or a template, and gives that back."""
    metadata = holder.setdefault("metadata", {})
    others = {k: it for k, it in metadata.pop("annotations", {}).items() if k != key}
    if annotations := others | ({} if text is None else {key: text}):
        metadata["annotations"] = annotations
    if not metadata:
        del holder["metadata"]
    return holder


def cluster_of(job):
    """As KubeRay makes it."""
    cluster = ray_cluster("child", annotations=job["metadata"].get("annotations"))
    return owned_by(cluster | {"spec": fresh(job["spec"]["rayClusterSpec"])}, job)


def release_9522dac():
    """Overlays, and workloads as their authors wrote them and as that commit stored them."""
    return yaml.safe_load((ROOT / "tests/fixtures/release-9522dac.yaml").read_text())
