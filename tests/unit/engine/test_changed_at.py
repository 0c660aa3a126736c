"""The time of a change, the pods that are behind it, and a RayJob's cluster."""

import json

import pytest

from podoverlay.engine.context import Intent
from podoverlay.engine.rollout.changed_at import read_changes
from podoverlay.engine.select.index import OverlayIndex
from podoverlay.schema.node import bundled_schema
from podoverlay.status.pods import PodsBehind, asks_for_replacement, judge_pods, stuck_by_overlay
from podoverlay.timestamps import timestamp
from tests.support.builders import (
    CHANGED,
    GPU_TOLERATION,
    QUEUE,
    applied,
    as_workload,
    cluster_of,
    edited,
    env,
    main_of,
    meaning,
    overlay,
    owned_by,
    pod_of,
    pods,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    ray_service,
    ray_spec,
    torchx_job,
    volcano_job,
    y,
)
from tests.support.pods import MARK, PULLING, STARTED, WORKER, changes_of, pod_from, time_of_change
from tests.support.steps import assessed, compiled, context, create, reconcile, standing, update

NOW = 1_800_000_000
REPLACE = {"pendingPods": "Replace"}
TOLERANT = {"template": {"spec": {"tolerations": [GPU_TOLERATION]}}}


def for_workers(name="patch", **spec):
    return overlay(name, roles=[{"names": ["worker"], **TOLERANT}], **spec)


def moved(stored, *overlays, now=NOW, **options):
    stored = edited(stored, lambda obj: obj["metadata"].setdefault("uid", "u-1"))
    return reconcile(stored, *overlays, now=now, **options).obj


def roles_by_overlay(obj):
    return {(it["overlay"], it.get("pendingPods")): it["roles"] for it in changes_of(obj)}


def test_each_overlay_is_noted_for_the_roles_that_it_really_changed():
    cluster = ray_cluster()
    pods(cluster)["head"]["tolerations"] = [GPU_TOLERATION]
    stored = moved(cluster, overlay("tolerant", **TOLERANT, **REPLACE), env("level"))
    assert roles_by_overlay(stored) == {("tolerant", "Replace"): [WORKER], ("level", None): ["head", WORKER]}  # fmt: skip
    assert time_of_change(stored) == NOW


def test_an_undo_is_a_change_and_keeps_the_recorded_setting():
    stored = create(ray_cluster(), for_workers(**REPLACE)).obj
    assert changes_of(stored) == []
    undone = moved(stored)
    assert (applied(undone), roles_by_overlay(undone)) == ([], {("patch", "Replace"): [WORKER]})


def test_a_new_setting_reaches_the_record_and_the_change_but_keeps_its_time():
    stored = moved(moved(ray_cluster(), for_workers()), for_workers(**REPLACE), now=NOW + 9)
    assert (time_of_change(stored), roles_by_overlay(stored)) == (NOW, {("patch", "Replace"): [WORKER]})  # fmt: skip
    assert assessed(stored, for_workers(**REPLACE)).intent is None


def test_keep_outlasts_a_deletion_that_comes_before_the_record_has_it():
    stored = create(ray_cluster(), for_workers(**REPLACE)).obj
    index = OverlayIndex([compiled(for_workers())])
    index.drop(("default", "patch"))
    assert roles_by_overlay(moved(stored, index=index)) == {("patch", None): [WORKER]}


def test_the_autoscaler_counts_as_its_head():
    scaled = overlay(auxiliary=[{"tasks": ["autoscaler"], "mainContainer": {"image": "a:2"}}])
    [change] = changes_of(moved(ray_cluster(enableInTreeAutoscaling=True), scaled))
    assert (change["roles"], change["fields"]) == (["head"], [])


@pytest.mark.parametrize(
    "workload", [ray_cluster(suspend=True), ray_job(suspend=True), ray_service()], ids=lambda it: it["kind"]
)  # fmt: skip
def test_no_time_is_kept_where_no_pod_can_be_behind(workload):
    stored = moved(workload, for_workers())
    assert (applied(stored), changes_of(stored)) == (["patch"], [])


