from hypothesis import given, settings

from podoverlay.engine.inspection import lost_conflicts, pruned_fields
from podoverlay.kinds.registry import as_workload
from podoverlay.schema.node import bundled_schema
from podoverlay.schema.resources import clashes
from tests.builders import overlay, pods
from tests.pure.steps import create, reconcile, undone, update
from tests.pure.strategies import SEEDED, containers, overlay_sets, workloads

quick = settings(SEEDED, max_examples=150)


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
def test_the_result_is_a_valid_pod_with_nothing_to_report_as_pruned(workload, overlays):
    result = create(workload, *overlays)
    for pod in pods(result.obj).values():
        assert all(len(volume) == 2 for volume in pod.get("volumes", ()))
        for container in pod["containers"]:
            assert container["image"]
            assert not clashes(container.get("resources", {}))
            assert (
                len(container.get("livenessProbe", {"exec": 1}).keys() & {"exec", "httpGet"}) == 1
            )
    assert not pruned_fields(result.merged_workload, as_workload(result.obj), bundled_schema())
    assert lost_conflicts(result.merged_workload, bundled_schema()).keys() <= result.outcomes.keys()
