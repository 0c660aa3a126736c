"""Each contender acts in one namespace of the same API server, which is named after it."""

import base64
import json
import os
import sys
from datetime import UTC, datetime, timedelta
from typing import Any
from unittest import mock

from benchmarks.work import GROUPS, NODE_SELECTOR, PROBE, TOLERATION, VARIABLE
from podoverlay.names import INSTALL_NAME
from podoverlay.pki.certificates import issue, new_authority
from podoverlay.sandbox.control_plane import ControlPlane
from podoverlay.sandbox.installation import Installation, Replica
from podoverlay.sandbox.process import Process, free_port
from podoverlay.tree import Json

NONE, NOTHING, POLICY, KOPF = "none", "nothing", "policy", "kopf"
OURS, CROWDED, FLEET, HEAVY = "ours", "crowded", "fleet", "heavy"
CONSTANT, COMPUTED = "constant", "computed"
EARLIER, STANDBY = "earlier", "standby"
# A checkout of another commit. Its operator then takes part as a standby, beside one of ours.
BASELINE = os.environ.get("BASELINE")
TITLES = {
    NONE: "no mutation",
    NOTHING: "a webhook that does nothing",
    POLICY: "MutatingAdmissionPolicy",
    OURS: "podoverlay",
    CROWDED: "podoverlay, among 1,000 overlays",
    **(
        {STANDBY: "podoverlay, as a standby", EARLIER: "the baseline, as a standby"}
        if BASELINE
        else {}
    ),
    KOPF: "a stock Kopf handler",
}
POLICY_FLAGS = (
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
)

_STANDBY_PORTS = {name: free_port() for name in (STANDBY, EARLIER) if BASELINE}
_POD = "/spec/workerGroupSpecs/{}/template/spec"
_RULE = {
    "apiGroups": ["ray.io", "batch.volcano.sh"],
    "apiVersions": ["*"],
    "resources": ["rayclusters", "jobs"],
    "operations": ["CREATE"],
}


def set_up(installation: Installation) -> None:
    plane, names = installation.plane, (*TITLES, FLEET, HEAVY, CONSTANT, COMPUTED)
    plane.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": n}} for n in names)
    ours = json.loads(
        plane.kubectl("get", f"mutatingwebhookconfiguration/{INSTALL_NAME}", "-o=json")
    )
    hooks = ours["webhooks"]
    ours["webhooks"] = [
        _confined(hook, OURS, CROWDED, FLEET, HEAVY, CONSTANT, COMPUTED) for hook in hooks
    ]
    for name, port in _STANDBY_PORTS.items():
        address = {"clientConfig": {"url": f"https://127.0.0.1:{port}/mutate"}}
        ours["webhooks"] += [
            _confined(hook, name) | address | {"name": f"{name}.{hook['name']}"}
            for hook in hooks
            if hook["name"].startswith("create.raycluster")
        ]
    plane.kubectl("replace", "-f", "-", stdin=json.dumps(ours))
    plane.create([*_policy(), _rival(plane, NOTHING), _rival(plane, KOPF)])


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
    conditions = conditions + _only(*namespaces)["matchExpressions"]
    return webhook | {
        "namespaceSelector": webhook["namespaceSelector"] | {"matchExpressions": conditions}
    }


def _only(*namespaces: str) -> Json:
    return {
        "matchExpressions": [
            {"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}
        ]
    }


def _cel(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"'{key}': dyn({_cel(item)})" for key, item in value.items()) + "}"
    return f"[{_cel(value[0])}]" if isinstance(value, list) else json.dumps(value)


def _policy() -> list[Json]:
    additions = {
        "tolerations": [TOLERATION],
        "nodeSelector": NODE_SELECTOR,
        "containers/0/env/-": VARIABLE,
        "containers/0/livenessProbe": PROBE,
    }
    # Written out for each group, which is the policy's quickest form.
    steps = (
        f"JSONPatch{{op: 'add', path: '{_POD.format(group)}/{path}', value: {_cel(value)}}}"
        for group in range(GROUPS)
        for path, value in additions.items()
    )
    expression = f"[{', '.join(steps)}]"
    head = {"apiVersion": "admissionregistration.k8s.io/v1beta1", "metadata": {"name": POLICY}}
    spec = {
        "matchConstraints": {"resourceRules": [_RULE], "namespaceSelector": _only(POLICY)},
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": expression}}],
    }
    return [
        head | {"kind": "MutatingAdmissionPolicy", "spec": spec},
        head | {"kind": "MutatingAdmissionPolicyBinding", "spec": {"policyName": POLICY}},
    ]


def _rival(plane: ControlPlane, name: str) -> Json:
    now, day, port = datetime.now(UTC), timedelta(days=1), free_port()
    authority = new_authority(name, now, day)
    pair, chain = issue(authority, ["127.0.0.1"], now, day), plane.folder / f"{name}.pem"
    chain.write_bytes(pair.certificate_pem + pair.key_pem)
    command = [
        sys.executable,
        "-m",
        "benchmarks.rival_webhooks",
        name,
        str(port),
        str(chain),
        str(plane.kubeconfig),
    ]
    plane.processes[name] = Process(command, plane.folder / f"{name}.log")
    bundle = base64.b64encode(authority.certificate_pem).decode()
    webhook = {
        "name": f"{name}.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": f"https://127.0.0.1:{port}/mutate", "caBundle": bundle},
        "namespaceSelector": _only(name),
        "rules": [_RULE],
    }
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    return head | {"metadata": {"name": name}, "webhooks": [webhook]}
