"""What an overlay or its own patch gives a Job from the real TorchX, as its container sees it."""

import pytest
from kubernetes.client import ApiClient
from kubernetes.config import new_client_from_config
from torchx import specs
from torchx.schedulers.kubernetes_scheduler import KubernetesScheduler, app_to_resource
from torchx.specs.overlays import set_overlay

import podoverlay
from tests.node.images import RAY
from tests.node.node import NAME
from tests.node.workloads import inside
from tests.support.api import eventually
from tests.support.builders import HOST_ACCESS, INLINE_PATCHES, overlay, y
from tests.support.clusters import team_login
from tests.support.commands import podoverlay as command

pytestmark = [pytest.mark.node, pytest.mark.usefixtures("operator")]

# The server has its /health only once that file is on the host.
PATCH = y("""
  template: {spec: {terminationGracePeriodSeconds: 1, volumes: [
    {name: models, hostPath: {path: /var/lib/models, type: DirectoryOrCreate}},
    {name: dshm, emptyDir: {medium: Memory, sizeLimit: 768Mi}}]}},
  mainContainer: {
    volumeMounts: [{name: models, mountPath: /models}],
    resources: {limits: {memory: 1Gi}},
    readinessProbe: {httpGet: {path: /models/health, port: 8000}, periodSeconds: 1}}
""")


def launch(api, name):
    """Gives its one pod, once that runs."""
    size, server = specs.Resource(cpu=0, gpu=0, memMB=256), ["-m", "http.server", "-d", "/"]
    role = specs.Role("server", image=RAY, entrypoint="python", args=server, resource=size)
    made = app_to_resource(specs.AppDef(name, [role]), queue="default", service_account=None)
    job = api.create(ApiClient().sanitize_for_serialization(made))
    pod = y(f"apiVersion: v1, kind: Pod, metadata: {{name: {job['metadata']['name']}-server-0-0}}")
    eventually(lambda: api.get(pod)["status"]["phase"] == "Running")
    return pod


def shared_memory(api, pod):
    return int(inside(api, pod["metadata"]["name"], "df --output=size -B1 /dev/shm | tail -1"))


def is_ready(api, pod):
    return api.get(pod)["status"]["containerStatuses"][0]["ready"]


def test_a_probe_gates_readiness_beside_a_host_path_and_a_larger_dev_shm(api, cluster):
    plain = launch(api, "plain")
    api.label_namespace(HOST_ACCESS)
    api.create(overlay(rollout="OnCreate", **PATCH))
    patched = launch(api, "patched")
    assert shared_memory(api, plain) < shared_memory(api, patched) == 768 * 2**20

    eventually(lambda: is_ready(api, plain))
    eventually(lambda: "Readiness probe failed: HTTP probe failed with statuscode: 404" in str(api.list("v1", "Event")))  # fmt: skip
    assert not is_ready(api, patched)
    cluster.run("sh", "-c", "echo from the host >/var/lib/models/health")
    eventually(lambda: is_ready(api, patched))
    assert inside(api, patched["metadata"]["name"], "cat /models/health") == "from the host"


def test_an_author_with_no_right_to_overlays_gets_a_probe_and_a_node_selector(
    api, cluster, tmp_path
):
    api.label_namespace(INLINE_PATCHES)
    login = team_login(api, cluster, tmp_path, "create,get,list:jobs.batch.volcano.sh")
    annotations = podoverlay.annotations(
        template={"spec": {"nodeSelector": {"pool": "serving"}, "terminationGracePeriodSeconds": 1}},
        main_container=y("readinessProbe: {httpGet: {path: /tmp/health, port: 8000}, periodSeconds: 1}"),
    )  # fmt: skip
    role = specs.Role(
        "server", image=RAY, entrypoint="python", args=["-m", "http.server", "-d", "/"],
        resource=specs.Resource(cpu=0, gpu=0, memMB=256),
    )  # fmt: skip
    set_overlay(role, "kubernetes", "V1Pod", {"metadata": {"annotations": annotations}})
    scheduler = KubernetesScheduler("author", client=new_client_from_config(str(login)))
    handle = scheduler.submit(specs.AppDef("own", [role]), {"queue": "default", "namespace": api.namespace})  # fmt: skip
    job = handle.partition(":")[2]
    pod = y(f"apiVersion: v1, kind: Pod, metadata: {{name: {job}-server-0-0}}")
    eventually(lambda: "node(s) didn't match Pod's node affinity/selector" in str(api.get(pod)["status"]))  # fmt: skip

    api.kubectl("label", "node", NAME, "pool=serving")
    try:
        eventually(lambda: "HTTP probe failed with statuscode: 404" in str(api.list("v1", "Event")))
        assert not is_ready(api, pod)
        inside(api, pod["metadata"]["name"], "touch /tmp/health")
        eventually(lambda: is_ready(api, pod))
    finally:
        api.kubectl("label", "node", NAME, "pool-")
    explained = command("explain", f"volcanojob/{job}", "-n", api.namespace, "--kubeconfig", login)
    assert 'spec.nodeSelector.pool = "serving"  (by (inline))' in explained.stdout
