"""Starts the real controllers as plain processes. CONTRIBUTING.md has the folder's layout."""

import base64
import json
import os
import shutil
import socket
from pathlib import Path

import pytest

from podoverlay.files.manifests import read_manifests
from podoverlay.sandbox.process import Process, free_port

RAY_AND_VOLCANO = (
    "kuberay-operator",
    "vc-webhook-manager",
    "vc-controller-manager",
    "vc-scheduler",
)
_KUEUE_FRAMEWORKS = [
    *("batch/job", "ray.io/rayjob", "ray.io/raycluster", "ray.io/rayservice"),
    *("deployment", "statefulset", "pod"),
]
_KUEUE_GROUPS = {"kueue.x-k8s.io", "ray.io", "batch", "apps", ""}
# Kueue leaves a namespace with this label alone.
UNMANAGED = "unmanaged"


def controllers_folder(programs):
    if not (given := os.environ.get("CONTROLLERS")):
        pytest.skip("CONTROLLERS names no folder with the real controllers; see CONTRIBUTING.md")
    folder = Path(given).resolve()
    if missing := [name for name in (*programs, "manifests") if not (folder / name).exists()]:
        pytest.fail(f"{folder} lacks {', '.join(missing)}; see CONTRIBUTING.md", pytrace=False)
    return folder


