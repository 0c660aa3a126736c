import pytest

from tests.controllers.pods import (
    HEADS,
    WORKERS,
    forced,
    gpu_access,
    level_in,
    needing_a_gpu,
    pool_under,
    running,
    succeed,
    uids,
)
from tests.support.api import Refusal, eventually
from tests.support.builders import (
    applied,
    audit,
    env,
    main_of,
    meaning,
    overlay,
    ray_cluster,
    ray_job,
    ray_service,
    with_http_port,
    y,
)

pytestmark = pytest.mark.controllers

ON_CPUS = y("template: {spec: {nodeSelector: {pool: cpu}}}")


def test_a_raycluster_runs_follows_an_edit_and_is_restored(api):
    api.create(gpu_access())
    api.apply(env(value="1"))
    authored = needing_a_gpu()
    api.create(authored)
    first = running(api, WORKERS)
    assert (pool_under(first[0]), level_in(first[0])) == ("gpu", "1")
    eventually(lambda: api.get(authored)["status"]["state"] == "ready")

    api.settled(api.apply(env(value="2")), applied=1)
    assert uids(running(api, WORKERS)) == uids(first)
    api.delete(first[0])
    assert level_in(running(api, WORKERS, other_than=first)[0]) == "2"

    api.delete(env())
    api.delete(gpu_access())
    eventually(lambda: meaning(api.get(authored)) == meaning(authored))


def test_a_cluster_that_loses_its_head_gets_one_whatever_was_applied(api):
    api.create(ray_cluster())
    head = running(api, HEADS)
    with pytest.raises(Refusal, match=r"volumes\[0\].name"):
        api.create(overlay(**y("template: {spec: {volumes: [{name: model_cache, emptyDir: {}}]}}")))
    api.settled(api.create(overlay("no-dns", template={"spec": {"dnsPolicy": "None"}})), skipped=1)
    api.settled(api.create(env()), applied=1)
    api.delete(head[0])
    assert level_in(running(api, HEADS, other_than=head)[0]) == "1"


def test_the_autoscaler_is_patched_and_mounts_what_kuberay_adds(api):
    patch = y("env: [{name: LEVEL, value: a}], volumeMounts: [{name: shared-mem, mountPath: /s}]")
    logs = y(
        "names: [head], mainContainer: {volumeMounts: [{name: ray-logs, mountPath: /tmp/ray}]}"
    )
    api.create(overlay(roles=[logs], auxiliary=[{"tasks": ["autoscaler"], "mainContainer": patch}]))
    api.create(ray_cluster(enableInTreeAutoscaling=True))
    autoscaler = running(api, HEADS)[0]["spec"]["containers"][1]
    assert patch["env"][0] in autoscaler["env"]
    assert patch["volumeMounts"][0] in autoscaler["volumeMounts"]


def test_a_rayjob_and_its_submitter_run(api):
    api.create(gpu_access())
    api.create(env(auxiliary=[{"tasks": ["submitter"], **ON_CPUS}]))
    job = api.create(needing_a_gpu(ray_job(entrypoint="python train.py")))
    [worker], [submitter] = running(api, WORKERS), running(api, "job-name=train")
    assert (pool_under(worker), level_in(worker)) == ("gpu", "1")
    assert (submitter["spec"]["nodeSelector"], level_in(submitter)) == ({"pool": "cpu"}, None)
    [child] = api.list("ray.io/v1", "RayCluster")
    assert meaning(child) == meaning(api.get(job))
    [entry] = api.settled(api.apply(env(value="2"), force="true"), matched=1, held=1)["workloads"]
    assert entry["reason"] == "Started"


def test_a_rayservice_gets_no_second_cluster_unless_the_overlay_says_always(api):
    api.apply(env(value="1"))
    service = ray_service()
    service["spec"]["serveConfigV2"] = "applications: [{name: app, import_path: 'app:app'}]"
    api.create(service)
    api.kubectl("wait", "--for=condition=Ready", "--timeout=60s", "rayservice/serve")
    first = running(api, WORKERS)
    assert level_in(first[0]) == "1"
    [entry] = api.settled(api.apply(env(value="2")), held=1)["workloads"]
    assert entry["reason"] == "WouldRestart"
    assert uids(running(api, WORKERS)) == uids(first)
    api.settled(api.apply(env(value="2", rollout="Always")), applied=1)
    eventually(lambda: "2" in map(level_in, api.list("v1", "Pod", labelSelector=WORKERS)), 60)


