"""Two replicas under a steady stream of creates."""

import signal
import ssl
import threading
from base64 import b64decode
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from cryptography import x509

from tests.faults.hindrances import rights_cut
from tests.support.api import Api, Refusal, eventually
from tests.support.builders import (
    applied,
    main_of,
    overlay,
    owned_by,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    volcano_job,
    y,
)
from tests.support.clusters import metric, tenant_of
from tests.support.commands import on_cluster
from tests.support.kinds import PODS_ENABLED, catalogue_files, pod, turned_on

MOST_CREATES = 5000
EXPIRY = "podoverlay_certificate_expiry_timestamp_seconds"


@contextmanager
def steady_creates(api):
    results, done = Counter(), threading.Event()

    def create():
        client = Api(api.kubeconfig, api.namespace)
        while not done.wait(0.03) and results.total() < MOST_CREATES:
            try:
                results["patched" if pool_of(client.try_out(volcano_job())) else "bare"] += 1
            except Refusal as refusal:
                results[str(refusal)] += 1

    with ThreadPoolExecutor(3) as threads:
        running = [threads.submit(create) for _ in range(3)]
        try:
            yield results
            so_far = results["patched"]
            eventually(lambda: results["patched"] > so_far + 20)
        finally:
            done.set()
        for thread in running:
            thread.result()


def test_a_rolling_restart_fails_no_request_and_hands_the_lease_over(api, deployment, follows):
    flags = ("--lease-seconds=10",)
    old = [deployment.start(*flags), deployment.start(*flags)]
    api.create(pool())
    stored = api.create(ray_cluster())
    with steady_creates(api) as results:
        for replica in old:
            deployment.start(*flags)
            assert deployment.stop(replica) == 0
            lease = api.send(
                "GET", "/apis/coordination.k8s.io/v1/namespaces/podoverlay-system/leases/podoverlay"
            )
        follows(stored, "after")
    assert list(results) == ["patched"]
    assert lease["spec"]["leaseTransitions"] >= 1


def test_a_renewal_fails_no_request(api, deployment):
    admin = Api(api.kubeconfig, "podoverlay-system")
    admin.kubectl("delete", "secret/podoverlay-tls")
    replicas = [deployment.start("--certificate-seconds=15") for _ in range(2)]
    api.create(pool())

    def served():
        return {ssl.get_server_certificate(("127.0.0.1", replica.port)) for replica in replicas}

    with steady_creates(api) as results:
        for lose_the_secret in (False, True):
            before, expiry = served(), metric(replicas[0], EXPIRY)
            if lose_the_secret:
                admin.kubectl("delete", "secret/podoverlay-tls")
            eventually(lambda: len(now := served()) == 1 and not now & before)  # noqa: B023
            assert metric(replicas[0], EXPIRY) >= expiry
    assert list(results) == ["patched"]
    deployment.service.backends, backends = [], deployment.service.backends
    deployment.service.cut()
    deployment.service.backends = backends
    assert eventually(lambda: pool_of(api.try_out(volcano_job()))), "new connections trust it too"
    for replica in replicas:
        replica.kill()
    admin.kubectl("delete", "secret/podoverlay-tls")


def test_deleting_the_secret_ends_trust_in_the_old_authority_once_all_serve_the_new(api, deployment):  # fmt: skip
    def trusted():
        kinds = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
        listed = (it for kind in kinds for it in api.list("admissionregistration.k8s.io/v1", kind))
        bundles = {hook["clientConfig"]["caBundle"] for it in listed for hook in it.get("webhooks", ())}  # fmt: skip
        return {it for each in bundles for it in x509.load_pem_x509_certificates(b64decode(each))}

    def report():
        return " ".join(on_cluster(api, "doctor", expect=None).stdout.split())

    quick, slow = deployment.start(), deployment.start()
    api.create(pool())
    with turned_on(api, catalogue_files("Deployment")):
        old, served = trusted(), ssl.get_server_certificate(("127.0.0.1", quick.port))
        deployment.service.cut()
        deployment.service.backends = [quick.port]
        slow.child.send_signal(signal.SIGSTOP)
        try:
            deployment.admin.kubectl("delete", "secret/podoverlay-tls")
            eventually(lambda: ssl.get_server_certificate(("127.0.0.1", quick.port)) != served)
            eventually(lambda: "still trusts an authority" in report())
            assert old < trusted()
        finally:
            slow.child.send_signal(signal.SIGCONT)
        deployment.service.backends = [quick.port, slow.port]
        with steady_creates(api) as results:
            eventually(lambda: old.isdisjoint(trusted()))
    assert list(results) == ["patched"]
    assert "still trusts" not in report()


