"""Holds that no longer hold: nothing has started or served, or someone asks for the move once."""

import pytest

from podoverlay.tree import with_annotation
from tests.support.builders import (
    CHANGED,
    QUEUE,
    applied,
    env,
    overlay,
    pool,
    ray_cluster,
    ray_job,
    ray_service,
    y,
)
from tests.support.kinds import catalogued
from tests.support.steps import (
    assessed,
    context,
    create,
    reconcile,
    record_of,
    settled,
    standing,
    update,
)
from tests.unit.engine.test_rollout import ENV, IMAGE, TABLE, TOLERATION

REFRESH = "podoverlay.dev/refresh"
NONE_STARTED = {"started_roles": lambda _: frozenset()}


def released(obj, *overlays, name="patch"):
    return with_annotation(obj, REFRESH, context(overlays).release_of(name))


@pytest.mark.parametrize("rollout", ["Safe", "OnCreate"])
@pytest.mark.parametrize("row", TABLE)
def test_the_annotation_moves_once_just_what_always_would_and_the_hold_names_it(row, rollout):
    workload, patch, _, under_always = TABLE[row]
    patch = overlay(rollout=rollout, **patch)
    carrying = create(workload, patch).obj
    for stored, overlays in ((workload, [patch]), (carrying, [])):
        after = settled(released(stored, *overlays), *overlays)
        assert REFRESH not in after["metadata"].get("annotations", {})
        assert (applied(after) != applied(stored)) is (under_always is None)
        assert {it.rollout for it in record_of(after).versions} <= {rollout}
        _, reason, message = assessed(stored, *overlays).outcomes["patch"]
        assert ("--held" in message) is bool(reason and not under_always)
        assert "set rollout Always" not in message or overlays, "it is deleted"


def test_it_moves_only_the_overlays_that_it_names_each_with_its_canary():
    stored = create(ray_service(), env()).obj
    overlays = env(), env("next", value="2", replaces="patch"), pool(name="other")
    for name in ("patch", "next"):
        assert applied(settled(released(stored, *overlays, name=name), *overlays)) == ["next"]


def test_it_lets_no_later_edit_through():
    assert settled(released(ray_service(), env()), env(value="later")) == ray_service()


def test_only_the_reconciler_acts_on_it_and_a_copy_drops_it():
    asked = update(sent := released(ray_service(), env()), ray_service(), env())
    assert (asked.obj, [it for it in asked.warnings if REFRESH in it]) == (sent, [])  # fmt: skip
    assert create(released(ray_service())).obj == ray_service()


@pytest.mark.parametrize("workload", [ray_cluster(), catalogued("PyTorchJob")], ids=["Ray", "Kubeflow"])  # fmt: skip
def test_a_new_image_is_held_only_beside_a_pod_that_has_started(workload):
    patch = overlay(selector={"kinds": [workload["kind"]]}, **IMAGE)
    assert standing(workload, patch) == {"patch": ("held", "ImageSkew")}
    assert applied(settled(workload, patch, **NONE_STARTED)) == ["patch"]


def test_a_cron_job_takes_a_new_image_and_no_other_change_asks_about_pods():
    unasked = {"started_roles": lambda _: pytest.fail("it costs a request")}
    patch = overlay(selector={"kinds": ["CronJob"]}, **IMAGE)
    assert applied(settled(catalogued("CronJob"), patch, **unasked)) == ["patch"]
    assert applied(settled(ray_cluster(), env(), **unasked)) == ["patch"]


def test_an_initializing_rayjob_takes_a_new_image_if_no_pod_has_started():
    job = ray_job() | y("status: {jobDeploymentStatus: Initializing}")
    patch = overlay(pendingPods="Replace", **IMAGE)
    assert standing(job, patch) == {"patch": ("held", "ImageSkew")}
    assert applied(settled(job, patch, **NONE_STARTED)) == ["patch"]


def service(reason="Initializing", upgrades=True, **more):
    obj = ray_service(**more) | y(f"status: {{conditions: [{{type: Ready, status: 'False', reason: {reason}}}]}}")  # fmt: skip
    obj["spec"] |= {} if upgrades else y("upgradeStrategy: {type: None}")
    return obj


LABELLED = TOLERATION | y("workload: {metadata: {labels: {a: b}}}")
DELAYED = TOLERATION | y(
    "selector: {kinds: [RayService]}, workload: {spec: {rayClusterDeletionDelaySeconds: 9}}"
)
# The service, the patch, how it then stands, and whether its cluster is to follow in place.
SERVICES = {
    "KubeRay replaces the cluster": (service(), ENV, ("applied", ""), False),
    "a new image too": (service(), IMAGE, ("applied", ""), False),
    "KubeRay ignores tolerations": (service(), TOLERATION, ("applied", ""), True),
    "and labels": (service(), LABELLED, ("applied", ""), True),
    "and the service's own fields": (service(), DELAYED, ("applied", ""), True),
    "no upgrades": (service(upgrades=False), ENV, ("applied", ""), True),
    "no upgrades, and a new image": (service(upgrades=False), IMAGE, ("held", "ImageSkew"), False),
    "it has served": (service("ZeroServeEndpoints"), ENV, ("held", "WouldRestart"), False),
    "it has served, tolerations": (service("ZeroServeEndpoints"), TOLERATION, ("applied", "NextCluster"), False),
    "Kueue has admitted it": (service(labels=QUEUE), ENV, ("held", "WouldRestart"), False),
}  # fmt: skip


@pytest.mark.parametrize("row", SERVICES)
def test_a_rayservice_that_has_never_served_follows(row):
    stored, patch, expected, in_place = SERVICES[row]
    after = settled(stored, overlay(**patch), now=1000)
    assert standing(after, overlay(**patch)) == {"patch": expected}
    assert (CHANGED in after["metadata"].get("annotations", {})) is in_place


def test_once_it_serves_a_later_move_does_not_reach_its_cluster_in_place():
    rescued = settled(service(), overlay(**TOLERATION), now=1000)
    serving = rescued | {"status": service("ZeroServeEndpoints")["status"]}
    later = reconcile(serving, overlay(**TOLERATION), env("env", rollout="Always"), now=2000).obj
    assert (applied(later), CHANGED in later["metadata"]["annotations"]) == (
        ["env", "patch"],
        False,
    )