def test_only_the_operator_sets_the_time():
    stored = moved(ray_cluster(), for_workers())
    assert changes_of(create(stored, for_workers()).obj) == []

    def sent(obj, text):
        return edited(obj, lambda it: it["metadata"].setdefault("annotations", {}).update({CHANGED: text}))  # fmt: skip

    for incoming in (sent(stored, "[]"), ray_cluster()):
        assert changes_of(update(incoming, stored, for_workers(), now=NOW + 9).obj) == changes_of(stored)  # fmt: skip
    for intent in Intent:
        forged = sent(ray_cluster(), stored["metadata"]["annotations"][CHANGED])
        assert changes_of(update(forged, ray_cluster(), intent=intent, now=NOW).obj) == []


def test_the_authors_own_change_leaves_no_pod_behind_but_an_overlay_that_it_invites_does():
    stored = create(ray_cluster(), pool("old")).obj
    new_image = edited(stored, lambda obj: main_of(obj).update(image="app:2"))
    assert changes_of(update(new_image, stored, pool("old"), now=NOW).obj) == []
    [change] = changes_of(update(new_image, stored, pool("new"), now=NOW).obj)
    assert change["fields"] == ["spec.nodeSelector.pool"]


def test_a_value_that_is_put_back_is_a_change():
    lost = edited(create(ray_cluster(), pool()).obj, lambda obj: pod_of(obj).pop("nodeSelector"))
    assert roles_by_overlay(moved(lost, pool())) == {("patch", None): [WORKER]}


def test_replicas_share_an_entry_and_the_annotation_stays_within_the_limit():
    [change] = changes_of(moved(torchx_job(300), env()))
    assert len(change["roles"]) == 300
    crowded = torchx_job(300)
    crowded["metadata"]["annotations"] = {"notes": "x" * (256 * 1024 - 2500)}
    stored = moved(crowded, env())
    assert applied(stored) == ["patch"]
    assert sum(map(len, (t for pair in stored["metadata"]["annotations"].items() for t in pair))) <= 256 * 1024  # fmt: skip


@pytest.mark.parametrize("text", ["", "x", "{}", "[1]", '[{"overlay": "a", "time": "soon"}]', '[{"overlay": "a", "time": "2026-01-01T00:00:00Z", "roles": [1]}]'])  # fmt: skip
def test_a_damaged_time_counts_as_none(text):
    assert read_changes(text) == []


def judged(stored, *made):
    """Each is a pod, the seconds after NOW at which it was made, and maybe a status."""
    listed = []
    for pod, seconds, *status in made:
        pod["metadata"] |= {"uid": pod["metadata"]["name"], "resourceVersion": "1"}
        pod["metadata"]["creationTimestamp"] = timestamp(NOW + seconds)
        listed.append(pod | {"status": {"phase": "Pending"} | (status[0] if status else {})})
    changes = read_changes(json.dumps(changes_of(stored)))
    return PodsBehind.among(
        list(judge_pods(as_workload(stored), changes, listed, bundled_schema()))
    )


@pytest.mark.parametrize("undoes", [False, True])
@pytest.mark.parametrize(
    ("seconds", "is_old", "behind"),
    [(-1, True, True), (0, True, True), (0, False, False), (2, True, True), (2, False, False), (3, True, False)],
)  # fmt: skip
def test_a_pod_of_about_the_time_of_the_change_is_judged_by_its_content(undoes, seconds, is_old, behind):  # fmt: skip
    old = create(ray_cluster(), for_workers()).obj if undoes else ray_cluster()
    new = moved(old) if undoes else moved(old, for_workers())
    pod = pod_from(old if is_old else new, WORKER, "w")
    pod["spec"]["tolerations"] = [*pod["spec"].get("tolerations", ()), y("key: not-ready")]
    assert bool(judged(new, (pod, seconds)).pods) is behind