def test_redis_cleanup_leaves_the_heads_placement_behind_and_ends_the_deletion(api):
    api.create(gpu_access())
    api.create(overlay(auxiliary=[{"tasks": ["gc"], "strategy": "Reset", **ON_CPUS}]))
    cluster = ray_cluster(workers={}, gcsFaultToleranceOptions={"redisAddress": "redis:6379"})
    cluster["spec"]["headGroupSpec"]["template"]["spec"]["nodeSelector"] = {"pool": "gpu"}
    api.create(needing_a_gpu(cluster))
    assert pool_under(running(api, HEADS)[0]) == "gpu"
    api.delete(cluster)
    [cleanup] = running(api, "ray.io/node-type=redis-cleanup")
    assert pool_under(cleanup) == "cpu"
    succeed(api, cleanup)
    eventually(lambda: not api.list("ray.io/v1", "RayCluster"))


def variable(name):
    return f"mainContainer: {{env: [{{name: {name}, value: '1'}}]}}"


def with_a_port():
    cluster = ray_cluster(workers={})
    main_of(cluster)["ports"] = [{"name": "gcs-server", "containerPort": 6379}]
    return cluster


SCALED = {"enableInTreeAutoscaling": True}
STOPS_KUBERAY = {
    "its init container": (ray_cluster(), "template: {spec: {initContainers: [{name: wait-gcs-ready, image: a}]}}"),
    "its autoscaler": (ray_cluster(**SCALED), "template: {spec: {containers: [{name: autoscaler, image: a}]}}"),
    "logs that it won't add": (ray_cluster(), "mainContainer: {volumeMounts: [{name: ray-logs, mountPath: /l}]}"),
    "the metrics port": (with_a_port(), "mainContainer: {ports: [{name: http, containerPort: 8080}]}"),
    "a number twice": (with_a_port(), "mainContainer: {ports: [{name: udp, containerPort: 6379, protocol: UDP}]}"),
    "a policy with no class": (ray_cluster(), "template: {spec: {preemptionPolicy: Never}}"),
    "REDIS_USERNAME": (ray_cluster(), variable("REDIS_USERNAME")),
    "Redis with no fault tolerance": (ray_cluster(), variable("RAY_REDIS_ADDRESS")),
    "v2 with no autoscaler": (ray_cluster(), variable("RAY_enable_autoscaler_v2")),
    "restarts under v2": (ray_cluster(**SCALED, autoscalerOptions={"version": "v2"}), "template: {spec: {restartPolicy: Always}}"),
}  # fmt: skip


@pytest.mark.parametrize("fault", STOPS_KUBERAY)
def test_what_is_left_out_would_have_stopped_kuberay(api, fault):
    cluster, patch = STOPS_KUBERAY[fault][0], overlay(**y(STOPS_KUBERAY[fault][1]))
    api.create(forced(cluster, patch) | {"metadata": {"name": "forced"}})
    complaints = "type=Warning,involvedObject.name=forced,reportingComponent=raycluster-controller"
    eventually(lambda: api.list("v1", "Event", fieldSelector=complaints))
    api.create(patch)
    assert applied(api.create(cluster)) == []
    eventually(lambda: api.get(cluster)["status"]["state"] == "ready")


@pytest.mark.parametrize("build", [ray_job, ray_service])
def test_a_cluster_that_kuberay_made_is_known_as_its_parents(api, build):
    selector = {"matchLabels": {"kubernetes.io/metadata.name": api.namespace}}
    must = api.create(env(api.namespace, cluster=True, namespaceSelector=selector))
    workload = build()
    if build is ray_job:
        workload["spec"]["entrypoint"] = "true"
    api.create(workload)
    running(api, WORKERS)
    api.settled(must, matched=1, applied=1)
    api.delete(must)


def test_a_rayjob_that_lacks_a_required_overlay_still_gets_its_cluster(api):
    job = api.create(with_http_port(ray_job(entrypoint="python train.py", suspend=True, shutdownAfterJobFinishes=True)))  # fmt: skip
    api.settled(api.create(audit()), skipped=1)
    api.patch(job, {"spec": {"suspend": False}})
    running(api, WORKERS)
    running(api, "job-name=train")
    api.delete(job)
    eventually(lambda: not api.list("ray.io/v1", "RayJob"))
