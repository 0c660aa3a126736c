"""Gives a TorchX job a probe and a node selector, and prints it. Needs `torchx`.

The job carries its own patch, so its author needs no right to overlays. The namespace needs the
label podoverlay.dev/inline-patches=enabled.

python examples/with_torchx.py | kubectl create -f -
"""

import yaml
from kubernetes.client import ApiClient, V1Container, V1HTTPGetAction, V1Probe
from torchx import specs
from torchx.schedulers.kubernetes_scheduler import app_to_resource

import podoverlay

health = V1Probe(http_get=V1HTTPGetAction(path="/health", port=8000))
annotations = podoverlay.annotations(
    template={"spec": {"nodeSelector": {"pool": "gpu"}}},
    main_container=V1Container(name="", readiness_probe=health),
)

gpu = specs.Resource(cpu=8, gpu=1, memMB=32768)
server = specs.Role(
    "server",
    image="vllm:1",
    entrypoint="serve",
    num_replicas=2,
    resource=gpu,
    metadata={"kubernetes": {"metadata": {"annotations": annotations}}},
)
trainer = specs.Role("trainer", image="trainer:1", entrypoint="train", resource=gpu)

app = specs.AppDef("rollout", [server, trainer])
job = app_to_resource(app, queue="default", service_account=None)
print(yaml.safe_dump(ApiClient().sanitize_for_serialization(job)), end="")
