"""Replacing pods while things go wrong around the operator."""

import json

import pytest

from podoverlay.install.shipped import PENDING_PODS, shipped_manifests
from tests.faults.hindrances import rights_cut
from tests.support.api import Api, eventually
from tests.support.builders import (
    edited,
    owned_by,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    volcano_job,
)
from tests.support.clusters import metric
from tests.support.commands import on_cluster, podoverlay
from tests.support.pods import (
    MARK,
    RUNNING,
    WORKER,
    changes_of,
    is_gone,
    make_pod,
    names,
    stuck_entries,
)

REPLACING = pool("cpu", pendingPods="Replace")
AROUND_EACH_REPLACEMENT = """
import asyncio, os, pathlib
import podoverlay.reconciler.pods.replacer as replacer
real, calls, folder = replacer.replace_pod, [], pathlib.Path(__file__).parent
async def replace_pod(*arguments):
    calls.append(arguments)
{}
    await real(*arguments)
replacer.replace_pod = replace_pod
"""
WAITS = """
    (folder / "looked").touch()
    while not (folder / "go").exists():
        await asyncio.sleep(0.02)
"""
DIES_AT_THE_THIRD = "    len(calls) < 3 or os._exit(9)"


def writes(audit):
    return [call.code for call in audit.calls("pods") if call.verb in ("delete", "patch")]


@pytest.mark.parametrize(("build", "role"), [(ray_cluster, WORKER), (volcano_job, "trainer")])
def test_a_pod_that_starts_between_the_look_and_the_write_stays(api, start_with, tmp_path, audit, build, role):  # fmt: skip
    replica = start_with(AROUND_EACH_REPLACEMENT.format(WAITS))
    pod = make_pod(api, api.create(build()), role, "w")
    audit.forget()
    api.create(REPLACING)
    eventually((tmp_path / "looked").exists)
    started = api.set_status(pod, **RUNNING)
    (tmp_path / "go").touch()
    eventually(lambda: metric(replica, 'podoverlay_pod_replacements_total{result="changed"}'))
    api.settled(REPLACING, stuckPods=0)
    assert api.get(pod) == started
    assert MARK not in started["metadata"].get("annotations", {})
    # The precondition refused it, so the policy had no need to.
    assert eventually(lambda: writes(audit)) == [409]


@pytest.mark.parametrize("leader", ["the same", "another"])
def test_a_marked_pod_that_starts_loses_our_mark_and_no_other(api, deployment, leader):
    def marked():
        return [it["metadata"]["name"] for it in api.list("v1", "Pod") if MARK in it["metadata"].get("annotations", {})]  # fmt: skip

    replica, job = deployment.start(), api.create(volcano_job())
    make_pod(api, job, "trainer", "refreshed", RUNNING)
    restarted = make_pod(api, job, "trainer", "restarted", RUNNING)
    api.patch(restarted, {"metadata": {"annotations": {MARK: "true"}}})
    starts, _ = (make_pod(api, job, "trainer", name) for name in ("starts", "waits"))
    api.create(REPLACING)
    eventually(lambda: marked() == ["restarted", "starts", "waits"])
    on_cluster(api, "refresh", "vcjob/train", "--running", "--yes", expect=None)
    if leader == "another":
        deployment.stop(replica)
    api.set_status(starts, **RUNNING)
    if leader == "another":
        deployment.start()
    eventually(lambda: marked() == ["refreshed", "restarted", "waits"])


@pytest.mark.parametrize("starts", [0, 1])
def test_a_replica_stays_whole_if_one_host_starts_after_the_look(api, start_with, tmp_path, audit, starts):  # fmt: skip
    replica = start_with(AROUND_EACH_REPLACEMENT.format(WAITS))
    stored, labels = api.create(ray_cluster()), {"ray.io/worker-group-replica-name": "r"}
    hosts = [make_pod(api, stored, WORKER, f"host-{n}", labels=labels) for n in range(2)]
    audit.forget()
    api.create(REPLACING)
    eventually((tmp_path / "looked").exists)
    api.set_status(hosts[starts], **RUNNING)
    (tmp_path / "go").touch()
    eventually(lambda: metric(replica, 'podoverlay_pod_replacements_total{result="changed"}') == 2)
    eventually(lambda: "other hosts" in str(api.settled(REPLACING, stuckPods=1)))
    assert (names(api), writes(audit)) == (["host-0", "host-1"], [])


CHILDREN_WAIT = """
import pathlib
import podoverlay.reconciler.pods.reviewer as reviewer, podoverlay.reconciler.assessor as assessor
folder, clear, assess = pathlib.Path(__file__).parent, reviewer.PodReviewer._clear, assessor.WorkloadAssessor.assess_if_quick
async def _clear(self, key):
    done = await clear(self, key)
    (folder / "tried").touch()
    return done
def assess_if_quick(self, entry):
    return bool(entry.snapshot.parent and (folder / "hold").exists()) or assess(self, entry)
reviewer.PodReviewer._clear, assessor.WorkloadAssessor.assess_if_quick = _clear, assess_if_quick
"""


