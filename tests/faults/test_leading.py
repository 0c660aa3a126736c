"""The leader's reconciler, and its Lease."""

import os
import time

from podoverlay.sandbox.installation import Replica
from tests.faults.proxy import Proxy
from tests.support.api import Api, eventually
from tests.support.builders import pool, pool_of, ray_cluster
from tests.support.clusters import metric

LEASE = {
    "apiVersion": "coordination.k8s.io/v1",
    "kind": "Lease",
    "metadata": {"name": "podoverlay"},
}
# As under a uid that /etc/passwd does not list.
NAMELESS = """
import os, pwd
pwd.getpwuid = {}.__getitem__
for name in ("LOGNAME", "USER", "LNAME", "USERNAME"):
    os.environ.pop(name, None)
"""
BROKEN_KOPF = """
import kopf
kopf.operator = lambda **_: {}["broken"]
"""


def lease(api):
    return Api(api.kubeconfig, "podoverlay-system").get(LEASE)["spec"]


def test_the_reconciler_runs_as_a_user_with_no_name(api, deployment, follows, tmp_path, monkeypatch):  # fmt: skip
    # No fork, since an import may ask for the name too.
    (tmp_path / "sitecustomize.py").write_text(NAMELESS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    replica = deployment.start(kind=Replica)
    follows(api.create(ray_cluster()), "gpu")
    assert metric(replica, "podoverlay_reconciling") == 1


def test_a_reconciler_that_cannot_start_shows_and_gives_way(api, deployment, start_with, follows):
    broken = start_with(BROKEN_KOPF)
    deployment.replicas.remove(broken)  # its log has the error
    try:
        eventually(lambda: metric(broken, "podoverlay_reconciler_failures_total"))
        eventually(lambda: lease(api)["holderIdentity"] == "")
        assert "KeyError" in broken.log.read_text()
        api.create(pool("new"))
        stored = api.create(ray_cluster())
        assert pool_of(stored) == "new"
        assert metric(broken, "podoverlay_ready") == 1

        sound = deployment.start()
        follows(stored, "edited")
        assert deployment.leader() is sound
    finally:
        broken.kill()


def test_a_short_outage_does_not_cost_the_lease(api, deployment):
    server_port = deployment.server_port

    def next_renewal():
        last = lease(api)["renewTime"]
        eventually(lambda: lease(api)["renewTime"] != last)

    with Proxy(backends=[server_port]) as network:
        deployment.installation.issue_token(f"https://127.0.0.1:{network.port}")
        replica = deployment.start()
        eventually(deployment.leader)
        next_renewal()
        network.cut()
        time.sleep(5.5)  # the outage: from just before a renewal, 4 s end no later than this
        network.backends = [server_port]
        next_renewal()
        assert "lost the Lease" not in replica.log.read_text()
