"""Real etcd, kube-apiserver, scheduler and controller manager on loopback."""

import base64
import json
import os
import secrets
import ssl
import subprocess
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from http.client import HTTPSConnection
from pathlib import Path
from typing import Self

from podoverlay.errors import UserError
from podoverlay.pki import issue, new_authority
from podoverlay.sandbox.process import Process, free_port
from podoverlay.tree import Json


class ControlPlane:
    """etcd and Kubernetes' own programs, as processes on loopback."""

    # The names in the API server's certificate.
    hosts: Sequence[str] = ("127.0.0.1", "localhost")

    def __init__(self, binaries: Path, folder: Path, server_flags: Sequence[str] = ()) -> None:
        self.binaries, self.folder = binaries, folder
        self.kubeconfig = folder / "admin.kubeconfig"
        self.ca_file = folder / "ca.crt"
        self.token = secrets.token_hex(16)
        self.processes: dict[str, Process] = {}
        self._server_flags = server_flags
        self._port = free_port()
        self.url = f"https://127.0.0.1:{self._port}"
        self.etcd_url = f"http://127.0.0.1:{free_port()}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Nothing here is worth saving, so nothing needs a graceful end.
        for process in reversed(self.processes.values()):
            process.kill()

    def start(self) -> None:
        """etcd and the API server."""
        self._write_credentials()
        peer = f"http://127.0.0.1:{free_port()}"
        self.spawn(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        )
        self.start_api_server()

    def start_api_server(self) -> None:
        server = self.spawn(
            "kube-apiserver",
            f"--etcd-servers={self.etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--tls-cert-file={self.folder / 'server.crt'}",
            f"--tls-private-key-file={self.folder / 'server.key'}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.folder / 'accounts.key'}",
            f"--service-account-signing-key-file={self.folder / 'accounts.key'}",
            "--allow-privileged",
            # No kubelet will ever report the nodes ready.
            "--disable-admission-plugins=TaintNodesByCondition",
            *self._server_flags,
        )

        def ready() -> bool:
            self.processes["etcd"].check_alive()
            return self._is_ready()

        server.wait_until(ready)

    def start_controllers(self) -> None:
        common = (f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0")
        self.spawn("kube-scheduler", *common)
        self.spawn(
            "kube-controller-manager",
            *common,
            "--controllers=*,-node-lifecycle-controller",
            f"--root-ca-file={self.ca_file}",
            f"--flex-volume-plugin-dir={self.folder / 'volume-plugins'}",
        )

    def check_alive(self) -> None:
        for process in self.processes.values():
            process.check_alive()

    def wait_until(self, ready: Callable[[], object]) -> None:
        self.processes["kube-apiserver"].wait_until(ready)

    def run_kubectl(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        command = [str(self.binaries / "kubectl"), f"--kubeconfig={self.kubeconfig}"]
        return subprocess.run(
            [*command, f"--cache-dir={self.folder / 'kubectl'}", *arguments],
            input=stdin,
            capture_output=True,
            text=True,
        )

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        done = self.run_kubectl(*arguments, stdin=stdin)
        if done.returncode:
            raise UserError(f"kubectl {' '.join(arguments)}: {done.stderr.strip()}")
        return done.stdout

    def create(self, objects: Iterable[Json]) -> None:
        # Far quicker than an apply, for CRDs as large as KubeRay's.
        self.kubectl(
            "create", "--validate=false", "-f", "-", stdin="\n".join(map(json.dumps, objects))
        )

    def write_kubeconfig(self, path: Path, user: Json, url: str | None = None) -> None:
        authority = base64.b64encode(self.ca_file.read_bytes()).decode()
        cluster = {"server": url or self.url, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": user}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
        }
        # Whoever waits for the file must never see half of it.
        partial = path.with_name(f".{path.name}.partial")
        partial.touch(mode=0o600)
        partial.write_text(json.dumps(config, indent=2))
        partial.replace(path)

    def _is_ready(self) -> bool:
        """Returns whether the API server is ready. Starting kubectl would take a core from it."""
        tls = ssl.create_default_context(cafile=self.ca_file)
        with closing(HTTPSConnection("127.0.0.1", self._port, timeout=10, context=tls)) as server:
            try:
                server.request("GET", "/readyz", headers={"Authorization": f"Bearer {self.token}"})
                return server.getresponse().status == HTTPStatus.OK
            except OSError:
                return False

    def _write_credentials(self) -> None:
        now, lifetime = datetime.now(UTC), timedelta(days=365)
        authority = new_authority("sandbox", now, lifetime)
        server = issue(authority, self.hosts, now, lifetime)
        self.ca_file.write_bytes(authority.certificate_pem)
        (self.folder / "server.crt").write_bytes(server.certificate_pem)
        (self.folder / "server.key").write_bytes(server.key_pem)
        (self.folder / "accounts.key").write_bytes(new_authority("accounts", now, lifetime).key_pem)
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.write_kubeconfig(self.kubeconfig, {"token": self.token})

    def spawn(self, program: str, *flags: str) -> Process:
        # Go would send a call to a Service through HTTPS_PROXY, even if it ends on loopback.
        direct = os.environ.get("NO_PROXY") or os.environ.get("no_proxy", "")
        environment = os.environ | {"NO_PROXY": f"{direct},.svc"}
        log = self.folder / f"{program}.log"
        process = Process([self.binaries / program, *flags], log, environment)
        self.processes[program] = process
        return process
