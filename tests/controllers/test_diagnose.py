"""Jobs that are stuck in different ways. Each overlay that `diagnose` proposes gets its job running."""

import pytest

from tests.controllers.kueue import queued
from tests.controllers.pods import HEADS, WORKERS, needing_a_gpu, pool_under, running, unschedulable
from tests.controllers.test_stuck_jobs import assert_it_runs_as_the_same_job, exempted, stuck_gang
from tests.support.api import eventually
from tests.support.builders import (
    main_of,
    one_task,
    pod_of,
    pool,
    ray_cluster,
    ray_job,
    ray_service,
    template,
    y,
)
from tests.support.commands import apply_the_fix, diagnosed, on_cluster, printed_command
from tests.support.surroundings import existing, named, node, setting

pytestmark = pytest.mark.controllers

GPU = "resources: {limits: {nvidia.com/gpu: 1}}"
TASKS = "batch.kubernetes.io/job-name"
AFFINITY = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: Exists}]}]}}}"
# The worker's pod and container, the cause and its words, and the choice to make.
STUCK = {
    "taint": ("", GPU, "Taint", "does not tolerate the taint nvidia.com/gpu=present:NoSchedule on gpu-1, gpu-2", None),
    "label value": ("nodeSelector: {pool: cpuu}", "", "NodeLabels", 'no node has the label pool=cpuu (did you mean "cpu"?)', None),
    "label key": ("nodeSelector: {pol: cpu}", "", "NodeLabels", 'did you mean the key "pool"?', None),
    "two pools": ("nodeSelector: {pool: old}", "", "NodeLabels", "pool=old (there are cpu, gpu)", "pool=gpu"),
    "affinity": (AFFINITY, "", "NodeLabels", "no node has labels for the affinity `rack Exists`", None),
    "wrong pool": ("nodeSelector: {pool: cpu}", GPU, "Size", "no node with the label pool=cpu has any", None),
    "size": ("", "resources: {limits: {memory: 1Ti}}", "Size", "it asks for 1Ti memory, and the largest node has 512Gi", "384Gi"),
    "priority": ("priorityClassName: urgnt", "", "Missing", "there is no PriorityClass urgnt", None),
    "runtime": ("runtimeClassName: gvisor", "", "Missing", "there is no RuntimeClass gvisor", "no RuntimeClass"),
    "account": ("serviceAccountName: trainr", "", "Missing", 'ServiceAccount trainr (did you mean "trainer"?)', None),
    "claim": ("volumes: [{name: v, persistentVolumeClaim: {claimName: dta}}]", "", "Missing", "there is no PersistentVolumeClaim dta", "data"),
}  # fmt: skip


def cluster_with(pod="", main=""):
    cluster = ray_cluster(workers={"small": template(**y(pod))})
    main_of(cluster).update(y(main))
    return cluster


@pytest.fixture
def furnished(api):
    size = y("accessModes: [ReadWriteMany], storageClassName: ''")
    volume = named("PersistentVolume", api.namespace) | {"spec": size | y("capacity: {storage: 1Gi}, hostPath: {path: /data}")}  # fmt: skip
    api.kubectl("create", objects=[volume])
    api.create(named("PersistentVolumeClaim", "data") | {"spec": size | y("resources: {requests: {storage: 1Gi}}")})  # fmt: skip
    with existing(api, named("PriorityClass", "urgent"), named("ServiceAccount", "trainer")):
        yield


@pytest.mark.usefixtures("furnished")
@pytest.mark.parametrize(("pod", "main", "cause", "words", "choice"), STUCK.values(), ids=STUCK)
def test_a_raycluster_runs_with_the_overlay(api, pod, main, cause, words, choice):
    api.create(cluster_with(pod, main))
    head = running(api, HEADS)
    [finding] = diagnosed(api, "raycluster/train", cause)["findings"]
    assert words in finding["message"]
    assert (finding["roles"], finding["setBy"]) == (["worker/small"], ["author"])
    apply_the_fix(api, "raycluster/train", choice)
    [worker] = running(api, WORKERS)
    assert running(api, HEADS) == head
    diagnosed(api, "raycluster/train")
    assert "has the present template" in on_cluster(api, "explain", f"pod/{worker['metadata']['name']}").stdout  # fmt: skip


def test_a_rayjob_and_its_submitter_run_with_one_overlay(api):
    manifest = needing_a_gpu(ray_job(entrypoint="true"))
    manifest["spec"]["submitterPodTemplate"] = template(restartPolicy="Never", nodeSelector={"pool": "cpuu"})  # fmt: skip
    api.create(manifest)
    [pod] = unschedulable(api, WORKERS)
    running(api, HEADS)
    report = diagnosed(api, f"pod/{pod['metadata']['name']}", "Taint", "NodeLabels")
    assert (report["kind"], report["findings"][1]["roles"]) == ("RayJob", ["submitter"])
    apply_the_fix(api, "rayjob/train")
    running(api, TASKS)


def test_a_rayservice_whose_head_is_stuck_serves_with_the_overlay(api):
    service = needing_a_gpu(ray_service(workers={}))
    service["spec"]["serveConfigV2"] = "applications: [{name: app, import_path: 'app:app'}]"
    api.create(service)
    old = unschedulable(api, HEADS)
    assert diagnosed(api, "rayservice/serve", "Taint")["findings"][0]["roles"] == ["head"]
    apply_the_fix(api, "rayservice/serve")
    running(api, HEADS, other_than=old)
    api.kubectl("wait", "--for=condition=Ready", "--timeout=60s", "rayservice/serve")