def test_the_other_replica_takes_over_from_a_killed_leader(api, deployment, follows):
    deployment.start(), deployment.start()
    api.create(pool())
    stored = api.create(ray_cluster())
    leader = eventually(deployment.leader)
    with steady_creates(api) as results:
        deployment.stop(leader, signal.SIGKILL)
        follows(stored, "after", seconds=20)
    assert not results["bare"]


def test_a_replica_whose_watch_lags_still_knows_a_new_overlay(api, deployment):
    """Its notices come from its peer, and its watch never brings the overlay."""
    fresh, lagging = deployment.start(), deployment.start("--watch-seconds=1")

    def send_to(replica):
        deployment.service.cut()
        deployment.service.backends = [replica.port]

    api.create(pool("old"))
    stored = api.create(ray_cluster())
    api.settled(pool(), applied=1)
    with rights_cut(deployment.plane, "podtemplateoverlays", ["get"]):
        eventually(lambda: lagging.fetch("/healthz") is None)
        assert lagging.fetch("/readyz") is None
        send_to(fresh)
        eventually(lambda: api.apply(pool("late", "second")))
        send_to(lagging)
        assert applied(eventually(lambda: api.try_out(volcano_job()))) == ["patch", "second"]
        assert pool_of(api.patch(stored, {"metadata": {"labels": {"a": "b"}}})) == "late"
    eventually(lambda: lagging.fetch("/healthz"))


# It gets no notice, and its watch shows an overlay only while it waits for a dry run.
HEARS_LATE = """
import sys
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.dry_runs import PodDryRunner
from podoverlay.kube.overlay_store import OverlayStore
put, ask, late = OverlayStore.put, PodDryRunner._ask, []

def put_late(*arguments):
    is_a_read = sys._getframe(1).f_code.co_name == "_refresh"
    put(*arguments) if is_a_read else late.append(arguments)

def catch_up(*arguments):
    while late:
        put(*late.pop(0))
    return ask(*arguments)

OverlayStore.put, PodDryRunner._ask, ClusterView.expect = put_late, catch_up, lambda *_: None
"""


@pytest.fixture
def unheard_of(api, deployment, start_with):
    """Edits an overlay, and from then on sends requests to a replica that has not heard of that."""
    leader = deployment.start()
    eventually(deployment.leader)

    def edit(patch, **counts):
        lagging = start_with(HEARS_LATE)
        deployment.reach_only(leader)
        api.settled(api.apply(patch), **counts)
        deployment.reach_only(lagging)

    return edit


def test_a_replica_that_catches_up_during_a_request_moves_nothing_back(api, unheard_of):
    api.apply(pool("old"))
    stored = api.create(ray_cluster())
    unheard_of(pool("new"), applied=1)
    assert pool_of(api.edit(stored, lambda it: main_of(it).update(image="app:2"))) == "new"


def test_nor_does_it_refuse_for_an_overlay_that_is_no_longer_required(api, deployment, unheard_of, tmp_path):  # fmt: skip
    api.apply(pool(required=True))
    parent, tenant = api.create(ray_job()), tenant_of(api, deployment.plane, tmp_path)
    child = ray_cluster(labels={"ray.io/originated-from-crd": "RayJob"})
    child = api.create(owned_by(child, parent))
    unheard_of(pool(), applied=1)
    assert main_of(tenant.edit(child, lambda it: main_of(it).update(image="app:2")))["image"] == "app:2"  # fmt: skip


