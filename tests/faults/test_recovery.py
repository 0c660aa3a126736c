import pytest
import requests

from podoverlay.sandbox.installation import install_crds
from podoverlay.sandbox.stand_in_crds import stand_in_crds
from podoverlay.schema.node import bundled_schema
from tests.faults.proxy import Proxy
from tests.support.api import Api, Refusal, eventually
from tests.support.builders import (
    BATCH_JOBS,
    KINDS,
    applied,
    batch_job,
    checkpoint_gc,
    env,
    main_of,
    overlay,
    pool,
    ray_cluster,
    redis_cleanup,
    volcano_job,
)
from tests.support.clusters import metric
from tests.support.pods import changes_of


def restart_api_server(plane, compact=False):
    plane.processes["kube-apiserver"].kill()
    if compact:
        etcd = requests.Session()
        etcd.trust_env = False
        revision = etcd.post(f"{plane.etcd_url}/v3/maintenance/status", json={}).json()["header"][
            "revision"
        ]
        etcd.post(
            f"{plane.etcd_url}/v3/kv/compaction", json={"revision": revision}
        ).raise_for_status()
    plane.start_api_server()


def test_an_api_server_restart(api, deployment, follows):
    replica = deployment.start()
    stored = api.create(ray_cluster())
    follows(stored, "before")
    restart_api_server(deployment.plane)
    follows(stored, "after")
    assert replica.fetch("/healthz")


def test_a_compacted_watch_during_which_things_were_deleted(api, deployment):
    server_port = deployment.server_port
    with Proxy(backends=[server_port]) as network:
        deployment.installation.issue_token(f"https://127.0.0.1:{network.port}")
        deployment.start()
        api.create(pool())
        api.create(env("stays"))
        stored, gone = api.create(ray_cluster()), api.create(ray_cluster("gone"))
        api.settled(env("stays"), applied=2)
        network.cut()
        # Not even the webhook hears of these.
        backends, deployment.service.backends = deployment.service.backends, []
        deployment.service.cut()
        api.delete(pool())
        api.delete(gone)
        restart_api_server(deployment.plane, compact=True)
        network.backends, deployment.service.backends = [server_port], backends
        eventually(lambda: applied(api.get(stored)) == ["stays"])
        api.settled(env("stays"), matched=1)
        assert applied(api.try_out(volcano_job())) == ["stays"]


def test_a_rotated_token(api, deployment, follows):
    deployment.start("--watch-seconds=2")
    stored, old = api.create(ray_cluster()), Api(deployment.installation.kubeconfig)
    admin = Api(api.kubeconfig, "podoverlay-system")
    admin.kubectl("delete", "serviceaccount/podoverlay")
    admin.kubectl("create", "serviceaccount", "podoverlay")
    deployment.installation.issue_token()
    eventually(lambda: old.session.get(f"{old.server}/api/v1/namespaces").status_code == 401)
    follows(stored, "after")
    follows(api.create(ray_cluster("later")), "again")


def test_a_crd_that_is_removed_and_comes_back_older(api, deployment, follows):
    deployment.start()
    api.create(pool())
    api.create(volcano_job())
    api.settled(pool(), matched=1)
    api.kubectl("delete", "crd/jobs.batch.volcano.sh")
    api.settled(pool(), matched=0)
    follows(api.create(ray_cluster()), "ray-alone")

    crd = stand_in_crds(KINDS, bundled_schema())[-1]
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    del spec["properties"]["tasks"]["items"]["properties"]["template"]["properties"]["spec"][
        "properties"
    ]["subdomain"]
    install_crds(deployment.plane, [crd])
    stored = api.create(volcano_job())
    status = api.settled(
        api.create(overlay("newer", template={"spec": {"subdomain": "s", "hostname": "h"}})),
        applied=1,
        held=1,
    )
    [entry] = status["workloads"]
    assert (entry["reason"], entry["message"].split()[0]) == ("Pruned", "spec.subdomain")
    # The move, and one try to put the value back.
    assert api.get(stored)["metadata"]["generation"] == 3


def test_a_restart_finds_what_changed_and_then_writes_nothing(api, deployment):
    first = deployment.start()
    api.create(pool())
    api.create(env("stays"))
    stored = api.create(ray_cluster())
    api.settled(env("stays"), applied=1)
    deployment.stop(first)
    api.delete(pool())
    second = deployment.start()
    eventually(
        lambda: (
            sorted(event["reason"] for event in api.events(stored))
            == ["Applied", "Applied", "Undone"]
        )
    )
    eventually(lambda: not changes_of(api.get(stored)))
    deployment.stop(second)
    at_rest = [api.get(stored), api.get(env("stays")), api.events(stored)]
    third = deployment.start()
    api.settled(api.create(env("marker", selector={"names": ["none"]})))
    assert [api.get(stored), api.get(env("stays")), api.events(stored)] == at_rest
    assert metric(third, 'podoverlay_reconciles_total{result="moved"}') is None


def test_with_no_replica_up_only_template_changes_wait(api, deployment):
    replica = deployment.start()
    api.create(pool())
    cluster, job = ray_cluster(), api.create(volcano_job())
    cluster["metadata"]["finalizers"] = ["example.com/a", "example.com/b"]
    cluster = api.create(cluster)
    deployment.stop(replica)

    with pytest.raises(Refusal, match="failed calling webhook"):
        api.create(volcano_job("missed"))
    api.patch(cluster, [{"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas", "value": 5}])
    api.patch(job, [{"op": "replace", "path": "/spec/tasks/0/replicas", "value": 5}])
    api.set_status(cluster, state="ready")
    api.patch(cluster, {"metadata": {"finalizers": ["example.com/a"], "annotations": {"a": "b"}}})
    api.create(batch_job())
    api.label_namespace(BATCH_JOBS)
    api.create(checkpoint_gc())
    api.create(redis_cleanup(cluster))
    for obj in (job, cluster, pool()):
        api.delete(obj)

    def finalize_as_go_does(obj):
        obj["metadata"]["finalizers"] = []
        main_of(obj)["resources"] = {}

    api.edit(cluster, finalize_as_go_does)
    assert api.list("ray.io/v1", "RayCluster") == []


def test_an_invalid_overlay_stalls_alone(api, deployment):
    deployment.start()
    api.create(pool())
    api.create(env("other"))
    stored = api.create(ray_cluster())
    checks = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "podoverlay"},
    }
    exempt = {
        "matchExpressions": [
            {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [api.namespace]}
        ]
    }
    api.patch(checks, [{"op": "add", "path": "/webhooks/0/namespaceSelector", "value": exempt}])
    eventually(lambda: api.patch(pool(), {"spec": {"mainContainer": {"imag": "x"}}}))
    condition = api.settled(pool(), matched=1)["conditions"][1]
    assert (condition["type"], condition["status"], condition["reason"]) == (
        "Stalled",
        "True",
        "Invalid",
    )
    assert 'did you mean "image"' in condition["message"]
    assert applied(api.get(stored)) == ["other", "patch"]
    assert applied(api.try_out(volcano_job())) == ["other"]
    eventually(lambda: "Invalid" in [event["reason"] for event in api.events(pool())])
