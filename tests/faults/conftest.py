"""These tests break things, so they share a control plane that is theirs alone."""

import os
import signal

import pytest

from podoverlay.kube.resources import LEASES, OVERLAYS, PODS
from podoverlay.sandbox.installation import Replica
from podoverlay.sandbox.process import Process, free_port
from tests.faults.audit import Audit
from tests.faults.proxy import Proxy
from tests.support.api import Api, Refusal, eventually
from tests.support.builders import KINDS, overlay, pool, pool_of
from tests.support.clusters import installed, metric
from tests.support.forks import Fork


class _ForkedProcess(Process):
    def __init__(self, command, log, environment):
        self.log = log
        log.touch()
        arguments = command[command.index("podoverlay") + 1 :]
        self.child = Fork(arguments, environment, os.devnull, log, log)


class ForkedReplica(Replica, _ForkedProcess):
    """Most of the time that a replica takes to start goes to imports."""


class Deployment:
    """Replicas behind a Service."""

    def __init__(self, installation, service):
        self.installation, self.plane, self.service = installation, installation.plane, service
        self.admin = Api(self.plane.kubeconfig, "podoverlay-system")
        self.replicas, self.server_port = [], int(self.plane.url.rpartition(":")[2])
        self._http_ports = [free_port() for _ in range(5)]
        self._peers = ",".join(f"127.0.0.1:{port}" for port in self._http_ports)

    def start(self, *flags, kind=ForkedReplica):
        flags = (f"--peers={self._peers}", "--drain-seconds=1", *flags)
        replica = kind(self.installation, flags, free_port(), self._http_ports.pop())
        self.replicas.append(replica)
        replica.wait_ready()
        self.service.backends = [*self.service.backends, replica.port]
        self.wait_until_called()
        return replica

    def reach_only(self, replica):
        self.service.cut()
        self.service.backends = [replica.port]
        self.wait_until_called()

    def wait_until_called(self):
        eventually(self._is_called, 120)

    def _is_called(self):
        """The API server trusts the certificate once we get to refuse an empty overlay."""
        try:
            self.admin.try_out(overlay("probe", cluster=True))
        except Refusal as refusal:
            return "denied the request" in refusal.message
        return False

    def stop(self, replica, number=signal.SIGTERM):
        replica.child.send_signal(number)
        self.service.backends = [port for port in self.service.backends if port != replica.port]
        return replica.child.wait(30)

    def leader(self):
        return next(
            (r for r in self.replicas if r.child.poll() is None and metric(r, "podoverlay_leader")),
            None,
        )


@pytest.fixture(scope="session")
def audit(tmp_path_factory):
    return Audit(tmp_path_factory.mktemp("audit"))


@pytest.fixture(scope="session")
def installation(tmp_path_factory, audit):
    # So that `test_dry_runs.py` has a pod that the server alone refuses.
    flags = [*audit.server_flags(), "--allow-privileged=false"]
    # As on OpenShift.
    flags.append("--enable-admission-plugins=OwnerReferencesPermissionEnforcement")
    with installed(tmp_path_factory.mktemp("faults"), server_flags=flags) as ready:
        yield ready


@pytest.fixture
def cluster(installation):
    return installation.plane


@pytest.fixture
def api(api):
    yield api
    # Every later replica would take up what is left here.
    api.delete_all(PODS, OVERLAYS, *(kind.resource for kind in KINDS.reconciled))


@pytest.fixture
def deployment(installation):
    installation.issue_token()
    with Proxy(installation.port) as service:
        started = Deployment(installation, service)
        started.admin.delete_all(LEASES)
        yield started
        for replica in started.replicas:
            replica.kill()
    for replica in started.replicas:
        assert '"level": "ERROR"' not in replica.log.read_text()


@pytest.fixture
def follows(api):
    """Edits an overlay, and waits until a workload has followed."""

    def check(workload, value, seconds=40):
        eventually(lambda: api.apply(pool(value), force="true"))
        eventually(lambda: pool_of(api.get(workload)) == value, seconds)

    return check


@pytest.fixture
def start_with(deployment, tmp_path, monkeypatch):
    """Starts a replica that runs this code after its imports."""

    def start(code):
        (tmp_path / "first.py").write_text(code)
        with monkeypatch.context() as patched:
            patched.setenv("RUN_FIRST", str(tmp_path / "first.py"))
            return deployment.start()

    return start
