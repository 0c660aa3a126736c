"""Existing workloads follow their overlays, as far as rollout allows."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import Api, eventually
from tests.support.builders import (
    GPU_TOLERATION,
    QUEUE,
    RECORD,
    SKIP,
    applied,
    env,
    main_of,
    overlay,
    pod_of,
    pods,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    ray_service,
    volcano_job,
    y,
)
from tests.support.clusters import refuse_template_changes
from tests.support.pods import make_pod

RUNNING = {"state": {"phase": "Running"}}


def reasons(status):
    return [(entry["state"], entry["reason"]) for entry in status["workloads"]]


@pytest.mark.anywhere
def test_a_cluster_follows_an_overlay_and_ends_as_it_began(api):
    original = api.create(ray_cluster())
    for value in ("first", "second"):
        api.apply(pool(value))
        api.settled(pool(), matched=1, applied=1)
        assert pool_of(api.get(original)) == value
    api.delete(pool())
    eventually(lambda: not applied(api.get(original)))
    assert api.get(original)["spec"] == original["spec"]


def test_we_leave_no_trace_and_the_owners_change_stays(api):
    api.create(pool())
    stored = api.create(ray_cluster())
    api.edit(stored, lambda o: pod_of(o)["nodeSelector"].update(pool="mine", disk="ssd"))
    api.delete(pool())
    final = eventually(lambda: "annotations" not in (now := api.get(stored))["metadata"] and now)
    assert [pod.get("nodeSelector") for pod in pods(final).values()] == [
        None,
        {"pool": "mine", "disk": "ssd"},
    ]
    assert not final["metadata"].keys() & {"annotations", "finalizers"}
    assert "status" not in final
    assert not any("podoverlay" in entry["manager"] for entry in final["metadata"]["managedFields"])


ROWS = {
    "new image": (ray_cluster(), None, {"mainContainer": {"image": "app:2"}}, "ImageSkew", True),
    "Recreate": (
        ray_cluster(upgradeStrategy={"type": "Recreate"}),
        None,
        env()["spec"],
        "WouldRestart",
        True,
    ),
    "Kueue": (ray_cluster(labels=QUEUE), None, env()["spec"], "WouldRestart", True),
    "service": (ray_service(), None, env()["spec"], "WouldRestart", True),
    "started RayJob": (ray_job(), None, env()["spec"], "Started", False),
    "running VolcanoJob": (volcano_job(), RUNNING, env()["spec"], "Started", True),
    "finished VolcanoJob": (
        volcano_job(),
        {"state": {"phase": "Completed"}},
        env()["spec"],
        "Finished",
        False,
    ),
}


@pytest.mark.parametrize("row", ROWS)
def test_what_safe_holds_and_always_moves(api, row):
    workload, status, patch, reason, always_moves = ROWS[row]
    stored = api.create(workload)
    stored = api.set_status(stored, **status) if status else stored
    if reason == "ImageSkew":
        make_pod(api, stored, "head", "runs", {"phase": "Running"})
    assert reasons(api.settled(api.apply(overlay(**patch)), held=1)) == [("held", reason)]
    assert api.get(stored) == stored
    api.settled(api.apply(overlay(rollout="Always", **patch)), applied=int(always_moves))
    assert bool(applied(api.get(stored))) is always_moves


def test_tolerations_reach_a_service_and_two_rollouts_are_judged_apart(api):
    stored = api.create(ray_service())
    tolerating = api.create(overlay("a", template={"spec": {"tolerations": [GPU_TOLERATION]}}))
    assert reasons(api.settled(tolerating, applied=1)) == [("applied", "NextCluster")]
    api.settled(api.create(env("b")), held=1)
    api.settled(api.create(pool(name="c", rollout="Always")), applied=1)
    assert applied(api.get(stored)) == ["a", "c"]
    assert applied(api.edit(stored, lambda o: main_of(o).update(image="app:2"))) == ["a", "b", "c"]


def test_a_rayjob_follows_once_it_is_suspended(api):
    stored = api.create(ray_job())
    api.settled(api.create(pool()), held=1)
    api.patch(stored, {"spec": {"suspend": True}})
    eventually(lambda: pool_of(api.get(stored)) == "gpu")


def test_on_create_then_delete_leaves_workloads_as_they_are(api):
    api.apply(pool("old"))
    stored = api.create(ray_cluster())
    assert reasons(api.settled(api.apply(pool("new", rollout="OnCreate")), held=1)) == [
        ("held", "OnCreate")
    ]
    api.delete(pool())
    api.settled(api.create(env("marker")), applied=1)
    assert pool_of(api.get(stored)) == "old"


def test_a_dry_run_changes_nothing_and_says_what_it_would(api):
    stored = api.create(ray_cluster())
    status = api.settled(api.create(pool(dryRun=True)), matched=1, applied=0)
    assert (status["conditions"][0]["status"], status["conditions"][0]["reason"]) == (
        "True",
        "DryRun",
    )
    assert "spec.nodeSelector.pool" in status["workloads"][0]["message"]
    assert not applied(api.create(ray_cluster("new")))
    assert "dry run" in api.warnings
    assert api.get(stored) == stored


def test_labels_skip_and_namespace_labels_are_followed(api):
    wants = {"matchLabels": {"wants": api.namespace}}
    shared = api.create(env(api.namespace, cluster=True, namespaceSelector=wants))
    patch = api.create(pool(selector=wants))
    stored = api.create(ray_cluster())
    assert applied(api.patch(stored, {"metadata": {"labels": wants["matchLabels"]}})) == ["patch"]
    assert applied(api.patch(stored, {"metadata": {"annotations": {SKIP: "patch"}}})) == []
    assert reasons(api.settled(patch, skipped=1)) == [("skipped", "OptedOut")]
    api.label_namespace(wants["matchLabels"])
    api.settled(shared, applied=1)
    api.label_namespace({"wants": None})
    api.settled(shared, matched=0)
    assert api.get(stored)["spec"] == stored["spec"]
    api.delete(shared)


def test_kueue_suspends_and_resumes_undisturbed(api):
    api.apply(pool("old"))
    stored = api.create(ray_cluster(labels=QUEUE, suspend=True))

    def admit(obj):
        obj["spec"]["suspend"] = False
        pod_of(obj)["nodeSelector"]["flavor"] = "a100"

    def evict(obj):
        obj["spec"]["suspend"] = True
        del pod_of(obj)["nodeSelector"]["flavor"]

    running = api.edit(stored, admit)
    assert pod_of(running)["nodeSelector"] == {"pool": "old", "flavor": "a100"}
    api.settled(api.apply(pool("new")), held=1)
    assert api.edit(stored, evict)["spec"] == stored["spec"]
    eventually(lambda: pod_of(api.get(stored))["nodeSelector"] == {"pool": "new"})


def test_a_pending_volcano_job_is_patched_where_the_cluster_allows(api):
    stored = api.create(volcano_job())
    api.settled(api.create(pool()), applied=1)
    assert pool_of(api.get(stored)) == "gpu"


def test_an_immutable_volcano_job_is_held_and_can_still_be_applied_and_scaled(api):
    refuse_template_changes(api)
    api.apply(pool("old"))
    job = volcano_job()
    stored = api.apply(job)
    assert reasons(api.settled(api.apply(pool("new")), held=1)) == [("held", "Immutable")]
    for replicas in (2, 3):
        job["spec"]["tasks"][0]["replicas"] = replicas
        assert pods(api.apply(job)) == pods(stored)
        if replicas == 2:
            api.delete(pool())
    eventually(lambda: any("Immutable" in event["message"] for event in api.events(stored)))
    assert pool_of(api.get(stored)) == "old"


def test_the_autoscaler_loses_no_write_while_overlays_change(api):
    stored, scaler = api.create(ray_cluster()), Api(api.kubeconfig, api.namespace)
    path = "/spec/workerGroupSpecs/0/replicas"

    def change_overlays():
        for number in range(8):
            api.apply(pool(str(number)))
            eventually(lambda: pool_of(api.get(stored)) == str(number))  # noqa: B023

    with ThreadPoolExecutor(1) as threads:
        changing, replicas = threads.submit(change_overlays), 1
        while not changing.done():
            steps = [
                {"op": "test", "path": path, "value": replicas},
                {"op": "replace", "path": path, "value": replicas + 1},
            ]
            scaler.patch(stored, steps)
            replicas += 1
        changing.result()
    assert api.get(stored)["spec"]["workerGroupSpecs"][0]["replicas"] == replicas > 2


def test_a_workload_that_go_has_rewritten_is_undone_cleanly(api):
    container = "resources: {limits: {cpu: 1000m}}, env: [{name: A, value: ''}], stdin: false"
    api.create(overlay(mainContainer=y(container)))
    stored = api.create(ray_cluster())

    def rewrite(obj):
        for pod in pods(obj).values():
            pod["containers"][0] = y(
                "name: main, image: 'app:1', resources: {limits: {cpu: '1'}}, env: [{name: A}]"
            )

    api.edit(stored, rewrite)
    api.delete(overlay())
    eventually(lambda: pods(api.get(stored)) == pods(ray_cluster()))


def test_a_damaged_record_blocks_nothing(api):
    api.create(pool())
    stored = api.create(ray_cluster(annotations={RECORD: "1:noise"}))
    assert "damaged" in api.warnings
    assert api.patch(stored, {"metadata": {"annotations": {RECORD: "9:later"}}}) == stored
    assert "newer release" in api.warnings
