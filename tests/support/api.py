"""A client for tests, and waiting on conditions."""

import json
import re
import subprocess
import time

import requests

from podoverlay.kube.credentials import load_credentials
from podoverlay.resource import Resource
from podoverlay.sandbox.binaries import kubernetes_binaries

CLUSTER_WIDE = (
    *("Cluster", "Namespace", "Mutating", "Validating", "Custom"),
    *("FlowSchema", "PriorityLevel", "ResourceFlavor", "WorkloadKind"),
    *("Node", "PriorityClass", "RuntimeClass", "Queue", "AdmissionCheck"),
)


class Refusal(Exception):
    def __init__(self, response):
        super().__init__(f"{response.status_code}: {response.text[:1500]}")
        self.code, self._response = response.status_code, response

    @property
    def message(self):
        return self._response.json()["message"]


def eventually(check, seconds=40):
    """Waits until `check` returns something true, and returns that."""
    began = time.monotonic()
    while True:
        asked = time.monotonic()
        try:
            if found := check():
                return found
            last = f"got {found!r}"
        except (AssertionError, LookupError, Refusal, requests.ConnectionError) as error:
            last = repr(error)
        assert time.monotonic() < began + seconds, f"not within {seconds} s; last: {last}"
        # A costly check or a long wait must leave the CPU to what it waits for.
        cost, waited = time.monotonic() - asked, asked - began
        time.sleep(max(0.03, min(cost, 1), min(waited / 8, 0.25)))


class Api:
    """Objects go to this client's namespace unless they name their own."""

    def __init__(self, kubeconfig, namespace="default"):
        self.kubeconfig, self.namespace = str(kubeconfig), namespace
        credentials = load_credentials(self.kubeconfig)
        self.server, self.session = credentials.server, requests.Session()
        self.session.trust_env, self.session.verify = False, credentials.ca_file
        self.session.headers["Authorization"] = credentials.authorization()
        if credentials.certificate_file:
            self.session.cert = credentials.certificate_file, credentials.key_file
        self.warnings = ""

    def path(self, obj, named=True):
        group, _, version = obj["apiVersion"].rpartition("/")
        kind, metadata = obj["kind"], obj.get("metadata", {})
        namespace = (
            "" if kind.startswith(CLUSTER_WIDE) else metadata.get("namespace", self.namespace)
        )
        plural = re.sub("ss$", "ses", f"{kind.lower()}s".replace("policys", "policies"))
        return Resource(group, version, plural, kind).path(
            namespace, metadata["name"] if named else ""
        )

    def send(self, method, path, body=None, form="application/json", **params):
        data = None if body is None else json.dumps(body)
        response = self.session.request(
            method,
            self.server + path,
            params=params,
            data=data,
            headers={"Content-Type": form},
            timeout=60,
        )
        self.warnings = response.headers.get("Warning", "")
        if not response.ok:
            raise Refusal(response)
        answer = response.json()
        if method in ("PATCH", "PUT"):
            self._wait_for_cache(path, answer["metadata"]["resourceVersion"])
        return answer

    def _wait_for_cache(self, path, version):
        """The API server first tries an edit on its cached object, and keeps the warnings of a try
        that it has to repeat. So the next edit must not begin while the cache lacks this one."""
        self.session.get(self.server + path, params={"resourceVersion": version}, timeout=60)

    def create(self, obj, **params):
        return self.send("POST", self.path(obj, named=False), obj, **params)

    def try_out(self, obj):
        return self.create(obj, dryRun="All")

    def get(self, obj):
        return self.send("GET", self.path(obj))

    def list(self, api_version, kind, **params):
        return self.send(
            "GET", self.path({"apiVersion": api_version, "kind": kind}, False), **params
        )["items"]

    def apply(self, obj, **params):
        """Server-side, and never forced."""
        return self.send(
            "PATCH",
            self.path(obj),
            obj,
            "application/apply-patch+yaml",
            fieldManager="git",
            **params,
        )

    def replace(self, obj):
        return self.send("PUT", self.path(obj), obj)

    def patch(self, obj, body, subresource=""):
        form = "json-patch" if isinstance(body, list) else "merge-patch"
        return self.send("PATCH", self.path(obj) + subresource, body, f"application/{form}+json")

    def set_status(self, obj, **status):
        return self.patch(obj, {"status": status}, "/status")

    def edit(self, obj, change):
        current = self.get(obj)
        change(current)
        return self.replace(current)

    def delete(self, obj):
        return self.send("DELETE", self.path(obj))

    def delete_all(self, *resources):
        for resource in resources:
            self.send("DELETE", resource.path(self.namespace))

    def label_namespace(self, labels):
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}
        self.patch(namespace, {"metadata": {"labels": labels}})

    def settled(self, overlay, **counts):
        """The overlay's status, once nothing is pending and it has these counts."""

        def check():
            current = self.get(overlay)
            status = current["status"]
            assert status["observedGeneration"] == current["metadata"]["generation"], status
            assert {key: status[key] for key in ("pending", *counts)} == {"pending": 0, **counts}, (
                status
            )
            return status

        return eventually(check)

    def events(self, obj):
        about = f"involvedObject.name={obj['metadata']['name']},involvedObject.kind={obj['kind']}"
        return [
            e
            for e in self.list("v1", "Event", fieldSelector=about)
            if e["source"].get("component") == "podoverlay"
        ]

    def kubectl(self, *arguments, objects=(), check=True):
        command = [
            kubernetes_binaries() / "kubectl",
            f"--kubeconfig={self.kubeconfig}",
            "-n",
            self.namespace,
        ]
        command.append(f"--cache-dir={self.kubeconfig}.cache")
        stdin = "\n".join(map(json.dumps, objects))
        files = ["-f", "-"] if objects else []
        done = subprocess.run(
            [*command, *arguments, *files], input=stdin, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stderr
        return done
