"""An API server that throttles, forbids or denies, or that is behind a proxy."""

import json
from concurrent.futures import ThreadPoolExecutor

from podoverlay.install.shipped import shipped_manifests
from podoverlay.sandbox.installation import install_crds
from podoverlay.sandbox.process import free_port
from tests.faults.audit import Call
from tests.faults.hindrances import overlays_throttled, rights_cut, writes_denied
from tests.faults.proxy import Proxy, Tunnel
from tests.support.api import Api, eventually
from tests.support.builders import applied, pool, pool_of, ray_cluster, volcano_job
from tests.support.clusters import metric
from tests.support.commands import podoverlay


def reach_server_at(installation, port, more=()):
    """By an address that means this machine, but that is not exempt from proxies as loopback is."""
    config = json.loads(installation.kubeconfig.read_text())
    server = {"server": f"https://0.0.0.0:{port}", "tls-server-name": "localhost"}
    config["clusters"][0]["cluster"] |= server | dict(more)
    installation.kubeconfig.write_text(json.dumps(config))


def set_proxy(monkeypatch, port, bypass):
    for name, value in (("https_proxy", f"http://127.0.0.1:{port}"), ("no_proxy", bypass)):
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.upper(), value)


def test_every_request_goes_through_the_proxy(api, deployment, follows, monkeypatch):
    with Tunnel(backends=[deployment.server_port]) as proxy, Proxy() as dead_end:
        set_proxy(monkeypatch, proxy.port, bypass=".svc,10.0.0.0/8")
        reach_server_at(deployment.installation, dead_end.port)
        deployment.start()
        follows(api.create(ray_cluster()), "gpu")


def test_a_kubeconfigs_own_proxy_is_used_whatever_no_proxy_says(api, deployment, monkeypatch):
    kubeconfig = deployment.installation.kubeconfig
    with Tunnel(backends=[deployment.server_port]) as proxy, Proxy() as dead_end:
        set_proxy(monkeypatch, dead_end.port, bypass="0.0.0.0/8")
        reach_server_at(deployment.installation, dead_end.port, {"proxy-url": f"http://127.0.0.1:{proxy.port}"})  # fmt: skip
        done = podoverlay("status", "-n", api.namespace, KUBECONFIG=str(kubeconfig))
    assert "0 workloads" in done.stderr


def test_no_request_goes_through_it_where_no_proxy_says_so(api, deployment, follows, monkeypatch):
    with Proxy() as dead_end:
        set_proxy(monkeypatch, dead_end.port, bypass=".svc,0.0.0.0/8")
        reach_server_at(deployment.installation, deployment.server_port)
        deployment.start()
        follows(api.create(ray_cluster()), "gpu")


def test_a_throttled_watch_waits_and_resumes_with_no_new_list(api, deployment, follows, audit):
    audit.forget()
    replica = deployment.start("--watch-seconds=1")
    stored = api.create(ray_cluster())
    listed = Call("list", "podtemplateoverlays", 200)
    # By the webhook's cache, and by Kopf.
    eventually(lambda: audit.calls("podtemplateoverlays").count(listed) == 2)
    audit.forget()
    with overlays_throttled(deployment.installation):
        alive = []

        def turned_away():
            alive.append(replica.fetch("/healthz"))
            return sum(call.code == 429 for call in audit.calls("podtemplateoverlays"))

        eventually(lambda: turned_away() > 4)
    follows(stored, "after")
    assert all(alive)
    assert "list" not in {call.verb for call in audit.calls("podtemplateoverlays")}


def test_a_throttled_command_tries_again(api, deployment, audit):
    kubeconfig = str(deployment.installation.kubeconfig)
    with ThreadPoolExecutor() as threads:
        with overlays_throttled(deployment.installation):
            audit.forget()
            running = threads.submit(podoverlay, "diff", "-n", api.namespace, KUBECONFIG=kubeconfig)
            eventually(lambda: 429 in {call.code for call in audit.calls()})
        assert "0 workloads" in running.result().stderr


