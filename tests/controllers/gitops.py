"""Flux and Argo CD as plain processes, each with a local source and the manual's own settings."""

import hashlib
import json
import os
import secrets
import subprocess
import tarfile
import threading
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from podoverlay.files.manifests import read_manifests
from podoverlay.files.writer import to_yaml
from podoverlay.sandbox.installation import install_crds
from podoverlay.sandbox.process import Process, free_port
from tests.controllers.programs import controllers_folder, listens
from tests.manual.pages import documents_of
from tests.support.api import Api, eventually
from tests.support.builders import ROOT, y

SETTINGS = documents_of(ROOT / "docs/gitops.md")


class Repository:
    """The folders `overlays` and `workloads`, for one namespace."""

    def __init__(self, api, folder):
        self.api, self.folder = api, folder
        self._objects = {"overlays": [], "workloads": []}

    def commit(self, **objects):
        """Takes the new content of either folder."""
        self._objects |= objects
        for name, some in self._objects.items():
            # A folder must not be empty.
            filler = y(f"apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}")
            placed = [self._placed(name, it) for it in (filler, *some)]
            (self.folder / name).mkdir(parents=True, exist_ok=True)
            (self.folder / name / "all.yaml").write_text(to_yaml(placed))
        self._publish()

    def _placed(self, folder, obj):
        return obj | {"metadata": obj["metadata"] | {"namespace": self.api.namespace}}

    def synced(self):
        return eventually(self._is_synced, 90)


class Flux(Repository):
    """The test serves the archive, and writes the GitRepository's status, as source-controller does."""

    def __init__(self, api, folder, served, url):
        super().__init__(api, folder)
        self._served, self._url = served, url
        source = y("apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {name: platform}")  # fmt: skip
        self._source = f"/apis/{source['apiVersion']}/namespaces/{api.namespace}/gitrepositories"
        api.send("POST", self._source, source | {"spec": {"url": url, "interval": "1m"}})
        own = [it for it in SETTINGS if it.get("kind") == "Kustomization"]
        self._own = [api.create(self._placed("", it)) for it in own]

    def _publish(self):
        self._revision, archive = f"main@sha1:{secrets.token_hex(20)}", self._served / "next"
        with tarfile.open(archive, "w:gz") as packed:
            for name in self._objects:
                packed.add(self.folder / name, name)
        digest = hashlib.sha256(archive.read_bytes()).hexdigest()
        archive.rename(self._served / digest)
        artifact = {"url": f"{self._url}/{digest}", "path": digest, "digest": f"sha256:{digest}"}
        artifact |= {"revision": self._revision, "lastUpdateTime": "2027-01-01T00:00:00Z"}
        status = {"status": {"artifact": artifact}}
        self.api.send("PATCH", f"{self._source}/platform/status", status, "application/merge-patch+json")  # fmt: skip

    def _ready(self, kustomization):
        status = self.api.get(kustomization)["status"]
        [ready] = [it for it in status["conditions"] if it["type"] == "Ready"]
        return status, ready

    def _is_synced(self):
        for status, ready in map(self._ready, self._own):
            assert (ready["status"], status["lastAppliedRevision"]) == ("True", self._revision), ready  # fmt: skip
        return True

    def compare(self):
        """Has it compare Git with the cluster once more, and apply what differs."""
        token = secrets.token_hex(4)
        for it in self._own:
            self.api.patch(it, {"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": token}}})  # fmt: skip
            eventually(lambda it=it: self.api.get(it)["status"]["lastHandledReconcileAt"] == token)

    def writes(self):
        """Counts how often it has applied a workload."""
        events = self.api.list("v1", "Event", fieldSelector="reason=Progressing,involvedObject.name=workloads")  # fmt: skip
        return sum(it.get("count", 1) for it in events if it["message"].endswith(("configured", "created")))  # fmt: skip

    def force(self):
        for it in self._own:
            self.api.patch(it, {"spec": {"force": True}})
        self.compare()

    def complaint(self):
        return " ".join(ready["message"] for _, ready in map(self._ready, self._own) if ready["status"] == "False")  # fmt: skip

    def health(self):
        """Of the overlays, in Argo CD's words."""
        conditions = {it["type"]: it for it in self.api.get(self._own[0])["status"]["conditions"]}
        is_checking = "health checks" in conditions.get("Reconciling", {}).get("message", "")
        words = {"ReconciliationSucceeded": "Healthy", "HealthCheckFailed": "Degraded"}
        return words.get(conditions["Ready"]["reason"]) or (is_checking and "Progressing")

    def close(self):
        for it in self._own:
            self.api.delete(it)


