"""The kind Pod: which pods reach us, and whose word about their owners is believed."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.other_webhook import other_webhook
from tests.support.api import Api, Refusal, eventually
from tests.support.builders import (
    applied,
    audit,
    batch_job,
    computed,
    env,
    overlay,
    owned_by,
    pool,
    ray_cluster,
    template,
    with_http_port,
    y,
)
from tests.support.clusters import account_login, metric
from tests.support.commands import on_cluster
from tests.support.kinds import APP, PODS_ENABLED, catalogue_files, catalogued, pod, turned_on

STANDALONE = "podoverlay.dev/standalone"
PODS, BOTH = {"kinds": ["Pod"]}, {"kinds": ["*", "Pod"]}


@pytest.fixture(scope="module", autouse=True)
def pods_on(cluster):
    with turned_on(Api(cluster.kubeconfig), catalogue_files("Deployment", "CronJob", "Pod")):
        yield


@pytest.fixture
def api(api):
    api.apply(y("apiVersion: v1, kind: ServiceAccount, metadata: {name: default}"))
    api.label_namespace(PODS_ENABLED)
    # The API server has a cache of namespaces too.
    probe = api.create(pool(name="probe", selector=PODS))
    eventually(lambda: applied(api.try_out(pod())))
    api.delete(probe)
    return api


@pytest.fixture
def tenant(api, cluster, tmp_path):
    rule = y("apiGroups: ['', apps, batch], resources: [pods, replicasets, jobs], verbs: [create, get, update, patch]")  # fmt: skip
    return Api(account_login(api, cluster.plane, tmp_path, "tenant", [rule]), api.namespace)


def replica_set(deployment, name="between"):
    spec = {key: deployment["spec"][key] for key in ("selector", "template")} | {"replicas": 0}
    obj = y("apiVersion: apps/v1, kind: ReplicaSet") | {"metadata": {"name": name, "labels": dict(APP)}}  # fmt: skip
    return owned_by(obj | {"spec": spec}, deployment)


def idle(kind="Deployment"):
    workload = catalogued(kind)
    workload["spec"] |= {"replicas": 0} if kind == "Deployment" else {}
    return workload


def mirrored():
    patch = computed("selector: {kinds: [Pod]}, mainContainer: {image: 'mirror/$(variables.own)'}", own="container.image")  # fmt: skip
    return patch | {"metadata": {"name": "mirror"}}


def calls(cluster):
    series = 'podoverlay_admissions_total{{result="{}",webhook="mutate"}}'
    return sum(metric(cluster.replica, series.format(it)) or 0 for it in ("patched", "unchanged"))


def test_other_pods_and_all_updates_pass_us_by(api, cluster):
    api.create(pool(selector=PODS))
    before = calls(cluster)
    stored = api.create(pod())
    eventually(lambda: calls(cluster) == before + 1)
    api.patch(stored, y("metadata: {labels: {a: b}, annotations: null}"))
    mirror = pod("mirror", annotations={"kubernetes.io/config.mirror": "x"}, nodeName="n")
    assert not applied(api.try_out(mirror))
    assert calls(cluster) == before + 1
    api.label_namespace(dict.fromkeys(PODS_ENABLED))
    eventually(lambda: not applied(api.try_out(pod("later"))))


def test_a_pod_never_follows_and_explain_says_what_it_has(api):
    api.create(pool(selector=PODS))
    api.create(env("elsewhere", selector=PODS | {"names": ["other"]}))
    stored = api.create(pod())
    said = on_cluster(api, "explain", "pod/p").stdout
    assert 'spec.nodeSelector.pool = "gpu"  (by patch)' in said
    assert "overlay patch is applied\n" in said
    assert "selector.names wants other, found p" in said
    api.patch(overlay(), {"spec": pool("cpu")["spec"]})
    assert api.settled(overlay(), matched=0)["workloads"] == []
    assert api.get(stored)["spec"] == stored["spec"]
    assert "overlay patch is held (Immutable)" in on_cluster(api, "explain", "pod/p").stdout


def test_a_required_overlay_refuses_a_pod_that_it_does_not_fit(api):
    api.create(audit(selector=PODS))
    with pytest.raises(Refusal, match="overlay audit is required"):
        api.create(with_http_port(pod()))


def test_explain_shows_a_pods_own_overlays_beside_its_workloads(api):
    api.create(pool(selector=BOTH))
    api.create(env("own", selector=PODS))
    cluster = api.create(ray_cluster())
    labels = {"ray.io/node-type": "head", "ray.io/cluster": "train"}
    assert applied(api.create(pod(labels=labels, owner=cluster))) == ["own"]
    said = json.loads(on_cluster(api, "explain", "pod/p", "-o", "json").stdout)
    assert (said["kind"], said["pod"]["own"]["kind"]) == ("RayCluster", "Pod")
    assert [(it["overlay"], it["state"], it["message"]) for it in said["pod"]["own"]["overlays"] if "/" not in it["overlay"]] == [
        ("own", "applied", ""),
        ("patch", "unmatched", "it reaches this pod through RayCluster/train"),
    ]  # fmt: skip


def reads(api):
    text = api.session.get(f"{api.server}/metrics").text
    return sum(map(float, re.findall(r'apiserver_request_total\{[^}]*resource="replicasets"[^}]*verb="GET"[^}]*\} (\S+)', text)))  # fmt: skip


def test_an_owner_is_read_once_for_all_its_pods(api):
    api.create(pool(selector=BOTH))
    child = pod(owner=api.create(replica_set(api.create(idle()))))
    before = reads(api)
    with ThreadPoolExecutor(4) as pool_of_threads:
        assert not any(map(applied, pool_of_threads.map(api.try_out, [child] * 100)))
    assert reads(api) == before + 1
    api.create(env("new", selector=PODS))
    assert applied(api.try_out(child)) == ["new"]


def test_an_owner_is_read_anew_for_another_revision(api):
    api.create(pool(selector=BOTH | {"matchLabels": {"a": "b"}}))
    between = api.create(replica_set(deployment := api.create(idle())))

    def made(revision):
        return api.try_out(pod(owner=between, labels={"a": "b", "controller-revision-hash": revision}))  # fmt: skip

    assert applied(made("1"))
    api.patch(deployment, y("metadata: {labels: {a: b}}"))
    assert not applied(made("2"))


def test_an_owner_is_read_once_again_after_its_update(api):
    api.create(pool(selector=BOTH | {"matchLabels": {"a": "b"}}))
    child = pod(owner=api.create(replica_set(deployment := api.create(idle()))), labels={"a": "b"})
    assert applied(api.try_out(child))
    api.patch(deployment, y("metadata: {labels: {a: b}}"))
    before = reads(api)
    assert not any(applied(api.try_out(child)) for _ in range(20))
    assert reads(api) == before + 1


def test_a_record_that_comes_from_a_template_is_not_undone(api, tmp_path):
    api.create(overlay(selector=PODS | {"names": ["source"]}, template=y("spec: {hostname: seen}")))
    annotations = api.try_out(pod("source", hostname="hidden"))["metadata"]["annotations"]
    assert api.try_out(pod(annotations=annotations, hostname="seen"))["spec"]["hostname"] == "hidden"  # fmt: skip
    made = pod(annotations=annotations, hostname="seen", owner=api.create(replica_set(api.create(idle()))))  # fmt: skip
    assert api.try_out(made)["spec"]["hostname"] == "seen"

    api.create(mirrored())
    with other_webhook(api, tmp_path, lambda _: [y("op: add, path: /spec/subdomain, value: later")], of_pods=True):  # fmt: skip
        found = eventually(lambda: "subdomain" in (it := api.try_out(made)["spec"]) and it)
    assert (found["hostname"], found["containers"][0]["image"]) == ("seen", "mirror/app:1")


def test_explain_compares_a_pod_to_its_template_without_the_pods_own_overlays(api):
    api.create(mirrored())
    job = api.create(batch_job() | {"spec": {"suspend": True, "template": template(restartPolicy="Never")}})  # fmt: skip
    made = job["spec"]["template"]
    api.create(pod(owner=job, labels=made["metadata"]["labels"]) | {"spec": made["spec"]})
    said = on_cluster(api, "explain", "pod/p").stdout
    assert "has the present template" in said
    assert "(by mirror; was" in said


def test_a_tenant_cannot_give_a_pod_an_owner(api, tenant):
    api.create(pool(selector=BOTH, required=True))
    between = api.create(replica_set(deployment := api.create(idle())))
    for owner in (between, deployment, api.create(ray_cluster())):
        assert not applied(api.try_out(pod(owner=owner)))
        assert applied(tenant.try_out(pod(owner=owner))) == ["patch"]


@pytest.mark.parametrize("kind", ["Deployment", "CronJob"])
def test_nor_can_one_give_that_to_a_replica_set_or_a_job(api, tenant, kind):
    api.create(pool(selector=BOTH, required=True))
    top = api.create(idle(kind))

    def child(name):
        return replica_set(top, name) if kind == "Deployment" else batch_job(name, owner=top)

    def is_patched(owner):
        return bool(applied(api.try_out(pod(owner=owner))))

    real = tenant.patch(api.create(child("real")), y("metadata: {labels: {a: b}}"))
    assert not is_patched(real)
    forged = tenant.create(child("forged"))
    assert is_patched(tenant.patch(forged, {"metadata": {"annotations": {STANDALONE: None}}}))
    orphan = child("adopted")
    owners = orphan["metadata"].pop("ownerReferences")
    assert is_patched(
        tenant.patch(tenant.create(orphan), {"metadata": {"ownerReferences": owners}})
    )
    if kind == "Deployment":
        bare = {"spec": {"template": template(nodeSelector=None)}}
        assert is_patched(tenant.patch(api.create(child("edited")), bare))
