import pytest

from tests.controllers.pods import (
    forced,
    gpu_access,
    level_in,
    needing_a_gpu,
    pool_under,
    running,
)
from tests.support.api import Refusal, eventually
from tests.support.builders import (
    applied,
    audit,
    env,
    one_task,
    overlay,
    pinned_to_cpus,
    template,
    volcano_job,
    with_http_port,
    y,
)
from tests.support.clusters import team_login
from tests.support.commands import podoverlay

pytestmark = pytest.mark.controllers

PODS = "volcano.sh/job-name"


def test_a_job_runs_and_its_gang_counts_the_sidecar(api):
    api.create(gpu_access())
    sidecar = y("name: logs, image: l, resources: {requests: {cpu: 2}}")
    api.create(env(template={"spec": {"containers": [sidecar]}}))
    stored = api.create(needing_a_gpu(one_task()))
    [pod] = running(api, PODS)
    assert (pool_under(pod), level_in(pod)) == ("gpu", "1")
    eventually(lambda: api.get(stored)["status"]["state"]["phase"] == "Running")
    [group] = api.list("scheduling.volcano.sh/v1beta1", "PodGroup")
    assert group["spec"]["minResources"]["cpu"] == "2"


def test_a_job_that_volcano_keeps_as_it_is_can_still_be_scaled(api):
    api.apply(env(value="1"))
    stored = api.create(one_task())
    running(api, PODS)
    [entry] = api.settled(api.apply(env(value="2", rollout="Always")), held=1)["workloads"]
    assert entry["reason"] == "Immutable"
    api.patch(stored, [{"op": "replace", "path": "/spec/tasks/0/replicas", "value": 2}])
    assert [level_in(pod) for pod in running(api, PODS, 2)] == ["1", "1"]


def test_a_default_yields_to_what_volcano_hands_down(api):
    api.kubectl("create", "priorityclass", api.namespace, "--value=5")
    pod = y("priorityClassName: low, volumes: [{name: keys, emptyDir: {}}]")
    mounts = y("volumeMounts: [{name: keys, mountPath: /root/.ssh}], workingDir: /srv")
    api.create(overlay(mode="Default", template={"spec": pod}, mainContainer=mounts))
    api.create(one_task(priorityClassName=api.namespace, plugins={"ssh": []}))
    spec = running(api, PODS)[0]["spec"]
    assert (spec["priority"], spec["containers"][0]["workingDir"]) == (5, "/srv")
    assert "keys" not in [mount["name"] for mount in spec["containers"][0]["volumeMounts"]]


SIDECAR = "name: s, image: s, restartPolicy: Always"
VOLCANO_REFUSES = {
    "part of a CPU": (pinned_to_cpus(), "mainContainer: {resources: {limits: {cpu: 1.5}}}"),
    "a variable's name": (one_task(), "mainContainer: {env: [{name: 1ST, value: x}]}"),
    "a search domain": (one_task(), "template: {spec: {dnsConfig: {searches: [_a.example.com]}}}"),
    "an image with no policy": (one_task(), "template: {spec: {volumes: [{name: m, image: {reference: a/b}}]}}"),
    "no sleep": (one_task(), "mainContainer: {lifecycle: {preStop: {sleep: {seconds: 0}}}}"),
    "a resized sidecar": (one_task(), f"template: {{spec: {{initContainers: [{{{SIDECAR}, resizePolicy: [{{resourceName: cpu, restartPolicy: NotRequired}}]}}]}}}}"),
}  # fmt: skip


@pytest.mark.parametrize("fault", VOLCANO_REFUSES)
def test_what_is_left_out_volcano_would_have_refused(api, fault):
    workload, patch = VOLCANO_REFUSES[fault][0], overlay(**y(VOLCANO_REFUSES[fault][1]))
    with pytest.raises(Refusal, match=r"validatejob\.volcano\.sh"):
        api.try_out(forced(workload, patch))
    api.create(patch)
    assert applied(api.try_out(workload)) == []


@pytest.mark.parametrize("plugin", ["pytorch", "mpi"])
def test_on_the_hosts_network_a_plugin_leaves_room_only_for_a_sidecar(api, plugin):
    workload = volcano_job(tasks={"master": template(hostNetwork=True), "worker": template()})
    workload["spec"]["plugins"] = {plugin: []}
    regular = overlay("regular", template={"spec": y("containers: [{name: logs, image: l}]")})
    api.create(forced(workload, regular) | {"metadata": {"name": "forced"}})
    eventually(lambda: "Duplicate value" in str(api.list("v1", "Event")))
    api.create(regular)
    api.create(overlay("sidecar", template={"spec": y(f"initContainers: [{{{SIDECAR}}}]")}))
    assert applied(api.create(workload)) == ["sidecar"]
    running(api, f"{PODS}=train", 2)


def test_a_job_that_lacks_a_required_overlay_is_scaled_and_a_new_one_is_refused(api):
    stored = api.create(with_http_port(one_task()))
    running(api, PODS)
    api.settled(api.create(audit()), skipped=1)
    [task] = api.get(stored)["spec"]["tasks"]
    api.patch(stored, {"spec": {"tasks": [task | {"replicas": 2}]}})
    running(api, PODS, count=2)
    with pytest.raises(Refusal, match="overlay audit is required"):
        api.create(with_http_port(volcano_job("another")))


@pytest.mark.parametrize("resource", ["jobs.batch.volcano.sh", "rayclusters.ray.io"])
def test_presets_are_listed_beside_the_real_webhooks(api, cluster, tmp_path, resource):
    api.create(env("debug", optIn=True, description="More logs"))
    login = team_login(api, cluster, tmp_path, f"create:{resource}")
    done = podoverlay("presets", "-n", api.namespace, KUBECONFIG=str(login))
    assert "More logs" in done.stdout and "warning" not in done.stderr
