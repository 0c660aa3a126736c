"""Which updates are Kueue's, what it adds, and what it restores."""

import pytest

from tests.support.builders import (
    QUEUE,
    RECORD,
    applied,
    edited,
    env,
    main_of,
    meaning,
    overlay,
    pod_label,
    pod_of,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    ray_service,
    stage_of,
    template,
)
from tests.support.queue import FLAVOR, FLAVOR_TOLERATION, admitted, evicted, suspending
from tests.support.steps import create, settled, standing, undone, update

APPLIED = {"patch": ("applied", "")}


def waiting(build=ray_cluster, **given):
    return edited(build(labels=QUEUE, **given), lambda obj: suspending(obj, True))


@pytest.mark.parametrize("labels", [None, QUEUE], ids=["no queue", "queued"])
@pytest.mark.parametrize("suspended", [True, False])
def test_an_edit_that_flips_suspend_does_not_beat_an_override(labels, suspended):
    must = pool(cluster=True)
    stored = create(ray_cluster(labels=labels, suspend=suspended), must).obj

    def sneak(obj):
        obj["spec"]["suspend"] = not suspended
        pod_of(obj)["nodeSelector"]["pool"] = "mine"

    assert pool_of(update(edited(stored, sneak), stored, must).obj) == "gpu"


@pytest.mark.parametrize(
    ("build", "flip", "is_kueues"),
    [
        (ray_cluster, lambda spec: spec.update(suspend=False), True),
        (ray_job, lambda spec: spec.update(suspend=False), True),
        (ray_service, lambda spec: spec["rayClusterConfig"].update(suspend=False), True),
        (ray_service, lambda spec: spec.update(suspend=False), False),
    ],
)
@pytest.mark.parametrize("queued", [True, False])
def test_only_a_queued_workloads_own_suspend_field_is_kueues(build, flip, is_kueues, queued):
    patch, authored = overlay(remove=["spec.tolerations"]), waiting(build)
    authored["spec"]["suspend"] = True
    if not queued:
        del authored["metadata"]["labels"]
    stored = create(authored, patch).obj
    sent = edited(stored, lambda obj: pod_of(obj).update(tolerations=[FLAVOR_TOLERATION]))
    flip(sent["spec"])
    assert ("tolerations" in pod_of(update(sent, stored, patch).obj)) is (is_kueues and queued)


def test_a_pair_that_an_overlay_removed_may_be_written_back():
    patch = overlay(remove=["spec.nodeSelector.flavor"], rollout="Always")
    authored = waiting(workers={"small": template(nodeSelector=FLAVOR)})
    stored = create(authored, patch).obj
    running = update(admitted(stored), stored, patch).obj
    assert pod_of(running)["nodeSelector"] == FLAVOR
    assert (settled(running, patch), standing(running, patch)) == (
        running,
        {"patch": ("applied", "Adjusted")},
    )
    again = update(evicted(running, stored), running, patch).obj
    assert (again, undone(again)) == (stored, authored)


@pytest.mark.parametrize(
    "happen",
    [
        lambda obj, patch: update(edited(obj, lambda o: main_of(o).update(tty=True)), obj, patch).obj,
        lambda obj, patch: update(ray_cluster(labels=QUEUE, suspend=False), obj, patch).obj,
        lambda obj, patch: settled(obj, overlay(rollout="Always", remove=["spec.tolerations", "spec.nodeSelector"])),
        lambda obj, patch: settled(obj),
    ],
    ids=["an edit", "a reset to Git", "a new version", "a deletion"],
)  # fmt: skip
def test_what_kueue_added_stays_while_the_workload_runs(happen):
    patch = overlay(rollout="Always", remove=["spec.tolerations"], mainContainer={"stdin": True})
    stored = create(waiting(), patch).obj
    pod = pod_of(happen(update(admitted(stored), stored, patch).obj, patch))
    assert (pod["nodeSelector"], pod["tolerations"]) == (FLAVOR, [FLAVOR_TOLERATION])


def test_an_overlay_waits_if_it_could_take_out_what_kueue_added_unrecorded():
    running, patch = admitted(waiting()), overlay(rollout="Always", remove=["spec.tolerations"])
    assert standing(running, patch) == {"patch": ("held", "WouldRestart")}
    assert applied(settled(running, env(rollout="Always"))) == ["patch"]


