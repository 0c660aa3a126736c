from hypothesis import given, settings

from podoverlay.schema.quantity import clashes
from podoverlay.tree import dig
from tests.support.builders import overlay, pods
from tests.support.steps import assessed, create, reconcile, undone, update
from tests.support.strategies import (
    SEEDED,
    check_what_expressions_saw,
    containers,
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
def test_expressions_see_the_authors_templates_whatever_other_overlays_do(workload, overlays):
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
