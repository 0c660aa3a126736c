"""Gives a TorchX job a probe and a node selector, and prints it. Needs `torchx`, and no cluster.

python examples/with_torchx.py | kubectl create -f -
"""

import yaml
from kubernetes.client import (
    V1Container,
    V1HTTPGetAction,
    V1PodSpec,
    V1PodTemplateSpec,
    V1Probe,
)
from torchx import specs
from torchx.schedulers.kubernetes_scheduler import app_to_resource

import podoverlay

gpu = specs.Resource(cpu=8, gpu=1, memMB=32768)
app = specs.AppDef(
    "rollout",
    [
        specs.Role("server", image="vllm:1", entrypoint="serve", num_replicas=2, resource=gpu),
        specs.Role("trainer", image="trainer:1", entrypoint="train", resource=gpu),
    ],
)
job = app_to_resource(app, queue="default", service_account=None)

health = V1Probe(http_get=V1HTTPGetAction(path="/health", port=8000))
serving = podoverlay.overlay(
    "serving",
    template=V1PodTemplateSpec(spec=V1PodSpec(containers=[], node_selector={"pool": "gpu"})),
    roles=[{"names": ["server"], "main_container": V1Container(name="", readiness_probe=health)}],
)

# The overlay lives only here, so the job gets no record that a cluster's operator would undo.
print(yaml.safe_dump_all(podoverlay.render([serving, job], record=False)), end="")
