"""What the real scheduler makes of patched templates."""

import pytest
import yaml

from podoverlay.sandbox.sandbox import sandbox_nodes
from tests.support.api import eventually
from tests.support.builders import (
    GPU_TOLERATION,
    ROOT,
    main_of,
    overlay,
    owned_by,
    pod_of,
    pool_of,
    ray_cluster,
    ray_job,
    submitter,
)

EXAMPLE = ROOT / "examples" / "gc-pod-spec"
POOLS = {node["metadata"]["name"]: node["metadata"]["labels"]["pool"] for node in sandbox_nodes()}


def fate(api, selector):
    """The pool that the pod is bound to, or the scheduler's reason for leaving it."""

    def check():
        for pod in api.list("v1", "Pod", labelSelector=selector):
            return (
                POOLS.get(pod["spec"].get("nodeName")) or pod["status"]["conditions"][0]["reason"]
            )
        return None

    return eventually(check)


def gc_job(number, name):
    job = list(yaml.safe_load_all((EXAMPLE / "workload.yaml").read_text()))[number]
    job["metadata"] = {"name": name, "labels": job["metadata"]["labels"]}
    return job


def gc_overlay(**selector):
    return overlay(
        selector=selector, **yaml.safe_load((EXAMPLE / "overlay.yaml").read_text())["spec"]
    )


@pytest.mark.parametrize("number", [0, 1], ids=["determined", "kuberay"])
def test_a_gc_job_runs_only_with_the_overlay(api, number):
    api.create(gc_job(number, "before"))
    api.create(gc_overlay())
    api.create(gc_job(number, "after"))
    assert (fate(api, "job-name=before"), fate(api, "job-name=after")) == ("Unschedulable", "cpu")


def test_redis_cleanup_is_selected_through_a_rayjob_that_is_gone(api):
    api.create(gc_overlay(kinds=["RayJob"], names=["nightly"], matchLabels={"team": "rl"}))
    parent = api.create(ray_job("nightly"))
    cluster = owned_by(ray_cluster("nightly-abcde", {"team": "rl"}), parent)
    cluster["metadata"]["finalizers"] = ["ray.io/gcs-ft-redis-cleanup-finalizer"]
    cluster = api.create(cluster)
    api.delete(parent)
    api.delete(cluster)
    api.create(owned_by(gc_job(1, "cleanup"), cluster))
    assert fate(api, "job-name=cleanup") == "cpu"


def test_a_submitter_is_selected_through_its_rayjob(api):
    patch = {"tasks": ["submitter"], "template": {"spec": {"nodeSelector": {"pool": "cpu"}}}}
    api.create(overlay(selector={"matchLabels": {"team": "rl"}}, auxiliary=[patch]))
    ours, theirs = api.create(ray_job("ours", {"team": "rl"})), api.create(ray_job("theirs"))
    assert [pool_of(api.try_out(submitter(job))) for job in (ours, theirs)] == ["cpu", None]


def test_only_a_patched_worker_reaches_a_tainted_gpu_node(api):
    cluster = ray_cluster()
    main_of(cluster)["resources"] = {"limits": {"nvidia.com/gpu": 1}}
    api.create(
        overlay(
            roles=[
                {
                    "withResources": ["*/gpu"],
                    "template": {"spec": {"tolerations": [GPU_TOLERATION]}},
                }
            ]
        )
    )
    eventually(lambda: api.list("v1", "ServiceAccount"))
    for name, source in (("plain", cluster), ("patched", api.create(cluster))):
        metadata = {"name": name, "labels": {"from": name}}
        api.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_of(source)}
        )
    assert (fate(api, "from=plain"), fate(api, "from=patched")) == ("Unschedulable", "gpu")
