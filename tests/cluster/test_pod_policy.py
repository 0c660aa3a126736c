"""The policy that confines the operator's rights to pods, tried with the operator's own account."""

import pytest

from tests.support.api import Api, Refusal, eventually
from tests.support.builders import batch_job, ray_cluster, volcano_job
from tests.support.pods import MARK, PULLING, STARTED, WORKER, is_gone, make_pod, pod_from

MARKED = {"metadata": {"annotations": {MARK: "true"}}}


@pytest.fixture
def operator(api, cluster):
    return Api(cluster.plane.folder / "operator.kubeconfig", api.namespace)


def refused(words):
    return pytest.raises(Refusal, match=f"403.*podoverlay-pending-pods.*{words}")


def test_it_may_delete_a_pending_ray_pod_and_annotate_a_pending_volcano_pod(api, operator):
    worker = make_pod(api, api.create(ray_cluster()), WORKER, "w", PULLING)
    task = make_pod(api, api.create(volcano_job()), "trainer", "t")
    operator.delete(worker)
    assert is_gone(api, worker)
    assert operator.patch(task, MARKED)["metadata"]["annotations"] == {MARK: "true"}


@pytest.mark.parametrize("state", [*STARTED, "gated"])
def test_it_may_touch_no_pod_that_has_started_or_is_gated(api, operator, state):
    how = {"status": STARTED[state]} if state in STARTED else {"schedulingGates": [{"name": "g"}]}
    worker = make_pod(api, api.create(ray_cluster()), WORKER, "w", **how)
    task = make_pod(api, api.create(volcano_job()), "trainer", "t", **how)
    with refused("ever started|gated"):
        operator.delete(worker)
    with refused("ever started|gated"):
        operator.patch(task, MARKED)


def test_it_may_take_the_mark_off_a_pod_that_has_started_and_do_nothing_beside(api, operator):
    task = make_pod(api, api.create(volcano_job()), "trainer", "t", STARTED["running"])
    api.patch(task, MARKED)
    with refused("one annotation"):
        operator.patch(task, {"metadata": {"annotations": {MARK: None, "other": "1"}}})
    assert MARK not in str(operator.patch(task, {"metadata": {"annotations": {MARK: None}}}))


@pytest.mark.parametrize(
    "owner", ["none", "a batch Job", "a RayCluster that is not its controller"]
)
def test_it_may_touch_no_pod_of_another_kind_whatever_its_labels(api, operator, owner):
    pod = pod_from(api.create(ray_cluster()), WORKER, "w")
    references = pod["metadata"]["ownerReferences"]
    if owner == "a batch Job":
        job = api.create(batch_job() | {"spec": batch_job()["spec"] | {"suspend": True}})
        references[0] |= {"apiVersion": "batch/v1", "kind": "Job", "name": "step", "uid": job["metadata"]["uid"]}  # fmt: skip
    else:
        references[:] = [references[0] | {"controller": False}] * (owner != "none")
    eventually(lambda: api.create(pod))
    with refused("only a RayCluster"):
        operator.delete(pod)
    with refused("only a RayCluster"):
        operator.patch(pod, MARKED)


def test_it_may_do_nothing_else_to_a_pending_pod(api, operator):
    worker = make_pod(api, api.create(ray_cluster()), WORKER, "w")
    task = make_pod(api, api.create(volcano_job()), "trainer", "t")
    api.patch(task, {"metadata": {"annotations": {"own": "1"}}})
    with refused("only a RayCluster"):
        operator.delete(task)
    with refused("only a RayCluster"):
        operator.patch(worker, MARKED)
    for change in (
        {"metadata": {"annotations": {MARK: "true", "other": "1"}}},
        {"metadata": {"annotations": {"own": "2"}}},
        {"metadata": {"annotations": {"own": None}}},
        {"metadata": {"labels": {"a": "b"}}},
        {"metadata": {"finalizers": ["example.com/x"]}},
        {"metadata": {"ownerReferences": None}},
        [{"op": "replace", "path": "/spec/containers/0/image", "value": "other"}],
    ):
        with refused("one annotation"):
            operator.patch(task, change)
