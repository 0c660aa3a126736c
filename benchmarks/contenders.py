"""Each contender acts in one namespace of the same API server, which is named after it."""

import json
import os
import sys
from unittest import mock

from benchmarks import peer_programs
from benchmarks.policies import only
from podoverlay.install.webhooks import declared_webhooks
from podoverlay.kinds.registry import offline_kinds
from podoverlay.names import INSTALL_NAME
from podoverlay.sandbox.control_plane import ControlPlane
from podoverlay.sandbox.installation import Installation, Replica
from podoverlay.sandbox.process import Process, free_port
from podoverlay.tree import Json

NONE, NOTHING, BARE, KOPF = "none", "nothing", "bare", "kopf"
POLICY, GATEKEEPER, KYVERNO, KYVERNO_CEL = "policy", "assign", "cluster-policy", "mutating-policy"
RACING, OURS, CROWDED, FLEET, HEAVY = "racing", "ours", "crowded", "fleet", "heavy"
CONSTANT, COMPUTED, INLINE = "constant", "computed", "inline"
EARLIER, STANDBY, AHEAD = "earlier", "standby", "ahead"
TEAMS = [f"team-{number:02}" for number in range(50)]
TENANTS = [f"tenant-{number:03}" for number in range(300)]
# A checkout of another commit. Its operator then takes part as a standby, beside one of ours.
BASELINE = os.environ.get("BASELINE")
TITLES = {
    NONE: "no mutation",
    NOTHING: "a webhook that does nothing",
    BARE: "a webhook that only adds the values",
    KOPF: "a stock Kopf handler",
    POLICY: "MutatingAdmissionPolicy",
    GATEKEEPER: "Gatekeeper",
    KYVERNO: "Kyverno, ClusterPolicy",
    KYVERNO_CEL: "Kyverno, MutatingPolicy",
    RACING: "podoverlay",
    OURS: "podoverlay",
    AHEAD: "podoverlay, before and after a webhook that does nothing",
    CROWDED: "podoverlay, among 1,000 overlays",
    STANDBY: "podoverlay, as a standby",
    EARLIER: "the baseline, as a standby",
}
POLICY_FLAGS = (
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
)

_STANDBY_PORTS = {name: free_port() for name in (STANDBY, EARLIER) if BASELINE}
_POD_HOOK: Json = declared_webhooks(offline_kinds()["Pod"])[0] | {
    "namespaceSelector": only(*_STANDBY_PORTS)
}


def set_up(installation: Installation) -> None:
    plane, names = installation.plane, (*TITLES, FLEET, HEAVY, CONSTANT, COMPUTED, INLINE)
    plane.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": n}} for n in names)
    ours = json.loads(
        plane.kubectl("get", f"mutatingwebhookconfiguration/{INSTALL_NAME}", "-o=json")
    )
    hooks = ours["webhooks"]
    served = (
        RACING,
        OURS,
        CROWDED,
        FLEET,
        HEAVY,
        CONSTANT,
        COMPUTED,
        INLINE,
        AHEAD,
        *TEAMS,
        *TENANTS,
    )
    ours["webhooks"] = [_confined(hook, *served) for hook in hooks]
    for name, port in _STANDBY_PORTS.items():
        address = {"clientConfig": {"url": f"https://127.0.0.1:{port}/mutate"}}
        ours["webhooks"] += [
            _confined(hook, name) | address | {"name": f"{name}.{hook['name']}"}
            for hook in (*hooks, _POD_HOOK)
            if hook["name"].startswith(
                ("create.raycluster", "create.pod", "apply.rayc", "update.rayc")
            )
        ]
    plane.kubectl("replace", "-f", "-", stdin=json.dumps(ours))
    plane.create([_rival(plane, name) for name in (NOTHING, BARE, KOPF)])


def start_standbys(installation: Installation) -> dict[str, Replica]:
    """By namespace. There are none without a baseline."""
    replicas = {}
    for name, port in _STANDBY_PORTS.items():
        source = {"PYTHONPATH": f"{BASELINE}/operator"} if name == EARLIER else {}
        with mock.patch.dict(os.environ, source):
            replicas[name] = installation.start_replica(port=port)
        replicas[name].wait_ready()
    return replicas


def _confined(webhook: Json, *namespaces: str) -> Json:
    conditions = webhook["namespaceSelector"]["matchExpressions"]
    conditions = conditions + only(*namespaces)["matchExpressions"]
    return webhook | {
        "namespaceSelector": webhook["namespaceSelector"] | {"matchExpressions": conditions}
    }


def _rival(plane: ControlPlane, name: str) -> Json:
    port = free_port()
    command = [sys.executable, "-m", "benchmarks.rival_webhooks", name, str(port)]
    command += [str(plane.folder), str(plane.kubeconfig)]
    plane.processes[name] = Process(command, plane.folder / f"{name}.log")
    return peer_programs.webhook_configuration(plane, name, f"https://127.0.0.1:{port}/mutate")