class ArgoCd(Repository):
    """Its repository server reads a Git repository in a folder."""

    def __init__(self, api, folder, log, without=None):
        """`without` is an option of the manual's that is turned off."""
        super().__init__(api, folder)
        self._log = log
        folder.mkdir()
        self._git("init", "--initial-branch=main")
        [app] = [it for it in SETTINGS if it.get("kind") == "Application"]
        app = json.loads(json.dumps(app).replace(f"{without}=true", f"{without}=false"))
        app["metadata"]["name"] = app["spec"]["destination"]["namespace"] = api.namespace
        app["spec"]["source"] |= {"repoURL": folder.as_uri(), "path": "."}
        self._app, self._is_there = app, False

    def _placed(self, folder, obj):
        placed = super()._placed(folder, obj)
        if folder == "overlays":
            placed["metadata"]["annotations"] = {"argocd.argoproj.io/sync-wave": "-1"}
        return placed

    def _git(self, *arguments):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        command = ["git", *author, "-C", self.folder, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def _publish(self):
        self._git("add", ".")
        self._git("commit", "--allow-empty", "--message=Change")
        self._revision = self._git("rev-parse", "HEAD")
        if not self._is_there:
            self._is_there = self.api.create(self._app)
        self.compare()

    def status(self):
        return self.api.get(self._app)["status"]

    def _is_synced(self):
        app = self.api.get(self._app)
        status = app["status"]
        assert (status["sync"]["status"], status["sync"]["revision"]) == ("Synced", self._revision), status  # fmt: skip
        return "operation" not in app and not status.get("conditions")

    def compare(self):
        """A hard refresh, as a plain one may reuse its last diff."""
        refresh = "argocd.argoproj.io/refresh"
        self.patch({"metadata": {"annotations": {refresh: "hard"}}})
        eventually(
            lambda: refresh not in self.api.get(self._app)["metadata"].get("annotations", {})
        )

    def patch(self, body):
        self.api.patch(self._app, body)

    def writes(self):
        lines = (it for it in self._log.read_text().splitlines() if "Adding resource result" in it)
        return sum(f'"{self.api.namespace}"' in it and '"PodTemplateOverlay"' not in it for it in lines)  # fmt: skip

    def force(self):
        """A sync by hand, which Argo CD forces only if it is client-side. An automatic one would
        go on retrying for minutes."""
        self.patch({"spec": {"syncPolicy": None}})
        sync = {"revision": self._revision, "syncStrategy": {"hook": {"force": True}}}
        self.patch({"operation": {"sync": sync}, "status": {"operationState": None}})
        eventually(lambda: "operation" not in self.api.get(self._app), 90)

    def complaint(self):
        status = self.status()
        said = [*status.get("conditions", ()), status.get("operationState", {})]
        return " ".join(it.get("message", "") for it in said)

    def health(self):
        status = self.status()
        assert status["sync"]["revision"] == self._revision
        return status["health"]["status"]

    def close(self):
        self.api.delete(self._app)


@contextmanager
def _programs(plane, *names):
    folder = controllers_folder([])
    if missing := [it for it in names if not (folder / it).exists()]:
        pytest.skip(f"the CONTROLLERS folder has no {missing[0]}")
    objects = [it.obj for it in read_manifests([f"{folder / names[0]}.yaml"])[0]]
    install_crds(plane, [it for it in objects if it["kind"] == "CustomResourceDefinition"])
    (home := plane.folder / names[0]).mkdir()
    with ExitStack() as stack:

        def start(program, *flags, log=None, **environment):
            own = {"PATH": f"{folder}:{os.environ['PATH']}", "HOME": str(home), "TMPDIR": str(home), "KUBECONFIG": str(plane.kubeconfig)}  # fmt: skip
            process = Process([folder / program, *flags], plane.folder / f"{log or program}.log", own | environment)  # fmt: skip
            stack.callback(process.kill)
            return process

        yield start, home


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def running_flux(plane):
    """Gives a function that makes a Flux for a client and a folder."""
    with (
        _programs(plane, "kustomize-controller") as (start, home),
        ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=home)) as server,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        waits = ("--requeue-dependency=1s", "--min-retry-delay=1s")
        start("kustomize-controller", "--metrics-addr=0", "--health-addr=0", *waits)
        yield partial(Flux, served=home, url=f"http://127.0.0.1:{server.server_port}")
        server.shutdown()


@contextmanager
def running_argo_cd(plane):
    with _programs(plane, "argocd", "redis-server", "git-verify-wrapper.sh") as (start, home):
        _configure_argo_cd(Api(plane.kubeconfig, "argocd"))
        redis, repositories = free_port(), free_port()
        start("redis-server", "--bind", "127.0.0.1", "--port", str(redis), "--save", "").wait_until(lambda: listens(redis))  # fmt: skip

        def part(name, *flags):
            common = f"--redis=127.0.0.1:{redis}", f"--metrics-port={free_port()}"
            environment = {"ARGOCD_BINARY_NAME": name, "ARGOCD_FAKE_IN_CLUSTER": "true", "ARGOCD_GPG_ENABLED": "false"}  # fmt: skip
            environment |= {
                "ARGOCD_ASK_PASS_SOCK": str(home / "ask"),
                "ARGOCD_SYNC_WAVE_DELAY": "0",
            }
            return start("argocd", *common, *flags, log=name, **environment)

        server = part("argocd-repo-server", "--address=127.0.0.1", f"--port={repositories}", "--disable-tls", "--client-ca-path=")  # fmt: skip
        server.wait_until(lambda: listens(repositories))
        controller = part("argocd-application-controller", "--namespace=argocd", f"--repo-server=127.0.0.1:{repositories}", "--repo-server-plaintext")  # fmt: skip
        yield partial(ArgoCd, log=controller.log)


def _configure_argo_cd(api):
    [settings] = [it for it in SETTINGS if "data" in it]
    labels = {"app.kubernetes.io/part-of": "argocd"}
    api.create(y("apiVersion: v1, kind: Namespace, metadata: {name: argocd}"))
    api.create(y("apiVersion: v1, kind: ConfigMap") | {"metadata": {"name": "argocd-cm", "labels": labels}, "data": settings["data"]})  # fmt: skip
    api.create(y("apiVersion: v1, kind: Secret, metadata: {name: argocd-secret}, stringData: {server.secretkey: test}"))  # fmt: skip
    anything = "sourceRepos: ['*'], destinations: [{server: '*', namespace: '*'}]"
    api.create(y(f"apiVersion: argoproj.io/v1alpha1, kind: AppProject, metadata: {{name: default}}, spec: {{{anything}}}"))  # fmt: skip
