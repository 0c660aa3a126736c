"""The pods that real controllers make carry computed values, and no controller disturbs them."""

import pytest
import yaml

from tests.controllers.pods import HEADS, WORKERS, gpu_access, running
from tests.support.api import eventually
from tests.support.builders import ROOT, computed, main_of, overlay, pod_of, ray_cluster, y

pytestmark = pytest.mark.controllers


def apply_examples(api, *names):
    manifests = [
        overlay(
            name, **yaml.safe_load((ROOT / "examples" / name / "overlay.yaml").read_text())["spec"]
        )
        for name in names
    ]
    return [api.create(each) for each in manifests]


def test_a_ray_cluster_that_kuberay_respells_keeps_its_values(api):
    overlays = apply_examples(api, "image-mirror", "omp-threads", "secrets-first")
    overlays.append(api.create(computed("mainContainer: {env: [{name: SEEN, value: $(variables.x)}]}", "seen", x="'%s'.format([[container.resources, container.ports]])")))  # fmt: skip
    # Fault tolerance has KubeRay add a finalizer, and so rewrite the templates through its structs.
    workload = ray_cluster(gcsFaultToleranceOptions={"redisAddress": "redis:6379"})
    for group in (workload["spec"]["headGroupSpec"], *workload["spec"]["workerGroupSpecs"]):
        group["template"]["spec"]["containers"][0] |= y("resources: {limits: {cpu: 2000m, memory: 1024Mi}, requests: {}}, ports: [{containerPort: 1}]")  # fmt: skip
    pod_of(workload)["initContainers"] = [{"name": "download", "image": "busybox"}]
    created = api.create(workload)
    running(api, HEADS)
    [worker] = running(api, WORKERS)
    inits = worker["spec"]["initContainers"]
    assert [it["name"] for it in inits] == ["fetch-secrets", "download", "wait-gcs-ready"]
    assert [it["image"] for it in inits[1:]] == [f"mirror.example.com/library/{it}" for it in ("busybox:latest", "app:1")]  # fmt: skip
    assert {"name": "OMP_NUM_THREADS", "value": "2"} in worker["spec"]["containers"][0]["env"]
    eventually(lambda: api.get(created)["metadata"]["finalizers"])
    for each in overlays:
        assert api.settled(each, applied=1)["workloads"] == []
    assert main_of(api.get(created))["env"] == main_of(created)["env"]


def test_volcano_takes_computed_sizes_and_runs_the_job(api):
    api.create(gpu_access())
    [patch] = apply_examples(api, "gpu-network")
    # The stand-in nodes have no EFA devices, so only the shared memory is left to compute.
    api.patch(patch, {"spec": {"mainContainer": {"resources": None}}})
    job = yaml.safe_load((ROOT / "examples/gpu-network/workload.yaml").read_text())
    del job["metadata"]["namespace"]
    main_of(job)["resources"]["limits"] = {"nvidia.com/gpu": 1, "memory": "4096Mi"}
    api.create(job)
    pods = running(api, "volcano.sh/job-name", 2)
    sizes = [it["emptyDir"]["sizeLimit"] for pod in pods for it in pod["spec"]["volumes"] if it["name"] == "shm"]  # fmt: skip
    assert sizes == ["2Gi"]
    assert api.settled(patch, applied=1)["workloads"] == []