@pytest.mark.parametrize("child_is", ["not assessed again", "yet to come"])
def test_a_rayjob_keeps_the_time_until_its_cluster_has_followed(api, start_with, tmp_path, child_is):  # fmt: skip
    start_with(CHILDREN_WAIT)
    job = api.create(ray_job())
    api.set_status(job, jobDeploymentStatus="Initializing", rayClusterName="child")
    child = owned_by(ray_cluster("child"), job)
    if child_is != "yet to come":
        api.create(child)
    api.settled(api.apply(pool()), held=1)
    (tmp_path / "hold").touch()
    api.apply(REPLACING)
    eventually((tmp_path / "tried").exists)
    assert changes_of(api.get(job))
    (tmp_path / "hold").unlink()
    api.apply(edited(child, lambda obj: obj["metadata"].update(labels={"look": "again"})))
    eventually(lambda: not changes_of(api.get(job)))
    assert pool_of(api.get(child)) == "cpu"


def test_a_new_leader_finishes_the_work_and_replaces_no_successor(api, deployment, start_with, audit):  # fmt: skip
    first = start_with(AROUND_EACH_REPLACEMENT.format(DIES_AT_THE_THIRD))
    stored = api.create(ray_cluster())
    old = [make_pod(api, stored, WORKER, f"old-{n}") for n in range(5)]
    audit.forget()
    api.create(REPLACING)
    assert first.child.wait(60) == 9
    deployment.stop(first)
    assert sum(is_gone(api, pod) for pod in old) == 2
    for number in range(2):
        make_pod(api, api.get(stored), WORKER, f"new-{number}")

    Api(api.kubeconfig, "podoverlay-system").kubectl("delete", "lease/podoverlay")
    deployment.start()
    eventually(lambda: not changes_of(api.get(stored)))
    assert (names(api), writes(audit)) == (["new-0", "new-1"], [200] * 5)


def findings(api, expect):
    done = podoverlay("doctor", "-o", "json", KUBECONFIG=api.kubeconfig, expect=expect)
    return {it["check"]: it for it in json.loads(done.stdout)["findings"] if it["result"] != "ok"}


@pytest.mark.parametrize("missing", ["all", "the policy", "the rights"])
def test_without_the_chart_value_nothing_is_deleted_and_all_say_why(api, deployment, audit, missing):  # fmt: skip
    shipped = shipped_manifests(PENDING_PODS)
    gone = {"all": shipped, "the policy": shipped[3:], "the rights": shipped[1:2]}[missing]
    words = 'cannot delete resource "pods"' if missing == "the rights" else "pendingPods.enabled"
    for obj in gone:
        api.delete(obj)
    try:
        deployment.start()
        pod = make_pod(api, api.create(ray_cluster()), WORKER, "w")
        audit.forget()
        api.create(REPLACING)
        assert (words in api.warnings) is (missing != "the rights")
        eventually(lambda: words in str(stuck_entries(api.settled(REPLACING, stuckPods=1))))
        assert (words in str(api.settled(REPLACING).get("warnings"))) is (missing != "the rights")
        assert words in " ".join(podoverlay("status", "-n", api.namespace, KUBECONFIG=api.kubeconfig).stdout.split())  # fmt: skip
        finding = findings(api, expect=1)["pendingPods"]
        assert (finding["result"], "pendingPods.enabled" in finding["cure"]) == ("fault", True)
        assert api.get(pod) == pod
        assert set(writes(audit)) == ({403} if missing == "the rights" else set())
    finally:
        for obj in gone:
            api.create(obj)
    eventually(lambda: is_gone(api, pod))
    eventually(lambda: "warnings" not in api.settled(REPLACING, stuckPods=0))


def test_a_binding_that_only_audits_is_no_policy(api, deployment):
    binding = shipped_manifests(PENDING_PODS)[3]
    api.patch(binding, {"spec": {"validationActions": ["Audit"]}})
    try:
        deployment.start()
        pod = make_pod(api, api.create(ray_cluster()), WORKER, "w")
        api.create(REPLACING)
        eventually(lambda: "pendingPods.enabled" in str(stuck_entries(api.settled(REPLACING))))
        assert "would keep the old template" in on_cluster(api, "diff", "-f", "-", stdin=[pool("other", pendingPods="Replace")], expect=1).stdout  # fmt: skip
    finally:
        api.patch(binding, {"spec": {"validationActions": ["Deny"]}})
    eventually(lambda: is_gone(api, pod))


def test_under_the_rights_of_an_earlier_release_workloads_still_follow(api, deployment, follows):
    plane = deployment.plane
    with rights_cut(plane, "pods"), rights_cut(plane, "validatingadmissionpolicies"):
        replica = deployment.start()
        follows(api.create(ray_cluster()), "cpu")
        eventually(lambda: metric(replica, 'podoverlay_kind_unreadable{kind="Pod"}'))
        assert "may not list pods, watch pods" in findings(api, expect=1)["rights"]["message"]


def test_doctor_names_an_operator_that_is_down(api, deployment):
    deployment.stop(deployment.start())
    found = findings(api, expect=1)
    assert [found[check]["result"] for check in ("admission", "leader", "volcano")] == ["fault", "fault", "unchecked"]  # fmt: skip
    assert "9443" in found["admission"]["cure"]