def test_with_no_replica_up_a_controllers_child_passes_and_a_tenants_does_not(api, deployment, tmp_path):  # fmt: skip
    replica = deployment.start()
    parent, tenant = api.create(ray_job()), tenant_of(api, deployment.plane, tmp_path)
    deployment.stop(replica)
    child = owned_by(ray_cluster(labels={"ray.io/originated-from-crd": "RayJob"}), parent)
    with pytest.raises(Refusal, match="failed calling webhook"):
        tenant.create(child)
    api.edit(api.create(child), lambda it: main_of(it).update(image="app:2"))
    scaled = tenant.patch(
        child, [y("op: replace, path: /spec/workerGroupSpecs/0/replicas, value: 3")]
    )
    assert main_of(scaled)["image"] == "app:2"


def test_a_command_asks_a_webhook_that_is_down_only_once_and_says_so(api, deployment):
    def failed_calls():
        lines = deployment.plane.kubectl("get", "--raw=/metrics").splitlines()
        own = (it for it in lines if 'error_type="calling_webhook_error"' in it)
        return sum(float(it.rpartition(" ")[2]) for it in own)

    replica = deployment.start()
    api.create(volcano_job())
    deployment.stop(replica)
    overlays = [overlay(name, mainContainer={"tty": True}) for name in "abc"]
    for command in (["status"], ["diff", "-f", "-"], ["validate", "-f", "-", "-A"]):
        before = failed_calls()
        done = on_cluster(api, *command, stdin=overlays, expect=None)
        assert (done.stderr.count("webhook does not answer"), failed_calls() - before) == (1, 1)


def test_diagnose_names_an_overlay_that_has_not_reached_the_workload(api, deployment):
    lease = y("apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: podoverlay}")
    deployment.admin.create(lease | y("spec: {holderIdentity: gone, leaseDurationSeconds: 3600}"))
    deployment.start()
    api.create(ray_cluster())
    api.create(pool())
    report = on_cluster(api, "diagnose", "raycluster/train").stdout
    assert "Overlay patch has a change that has not reached" in report


def test_an_apply_that_changes_no_template_passes_while_no_replica_is_up(api, deployment):
    replica = deployment.start()
    api.create(overlay(template=y("spec: {hostname: a}")))
    manifest = ray_cluster(workers={})
    api.apply(manifest)
    deployment.stop(replica)
    manifest["spec"]["rayVersion"] = "9"
    assert api.apply(manifest)["spec"]["rayVersion"] == "9"
    main_of(manifest)["image"] = "app:2"
    with pytest.raises(Refusal, match="failed calling webhook"):
        api.apply(manifest)


def test_an_overlay_reaches_a_pod_once_when_another_replica_has_moved_its_owner(api, deployment):
    one, other = deployment.start(), deployment.start()
    with turned_on(api, catalogue_files("Pod")):
        api.apply(y("apiVersion: v1, kind: ServiceAccount, metadata: {name: default}"))
        api.label_namespace(PODS_ENABLED)
        api.create(pool(selector=y("kinds: [RayCluster, Pod], matchLabels: {a: b}")))
        cluster = api.create(ray_cluster())
        worker = pod(owner=cluster, labels={"a": "b"})
        deployment.reach_only(one)
        eventually(lambda: applied(api.try_out(worker)))
        for label, in_the_templates, in_the_pod in (("b", ["patch"], []), (None, [], ["patch"])):
            deployment.reach_only(other)
            moved = eventually(lambda: api.patch(cluster, {"metadata": {"labels": {"a": label}}}))  # noqa: B023
            deployment.reach_only(one)
            made = eventually(lambda: api.try_out(worker))
            assert (applied(moved), applied(made)) == (in_the_templates, in_the_pod)
