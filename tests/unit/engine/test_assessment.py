"""What status says of a stored workload, and what the reconciler then does."""

import pytest

from podoverlay.engine.context import Intent, Refusal
from podoverlay.engine.rollout.policy import IMMUTABLE
from podoverlay.kinds.hooks import Reason
from podoverlay.reconciler.refusals import reason_for
from tests.support.builders import (
    applied,
    edited,
    env,
    main_of,
    overlay,
    owned_by,
    pod_of,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    ray_service,
    template,
    volcano_job,
    y,
)
from tests.support.steps import assessed, create, settled, standing, undone, update

APPLIED, PENDING = {"patch": ("applied", "")}, {"patch": ("pending", "")}


def overwrite(obj):
    return edited(obj, lambda it: pod_of(it)["nodeSelector"].update(pool="other"))


def prune(obj):
    return edited(obj, lambda it: pod_of(it).pop("nodeSelector", None))


def test_a_workload_is_pending_until_it_has_moved():
    found = assessed(ray_cluster(), pool())
    assert (found.intent, standing(ray_cluster(), pool())) == (Intent.RECONCILE, PENDING)
    moved = found.result.obj
    assert (assessed(moved, pool()).intent, standing(moved, pool())) == (None, APPLIED)
    assert standing(moved) == PENDING


@pytest.mark.parametrize("lose", [overwrite, prune])
def test_a_lost_value_is_put_back_each_time(lose):
    stored = create(ray_cluster(), pool()).obj
    for _ in range(2):
        assert standing(lose(stored), pool()) == PENDING
        stored = settled(lose(stored), pool())
        assert (pool_of(stored), standing(stored, pool())) == ("gpu", APPLIED)


def test_a_removed_value_that_came_back_is_removed_again():
    patch = overlay(remove=["spec.hostname"])
    stored = create(ray_cluster(), patch).obj
    pod_of(stored)["hostname"] = "back"
    assert "hostname" not in pod_of(settled(stored, patch))


@pytest.mark.parametrize(
    ("workload", "rollout", "reason"),
    [
        (ray_service(), "Safe", "WouldRestart"),
        (ray_job(), "Always", "Started"),
        (ray_cluster(), "OnCreate", "OnCreate"),
    ],
)
def test_a_lost_value_is_reported_while_rollout_holds_it(workload, rollout, reason):
    patch = pool(rollout=rollout)
    lost = overwrite(create(workload, patch).obj)
    assert (settled(lost, patch), standing(lost, patch)) == (lost, {"patch": ("held", reason)})
    assert "spec.nodeSelector.pool" in assessed(lost, patch).outcomes["patch"].message


def test_another_overlays_move_does_not_smuggle_a_lost_value_in():
    held, other = pool(rollout="OnCreate"), env("other")
    lost = overwrite(create(ray_cluster(), held).obj)
    assert pool_of(settled(lost, held, other)) == "other"


@pytest.mark.parametrize(("after", "reason"), [(overwrite, "Overwritten"), (prune, "Pruned")])
def test_a_value_that_will_not_stay_is_reported_and_not_fought_over(after, reason):
    stored = settled(after(create(ray_cluster(), pool()).obj), pool(), after=after)
    assert standing(stored, pool()) == {"patch": ("held", reason)}
    assert applied(settled(stored, pool(), env("other"), after=after)) == ["other", "patch"]


def test_on_a_held_workload_that_was_never_changed_it_is_known_at_once():
    stored = prune(create(ray_job(), pool()).obj)
    stored["metadata"]["generation"] = 1
    assert standing(stored, pool()) == {"patch": ("held", "Pruned")}


def test_a_default_does_not_rush_in_where_go_dropped_the_authors_false():
    default = overlay(mode="Default", template={"spec": {"hostIPC": True}})
    stored = create(ray_cluster(workers={"small": template(hostIPC=False)}), default).obj
    del pod_of(stored)["hostIPC"]
    assert (settled(stored, default), standing(stored, default)) == (stored, APPLIED)