@pytest.mark.parametrize("mode", ["Override", "Default"])
def test_an_addition_that_an_overlay_sets_too_outlasts_that_overlay(mode):
    other = env("other")
    stored = create(waiting(), other).obj
    running = update(admitted(stored), stored, other).obj
    same, rival = (
        overlay(
            mode=mode, rollout="Always", template={"spec": {"nodeSelector": {"flavor": flavor}}}
        )
        for flavor in (FLAVOR["flavor"], "h100")
    )
    assert standing(running, other, rival)["patch"] == ("held", "WouldRestart")
    both = settled(running, other, same)
    assert standing(both, other, same)["patch"] == ("applied", "")
    assert settled(both, other)["spec"] == running["spec"]


def test_what_passed_as_kueues_goes_once_the_workload_is_suspended():
    must = overlay(cluster=True, remove=["spec.nodeSelector"])
    stored = create(waiting(), must).obj
    running = update(admitted(stored), stored, must).obj
    assert "nodeSelector" not in pod_of(
        settled(edited(running, lambda o: suspending(o, True)), must)
    )


def test_many_and_large_stale_values_fit_the_record():
    def notes(fill):
        values = {f"k{n}": fill * 1000 for n in range(100)}
        return overlay(template={"metadata": {"annotations": values}})

    stored = first = create(waiting(), notes("a")).obj
    for fill in "bcdefgh":
        stored = settled(stored, notes(fill))
    after = cycle(settled(stored), first)
    assert meaning(after) == meaning(waiting())
    assert len(after["metadata"]["annotations"][RECORD]) < 10_000


def test_a_toleration_that_the_author_lists_twice_stays_so():
    authored = waiting(workers={"small": template(tolerations=[{"key": "a"}] * 2)})
    stored = create(authored, env()).obj
    assert cycle(stored, stored, env()) == stored


def cycle(stored, kueues_copy, *overlays):
    running = update(admitted(stored), stored, *overlays).obj
    return update(evicted(running, kueues_copy), running, *overlays).obj


@pytest.mark.parametrize("mode", ["Override", "Default"])
@pytest.mark.parametrize("build", [ray_cluster, ray_job, ray_service])
def test_a_stale_value_gives_way_to_todays_overlay(build, mode):
    first, two = (
        create(waiting(build), pod_label("one", mode=mode)).obj,
        pod_label("two", mode=mode),
    )
    after = cycle(settled(first, two), first, two)
    assert (stage_of(after), standing(after, two)) == ("two", APPLIED)
    assert meaning(settled(after)) == meaning(waiting(build))


def test_a_deleted_overlays_value_does_not_come_back():
    first = create(waiting(), pod_label("one")).obj
    stored = settled(first)
    for _ in range(2):
        stored = cycle(stored, first)
        assert (meaning(stored), applied(stored)) == (meaning(waiting()), [])


def test_the_authors_value_is_not_lost_to_a_deleted_overlays_removal():
    authored = waiting(workers={"small": template(labels={"stage": "own"})})
    first = create(authored, overlay(remove=["metadata.labels.stage"])).obj
    assert stage_of(cycle(settled(first), first)) == "own"


def test_no_record_stays_where_kueue_takes_a_new_copy():
    patch = pod_label("one", mainContainer={"tty": True})
    assert settled(create(waiting(), patch).obj) == waiting()


def test_an_authors_edit_that_suspends_a_queued_workload_is_kept():
    stored = create(waiting(), env()).obj
    running = update(admitted(stored), stored, env()).obj
    commit = waiting(workers={"small": template(nodeSelector={"pool": "new"})})
    assert undone(update(commit, running, env()).obj) == commit


def test_a_multikueue_copy_keeps_what_the_manager_cluster_gave_it():
    copy = create(waiting(), env("there")).obj
    copy["metadata"]["labels"]["kueue.x-k8s.io/multikueue-origin"] = "manager"
    here = pool(cluster=True)
    assert create(copy, here).obj == settled(copy, here) == copy
    assert RECORD in update(admitted(copy), copy, here).obj["metadata"]["annotations"]
    assert standing(copy, here) == {"cluster/patch": ("skipped", "MultiKueue")}
