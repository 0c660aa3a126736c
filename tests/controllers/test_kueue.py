import pytest

from tests.api import eventually
from tests.builders import QUEUE, main_of, meaning, overlay, ray_cluster, y
from tests.controllers.pods import WORKERS, level_in, running, uids

pytestmark = pytest.mark.controllers

KUEUE = "kueue.x-k8s.io/v1beta2"


@pytest.fixture
def queue(api):
    """With eight CPUs, of a flavor that has its own node selector."""
    name = api.namespace

    def create(kind, spec, name=name):
        return api.create(
            {"apiVersion": KUEUE, "kind": kind, "metadata": {"name": name}, "spec": spec}
        )

    eventually(lambda: create("ResourceFlavor", {"nodeLabels": {"pool": "cpu"}}))
    flavor = {"name": name, "resources": [{"name": "cpu", "nominalQuota": 8}]}
    groups = [{"coveredResources": ["cpu"], "flavors": [flavor]}]
    create("LocalQueue", {"clusterQueue": name}, *QUEUE.values())
    return create("ClusterQueue", {"namespaceSelector": {}, "resourceGroups": groups})


def queued():
    cluster = ray_cluster(labels=QUEUE)
    # Kueue's webhook turns a missing one into null, which the CRD refuses.
    for group in (cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"]):
        group["rayStartParams"] = {}
    return cluster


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