def test_two_overlays_that_need_each_others_volume_reach_an_existing_workload():
    def needing(own, other):
        volume, mount = f"name: {own}, emptyDir: {{}}", f"name: {other}, mountPath: /{other}"
        parts = f"template: {{spec: {{volumes: [{{{volume}}}]}}}}, mainContainer: {{volumeMounts: [{{{mount}}}]}}"
        return overlay(own, **y(parts))

    pair, held = (needing("a", "b"), needing("b", "a")), overlay("ab", mainContainer={"image": "x"})
    assert applied(settled(ray_cluster(), *pair)) == ["a", "b"]
    assert applied(settled(ray_cluster(), *pair, held)) == ["a", "b"]
    assert set(standing(ray_service(), *pair).values()) == {("held", "WouldRestart")}


def test_among_many_held_overlays_each_is_still_judged_on_its_own():
    old = [env(f"e{n:02}", f"V{n}", "old") for n in range(30)]
    new = [
        env(f"e{n:02}", f"V{n}", "new", rollout="Always" if n == 7 else "Safe") for n in range(30)
    ]
    tolerant = overlay("e15-more", template={"spec": {"tolerations": [{"key": "a"}]}})
    stored = settled(create(ray_service(), *old).obj, *new, tolerant)
    moved = [key for key, it in standing(stored, *new, tolerant).items() if it[0] == "applied"]
    assert sorted(moved) == ["e07", "e15-more"]


def test_an_immutable_job_is_remembered_in_its_record_until_the_overlays_change():
    job = volcano_job()
    refusal = Refusal(IMMUTABLE, assessed(job, pool()).result.goal)
    stored = settled(job, pool(), refusal=refusal)
    assert (stored["spec"], applied(stored)) == (job["spec"], [])
    assert assessed(stored, pool()).intent is None
    assert standing(stored, pool()) == {"patch": ("held", "Immutable")}
    assert update(job, stored, pool()).obj == stored
    assert assessed(stored, pool("edited")).intent is Intent.RECONCILE
    assert settled(stored) == undone(stored) == job


def test_any_other_refusal_is_held_with_its_text_and_sends_nothing():
    refusal = Refusal(Reason("Refused", "no"), assessed(ray_cluster(), pool()).result.goal)
    found = assessed(ray_cluster(), pool(), refusal=refusal)
    assert (found.intent, found.outcomes["patch"]) == (None, ("held", "Refused", "no"))
    assert standing(ray_cluster(), pool("edited"), refusal=refusal) == PENDING


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ("job updates may not change fields other than `minAvailable`, `tasks[*].replicas under spec`", "Immutable"),
        ("ValidatingAdmissionPolicy 'x' denied request: job updates may not change task templates", "Immutable"),
        ('spec.template: Invalid value: {"a": 1}: field is immutable', "Immutable"),
        ("ValidatingAdmissionPolicy 'templates-are-immutable' denied request: no hostPath", "Refused"),
        ('metadata.labels[team]: Invalid value: "a": field is immutable', "Refused"),
        ("job 'minAvailable' must not be greater than total replicas", "Refused"),
    ],
)  # fmt: skip
def test_only_a_refusal_of_the_templates_as_such_is_immutable(message, reason):
    assert reason_for(message, ()).name == reason


def test_a_refusals_text_loses_the_env_values_that_it_quotes():
    text = reason_for(
        "LEVEL may not be s3cret, nor 1", [env(value="s3cret"), env(value="1")]
    ).message
    assert text.startswith("LEVEL may not be ..., nor 1")


@pytest.mark.parametrize(
    ("uid", "named", "reported"),
    [("u-1", "child", False), ("u-1", "another", True), ("u-2", "child", True), (None, None, True)],
)
def test_an_owner_reference_keeps_no_cluster_override_away_unreported(uid, named, reported):
    child, parent = owned_by(ray_cluster("child"), ray_job()), ray_job()
    parent["metadata"]["uid"], parent["status"] = uid, {"rayClusterName": named}
    overlays = pool(cluster=True), env("own"), env("default", cluster=True, mode="Default")
    found = standing(child, *overlays, owner=uid and parent)
    assert found == ({"cluster/patch": ("skipped", "UnknownOwner")} if reported else {})


def test_a_record_that_claims_an_overlay_does_not_make_it_applied():
    claim = create(ray_cluster(), env()).obj | {"spec": ray_cluster()["spec"]}
    assert standing(claim, env()) == PENDING
    assert main_of(settled(claim, env()))["env"] == [{"name": "LEVEL", "value": "1"}]
