"""A stand-in for the kubelet. It runs nothing: it reports bound pods as ready, and ends their deletion."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from tests.api import Api, Refusal


@contextlib.contextmanager
def running_kubelet(kubeconfig):
    api, done = Api(kubeconfig), threading.Event()

    def run():
        while not done.wait(0.2):
            for pod in api.send("GET", "/api/v1/pods", fieldSelector="spec.nodeName!=")["items"]:
                with contextlib.suppress(Refusal):  # it has just gone
                    _tend(api, pod | {"apiVersion": "v1", "kind": "Pod"})

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run)
        try:
            yield
        finally:
            done.set()
        running.result()


def succeed(api, pod):
    _report(api, pod, "Succeeded", {"terminated": {"exitCode": 0}})


def _tend(api, pod):
    if "deletionTimestamp" in pod["metadata"]:
        same = {"preconditions": {"uid": pod["metadata"]["uid"]}}
        api.send("DELETE", api.path(pod), same | {"gracePeriodSeconds": 0})
    elif pod["status"]["phase"] == "Pending":
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        _report(api, pod, "Running", {"running": {"startedAt": now}})


def _report(api, pod, phase, state):
    ready = phase == "Running"
    containers = [
        {"name": c["name"], "image": c["image"], "ready": ready, "state": state}
        for c in pod["spec"]["containers"]
    ]
    conditions = [{"type": name, "status": str(ready)} for name in ("ContainersReady", "Ready")]
    api.set_status(
        pod, phase=phase, podIP="192.0.2.1", conditions=conditions, containerStatuses=containers
    )
