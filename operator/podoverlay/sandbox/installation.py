"""The shipped manifests on a loopback control plane, with local processes in place of pods."""

import json
import os
import sys
import urllib.request
from collections.abc import Sequence

from podoverlay.install.shipped import PENDING_PODS, shipped_manifests
from podoverlay.names import API_VERSION, CLUSTER_KIND, INSTALL_NAME, OPERATOR_NAMESPACE
from podoverlay.sandbox.control_plane import ControlPlane
from podoverlay.sandbox.process import Process, free_port
from podoverlay.tree import Json

# These need a kubelet or a Service network.
_FOR_PODS = ("Deployment", "PodDisruptionBudget", "Service")


def install_crds(plane: ControlPlane, crds: Sequence[Json]) -> None:
    """Creates these and any other objects, and waits until the new kinds are served."""
    if crds:
        plane.create(crds)
        names = [
            crd["metadata"]["name"] for crd in crds if crd["kind"] == "CustomResourceDefinition"
        ]
        plane.wait_until(lambda: _established(plane, names))


def _established(plane: ControlPlane, names: list[str]) -> bool:
    served = plane.run_kubectl("api-resources", "--output=name").stdout.split()
    return set(names) <= set(served)


class Replica(Process):
    """One process of the operator."""

    def __init__(
        self, installation: "Installation", flags: Sequence[str], port: int, http_port: int
    ) -> None:
        self.port, self.http_port = port, http_port
        local = [f"--kubeconfig={installation.kubeconfig}", "--host=127.0.0.1"]
        local += [f"--webhook-port={port}", f"--http-port={http_port}"]
        # -P, since a folder named `operator` in the working directory must not be importable.
        command = [
            sys.executable,
            "-P",
            "-m",
            "podoverlay",
            *installation.arguments,
            *local,
            *flags,
        ]
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PODOVERLAY_")}
        environment["TMPDIR"] = str(installation.plane.folder)
        super().__init__(
            command, installation.plane.folder / f"operator-{http_port}.log", environment
        )

    def fetch(self, path: str) -> str | None:
        """Returns the answer's text, or None unless that is a success."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"http://127.0.0.1:{self.http_port}{path}", timeout=10) as response:
                return response.read().decode()
        except OSError:
            return None

    def wait_ready(self) -> None:
        self.wait_until(lambda: self.fetch("/readyz"))


class Installation:
    """The operator gets the Deployment's arguments, and only its ServiceAccount's rights."""

    def __init__(self, plane: ControlPlane) -> None:
        self.plane, self.port = plane, free_port()
        self.kubeconfig = plane.folder / "operator.kubeconfig"
        manifests = shipped_manifests() + shipped_manifests(PENDING_PODS)
        deployment = next(obj for obj in manifests if obj["kind"] == "Deployment")
        self.arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        objects = [obj for obj in manifests if obj["kind"] not in _FOR_PODS]
        route_through_service(objects, self.port)
        install_crds(plane, objects)
        self.issue_token()

    def issue_token(self, url: str | None = None) -> None:
        arguments = ("create", "token", INSTALL_NAME, f"--namespace={OPERATOR_NAMESPACE}")
        token = self.plane.kubectl(*arguments, "--duration=8760h").strip()
        self.plane.write_kubeconfig(self.kubeconfig, {"token": token}, url)

    def start_replica(self, *flags: str, port: int = 0, http_port: int = 0) -> Replica:
        replica = Replica(self, flags, port or self.port, http_port or free_port())
        self.plane.processes[f"operator-{len(self.plane.processes)}"] = replica
        return replica

    def wait_until_called(self) -> None:
        """Until the API server trusts the certificate, which shows when we get to refuse."""
        empty = {
            "apiVersion": API_VERSION,
            "kind": CLUSTER_KIND,
            "metadata": {"name": "probe"},
            "spec": {},
        }
        arguments = ("create", "--dry-run=server", "--validate=false", "-f", "-")
        self.plane.wait_until(
            lambda: (
                "denied the request"
                in self.plane.run_kubectl(*arguments, stdin=json.dumps(empty)).stderr
            )
        )


def route_through_service(objects: list[Json], port: int) -> None:
    """Sets only fields that install.yaml leaves out, so it can be applied over the result."""
    for webhook in (it for obj in objects for it in obj.get("webhooks", ())):
        webhook["clientConfig"]["service"]["port"] = port
    metadata = {"name": INSTALL_NAME, "namespace": OPERATOR_NAMESPACE}
    alias = {"type": "ExternalName", "externalName": "127.0.0.1"}
    objects.append({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": alias})
