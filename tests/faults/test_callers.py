"""Whom the ports answer."""

import itertools
import ssl
from datetime import UTC, datetime, timedelta

import pytest

from podoverlay.pki import new_authority
from podoverlay.sandbox.process import free_port
from podoverlay.settings import Settings
from tests.faults.hindrances import rights_cut
from tests.support.api import Api, eventually
from tests.support.builders import pool, pool_of, volcano_job
from tests.support.callers import call, pod_at, review
from tests.support.clusters import metric
from tests.support.commands import on_cluster

ADDRESSES = (f"127.0.26.{number}" for number in itertools.count(2))
ANSWERED, REFUSED = [200, 200, 204], [403, 403, 403]


def statuses(replica, address, namespace="default"):
    return [
        call(replica.port, address, "/mutate", review(volcano_job(), namespace))[0],
        call(replica.port, address, "/validate", review(pool(), namespace, dryRun=True))[0],
        call(replica.http_port, address, "/notice", ["default", "a", "uid", 1], tls=False)[0],
    ]


def test_a_tenants_pod_gets_no_answer_and_is_logged_counted_and_reported(api, deployment):
    replica, address = deployment.start(), next(ADDRESSES)
    api.create(pool("confidential"))
    pod = pod_at(api, address)
    assert statuses(replica, address, api.namespace) == REFUSED
    for path in ("/healthz", "/readyz", "/metrics"):
        assert call(replica.http_port, address, path, tls=False)[0] == 200
    assert pool_of(api.try_out(volcano_job())) == "confidential"
    counts = [metric(replica, f'podoverlay_refused_callers_total{{port="{it}"}}') for it in ("webhook", "http")]  # fmt: skip
    assert counts == [2, 1]
    assert replica.log.read_text().count(f"{api.namespace}/{pod['metadata']['name']}") == 1
    assert "trusted-namespaces" in on_cluster(api, "doctor", expect=None).stdout


def test_tunnels_replicas_nodes_and_the_addresses_of_finished_pods_are_answered(api, deployment):
    replica = deployment.start("--trusted-namespaces=other, kube-public")
    system, own, added = (Api(api.kubeconfig, it) for it in ("kube-system", "podoverlay-system", "kube-public"))  # fmt: skip
    for client, how in (
        *((it, {}) for it in (system, own, added)),
        (api, {"hostNetwork": True}),
        (api, {"phase": "Succeeded"}),
    ):
        pod = pod_at(client, address := next(ADDRESSES), **how)
        assert statuses(replica, address) == ANSWERED
        client.delete(pod)


def test_an_api_server_behind_a_tunnel_is_answered_only_from_a_trusted_namespace(api, deployment):
    pod_at(api, "127.0.0.1")
    system = Api(api.kubeconfig, "kube-system")
    tunnel = pod_at(system, "127.0.0.1")
    try:
        deployment.start()
        assert pool_of(api.try_out(volcano_job())) is None
    finally:
        system.delete(tunnel)
    backends = deployment.service.backends

    def report():
        deployment.service.cut()
        deployment.service.backends = backends
        return " ".join(on_cluster(api, "doctor", expect=None).stdout.split())

    eventually(lambda: "no replica answers" in (text := report()) and "trusted-namespaces" in text)


def test_a_pod_that_shows_its_address_late_is_refused_from_then_on(api, deployment):
    replica, address = deployment.start(), next(ADDRESSES)
    assert statuses(replica, address) == ANSWERED
    pod_at(api, address)
    eventually(lambda: statuses(replica, address) == REFUSED)


def test_requests_cause_no_further_look_up_or_access_review(api, deployment, audit):
    replica = deployment.start()
    eventually(lambda: metric(replica, "podoverlay_reconciling"))
    audit.forget()
    for _ in range(50):
        api.try_out(volcano_job())
    lists = [it for it in audit.calls("pods") if it.verb == "list"]
    assert len(lists) < 10
    assert not audit.calls("subjectaccessreviews")


def test_admission_goes_on_if_the_look_up_fails(api, deployment):
    pod_at(api, address := next(ADDRESSES))
    with rights_cut(deployment.plane, "pods", ["watch"]):
        replica = deployment.start()
        assert statuses(replica, address) == ANSWERED
    assert "cannot look up the caller" in replica.log.read_text()
    eventually(lambda: statuses(replica, address) == REFUSED)


@pytest.mark.parametrize(
    ("settings", "address"),
    [({}, None), ({"pod_ip": "10.0.0.1"}, "0.0.0.0"), ({"pod_ip": "fd00::1"}, "::"), ({"pod_ip": "fd00::1", "host": "::1"}, "::1")],
)  # fmt: skip
def test_it_listens_on_the_family_of_its_pods_first_address(settings, address):
    assert Settings(**settings).listen_address == address


def test_with_a_client_authority_only_its_certificates_are_answered(deployment, tmp_path):
    def self_signed(name):
        pair = new_authority(name, datetime.now(UTC), timedelta(days=1))
        (tmp_path / name).write_bytes(pair.certificate_pem + pair.key_pem)
        return pair.certificate_pem.decode()

    self_signed("stranger")
    replica = deployment.installation.start_replica(f"--client-authority={self_signed('server')}", port=(port := free_port()))  # fmt: skip
    deployment.replicas.append(replica)
    replica.wait_ready()
    request = port, "127.0.0.1", "/mutate", review(volcano_job())
    assert call(*request, certificate=tmp_path / "server")[0] == 200
    for certificate in (None, tmp_path / "stranger"):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            call(*request, certificate=certificate)
