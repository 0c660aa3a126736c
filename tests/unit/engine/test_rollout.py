import pytest

from podoverlay.engine.select.index import OverlayIndex
from tests.support.builders import (
    GPU_TOLERATION,
    QUEUE,
    applied,
    edited,
    env,
    main_of,
    overlay,
    pod_of,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    ray_service,
    volcano_job,
    y,
)
from tests.support.steps import compiled, create, reconcile, update

ENV, IMAGE = env()["spec"], {"mainContainer": {"image": "app:2"}}
TOLERATION = {"template": {"spec": {"tolerations": [GPU_TOLERATION]}}}
RECREATE = {"upgradeStrategy": {"type": "Recreate"}}


def in_phase(phase):
    return volcano_job() | {"status": {"state": {"phase": phase}}}


# The workload, the patch, and the reason for a hold under Safe and under Always.
TABLE = {
    "RayCluster": (ray_cluster(), ENV, None, None),
    "RayCluster, new image": (ray_cluster(), IMAGE, "ImageSkew", None),
    "RayCluster, Recreate": (ray_cluster(**RECREATE), ENV, "WouldRestart", None),
    "RayCluster, running under Kueue": (ray_cluster(labels=QUEUE), ENV, "WouldRestart", None),
    "RayCluster, waiting under Kueue": (ray_cluster(labels=QUEUE, suspend=True), IMAGE, None, None),
    "RayService": (ray_service(), ENV, "WouldRestart", None),
    "RayService, tolerations": (ray_service(), TOLERATION, None, None),
    "RayJob, suspended": (ray_job(suspend=True), ENV, None, None),
    "RayJob, started": (ray_job(), ENV, "Started", "Started"),
    "RayJob, complete": (ray_job(suspend=True) | y("status: {jobDeploymentStatus: Complete}"), ENV, "Finished", "Finished"),
    "VolcanoJob, Pending": (in_phase("Pending"), ENV, None, None),
    "VolcanoJob, Running": (in_phase("Running"), ENV, "Started", None),
    "VolcanoJob, Completed": (in_phase("Completed"), ENV, "Finished", "Finished"),
}  # fmt: skip


@pytest.mark.parametrize("rollout", ["Safe", "Always", "OnCreate"])
@pytest.mark.parametrize("row", TABLE)
def test_an_overlay_comes_and_goes_as_the_table_says(row, rollout):
    workload, patch, safe, always = TABLE[row]
    on_create = "Finished" if safe == "Finished" else "OnCreate"
    reason = {"Safe": safe, "Always": always, "OnCreate": on_create}[rollout]
    patch = overlay(rollout=rollout, **patch)
    carrying = create(workload, patch).obj
    coming, going = reconcile(workload, patch), reconcile(carrying)
    if reason:
        assert (coming.obj, going.obj) == (workload, carrying)
        assert coming.outcomes["patch"][:2] == going.outcomes["patch"][:2] == ("held", reason)
    else:
        assert (coming.obj["spec"], going.obj) == (carrying["spec"], workload)
        assert reconcile(coming.obj, patch).obj == coming.obj


def test_tolerations_on_a_service_are_noted_until_it_is_rebuilt():
    patch = overlay(**TOLERATION)
    stored = reconcile(ray_service(), patch).obj
    assert reconcile(stored, patch).outcomes["patch"][:2] == ("applied", "NextCluster")
    rebuilt = update(edited(stored, lambda o: main_of(o).update(image="app:2")), stored, patch).obj
    assert reconcile(rebuilt, patch).outcomes["patch"].reason == ""


@pytest.mark.parametrize(
    "workload", [ray_service(), ray_cluster(**RECREATE)], ids=["service", "recreate"]
)
def test_a_held_overlay_comes_with_the_authors_next_container_change(workload):
    relabelled = edited(workload, lambda o: o["metadata"].update(labels={"a": "b"}))
    assert not pool_of(update(relabelled, workload, pool()).obj)
    assert pool_of(
        update(edited(workload, lambda o: main_of(o).update(image="app:2")), workload, pool()).obj
    )


def test_each_overlay_is_judged_on_its_own():
    result = reconcile(ray_service(), pool(name="now", rollout="Always"), env("later"))
    assert applied(result.obj) == ["now"]
    assert result.outcomes["later"].reason == "WouldRestart"


def test_two_overlays_with_one_value_do_not_cover_for_each_other():
    assert reconcile(ray_service(), pool(name="a"), pool(name="b")).obj == ray_service()


def test_a_renamed_overlay_takes_over_without_a_restart():
    stored = create(ray_service(), pool(name="a")).obj
    moved = reconcile(stored, pool(name="b")).obj
    assert (applied(moved), moved["spec"]) == (["b"], stored["spec"])


def test_a_change_of_rollout_reaches_a_held_record():
    stored = create(ray_cluster(), pool("old")).obj
    stored = reconcile(stored, pool("new", rollout="OnCreate")).obj
    assert pool_of(reconcile(stored).obj) == "old"


def test_on_create_then_delete_is_safe_even_before_the_record_has_it():
    stored, index = (
        create(ray_cluster(), pool()).obj,
        OverlayIndex([compiled(pool(rollout="OnCreate"))]),
    )
    index.drop(("default", "patch"))
    assert pool_of(reconcile(reconcile(stored, index=index).obj).obj) == "gpu"


def test_a_dry_run_reports_and_workloads_keep_their_version():
    stored = create(ray_cluster(), pool("old")).obj
    result = reconcile(stored, pool("new", dryRun=True, rollout="Always"))
    assert result.obj == stored
    assert result.outcomes["patch"][:2] == ("held", "DryRun")
    assert "spec.nodeSelector.pool" in result.warnings[0]
    assert create(ray_cluster(), pool(dryRun=True)).obj == ray_cluster()


def test_an_invalid_overlay_stays_on_its_workloads():
    stored, index = create(ray_cluster(), pool()).obj, OverlayIndex()
    index.put_invalid(("default", "patch"))
    assert reconcile(stored, index=index).obj == stored


def test_an_overlay_stays_while_the_author_relies_on_it():
    patch = overlay(template={"spec": y("volumes: [{name: v, emptyDir: {}}]")})
    stored = create(ray_cluster(), patch).obj
    mounting = edited(
        stored, lambda o: main_of(o).update(y("volumeMounts: [{name: v, mountPath: /v}]"))
    )
    result = reconcile(update(mounting, stored, patch).obj)
    assert result.outcomes["patch"][:2] == ("held", "WouldBreak")
    assert pod_of(result.obj)["volumes"]


def test_an_edit_that_breaks_takes_the_old_version_out():
    stored = create(ray_cluster(), pool()).obj
    broken = overlay(mainContainer=y("volumeMounts: [{name: none, mountPath: /v}]"))
    result = reconcile(stored, broken)
    assert (result.obj, result.outcomes["patch"].state) == (ray_cluster(), "skipped")
    assert reconcile(result.obj, broken).moved == []
