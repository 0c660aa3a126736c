"""Manifests that others wrote get their overlays, and the pods carry them."""

import pytest
import yaml
from kubernetes.client import ApiClient
from torchx import specs
from torchx.schedulers.kubernetes_scheduler import app_to_resource

from tests.controllers.pods import HEADS, WORKERS, gpu_access, level_in, pool_under, running
from tests.support.api import eventually
from tests.support.builders import GPU_TOLERATION, ROOT, UPSTREAM, env, overlay

pytestmark = pytest.mark.controllers

SAMPLE = UPSTREAM / "samples/kuberay/ray-cluster.sample.yaml"


def example(name):
    spec = yaml.safe_load((ROOT / "examples" / name / "overlay.yaml").read_text())["spec"]
    return overlay(name, **spec)


@pytest.mark.skipif(not SAMPLE.exists(), reason="KubeRay's samples are not beside the checkout")
def test_kuberays_own_sample(api):
    on_gpus = {"nodeSelector": {"pool": "gpu"}, "tolerations": [GPU_TOLERATION]}
    api.create(env(roles=[{"names": ["worker"], "template": {"spec": on_gpus}}]))
    cluster = api.create(yaml.safe_load(SAMPLE.read_text()))
    pods = [*running(api, HEADS), *running(api, WORKERS)]
    assert [(pool_under(pod), level_in(pod)) for pod in pods] == [("cpu", "1"), ("gpu", "1")]
    eventually(lambda: api.get(cluster)["status"]["state"] == "ready")


def test_a_job_from_the_real_torchx(api):
    for each in (gpu_access(), example("torchx-probes")):
        api.create(each)
    size = specs.Resource(cpu=2, gpu=1, memMB=4096)
    roles = [
        specs.Role(name, image="app:1", entrypoint="run", num_replicas=count, resource=size)
        for name, count in (("server", 2), ("trainer", 1))
    ]
    made = app_to_resource(specs.AppDef("rollout", roles), queue="default", service_account=None)
    job = api.create(ApiClient().sanitize_for_serialization(made))
    pods = running(api, "volcano.sh/job-name", 3)
    assert {pool_under(pod) for pod in pods} == {"gpu"}
    assert ["livenessProbe" in pod["spec"]["containers"][0] for pod in pods] == [True, True, False]
    eventually(lambda: api.get(job)["status"]["state"]["phase"] == "Running")
