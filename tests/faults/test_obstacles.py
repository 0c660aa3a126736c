"""Holds and blame, with a right missing or across a change of leader."""

import json

from tests.faults.hindrances import rights_cut
from tests.support.api import eventually
from tests.support.builders import applied, overlay, pool, ray_cluster
from tests.support.commands import podoverlay
from tests.support.pods import RUNNING, WORKER, make_pod, waiting
from tests.support.surroundings import setting


def test_a_missing_right_turns_one_check_off_and_doctor_names_it(api, deployment):
    deployment.start("--watch-seconds=1")
    make_pod(api, api.create(ray_cluster()), "head", "head", RUNNING)
    overlays = pool("gpuu"), setting("priorityClassName: none", "class")
    for manifest in overlays:
        api.settled(api.create(manifest), held=1)
    with rights_cut(deployment.plane, "nodes"):
        api.settled(overlays[0], applied=1)
        api.settled(overlays[1], held=1)
        report = json.loads(podoverlay("doctor", "-o", "json", KUBECONFIG=api.kubeconfig).stdout)
        [finding] = [it for it in report["findings"] if it["check"] == "rights" and it["result"] != "ok"]  # fmt: skip
        assert "may not list nodes, watch nodes, so it does not see" in finding["message"]
    eventually(lambda: api.try_out(pool("gpuu", "again")) and "no node has" in api.warnings)


def test_a_create_makes_no_call(api, deployment, audit):
    deployment.start()
    api.settled(api.create(setting("nodeSelector: {pool: gpuu}, serviceAccountName: none")))
    audit.forget()
    api.try_out(ray_cluster())
    assert "no ServiceAccount none" in api.warnings
    assert [it for kind in ("nodes", "serviceaccounts", "pods") for it in audit.calls(kind) if it.verb != "watch"] == []  # fmt: skip


def test_a_new_leader_keeps_a_failing_version_degraded_and_held(api, deployment):
    first, manifest = deployment.start(), overlay(mainContainer={"image": "ap:1"}, selector={"matchLabels": {"a": "b"}})  # fmt: skip
    api.create(manifest)
    other = api.create(ray_cluster("other", head=(same := {"spec": {"containers": [{"name": "main", "image": "ap:1"}]}}), workers={"small": same}))  # fmt: skip
    make_pod(api, other, "head", "runs", RUNNING)
    make_pod(api, api.create(ray_cluster(labels={"a": "b"})), WORKER, "w", waiting("ErrImagePull", seconds=200))  # fmt: skip
    api.kubectl("wait", "--for=condition=Degraded", "pto/patch")
    api.patch(manifest, {"spec": {"mainContainer": {"workingDir": "/app"}}})
    api.settled(manifest, failingPods=1, failingNamespaces=[api.namespace])
    api.patch(other, {"metadata": {"labels": {"a": "b"}}})
    api.settled(manifest, held=1, stuckPods=1)
    before = api.get(manifest)

    deployment.stop(first)
    deployment.start()
    api.settled(api.create(pool("cpu", "marker")), applied=2)
    # A new leader counts the stuck pods anew. Had Degraded lapsed meanwhile, its time would show it.
    api.settled(manifest, stuckPods=1)
    assert (api.get(manifest)["status"], applied(api.get(other))) == (before["status"], ["marker"])