def test_a_forbidden_kind_leaves_the_other_watches_alone(api, deployment, follows, audit):
    unreadable = 'podoverlay_kind_unreadable{kind="RayService"}'
    with rights_cut(deployment.plane, "rayservices"):
        replica = deployment.start()
        follows(api.create(ray_cluster()), "gpu")
        audit.forget()
        eventually(lambda: audit.calls("rayservices").count(Call("list", "rayservices", 403)) > 3)
        assert "watch" not in {call.verb for call in audit.calls("rayclusters")}
        assert metric(replica, unreadable) == 1
    eventually(lambda: metric(replica, unreadable) == 0)


def test_a_watch_that_kopf_gives_up_leaves_the_others_alone(api, deployment, follows, audit):
    """The kind can be listed, or its Kopf might never be started."""
    refused = Call("watch", "rayservices", 403)
    with rights_cut(deployment.plane, "rayservices", ["list"]):
        replica = deployment.start()
        follows(api.create(ray_cluster()), "gpu")
        audit.forget()
        # Kopf gives up after seven tries, and is started again.
        eventually(lambda: "the watch on rayservices ended" in replica.log.read_text())
        so_far = audit.calls("rayservices").count(refused)
        eventually(lambda: audit.calls("rayservices").count(refused) > so_far)
        assert "watch" not in {call.verb for call in audit.calls("rayclusters")}


def test_a_denied_write_of_the_certificate_is_logged(api, deployment):
    admin = Api(api.kubeconfig, "podoverlay-system")
    admin.kubectl("delete", "secret/podoverlay-tls", "--ignore-not-found")
    probe = ("create", "secret", "generic", "probe", "--dry-run=server")
    with writes_denied(deployment.plane, "secrets"):
        eventually(lambda: admin.kubectl(*probe, check=False).returncode)
        replica = deployment.installation.start_replica(port=free_port())
        deployment.replicas.append(replica)
        logged = eventually(
            lambda: [line for line in replica.log.read_text().splitlines() if "denied by" in line]
        )
    assert "Secret podoverlay-tls" in logged[0]
    assert "ValidatingAdmissionPolicy 'no-writes'" in logged[0]
    replica.wait_ready()


def test_with_no_overlay_crd_there_are_no_overlays(api, deployment, follows):
    [crd] = [o for o in shipped_manifests() if o["metadata"]["name"].startswith("podtemplateov")]
    first = deployment.start()
    stored = api.create(ray_cluster())
    follows(stored, "gpu")
    try:
        api.kubectl("delete", "crd/podtemplateoverlays.podoverlay.dev")
        eventually(lambda: pool_of(api.get(stored)) is None)
        assert applied(api.try_out(volcano_job())) == []
        deployment.stop(first)
        deployment.start()
        assert applied(api.try_out(volcano_job())) == []
    finally:
        install_crds(deployment.plane, [crd])
    follows(stored, "back")


def test_a_create_sees_the_label_that_its_namespace_just_got(api, deployment, audit):
    """The watch on namespaces is broken, which is the longest that it can lag."""
    for _ in range(2):
        deployment.start("--watch-seconds=1")
    for_labelled = pool(name=api.namespace, cluster=True)
    for_labelled["spec"]["namespaceSelector"] = {"matchLabels": {api.namespace: "yes"}}
    api.create(for_labelled)

    def both_watches_fail():
        return audit.calls("namespaces").count(Call("watch", "namespaces", 403)) >= 2

    def pool_behind(replica):
        deployment.service.cut()
        deployment.service.backends = [replica.port]
        return eventually(lambda: [pool_of(api.try_out(volcano_job()))])[0]

    audit.forget()
    with rights_cut(deployment.plane, "namespaces", ["get"]):
        eventually(both_watches_fail)
        for value, expected in (("yes", "gpu"), (None, None)):
            api.label_namespace({api.namespace: value})
            assert [pool_behind(replica) for replica in deployment.replicas] == [expected] * 2
    api.delete(for_labelled)
