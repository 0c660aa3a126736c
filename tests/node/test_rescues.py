"""A job is stuck on a taint. An overlay with one toleration gets it to its end."""

import pytest

from tests.controllers.pods import unschedulable
from tests.node.workloads import TOLERATION, printed, reaches, real_ray, running
from tests.support.builders import overlay, ray_job, volcano_job
from tests.support.commands import on_cluster

pytestmark = [pytest.mark.node, pytest.mark.usefixtures("tainted")]

TOLERANT = {"template": {"spec": {"tolerations": [TOLERATION]}}}
CURE = overlay("tolerate", pendingPods="Replace", **TOLERANT)
SUBMITTER = "batch.kubernetes.io/job-name"
ENTRYPOINT = (
    'python -c "import ray, socket;'
    " task = ray.remote(lambda: f'{sum(range(101))} from {socket.gethostname()}');"
    " print('the sum is', ray.get(task.remote()))\""
)


def summing():
    return ray_job(cluster=real_ray(), entrypoint=ENTRYPOINT)


def assert_it_succeeds(api, job, record_property):
    done = reaches(api, job, lambda it: it["jobDeploymentStatus"] in ("Complete", "Failed"))
    assert (done["metadata"]["uid"], done["status"]["jobStatus"]) == (job["metadata"]["uid"], "SUCCEEDED")  # fmt: skip
    [line] = [it for it in printed(api, "job/train").splitlines() if it.startswith("the sum is")]
    assert line.startswith(f"the sum is 5050 from {done['status']['rayClusterName']}-small-worker")
    record_property("printed", line)
    assert api.settled(CURE, stuckPods=0)


def test_a_rayjob_succeeds_after_one_apply(api, record_property):
    job = api.create(summing())
    unschedulable(api, "ray.io/cluster", 2)
    api.kubectl("apply", objects=[CURE])
    assert_it_succeeds(api, job, record_property)


def test_a_rayjob_whose_submitter_is_stuck_succeeds_after_refresh(api, record_property):
    manifest = summing()
    for group in (cluster := manifest["spec"]["rayClusterSpec"])["workerGroupSpecs"]:
        for each in (group, cluster["headGroupSpec"]):
            each["template"]["spec"]["tolerations"] = [TOLERATION]
    job = api.create(manifest)
    reaches(api, job, lambda it: it["jobDeploymentStatus"] == "Running")
    [pod] = unschedulable(api, SUBMITTER)
    assert "untolerated taint" in on_cluster(api, "status", "--pods").stdout

    api.kubectl("apply", objects=[CURE])
    cure = f"podoverlay refresh rayjob/train -n {api.namespace}"
    assert cure in api.settled(CURE, stuckPods=1)["workloads"][0]["message"]
    assert pod["metadata"]["name"] in on_cluster(api, "refresh", "rayjob/train", "--yes").stdout
    assert_it_succeeds(api, job, record_property)


def test_a_volcano_job_completes_after_one_apply(api, record_property):
    script = "import os; print('task', os.environ['VC_TASK_INDEX'], 'says', 6 * 7)"
    manifest = volcano_job(tasks={"worker": running(["python", "-c", script], restartPolicy="Never")})  # fmt: skip
    manifest["spec"]["tasks"][0]["replicas"] = 2
    manifest["spec"] |= {"schedulerName": "volcano", "minAvailable": 2, "plugins": {"env": []}}
    job = api.create(manifest)
    unschedulable(api, "volcano.sh/job-name", 2)
    api.kubectl("apply", objects=[CURE])
    done = reaches(api, job, lambda it: it["state"]["phase"] == "Completed")
    assert (done["metadata"]["uid"], done["status"].get("retryCount")) == (job["metadata"]["uid"], None)  # fmt: skip
    lines = [printed(api, f"train-worker-{number}").strip() for number in range(2)]
    assert lines == ["task 0 says 42", "task 1 says 42"]
    record_property("printed", "; ".join(lines))
