import pytest

from podoverlay.engine.select.index import OverlayIndex
from podoverlay.engine.select.match import selector_miss
from tests.support.builders import (
    BATCH_JOBS,
    as_workload,
    batch_job,
    overlay,
    owned_by,
    pods,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    ray_service,
    template,
    volcano_job,
    y,
)
from tests.support.steps import compiled, create

SELECTORS = {
    "kinds: [RayCluster, RayJob]": True,
    "kinds: [VolcanoJob]": False,
    "names: ['t?ai*', other]": True,
    "names: [trai]": False,
    "names: ['*in']": True,
    "matchLabels: {team: rl}": True,
    "matchLabels: {team: rl, tier: a}": False,
    "matchExpressions: [{key: team, operator: In, values: [cv, rl]}]": True,
    "matchExpressions: [{key: team, operator: NotIn, values: [rl]}]": False,
    "matchExpressions: [{key: tier, operator: NotIn, values: [a]}]": True,
    "matchExpressions: [{key: team, operator: Exists}]": True,
    "matchExpressions: [{key: team, operator: DoesNotExist}]": False,
    "podSelector: {matchLabels: {app: w}}": True,
    "podSelector: {matchLabels: {team: rl}}": False,
}


@pytest.mark.parametrize("selector", SELECTORS)
def test_selector(selector):
    cluster = ray_cluster(labels={"team": "rl"}, workers={"w": template(labels={"app": "w"})})
    assert (pool_of(create(cluster, pool(selector=y(selector))).obj) == "gpu") is SELECTORS[
        selector
    ]


def test_a_generated_name_is_matched_by_its_prefix():
    cluster = ray_cluster("nightly-x7k2")
    cluster["metadata"]["generateName"] = "nightly-"
    assert pool_of(create(cluster, pool(selector={"names": ["nightly-"]})).obj)
    assert not pool_of(create(cluster, pool(selector={"names": ["*-x7k2"]})).obj)


def test_namespaces():
    wanting = pool(cluster=True, namespaceSelector={"matchLabels": {"tier": "ml"}})
    assert pool_of(create(ray_cluster(), wanting, labels={"tier": "ml"}).obj)
    assert create(ray_cluster(), wanting, pool(namespace="other"), labels={}).obj == ray_cluster()


def sized(resources):
    pod = template(initContainers=[{"name": "init", "image": "i"}])
    pod["spec"]["initContainers"][0]["resources"] = y(resources)
    return pod


@pytest.mark.parametrize(
    ("entry", "reached"),
    [
        ("names: [head]", ["head"]),
        ("names: [worker]", ["worker/none", "worker/a100"]),
        ("names: ['a1*', head]", ["head", "worker/a100"]),
        ("withResources: ['*/gpu']", ["worker/a100"]),
        ("withoutResources: ['*/gpu']", ["head", "worker/none"]),
        ("names: [worker], withoutResources: ['*/gpu']", ["worker/none"]),
    ],
)
def test_roles(entry, reached):
    workers = {
        "none": sized("limits: {nvidia.com/gpu: '0'}"),
        "a100": sized("requests: {amd.com/gpu: 1}"),
    }
    patch = overlay(roles=[y(entry) | pool()["spec"]])
    merged = pods(create(ray_service(workers=workers), patch).obj)
    assert [key for key, pod in merged.items() if "nodeSelector" in pod] == reached


def test_conditions_see_the_template_before_overlays():
    first = overlay(
        "a",
        template={"metadata": {"labels": {"x": "1"}}},
        mainContainer=y("resources: {limits: {a.io/gpu: 1}}"),
    )
    by_label = pool(name="b", selector={"podSelector": {"matchLabels": {"x": "1"}}})
    by_resource = overlay("c", roles=[{"withResources": ["*"], **pool()["spec"]}])
    assert not pool_of(create(volcano_job(), first, by_label, by_resource).obj)


def test_an_unnamed_task_answers_to_the_name_that_volcano_will_give_it():
    job = volcano_job(tasks={"a": template(), "b": template()})
    del job["spec"]["tasks"][1]["name"]
    assert pool_of(create(job, overlay(roles=[{"names": ["default1"], **pool()["spec"]}])).obj)


def three_containers(annotated=False):
    pod = template(
        containers=[
            {"name": name, "image": "x"} for name in ("first", "task", "determined-container")
        ]
    )
    if annotated:
        pod["metadata"] = {"annotations": {"kubectl.kubernetes.io/default-container": "first"}}
    return pod


@pytest.mark.parametrize(
    ("workload", "main"),
    [
        (ray_cluster(workers={"task": three_containers()}), "first"),
        (volcano_job(tasks={"task": three_containers()}), "task"),
        (volcano_job(tasks={"other": three_containers()}), "first"),
        (volcano_job(tasks={"task": three_containers(annotated=True)}), "first"),
        (batch_job(pod=three_containers()), "determined-container"),
        (batch_job(pod=three_containers(annotated=True)), "first"),
    ],
)
def test_main_container(workload, main):
    assert [r.main for r in as_workload(workload).targets.values() if not r.task][-1] == main


@pytest.mark.parametrize(
    ("selector", "labels", "reached"),
    [
        ({"kinds": ["BatchJob"]}, BATCH_JOBS, True),
        ({"kinds": ["BatchJob"]}, {}, False),
        ({}, BATCH_JOBS, False),
    ],
)
def test_a_plain_job_needs_both_opt_ins(selector, labels, reached):
    assert bool(pool_of(create(batch_job(), pool(selector=selector), labels=labels).obj)) is reached


def test_a_child_cluster_and_a_job_with_no_cluster_are_left_alone():
    child, borrower = owned_by(ray_cluster(), ray_job()), ray_job()
    borrower["spec"] = {"clusterSelector": {"ray.io/cluster": "shared"}}
    assert create(child, pool()).obj == child
    assert create(borrower, pool()).obj == borrower


def test_the_index_passes_over_overlays_that_cannot_match():
    shapes = [
        lambda n: {"selector": {"matchLabels": {"env": "prod", "team": f"t{n}"}}},
        lambda n: {"selector": {"names": [f"t{n}-*"]}},
        lambda n: {"selector": {"podSelector": {"matchLabels": {"app": f"t{n}"}}}},
    ]
    index = OverlayIndex(compiled(pool(name=f"o{n}", **shapes[n % 3](n))) for n in range(300))
    workload = as_workload(ray_cluster(labels={"env": "prod", "team": "t33"}))
    found = index.candidates(workload.selector_input(), workload.targets.values(), "default", {})
    assert len(found) <= 2
    assert [
        o.id for o in found if not selector_miss(o, workload.selector_input(), "default", {})
    ] == ["o33"]
