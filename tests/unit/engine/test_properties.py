from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from podoverlay.schema.quantity import clashes
from podoverlay.tree import dig
from tests.support.builders import (
    HOST_ACCESS,
    INLINE_PATCHES,
    PATCH,
    annotate,
    applied,
    overlay,
    pods,
)
from tests.support.queue import templates_of
from tests.support.steps import assessed, create, reconcile, undone, update
from tests.support.strategies import (
    SEEDED,
    check_what_expressions_saw,
    containers,
    inline_patches,
    overlay_sets,
    workloads,
)

quick = settings(SEEDED, max_examples=100)


@quick
@given(workloads, overlay_sets)
def test_applying_twice_equals_applying_once(workload, overlays):
    once = create(workload, *overlays).obj
    assert create(once, *overlays).obj == once
    assert update(workload, once, *overlays).obj == once
    assert reconcile(once, *overlays).obj == once


@quick
@given(workloads, overlay_sets)
def test_undo_gives_back_the_original(workload, overlays):
    assert undone(create(workload, *overlays).obj) == workload


@quick
@given(workloads, overlay_sets)
def test_the_order_of_the_overlays_does_not_matter(workload, overlays):
    assert create(workload, *overlays).obj == create(workload, *reversed(overlays)).obj


@quick
@given(workloads, overlay_sets)
def test_original_is_the_authors_template_whatever_other_overlays_do(workload, overlays):
    result = create(workload, *overlays)
    applied = [it for it in result.merged.versions.values() if it.content.variables]
    assert check_what_expressions_saw(result.obj, workload) == len(applied) * len(pods(workload))
    assert "ExpressionFailed" not in {outcome.reason for outcome in result.outcomes.values()}


@quick
@given(workloads, containers("x"))
def test_what_no_overlay_names_is_untouched(workload, fragment):
    fragment["tty"] = True

    def unnamed(obj):
        return [
            pod | {"containers": [{k: v for k, v in main.items() if k not in fragment}, *others]}
            for pod in pods(obj).values()
            for main, *others in [pod["containers"]]
        ]

    assert unnamed(create(workload, overlay(mainContainer=fragment)).obj) == unnamed(workload)


@quick
@given(workloads, overlay_sets)
def test_the_result_is_a_valid_pod_and_status_agrees_with_admission(workload, overlays):
    result = create(workload, *overlays)
    for pod in pods(result.obj).values():
        assert all(len(volume) == 2 for volume in pod.get("volumes", ()))
        for container in pod["containers"]:
            assert container["image"]
            assert not clashes(container.get("resources", {}))
            assert (
                len(container.get("livenessProbe", {"exec": 1}).keys() & {"exec", "httpGet"}) == 1
            )
    found = assessed(result.obj, *overlays)
    assert (found.intent, found.outcomes) == (None, result.outcomes)


@quick
@given(workloads, overlay_sets)
def test_an_overlay_loses_a_conflict_over_the_pool_just_if_another_ones_value_is_there(
    workload, overlays
):
    """The expected losers are worked out from the manifests and the admitted object alone."""
    wishes = {
        ("cluster/" if "Cluster" in each["kind"] else "") + each["metadata"]["name"]: value
        for each in overlays
        if (value := dig(each, "spec", "template", "spec", "nodeSelector", "pool"))
    }
    pools = [
        each | {"spec": {k: v for k, v in each["spec"].items() if k in ("mode", "priority")}}
        for each in overlays
        if dig(each, "spec", "template", "spec", "nodeSelector", "pool")
    ]
    for each, value in zip(pools, wishes.values(), strict=True):
        each["spec"]["template"] = {"spec": {"nodeSelector": {"pool": value}}}
    admitted = create(workload, *pools).obj
    won = {dig(pod, "nodeSelector", "pool") for pod in pods(admitted).values()} & set("xz")
    losers = {name for name, value in wishes.items() if won - {value}}
    assert assessed(admitted, *pools).conflicts.keys() == losers


@quick
@given(workloads, overlay_sets)
def test_passing_over_overlays_that_cannot_see_each_other_changes_no_result(workload, overlays):
    quickly = create(workload, *overlays).obj
    with mock.patch("podoverlay.engine.compute.composer.overlap", lambda reads, _: bool(reads)):
        assert create(workload, *overlays).obj == quickly


@quick
@given(workloads, overlay_sets, st.none() | inline_patches(), st.none() | inline_patches(True))
def test_inline_patches_apply_once_and_are_undone_exactly(workload, overlays, own, of_a_role):
    annotate(workload, PATCH, own)
    annotate(templates_of(workload)[[*pods(workload)][-1]], PATCH, of_a_role)
    labels = HOST_ACCESS | INLINE_PATCHES
    result = create(workload, *overlays, labels=labels)
    assert bool(result.refusals) == (
        bool(own or of_a_role) and "(inline)" not in applied(result.obj)
    )
    assert create(once := result.obj, *overlays, labels=labels).obj == once
    assert update(workload, once, *overlays, labels=labels).obj == once
    assert reconcile(once, *overlays, labels=labels).obj == once
    assert undone(once) == workload
