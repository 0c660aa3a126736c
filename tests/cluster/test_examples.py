"""Each example, applied with kubectl, does what its README says."""

import json

import pytest
import yaml
from kubernetes.client import ApiClient
from torchx import specs
from torchx.schedulers.kubernetes_scheduler import app_to_resource

from tests.support.api import Api
from tests.support.builders import (
    GPU_TOLERATION,
    ROOT,
    applied,
    main_of,
    overlay,
    pod_of,
    pods,
    pool_of,
)
from tests.support.commands import rendered
from tests.support.surroundings import beside_obstacles

EXAMPLES = ROOT / "examples"


def probes(job):
    assert ["livenessProbe" in pod["containers"][0] for pod in pods(job).values()] == [
        True,
        True,
        False,
    ]


def node_selector(job):
    assert all(pod["nodeSelector"] == {"pool": "gpu"} for pod in pods(job).values())


def placement(cluster):
    head, worker = pods(cluster).values()
    assert (head["nodeSelector"], head.get("tolerations")) == ({"pool": "cpu"}, None)
    assert (worker["nodeSelector"], worker["tolerations"]) == ({"pool": "gpu"}, [GPU_TOLERATION])
    assert head["schedulerName"] == worker["schedulerName"] == "kai-scheduler"


def volumes(*workloads):
    assert len(workloads) == 3
    for workload in workloads:
        mounts = {mount["mountPath"]: mount["name"] for mount in main_of(workload)["volumeMounts"]}
        assert (len(mounts), mounts["/dev/shm"], pod_of(workload)["hostIPC"]) == (
            4,
            "large-shm",
            True,
        )


def gc(determined, kuberay):
    assert pool_of(determined) == pool_of(kuberay) == "cpu"
    assert "h100" not in json.dumps([pod_of(determined), pod_of(kuberay)])


def defaults(cluster):
    assert (main_of(cluster)["resources"]["requests"], pool_of(cluster)) == (
        {"cpu": 12, "memory": "100Gi"},
        "gpu",
    )
    assert pods(cluster)["head"]["nodeSelector"] == {"pool": "cpu"}


def sidecar(job, submitter):
    assert [len(pod["containers"]) for pod in (*pods(job).values(), pod_of(submitter))] == [2, 2, 1]
    assert pod_of(job)["imagePullSecrets"] == pod_of(submitter)["imagePullSecrets"]
    assert (
        main_of(job)["env"]
        == main_of(submitter)["env"]
        == job["spec"]["rayClusterSpec"]["autoscalerOptions"]["env"]
    )


def tolerant_workers(cluster):
    assert [pod.get("tolerations") for pod in pods(cluster).values()] == [None, [GPU_TOLERATION]]


def team_cache(job):
    assert pod_of(job)["volumes"][0]["persistentVolumeClaim"] == {"claimName": "team-cache-models"}
    assert job["spec"]["tasks"][0]["template"]["metadata"]["labels"] == {"cost-centre": "cc-4711"}


def gpu_network(job):
    assert main_of(job)["resources"]["limits"]["vpc.amazonaws.com/efa"] == 32
    assert pod_of(job)["volumes"][0]["emptyDir"]["sizeLimit"] == "32768Mi"
    assert "volumes" not in pods(job)["launcher"]


def mirrored(job):
    assert [it["image"] for it in (*pod_of(job)["initContainers"], *pod_of(job)["containers"])] == [
        "mirror.example.com/library/busybox@sha256:" + "0123456789abcdef" * 4,
        "mirror.example.com/pytorch/pytorch:2.9.0",
        "registry.example.com/exporter:3",
        "auto",
    ]


def threads(job):
    assert [it["env"][0]["value"] for it in pod_of(job)["containers"]] == ["8", "1"]


def on_request(asks, plain):
    assert main_of(asks)["readinessProbe"]["httpGet"]["port"] == 8000
    assert [it["name"] for it in pod_of(asks)["initContainers"]] == ["logs"]
    assert not applied(plain)
    assert "initContainers" not in pod_of(plain)


def secrets_first(job):
    assert [it["name"] for it in pod_of(job)["initContainers"]] == ["fetch-secrets", "download"]


def queued(cluster):
    assert cluster["metadata"]["labels"] == {"kueue.x-k8s.io/queue-name": "research"}


def volcano_queues(plain, own):
    assert (plain["spec"]["queue"], own["spec"]["queue"]) == ("volcano-queue", "urgent")


def time_to_live(job, gc):
    assert (job["spec"]["ttlSecondsAfterFinished"], job["spec"]["shutdownAfterJobFinishes"]) == (3600, True)  # fmt: skip
    assert gc["spec"]["ttlSecondsAfterFinished"] == 600


def start_params(cluster):
    params = [it.get("rayStartParams") for it in cluster["spec"]["workerGroupSpecs"]]
    assert params == [None, {"block": "true", "object-store-memory": "20000000000"}]


CHECKS = {
    "kueue-queue": queued,
    "volcano-queue": volcano_queues,
    "time-to-live": time_to_live,
    "ray-start-params": start_params,
    "team-cache": team_cache,
    "gpu-network": gpu_network,
    "image-mirror": mirrored,
    "omp-threads": threads,
    "on-request": on_request,
    "secrets-first": secrets_first,
    "stuck-job": tolerant_workers,
    "torchx-probes": probes,
    "torchx-node-selector": node_selector,
    "codeflare-placement": placement,
    "volumes": volumes,
    "gc-pod-spec": gc,
    "cluster-defaults": defaults,
    "sidecar-and-proxy": sidecar,
}


@pytest.mark.parametrize(
    "example", sorted(path.parent.name for path in EXAMPLES.glob("*/overlay.yaml"))
)
def test_example(cluster, example):
    api = Api(cluster.kubeconfig, example)
    said = api.kubectl("apply", "-f", EXAMPLES / example).stderr
    assert not (beside_obstacles(said) if example == "gpu-network" else said)
    CHECKS[example](
        *map(api.get, yaml.safe_load_all((EXAMPLES / example / "workload.yaml").read_text()))
    )
    CHECKS[example](*rendered("-f", EXAMPLES / example)[1:])


def test_a_job_from_the_real_torchx_gets_probes_and_a_node_selector(api):
    resource = specs.Resource(cpu=2, gpu=1, memMB=4096)
    roles = [
        specs.Role(name, image="app:1", entrypoint="run", num_replicas=n, resource=resource)
        for name, n in (("server", 2), ("trainer", 1))
    ]
    job = app_to_resource(specs.AppDef("rollout", roles), queue="default", service_account=None)
    for example in ("torchx-probes", "torchx-node-selector"):
        api.create(
            overlay(
                example, **yaml.safe_load((EXAMPLES / example / "overlay.yaml").read_text())["spec"]
            )
        )
    stored = api.create(ApiClient().sanitize_for_serialization(job))
    probes(stored)
    node_selector(stored)
