"""Gives a TorchX job a probe, a node selector and a toleration, and prints it. Needs `torchx`.

The job carries its own patch, so its author needs no right to overlays. The namespace needs the
label podoverlay.dev/inline-patches=enabled.

python examples/with_torchx.py | kubectl create -f -
"""

import yaml
from kubernetes.client import ApiClient, V1Container, V1HTTPGetAction, V1Probe
from torchx import specs
from torchx.schedulers.kubernetes_scheduler import app_to_resource
from torchx.specs.overlays import set_overlay

import podoverlay

health = V1Probe(http_get=V1HTTPGetAction(path="/health", port=8000))
on_gpus = {"key": "nvidia.com/gpu", "operator": "Exists"}
annotations = podoverlay.annotations(
    template={"spec": {"nodeSelector": {"pool": "gpu"}, "tolerations": [on_gpus]}},
    main_container=V1Container(name="", readiness_probe=health),
)

gpu = specs.Resource(cpu=8, gpu=1, memMB=32768)
server = specs.Role("server", image="vllm:1", entrypoint="serve", num_replicas=2, resource=gpu)
set_overlay(server, "kubernetes", "V1Pod", {"metadata": {"annotations": annotations}})
cpu = specs.Resource(cpu=1, gpu=0, memMB=2048)
client = specs.Role("client", image="client:1", entrypoint="ask", resource=cpu)

app = specs.AppDef("rollout", [server, client])
job = app_to_resource(app, queue="default", service_account=None)
print(yaml.safe_dump(ApiClient().sanitize_for_serialization(job)), end="")
