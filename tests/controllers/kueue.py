"""Kueue's own objects, and workloads that it takes."""

from tests.support.api import eventually
from tests.support.builders import QUEUE, ray_cluster

KUEUE = "kueue.x-k8s.io/v1beta2"


def kueues(kind, name, spec):
    return {"apiVersion": KUEUE, "kind": kind, "metadata": {"name": name}, "spec": spec}


def create_queue(api):
    """With eight CPUs, of a flavor that has its own node selector. Returns the ClusterQueue."""
    name = api.namespace
    eventually(lambda: api.create(kueues("ResourceFlavor", name, {"nodeLabels": {"pool": "cpu"}})))
    flavor = {"name": name, "resources": [{"name": "cpu", "nominalQuota": 8}]}
    groups = [{"coveredResources": ["cpu"], "flavors": [flavor]}]
    api.create(kueues("LocalQueue", *QUEUE.values(), {"clusterQueue": name}))
    return api.create(
        kueues("ClusterQueue", name, {"namespaceSelector": {}, "resourceGroups": groups})
    )


def queued(labels=QUEUE, **more):
    cluster = ray_cluster(labels=labels, **more)
    # Kueue's webhook turns a missing one into null, which the CRD refuses.
    for group in (cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"]):
        group["rayStartParams"] = {}
    return cluster
