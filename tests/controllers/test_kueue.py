import pytest

from tests.controllers.kueue import KUEUE, queued
from tests.controllers.pods import WORKERS, level_in, running, uids
from tests.support.api import eventually
from tests.support.builders import (
    GPU_TOLERATION,
    QUEUE,
    applied,
    audit,
    main_of,
    meaning,
    overlay,
    pod_label,
    pod_of,
    pods,
    pool,
    pool_of,
    ray_cluster,
    ray_service,
    stage_of,
    with_http_port,
    y,
)

pytestmark = pytest.mark.controllers


def sized(cpus, level):
    main = y(f"resources: {{requests: {{cpu: {cpus}}}}}, env: [{{name: LEVEL, value: '{level}'}}]")
    return overlay(mainContainer=main)


def cpus_used(api, queue):
    return api.get(queue)["status"]["flavorsUsage"][0]["resources"][0]["total"]


def test_quota_counts_the_overlay(api, queue):
    api.apply(sized(5, 1))
    api.create(queued())
    eventually(lambda: "insufficient quota for cpu" in str(api.list(KUEUE, "Workload")))
    api.settled(api.apply(sized(3, 1)), applied=1)
    assert running(api, WORKERS)[0]["spec"]["nodeSelector"] == {"pool": "cpu"}
    eventually(lambda: cpus_used(api, queue) == "6")


def test_a_cluster_that_an_overlay_puts_in_a_queue_waits_for_quota(api, queue):
    api.apply(sized(5, 1))
    default_queue = api.apply(overlay("queue", workload={"metadata": {"labels": QUEUE}}))
    cluster = queued()
    del cluster["metadata"]["labels"]
    assert api.create(cluster)["metadata"]["labels"] == QUEUE
    eventually(lambda: "insufficient quota for cpu" in str(api.list(KUEUE, "Workload")))
    assert api.get(cluster)["spec"]["suspend"]
    assert api.list("v1", "Pod") == []

    quota = "/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota"
    api.patch(queue, [{"op": "replace", "path": quota, "value": 10}])
    workers = running(api, WORKERS)
    eventually(lambda: cpus_used(api, queue) == "10")

    # Without the label it would run on, outside any quota.
    api.settled(default_queue, applied=1)
    api.delete(default_queue)
    eventually(lambda: applied(api.get(cluster)) == ["patch"])
    assert api.get(cluster)["metadata"]["labels"] == QUEUE
    assert uids(running(api, WORKERS)) == uids(workers)


@pytest.mark.parametrize("flags", [(), ("--server-side", "--force-conflicts")])
def test_applying_the_manifest_again_starts_nothing_without_quota(api, queue, flags):
    api.apply(sized(5, 1))
    api.apply(overlay("queue", workload={"metadata": {"labels": QUEUE}}))
    api.apply(overlay("bare", required=True, remove=["spec.tolerations"]))
    cluster = queued()
    del cluster["metadata"]["labels"]
    cluster["spec"]["suspend"], pod_of(cluster)["tolerations"] = False, [GPU_TOLERATION]
    for _ in range(2):
        api.kubectl("apply", *flags, objects=[cluster])
        assert api.get(cluster)["spec"]["suspend"]
        eventually(lambda: "insufficient quota for cpu" in str(api.list(KUEUE, "Workload")))
    assert api.list("v1", "Pod") == []
    quota = "/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota"
    api.patch(queue, [{"op": "replace", "path": quota, "value": 10}])
    assert GPU_TOLERATION not in running(api, WORKERS)[0]["spec"]["tolerations"]


def test_an_admitted_cluster_is_held_and_follows_once_it_is_evicted(api, queue):
    api.apply(sized(1, 1))
    authored = queued()
    api.create(authored)
    first = running(api, WORKERS)
    [entry] = api.settled(api.apply(sized(2, 2)), held=1)["workloads"]
    assert entry["reason"] == "WouldRestart"
    assert uids(running(api, WORKERS)) == uids(first)

    api.patch(queue, {"spec": {"stopPolicy": "HoldAndDrain"}})
    api.settled(overlay(), applied=1)
    api.patch(queue, {"spec": {"stopPolicy": "None"}})
    assert level_in(running(api, WORKERS, other_than=first)[0]) == "2"
    eventually(lambda: cpus_used(api, queue) == "4")

    api.delete(overlay())
    assert "env" in main_of(api.get(authored))
    api.patch(queue, {"spec": {"stopPolicy": "HoldAndDrain"}})
    eventually(lambda: meaning(api.get(authored)) == meaning(authored))