def test_a_submitter_that_is_stuck_already_runs_with_the_overlay_and_refresh(api):
    stuck = template(restartPolicy="Never", nodeSelector={"pool": "gpu"})
    api.create(ray_job(entrypoint="true", submitterPodTemplate=stuck))
    old = unschedulable(api, TASKS)
    diagnosed(api, "rayjob/train", "Taint")
    apply_the_fix(api, "rayjob/train")
    assert pool_under(running(api, TASKS, other_than=old)[0]) == "gpu"


def test_a_clean_up_task_whose_pool_has_gone_runs_with_the_overlay_and_refresh(api):
    head, tolerant = template(nodeSelector={"pool": "cpus"}), y("redisAddress: 'redis:6379'")
    with existing(api, node("cpus")):
        cluster = api.create(ray_cluster(head=head, workers={}, gcsFaultToleranceOptions=tolerant))
        running(api, HEADS)
    api.delete(cluster)
    old = unschedulable(api, TASKS)
    assert diagnosed(api, "raycluster/train", "NodeLabels")["findings"][0]["roles"] == ["gc"]
    apply_the_fix(api, "raycluster/train")
    running(api, TASKS, other_than=old)


def test_a_gang_runs_as_the_same_job(api):
    job, before = stuck_gang(api)
    report = diagnosed(api, "vcjob/train", "Gang", "Taint")
    assert "exempts podoverlay" in report["steps"][0]
    with exempted(api, printed_command(on_cluster(api, "doctor", expect=None).stdout)):
        eventually(lambda: not diagnosed(api, "vcjob/train", "Gang", "Taint")["steps"])
        apply_the_fix(api, "vcjob/train")
        assert_it_runs_as_the_same_job(api, job, before)


def assert_no_cure(api, reference, cause, words):
    [finding] = eventually(lambda: [it for it in diagnosed(api, reference, cause)["findings"] if words in it["message"]])  # fmt: skip
    assert on_cluster(api, "diagnose", reference, "--fix", expect=1).stdout == ""
    return finding


def test_an_overlay_that_is_to_blame_gets_no_second_one(api):
    api.create(pool("gpuu"))
    api.create(ray_cluster())
    finding = assert_no_cure(api, "raycluster/train", "NodeLabels", "pool=gpuu")
    assert (finding["setBy"], finding["field"]) == (["patch"], "spec.nodeSelector.pool")


def test_a_full_cluster_is_nobodys_fault(api):
    manifest = api.create(setting("nodeSelector: {pool: cpu}"))
    cluster = cluster_with(main="resources: {requests: {cpu: 40}}")
    cluster["spec"]["workerGroupSpecs"][0]["replicas"] = 3
    api.create(cluster)
    assert_no_cure(api, "raycluster/train", "Capacity", "too little cpu is free")
    api.settled(manifest, failingPods=0)


def test_a_resource_quota_is_named(api):
    api.create(named("ResourceQuota", "few") | {"spec": {"hard": {"pods": 1}}})
    eventually(lambda: api.list("v1", "ResourceQuota")[0]["status"]["used"])
    api.create(ray_cluster())
    assert_no_cure(api, "raycluster/train", "Quota", "exceeded quota: few")


@pytest.mark.usefixtures("queue")
def test_kueues_queue_is_named_and_blames_no_overlay_for_a_taint_that_a_flavor_may_tolerate(api):
    manifest = api.create(pool("gpu"))
    cluster = queued()
    main_of(cluster)["resources"] = {"requests": {"cpu": 9}}
    api.create(cluster)
    assert "can't start" not in api.warnings
    assert_no_cure(api, "raycluster/train", "Queue", "it waits in Kueue's queue research: couldn't assign flavors")  # fmt: skip
    api.settled(manifest, applied=1, failingPods=0)

    cluster["metadata"] = {"name": "lost", "labels": {"kueue.x-k8s.io/queue-name": "reserch"}}
    api.create(cluster)
    assert_no_cure(api, "raycluster/lost", "Queue", 'does not exist (did you mean "research"?)')


def test_volcanos_queue_is_named(api):
    small = y(
        "apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, spec: {capability: {cpu: 1}}"
    )
    small = api.create(small | {"metadata": {"name": api.namespace}})
    job = one_task(main="resources: {requests: {cpu: 2}}", queue=api.namespace, schedulerName="volcano")  # fmt: skip
    eventually(lambda: api.create(job))
    assert_no_cure(api, "vcjob/train", "Queue", "queue resource quota insufficient")
    assert "nodeSelector" not in pod_of(api.get(job))


def test_pods_that_kuberay_cannot_create_degrade_their_overlay_and_come_with_the_class(api):
    manifest = api.create(setting("priorityClassName: later"))
    api.create(ray_cluster())
    assert diagnosed(api, "raycluster/train", "Missing")["findings"][0]["setBy"] == ["patch"]
    api.kubectl("wait", "pto/patch", "--for=condition=Degraded", "--timeout=150s")
    with existing(api, named("PriorityClass", "later")):
        api.settled(manifest, failingPods=0)
        # KubeRay has backed off for minutes by now, and any change wakes it.
        api.kubectl("annotate", "raycluster/train", "woken=yes")
        running(api, "ray.io/cluster", 2)