@pytest.mark.parametrize(("group", "seconds"), [({"replicas": 500}, 23), ({"replicas": 25, "numOfHosts": 4}, 7), ({"replicas": 10**6}, 120)])  # fmt: skip
def test_a_large_workload_gets_time_to_finish_making_its_old_pods(group, seconds):
    old = edited(ray_cluster(), lambda obj: obj["spec"]["workerGroupSpecs"][0].update(group))
    new = moved(old, for_workers())
    made = [("late", old, seconds - 1), ("new", new, seconds - 1), ("later", old, seconds)]
    found = judged(new, *((pod_from(source, WORKER, name), at) for name, source, at in made))
    assert [pod.name for pod in found.pods] == ["late"]


def test_a_time_that_it_had_as_a_child_is_dropped():
    forged = owned_by(moved(ray_cluster(), for_workers()), ray_job())
    orphan = edited(forged, lambda obj: obj["metadata"].pop("ownerReferences"))
    assert changes_of(forged)
    assert changes_of(update(orphan, forged, for_workers(), now=NOW).obj) == []


@pytest.mark.parametrize("of_the_task", [False, True])
@pytest.mark.parametrize(
    ("policy", "stays"),
    [("event: PodPending, timeout: 5m", True), ("events: [PodFailed, '*'], timeout: 5m", True), ("event: '*'", False), ("event: PodEvicted, timeout: 5m", False)],
)  # fmt: skip
def test_a_pod_stays_if_volcanos_timer_would_outlive_it(of_the_task, policy, stays):
    job = volcano_job()
    (job["spec"]["tasks"][0] if of_the_task else job["spec"])["policies"] = [y(policy)]
    stored = moved(job, pool(**REPLACE))
    message = cure(stored, [pool(**REPLACE)], (pod_from(stored, "trainer", "t"), -9))
    assert ("timed PodPending policy" if stays else "about to replace") in message


def test_pods_of_other_roles_and_owners_and_those_that_are_over_are_not_behind():
    stored = moved(ray_cluster(), for_workers())
    stranger, leaving = (pod_from(stored, WORKER, name) for name in ("stranger", "leaving"))
    stranger["metadata"]["ownerReferences"][0]["uid"] = "an earlier cluster"
    leaving["metadata"]["deletionTimestamp"] = timestamp(NOW)
    others = [(pod, -9) for pod in (stranger, leaving, pod_from(stored, "head", "head"))]
    failed = pod_from(stored, WORKER, "failed"), -9, {"phase": "Failed"}
    found = judged(stored, *others, failed, (pod_from(stored, WORKER, "own"), -9, PULLING))
    assert [(pod.name, pod.stuck) for pod in found.pods] == [("own", True)]


@pytest.mark.parametrize("state", STARTED)
def test_a_pod_that_has_been_at_work_is_behind_but_not_stuck(state):
    stored = moved(ray_cluster(), for_workers())
    [pod] = judged(stored, (pod_from(stored, WORKER, "w"), -9, STARTED[state])).pods
    assert not pod.stuck


def cure(stored, overlays, *made, hindrance=""):
    kind = as_workload(stored).kind
    return stuck_by_overlay(judged(stored, *made), kind, "train", context(overlays), hindrance)["patch"].message  # fmt: skip


def test_each_cause_has_its_cure():
    keep, replace = for_workers(), for_workers(**REPLACE)
    stored, job = moved(ray_cluster(), keep), moved(volcano_job(), pool())
    plain = pod_from(stored, WORKER, "w"), -9
    assert "set `pendingPods: Replace` in the overlay, or run `podoverlay refresh raycluster/train -n default`" in cure(stored, [keep], plain)  # fmt: skip
    assert "pendingPods" not in cure(stored, [], plain)
    assert "about to replace" in cure(stored, [replace], plain)
    assert "no rights; or run" in cure(stored, [replace], plain, hindrance="no rights")
    assert "gate" in cure(stored, [replace], (pod_from(stored, WORKER, "w", schedulingGates=[{"name": "g"}]), -9))  # fmt: skip
    marked = pod_from(job, "trainer", "t")
    marked["metadata"]["annotations"] = {MARK: "true"}
    assert "from 1.14 on" in cure(job, [pool(**REPLACE)], (marked, -9))
    replica = {"ray.io/worker-group-replica-name": "r"}
    hosts = [pod_from(stored, WORKER, name, replica) for name in "ab"]
    assert "other hosts" in cure(stored, [replace], (hosts[0], -9), (hosts[1], -9, STARTED["running"]))  # fmt: skip


