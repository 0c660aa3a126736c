"""Seeing stuck pods and replacing them. The tests play the controller, and make the pods."""

import pytest

from podoverlay.engine.rollout.changed_at import DOUBTFUL_SECONDS
from podoverlay.timestamps import seconds_of
from tests.support.api import Refusal, eventually
from tests.support.builders import (
    CHANGED,
    applied,
    env,
    overlay,
    owned_by,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    volcano_job,
)
from tests.support.clusters import metric
from tests.support.pods import (
    MARK,
    PULLING,
    RUNNING,
    STARTED,
    WORKER,
    changes_of,
    is_gone,
    make_pod,
    names,
    stuck_entries,
    time_of_change,
)

GATED = {"schedulingGates": [{"name": "example.com/wait"}]}


def for_workers(value="cpu", name="patch", **spec):
    return overlay(name, roles=[{"names": ["worker"], **pool(value)["spec"]}], **spec)


def replacing(value="cpu", name="patch"):
    return for_workers(value, name, pendingPods="Replace")


def until_no_pod_is_behind(api, workload):
    eventually(lambda: not changes_of(api.get(workload)))


def test_keep_reports_with_the_cure_and_the_cure_works(api, cluster):
    stored = api.create(ray_cluster())
    pods = [make_pod(api, stored, WORKER, name, PULLING) for name in ("a", "b")]
    [entry] = stuck_entries(api.settled(api.apply(for_workers()), applied=1, stuckPods=2))
    assert (entry["name"], entry["state"]) == ("train", "applied")
    assert "2 Pending pods" in entry["message"]
    assert "pendingPods: Replace" in entry["message"]
    header, row = (line.split() for line in api.kubectl("get", "pto").stdout.splitlines())
    assert row[header.index("STUCKPODS")] == "2"
    assert metric(cluster.replica, "podoverlay_stuck_pods") >= 2
    for obj in (stored, for_workers()):
        eventually(lambda: any(e["reason"] == "StuckPods" and "refresh" in e["message"] for e in api.events(obj)))  # noqa: B023  # fmt: skip

    api.set_status(pods[0], **RUNNING)
    api.settled(for_workers(), stuckPods=1)
    assert api.settled(api.apply(replacing()), stuckPods=0)["workloads"] == []
    assert names(api) == ["a"]
    eventually(lambda: "ReplacedPods" in [event["reason"] for event in api.events(stored)])

    assert changes_of(api.get(stored))
    api.delete(pods[0])
    until_no_pod_is_behind(api, stored)


def test_replace_takes_only_what_this_overlay_left_stuck(api):
    stored = api.create(ray_cluster())
    other = api.create(ray_cluster("other", annotations={"podoverlay.dev/skip": "*"}))
    spared = [make_pod(api, stored, WORKER, f"started-{n}", it) for n, it in enumerate(STARTED.values())]  # fmt: skip
    replica = {"ray.io/worker-group-replica-name": "r"}
    spared += [
        make_pod(api, stored, WORKER, "gated", **GATED),
        make_pod(api, stored, "head", "changed-by-another"),
        make_pod(api, other, WORKER, "of-another", labels={"ray.io/cluster": "train"}),
        make_pod(api, stored, WORKER, "host-0", RUNNING, labels=replica),
        make_pod(api, stored, WORKER, "host-1", labels=replica),
    ]
    api.settled(api.create(env("keeps")), applied=1)
    stuck = make_pod(api, api.get(stored), WORKER, "stuck")
    api.create(replacing())
    current = eventually(lambda: "patch" in applied(obj := api.get(stored)) and obj)
    spared.append(make_pod(api, current, WORKER, "a-moment-after"))
    late = make_pod(api, stored, WORKER, "late-from-the-old-template")
    is_doubtful = seconds_of(late["metadata"]["creationTimestamp"]) < time_of_change(current) + DOUBTFUL_SECONDS  # fmt: skip

    eventually(lambda: is_gone(api, stuck) and is_gone(api, late) == is_doubtful)
    api.settled(replacing(), stuckPods=2)
    assert [api.get(pod) for pod in spared] == spared


def test_an_overlay_that_does_not_help_replaces_once_for_each_change(api):
    stored = api.create(ray_cluster())
    pod = make_pod(api, stored, WORKER, "w")
    for value in ("wrong", "also-wrong"):
        api.apply(replacing(value))
        eventually(lambda: is_gone(api, pod))  # noqa: B023
        pod = make_pod(api, api.get(stored), WORKER, "w")
        until_no_pod_is_behind(api, stored)
        assert api.get(pod) == pod
        api.settled(replacing(), stuckPods=0)


@pytest.mark.parametrize("setting", ["Replace", "Keep"])
def test_deleting_the_overlay_that_was_the_cause_goes_by_its_last_setting(api, setting):
    api.create(for_workers("nowhere", pendingPods=setting))
    stored = api.create(ray_cluster())
    pod = make_pod(api, stored, WORKER, "w")
    api.delete(replacing())
    reason = "ReplacedPods" if setting == "Replace" else "StuckPods"
    eventually(lambda: reason in [event["reason"] for event in api.events(stored)])
    assert (is_gone(api, pod), pool_of(api.get(stored))) == (setting == "Replace", None)


def test_a_volcano_jobs_pods_are_only_annotated_and_only_once(api):
    stored = api.create(volcano_job())
    pod = make_pod(api, stored, "trainer", "t")
    api.create(pool(pendingPods="Replace"))
    marked = eventually(lambda: (now := api.get(pod))["metadata"]["annotations"][MARK] and now)
    eventually(lambda: "from 1.14 on" in str(api.get(pool())["status"]))
    assert api.get(pod) == marked


def test_an_initializing_rayjob_follows_with_its_cluster(api):
    job = api.create(ray_job())
    child = api.create(owned_by(ray_cluster("child"), job))
    api.set_status(job, jobDeploymentStatus="Initializing", rayClusterName="child")
    head, worker = make_pod(api, child, "head", "h", RUNNING), make_pod(api, child, WORKER, "w")
    [entry] = api.settled(api.apply(for_workers()), held=1)["workloads"]
    assert (entry["reason"], "pendingPods: Replace" in entry["message"]) == ("Started", True)

    api.apply(replacing())
    eventually(lambda: is_gone(api, worker))
    api.settled(replacing(), matched=1, applied=1, stuckPods=0)
    for obj in (child, job):
        until_no_pod_is_behind(api, obj)
        assert pool_of(api.get(obj)) == "cpu"
    assert api.get(head) == head
    assert "podoverlay" not in str([it["manager"] for it in api.get(child)["metadata"]["managedFields"]])  # fmt: skip


def test_nobody_else_sets_the_time_or_takes_it_off(api):
    stored = api.apply(ray_cluster())
    make_pod(api, stored, WORKER, "w", RUNNING)
    api.settled(api.create(pool("cpu")), applied=1)
    changed = api.get(stored)
    assert changes_of(changed)
    for text in (None, "[]"):
        patched = api.patch(stored, {"metadata": {"annotations": {CHANGED: text}}})
        assert changes_of(patched) == changes_of(changed)
    assert changes_of(api.apply(ray_cluster())) == changes_of(changed)
    copy = ray_cluster("copy", annotations=changed["metadata"]["annotations"])
    assert changes_of(api.create(copy)) == []


def test_an_older_replica_can_read_overlays_that_do_not_use_the_field(api):
    assert "pendingPods" not in api.create(pool())["spec"]
    with pytest.raises(Refusal, match="Replace"):
        api.create(pool(name="typo", pendingPods="replace"))
