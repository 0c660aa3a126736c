"""Runs Gatekeeper and Kyverno as plain processes. CONTRIBUTING.md has the folder's layout."""

import base64
import json
import os
import shutil
from pathlib import Path

from benchmarks.policies import WORKLOADS, only
from podoverlay.files.manifests import read_manifests
from podoverlay.sandbox.control_plane import ControlPlane
from podoverlay.sandbox.installation import install_crds
from podoverlay.sandbox.process import Process, free_port
from podoverlay.tree import Json

_FOLDER = os.environ.get("CONTROLLERS")


def is_there(program: str) -> bool:
    return bool(_FOLDER and Path(_FOLDER, program).exists())


def webhook_configuration(plane: ControlPlane, namespace: str, url: str, bundle: str = "") -> Json:
    """With no `bundle` the webhook serves the API server's own certificate."""
    bundle = bundle or base64.b64encode(plane.ca_file.read_bytes()).decode()
    webhook = {
        "name": f"{namespace}.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": url, "caBundle": bundle},
        "namespaceSelector": only(namespace),
        "rules": [WORKLOADS],
    }
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    # One that sorts before ours would have the operator add its first call.
    return head | {"metadata": {"name": f"rival-{namespace}"}, "webhooks": [webhook]}


def start_gatekeeper(plane: ControlPlane, namespace: str) -> None:
    """It only mutates, so it spends nothing on validation or audit."""
    port, certificates = free_port(), plane.folder / "gatekeeper-certificates"
    certificates.mkdir()
    for suffix in ("crt", "key"):
        shutil.copy(plane.folder / f"server.{suffix}", certificates / f"tls.{suffix}")
    _prepare(plane, "gatekeeper", "gatekeeper-system")
    flags = [
        *("--operation=mutation-webhook", "--debug-use-fake-pod", "--disable-cert-rotation"),
        *("--host=127.0.0.1", f"--port={port}", f"--cert-dir={certificates}"),
        *(f"--health-addr=127.0.0.1:{free_port()}", f"--prometheus-port={free_port()}"),
    ]
    _spawn(plane, "gatekeeper", flags, POD_NAMESPACE="gatekeeper-system", POD_NAME="gatekeeper")
    plane.create([webhook_configuration(plane, namespace, f"https://127.0.0.1:{port}/v1/mutate")])


def start_kyverno(plane: ControlPlane, namespace: str, for_cel: str) -> None:
    """Reports and events are off, which spares it work. It registers its own webhook for
    ClusterPolicies. That for CEL policies is apart, so that no request pays for both."""
    _prepare(plane, "kyverno", "kyverno")
    settings = {"webhooks": json.dumps({"namespaceSelector": only(namespace)})}
    head = {"apiVersion": "v1", "kind": "ConfigMap"}
    plane.create(
        [head | {"metadata": {"name": "kyverno", "namespace": "kyverno"}, "data": settings}]
    )
    port = free_port()
    flags = [
        *(f"--serverIP=127.0.0.1:{port}", "--webhookServerHost=127.0.0.1"),
        *(f"--webhookServerPort={port}", "--caSecretName=authority", "--tlsSecretName=pair"),
        *("--disableMetrics", "--controllerRuntimeMetricsAddress=0", "--admissionReports=false"),
        *("--omitEvents=PolicyApplied,PolicySkipped", "--enableReporting=", "-v=0"),
    ]
    names = ("NAMESPACE", "SERVICEACCOUNT_NAME", "DEPLOYMENT", "POD_NAME")
    environment = {f"KYVERNO_{name}": "kyverno" for name in names}
    maps = {"INIT_CONFIG": "kyverno", "METRICS_CONFIG": "kyverno-metrics"}
    _spawn(plane, "kyverno", flags, **environment, **maps)
    # It serves a certificate of its own, under the authority that it keeps in a Secret.
    secret = ("get", "secret/authority", "--namespace=kyverno", r"-o=jsonpath={.data.tls\.crt}")
    plane.processes["kyverno"].wait_until(lambda: plane.run_kubectl(*secret).stdout)
    url = f"https://127.0.0.1:{port}/mpol/{for_cel}"
    plane.create([webhook_configuration(plane, for_cel, url, plane.kubectl(*secret))])


def _prepare(plane: ControlPlane, program: str, home: str) -> None:
    objects = [manifest.obj for manifest in read_manifests([f"{_FOLDER}/{program}.yaml"])[0]]
    install_crds(plane, [obj for obj in objects if obj["kind"] == "CustomResourceDefinition"])
    plane.create([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home}}])


def _spawn(plane: ControlPlane, program: str, flags: list[str], **environment: str) -> None:
    command = [f"{_FOLDER}/{program}", f"--kubeconfig={plane.kubeconfig}", *flags]
    plane.processes[program] = Process(command, plane.folder / f"{program}.log", environment)