class Controllers:
    def __init__(self, folder):
        self._folder = folder
        self._objects = _read(folder / "manifests")

    def crds(self):
        return self._of_kind("CustomResourceDefinition")

    def start(self, plane, dashboard):
        self._start_ray_and_volcano(plane, ["env", f"HTTP_PROXY={dashboard}", "NO_PROXY=localhost"])
        self._start_kueue()
        if (self._folder / "jobset").exists():
            self._start_jobset()

    def _start_ray_and_volcano(self, plane, ray_under=()):
        self._plane, self._login = plane, f"--kubeconfig={plane.kubeconfig}"
        # Their webhooks serve the API server's own certificate, which is for 127.0.0.1.
        self._certificates = plane.folder / "etc/kueue/metrics/certs"
        self._certificates.mkdir(parents=True)
        for suffix in ("crt", "key"):
            shutil.copy(plane.folder / f"server.{suffix}", self._certificates / f"tls.{suffix}")
        quiet = ("--metrics-addr=0", "--health-probe-bind-address=0")
        self._spawn("kuberay-operator", "--enable-leader-election=false", *quiet, under=ray_under)
        self._start_volcano()

    def _start_volcano(self):
        port, paths = self._register_webhooks(lambda hook: hook["name"].endswith("volcano.sh"))
        webhooks = self._spawn(
            "vc-webhook-manager",
            f"--enabled-admission={','.join(paths)}",
            f"--tls-cert-file={self._certificates / 'tls.crt'}",
            f"--tls-private-key-file={self._certificates / 'tls.key'}",
            f"--ca-cert-file={self._plane.ca_file}",
            f"--webhook-url=https://127.0.0.1:{port}",
            f"--port={port}",
        )
        webhooks.wait_until(lambda: listens(port))
        name = "volcano-scheduler.conf"
        [text] = [m["data"][name] for m in self._of_kind("ConfigMap") if name in m["data"]]
        # The scheduler watches this file's folder.
        settings = self._plane.folder / "volcano" / name
        settings.parent.mkdir()
        settings.write_text(text)
        self._spawn("vc-controller-manager", "--leader-elect=false")
        scheduler = self._spawn(
            "vc-scheduler",
            "--leader-elect=false",
            f"--scheduler-conf={settings}",
            "--cache-dumper=false",
        )
        default_queue = (
            "get",
            "queues.scheduling.volcano.sh/default",
            "-o=jsonpath={.status.state}",
        )
        scheduler.wait_until(lambda: self._plane.run_kubectl(*default_queue).stdout == "Open")

    def _start_kueue(self):
        def served(hook):
            return (
                hook["name"].endswith("kb.io")
                and set(hook["rules"][0]["apiGroups"]) <= _KUEUE_GROUPS
            )

        own = ["kube-system", "kueue-system"]
        managed = [
            {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": own},
            {"key": UNMANAGED, "operator": "DoesNotExist"},
        ]
        # As its chart has it.
        port, _ = self._register_webhooks(served, namespaceSelector={"matchExpressions": managed})
        settings = {
            "apiVersion": "config.kueue.x-k8s.io/v1beta2",
            "kind": "Configuration",
            "health": {"healthProbeBindAddress": "0"},
            "metrics": {"bindAddress": "0"},
            "webhook": {"port": port, "certDir": str(self._certificates)},
            "leaderElection": {"leaderElect": False},
            "internalCertManagement": {"enable": False},
            "featureGates": {"VisibilityOnDemand": False},
            "integrations": {"frameworks": _KUEUE_FRAMEWORKS},
            "managedJobsNamespaceSelector": {"matchExpressions": managed},
        }
        (file := self._plane.folder / "kueue.json").write_text(json.dumps(settings))
        # It reads a certificate from a fixed path, so it gets an /etc of its own.
        own_etc = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"']
        kueue = self._spawn(
            "kueue", f"--config={file}", under=[*own_etc, self._plane.folder / "etc"]
        )
        kueue.wait_until(lambda: listens(port))

    def _start_jobset(self):
        configurations = _read(self._folder / "jobset-webhooks.yaml")
        port, _ = self._register_webhooks(lambda hook: "jobset" in hook["name"], configurations, "jobset")  # fmt: skip
        settings = {
            "apiVersion": "config.jobset.x-k8s.io/v1alpha1",
            "kind": "Configuration",
            "health": {"healthProbeBindAddress": "0"},
            "metrics": {"bindAddress": "0", "certDir": str(self._certificates)},
            "webhook": {"port": port, "certDir": str(self._certificates)},
            "leaderElection": {"leaderElect": False},
            "internalCertManagement": {"enable": False},
        }
        (file := self._plane.folder / "jobset.json").write_text(json.dumps(settings))
        self._spawn("jobset", f"--config={file}").wait_until(lambda: listens(port))

    def _register_webhooks(self, chosen, among=None, release="kueue", **fields):
        port, paths, configurations = free_port(), [], []
        authority = base64.b64encode(self._plane.ca_file.read_bytes()).decode()
        for obj in among or self._of_kind("WebhookConfiguration"):
            hooks = []
            for hook in filter(chosen, obj["webhooks"]):
                paths.append(hook["clientConfig"]["service"]["path"])
                url = f"https://127.0.0.1:{port}{paths[-1]}"
                hooks.append(hook | fields | {"clientConfig": {"url": url, "caBundle": authority}})
            # Webhooks are called in the order of these names, so each gets its release's prefix.
            name = obj["metadata"]["name"]
            name = name if name.startswith(("volcano", "kueue")) else f"{release}-{name}"
            if hooks:
                configurations.append(obj | {"metadata": {"name": name}, "webhooks": hooks})
        self._plane.create(configurations)
        return port, paths

    def _of_kind(self, kind):
        return [obj for obj in self._objects if obj["kind"].endswith(kind)]

    def _spawn(self, program, *flags, under=()):
        command = [*under, self._folder / program, self._login, *flags]
        self._plane.processes[program] = Process(command, self._plane.folder / f"{program}.log")
        return self._plane.processes[program]


class ControllersOnANode(Controllers):
    """KubeRay and Volcano alone, where Ray's dashboards are real."""

    def start(self, node):
        self._start_ray_and_volcano(node)

    def _spawn(self, program, *flags, under=()):
        return self._plane.spawn(program, self._login, *flags)


def _read(path):
    return [manifest.obj for manifest in read_manifests([str(path)])[0]]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