def evict_and_admit(api, queue, workers):
    """Returns the worker that runs afterwards."""
    api.patch(queue, {"spec": {"stopPolicy": "HoldAndDrain"}})
    eventually(lambda: api.get(queued())["spec"]["suspend"])
    api.patch(queue, {"spec": {"stopPolicy": "None"}})
    return running(api, WORKERS, other_than=workers)


@pytest.fixture
def waiting(api, queue):
    """Creates a cluster that Kueue has made its Workload of, and holds back."""

    def create(cluster):
        for pod in pods(cluster).values():
            pod["containers"][0]["resources"] = y("requests: {cpu: 1}")
        api.patch(queue, {"spec": {"stopPolicy": "Hold"}})
        eventually(lambda: "Stopped" in str(api.get(queue)["status"]["conditions"]))
        api.create(cluster)
        eventually(lambda: api.list(KUEUE, "Workload"))
        return cluster

    return create


@pytest.mark.parametrize("now", ["two", None], ids=["edited", "deleted"])
def test_a_label_that_moved_while_it_waited_does_not_come_back(api, queue, waiting, now):
    api.apply(pod_label("one"))
    cluster = waiting(queued())
    api.apply(pod_label(now)) if now else api.delete(overlay())
    eventually(lambda: stage_of(api.get(cluster)) == now)
    [copy] = api.list(KUEUE, "Workload")
    assert copy["spec"]["podSets"][1]["template"]["metadata"]["labels"]["stage"] == "one"

    api.patch(queue, {"spec": {"stopPolicy": "None"}})
    workers = running(api, WORKERS)
    for _ in range(2):
        workers = evict_and_admit(api, queue, workers)
        assert stage_of(api.get(cluster)) == workers[0]["metadata"]["labels"].get("stage") == now
    if now:
        assert api.settled(overlay(), applied=1)["workloads"] == []


def test_kueue_may_write_back_a_pair_that_an_overlay_removed(api, queue, waiting):
    api.apply(overlay(remove=["spec.nodeSelector.pool"], rollout="Always"))
    cluster = queued()
    pod_of(cluster)["nodeSelector"] = {"pool": "cpu"}
    assert pool_of(api.get(waiting(cluster))) is None
    api.patch(queue, {"spec": {"stopPolicy": "None"}})
    assert running(api, WORKERS)[0]["spec"]["nodeSelector"] == {"pool": "cpu"}
    api.settled(overlay(), applied=1)
    assert pool_of(api.patch(cluster, {"metadata": {"labels": {"a": "b"}}})) == "cpu"

    api.patch(queue, {"spec": {"stopPolicy": "HoldAndDrain"}})
    eventually(lambda: pool_of(api.get(cluster)) is None)
    api.delete(overlay())
    eventually(lambda: meaning(api.get(cluster)) == meaning(cluster))


def test_an_edit_that_flips_suspend_is_not_kueues_where_no_queue_holds_it(api):
    api.apply(pool("cpu"))
    cluster = api.create(ray_cluster(suspend=True))

    def sneak(obj):
        obj["spec"]["suspend"] = False
        pod_of(obj)["nodeSelector"]["pool"] = "gpu"

    eventually(lambda: api.edit(cluster, sneak))
    assert running(api, WORKERS)[0]["spec"]["nodeSelector"] == {"pool": "cpu"}


def test_kueue_suspends_a_service_through_its_clusters_own_field(api, queue):
    api.apply(sized(1, 1))
    service = ray_service(labels=QUEUE)
    service["spec"]["rayClusterConfig"] = queued()["spec"]
    api.create(service)
    eventually(lambda: pool_of(api.get(service)) == "cpu")
    api.settled(api.apply(sized(1, 2)), held=1)
    api.patch(queue, {"spec": {"stopPolicy": "HoldAndDrain"}})
    api.settled(overlay(), applied=1)
    stored = api.get(service)
    assert (pool_of(stored), main_of(stored)["env"][0]["value"]) == (None, "2")


def test_a_required_overlay_that_does_not_fit_blocks_neither_eviction_nor_admission(api, queue):
    api.apply(sized(1, 1))
    api.create(with_http_port(queued()))
    first = running(api, WORKERS)
    api.settled(api.create(audit()), skipped=1)
    assert evict_and_admit(api, queue, first)[0]["spec"]["nodeSelector"] == {"pool": "cpu"}
