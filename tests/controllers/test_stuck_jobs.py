"""A job is stuck for want of a toleration, and one `kubectl apply` gets it running."""

import re
from contextlib import contextmanager

import pytest

from podoverlay.install.volcano_exemption import STOCK_CONFIGURATION
from tests.controllers.pods import (
    HEADS,
    WORKERS,
    gpu_access,
    needing_a_gpu,
    pool_under,
    running,
    uids,
    unschedulable,
)
from tests.support.api import Refusal, eventually
from tests.support.builders import (
    ROOT,
    meaning,
    pod_of,
    pool,
    ray_cluster,
    ray_job,
    template,
    volcano_job,
    y,
)
from tests.support.commands import in_a_shell, on_cluster, printed_command
from tests.support.pods import changes_of

pytestmark = pytest.mark.controllers

TASKS = "volcano.sh/job-name"
CONFIGURATION = y(
    "apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration"
)
CONFIGURATION["metadata"] = {"name": STOCK_CONFIGURATION}


def cure():
    manifest = gpu_access()
    manifest["spec"]["pendingPods"] = "Replace"
    return manifest


def test_a_raycluster_runs_and_its_head_is_untouched(api):
    cluster = needing_a_gpu()
    cluster["spec"]["workerGroupSpecs"][0]["replicas"] = 2
    api.create(cluster)
    head, stuck = running(api, HEADS), unschedulable(api, WORKERS, 2)
    api.kubectl("apply", objects=[cure()])
    assert {pool_under(pod) for pod in running(api, WORKERS, 2, other_than=stuck)} == {"gpu"}
    eventually(lambda: api.get(cluster)["status"]["state"] == "ready")
    eventually(lambda: not changes_of(api.get(cluster)))
    assert running(api, HEADS) == head
    assert api.settled(cure(), applied=1, stuckPods=0)["workloads"] == []


def test_an_overlay_right_behind_its_cluster_gets_it_running_too(api):
    api.kubectl("apply", objects=[needing_a_gpu(), cure()])
    assert pool_under(running(api, WORKERS)[0]) == "gpu"


def test_under_keep_the_pods_stay_until_refresh(api):
    api.create(needing_a_gpu())
    stuck = unschedulable(api, WORKERS)
    api.settled(api.create(gpu_access()), applied=1, stuckPods=1)
    assert uids(unschedulable(api, WORKERS)) == uids(stuck)
    on_cluster(api, "refresh", "raycluster/train", "--yes")
    running(api, WORKERS, other_than=stuck)
    api.settled(gpu_access(), stuckPods=0)


def test_deleting_the_overlay_that_was_the_cause_frees_the_pods(api):
    api.create(pool("nowhere", pendingPods="Replace"))
    cluster = api.create(ray_cluster())
    unschedulable(api, "ray.io/cluster", 2)
    api.delete(pool())
    eventually(lambda: api.get(cluster)["status"]["state"] == "ready")


@pytest.mark.parametrize("mode", ["K8sJobMode", "SidecarMode"])
def test_an_initializing_rayjob_runs(api, mode):
    job = api.create(needing_a_gpu(ray_job(entrypoint="python train.py", submissionMode=mode)))
    head, stuck = running(api, HEADS), unschedulable(api, WORKERS)
    assert api.get(job)["status"]["jobDeploymentStatus"] == "Initializing"
    api.kubectl("apply", objects=[cure()])
    assert pool_under(running(api, WORKERS, other_than=stuck)[0]) == "gpu"
    eventually(lambda: api.get(job)["status"]["jobDeploymentStatus"] == "Running")
    assert running(api, HEADS) == head
    api.settled(cure(), matched=1, applied=1, stuckPods=0)
    [child] = api.list("ray.io/v1", "RayCluster")
    assert meaning(child)["worker/small"] == meaning(api.get(job))["worker/small"]
    eventually(lambda: not changes_of(api.get(job)))


def stuck_gang(api):
    """Its master would fit, but waits for the workers. Evicting any pod would abort it."""
    job = needing_a_gpu(volcano_job(tasks={"master": template(), "worker": template()}))
    job["spec"]["tasks"][1]["replicas"] = 2
    job["spec"] |= y(
        "minAvailable: 3, schedulerName: volcano, policies: [{event: PodEvicted, action: AbortJob}]"
    )
    return api.create(job), unschedulable(api, TASKS, 3)


@contextmanager
def exempted(api, command):
    in_a_shell(api, command)
    try:
        yield
    finally:
        api.patch(CONFIGURATION, [{"op": "remove", "path": "/webhooks/0/matchConditions"}])


def assert_it_runs_as_the_same_job(api, job, before):
    pods = running(api, TASKS, 3)
    now = eventually(lambda: (it := api.get(job))["status"]["state"]["phase"] == "Running" and it)
    assert now["metadata"]["uid"] == job["metadata"]["uid"]
    assert not now["status"].get("retryCount")
    assert not now["status"].get("version")
    assert {it["status"] for it in now["status"]["conditions"]} == {"Pending", "Running"}
    assert "ExecuteAction" not in [event["reason"] for event in api.list("v1", "Event")]
    assert [pod["metadata"]["name"] for pod in pods if uids([pod]) & uids(before)] == [
        "train-master-0"
    ]


@pytest.mark.parametrize("way", ["--patch-file", "-p "])
def test_a_gang_runs_as_the_same_job_with_the_documented_exemption(api, way):
    lines = re.findall(r"^kubectl patch .*", (ROOT / "docs/workloads.md").read_text(), re.MULTILINE)
    [command] = [line for line in lines if f" {way}" in line]
    with exempted(api, command):
        job, before = stuck_gang(api)
        api.kubectl("apply", objects=[cure()])
        assert_it_runs_as_the_same_job(api, job, before)
        with pytest.raises(Refusal, match=r"validatejob\.volcano\.sh"):
            api.patch(
                job, [{"op": "add", "path": "/spec/tasks/0/template/spec/hostname", "value": "x"}]
            )


def test_without_the_exemption_all_name_it_and_the_job_runs_once_it_arrives(api):
    job, before = stuck_gang(api)
    assert "0 would change, 1 held" in on_cluster(api, "diff", "-f", "-", stdin=[cure()]).stderr
    api.kubectl("apply", objects=[cure()])
    [entry] = api.settled(cure(), held=1, stuckPods=0)["workloads"]
    assert (entry["reason"], STOCK_CONFIGURATION in entry["message"]) == ("Immutable", True)
    assert STOCK_CONFIGURATION in on_cluster(api, "status").stdout
    report = on_cluster(api, "doctor", expect=1).stdout
    assert uids(unschedulable(api, TASKS, 3)) == uids(before)
    assert "tolerations" not in pod_of(api.get(job))
    with exempted(api, printed_command(report)):
        assert_it_runs_as_the_same_job(api, job, before)


def test_a_timed_pending_policy_leaves_the_pod_to_its_owner_whose_delete_is_the_cure(api):
    job = needing_a_gpu(volcano_job())
    job["spec"]["policies"] = [y("event: PodPending, action: AbortJob, timeout: 10m")]
    job, stuck = api.create(job), unschedulable(api, TASKS)
    with exempted(api, printed_command(on_cluster(api, "doctor", expect=None).stdout)):
        api.kubectl("apply", objects=[cure()])
        eventually(lambda: "delete the pod yourself" in str(api.settled(cure(), stuckPods=1)))
    assert uids(unschedulable(api, TASKS)) == uids(stuck)
    api.kubectl("delete", "pod", stuck[0]["metadata"]["name"])
    running(api, TASKS, other_than=stuck)