@pytest.mark.parametrize(
    ("then", "now", "replaces"),
    [({}, {}, False), ({}, REPLACE, True), (REPLACE, {}, False), (REPLACE, None, True), ({}, None, False), (REPLACE, REPLACE | {"dryRun": True}, False)],
)  # fmt: skip
def test_todays_setting_counts_and_the_recorded_one_for_a_deleted_overlay(then, now, replaces):
    stored = moved(ray_cluster(), for_workers(**then))
    [pod] = judged(stored, (pod_from(stored, WORKER, "w"), -9)).pods
    assert (
        asks_for_replacement(pod, context([] if now is None else [for_workers(**now)])) is replaces
    )


def initializing(job=None, phase="Initializing"):
    return (job or ray_job()) | {
        "status": {"jobDeploymentStatus": phase, "rayClusterName": "child"}
    }


@pytest.mark.parametrize(
    ("job", "patch", "expected"),
    [
        (initializing(), pool(**REPLACE), ("pending", "")),
        (initializing(), pool(), ("held", "Started")),
        (initializing(phase="Running"), pool(**REPLACE), ("held", "Started")),
        (initializing(ray_job(labels=QUEUE)), pool(**REPLACE, rollout="Always"), ("held", "Started")),
        (initializing(), pool(**REPLACE, rollout="OnCreate"), ("held", "OnCreate")),
        (initializing(), overlay(mainContainer={"image": "app:2"}, **REPLACE), ("held", "ImageSkew")),
        (initializing(ray_job(cluster=ray_spec(enableInTreeAutoscaling=True))), overlay(template={"spec": {"serviceAccountName": "x"}}, **REPLACE), ("held", "WouldBreak")),
    ],
)  # fmt: skip
def test_when_an_initializing_rayjob_follows(job, patch, expected):
    assert standing(job, patch) == {"patch": expected}


def test_the_cluster_follows_its_job_there_and_back_and_then_rests():
    job = create(initializing(), env("old"), pool("one", **REPLACE)).obj
    child = cluster_of(job)
    for overlays in ([env("old"), pool("two", **REPLACE)], [env("old")]):
        job = moved(job, *overlays)
        assert assessed(child, owner=job).lags["patch"].state == "pending"
        child = moved(child, owner=job, now=NOW + 5)
        assert (meaning(child), applied(child)) == (meaning(job), applied(job))
        assert (time_of_change(child), changes_of(child)[0]["pendingPods"]) == (NOW + 5, "Replace")
        assert assessed(child, owner=job).intent is None


def test_the_cluster_keeps_its_submitter_and_gets_none_of_the_authors_later_changes():
    job = initializing(ray_job(submissionMode="SidecarMode"))
    child, submitter = cluster_of(job), y("name: ray-job-submitter, image: 'app:1'")
    pods(child)["head"]["containers"].append(submitter)
    main_of(job)["image"] = "app:2"
    patch = overlay(allContainers={"workingDir": "/w"}, template={"spec": y("containers: [{name: logs, image: l}]")}, **REPLACE)  # fmt: skip
    child = moved(child, owner=moved(job, patch))
    assert pods(child)["head"]["containers"][1:] == [y("name: logs, image: l"), submitter]
    assert (main_of(child)["image"], main_of(child)["workingDir"]) == ("app:1", "/w")


def test_no_other_cluster_with_a_controller_is_changed():
    job = moved(initializing(), pool(**REPLACE))
    stranger = edited(cluster_of(initializing()), lambda obj: obj["metadata"].update(name="other"))
    settled = edited(job, lambda obj: obj["metadata"]["annotations"].pop(CHANGED))
    for child, owner in ((stranger, job), (cluster_of(initializing()), settled)):
        assert pool_of(moved(child, owner=owner)) is None
    child = cluster_of(initializing())
    assert update(child, child, owner=job, now=NOW).obj == child
