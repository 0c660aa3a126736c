"""Declared kinds while the webhook is down, a replica is behind, or a kind does not answer."""

import base64
import socket

import pytest

from podoverlay.sandbox.installation import install_crds
from tests.support.api import Refusal, eventually
from tests.support.builders import overlay, pool, pool_of, ray_cluster, y
from tests.support.clusters import metric
from tests.support.kinds import (
    PODS_ENABLED,
    catalogue_files,
    catalogued,
    kind_says,
    pod,
    sweep,
    sweep_crd,
    sweep_kind,
    sweep_rights,
    turned_on,
)

# Only what the replica reads by itself gets through.
WATCH_IS_BEHIND = """
import sys
from podoverlay.kube.kind_store import KindStore
put = KindStore.put
KindStore.put = lambda self, obj: sys._getframe(1).f_code.co_name == "refresh" and put(self, obj)
"""


def planners_pool(obj):
    return obj["spec"]["planner"]["spec"].get("nodeSelector", {}).get("pool")


def test_while_the_webhook_is_down_the_cluster_can_still_start_and_scale(api, deployment):
    replica = deployment.start()
    with turned_on(api, catalogue_files("Deployment")):
        defaults = {"kinds": ["Deployment"]}
        api.create(pool(selector=defaults, workload=y("spec: {minReadySeconds: 5}")))
        eventually(lambda: pool_of(api.try_out(catalogued("Deployment"))))
        app = api.create(catalogued("Deployment"))
        deployment.stop(replica)

        with pytest.raises(Refusal, match="failed calling webhook"):
            api.try_out(catalogued("Deployment", name="new"))
        for namespace in ("kube-system", "podoverlay-system"):
            system = catalogued("Deployment")
            system["metadata"]["namespace"] = namespace
            assert not pool_of(api.try_out(system))
        api.kubectl("scale", "deployment/train", "--replicas=2")
        api.patch(app, {"spec": {"replicas": 3}})
        # Its controller writes an annotation, and then the status.
        eventually(lambda: api.get(app)["status"]["replicas"] == 3)
        api.kubectl("delete", "deployment/train", "--cascade=orphan", "--wait=false")
        api.kubectl("delete", "replicasets", "--all", "--wait=false")


def test_while_it_is_down_only_pods_in_a_labelled_namespace_wait(api, deployment):
    replica = deployment.start()
    with turned_on(api, catalogue_files("Deployment", "Pod")):
        app = api.create(catalogued("Deployment"))
        deployment.stop(replica)
        stored = eventually(lambda: api.create(pod()))
        api.label_namespace(PODS_ENABLED)

        def is_refused():
            try:
                return not api.try_out(pod("new"))
            except Refusal as refusal:
                return "failed calling webhook" in refusal.message

        eventually(is_refused)
        api.patch(stored, y("metadata: {labels: {a: b}}"))
        # Its controller changes the ReplicaSet.
        api.patch(app, {"spec": {"replicas": 0}})
        eventually(lambda: api.list("apps/v1", "ReplicaSet")[0]["spec"]["replicas"] == 0)
        api.label_namespace(dict.fromkeys(PODS_ENABLED))
        eventually(lambda: not is_refused())
        api.kubectl("delete", "deployments,replicasets", "--all", "--wait=false")


def test_a_replica_that_has_not_heard_of_a_kind_serves_it(api, deployment, start_with):
    kinds = ("Early", "Late")
    install_crds(deployment.plane, [sweep_crd(kind) for kind in kinds])
    leader = deployment.start()
    eventually(deployment.leader)
    behind = start_with(WATCH_IS_BEHIND)

    deployment.reach_only(leader)
    with turned_on(api, [sweep_kind("Early"), sweep_rights("Early")]):
        api.create(pool(selector={"kinds": ["Early"]}))
        eventually(lambda: planners_pool(api.try_out(sweep(kind="Early"))))
        deployment.reach_only(behind)
        assert planners_pool(api.try_out(sweep(kind="Early"))) == "gpu"

        deployment.reach_only(leader)
        with turned_on(api, [sweep_kind("Late"), sweep_rights("Late")]):
            deployment.reach_only(behind)
            with pytest.raises(Refusal, match="gaol: unknown field"):
                api.create(overlay("goal", selector={"kinds": ["Late"]}, workload=y("spec: {gaol: max}")))  # fmt: skip


def test_a_kind_that_does_not_answer_holds_up_no_other(api, deployment, follows):
    crd = sweep_crd("Slow")
    [served] = crd["spec"]["versions"]
    crd["spec"]["versions"] = [served | {"storage": False}, served | {"name": "v2"}]
    install_crds(deployment.plane, [crd])
    api.create(sweep(kind="Slow"))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = {
            "url": f"https://127.0.0.1:{silent.getsockname()[1]}/convert",
            "caBundle": base64.b64encode(deployment.plane.ca_file.read_bytes()).decode(),
        }
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": address}
        api.patch(crd, {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}})
        for obj in (sweep_kind("Slow"), sweep_rights("Slow")):
            api.apply(obj)
        replica = deployment.start()
        cluster = api.create(ray_cluster())
        follows(cluster, "gpu")
        api.settled(pool(), applied=1)
        api.create(pool("cpu", "both", priority=1, selector={"kinds": ["RayCluster", "Slow"]}))
        eventually(lambda: pool_of(api.get(cluster)) == "cpu")
        assert metric(replica, "podoverlay_leader")

        api.patch(crd, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})
    kind_says(api, sweep_kind("Slow"))
    api.settled(pool(name="both"), applied=2)
    for obj in (sweep_kind("Slow"), sweep_rights("Slow"), crd):
        api.delete(obj)
