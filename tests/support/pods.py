"""Pods as KubeRay and Volcano would make them, for clusters that have neither. No scheduler takes them."""

import json
import time

from podoverlay.timestamps import seconds_of, timestamp
from tests.support.api import Refusal, eventually
from tests.support.builders import CHANGED, as_workload, fresh, owned_by

MARK = "volcano.sh/controller-out-of-sync"
WORKER = "worker/small"

_CONTAINER = {"name": "main", "image": "app:1", "imageID": "", "ready": False, "restartCount": 0}
_WAITING = _CONTAINER | {"state": {"waiting": {"reason": "ImagePullBackOff"}}}
_ENDED = {"terminated": {"exitCode": 1}}
PULLING = {"phase": "Pending", "containerStatuses": [_WAITING]}
RUNNING = {"phase": "Running"}
# Each has been at work, though some are still Pending.
STARTED = {
    "running": RUNNING,
    "unknown": {"phase": "Unknown"},
    "in an init container": {"initContainerStatuses": [_CONTAINER | {"state": {"running": {}}}]},
    "past an init container": {"initContainerStatuses": [_CONTAINER | {"state": _ENDED}]},
    "restarted": {"containerStatuses": [_WAITING | {"restartCount": 1}]},
    "with an earlier state": {"containerStatuses": [_WAITING | {"lastState": _ENDED}]},
}


def pod_from(workload, role, name, labels=None, **spec):
    """From the template that this copy of the workload has."""
    template, owner = fresh(as_workload(workload).targets[role].value), workload["metadata"]["name"]
    node_type, _, group = role.partition("/")
    own = {"volcano.sh/job-name": owner, "volcano.sh/task-spec": role}
    if workload["kind"] == "RayCluster":
        own = {"ray.io/cluster": owner, "ray.io/node-type": node_type, "ray.io/group": group}
    metadata = template.get("metadata", {})
    metadata |= {"name": name, "labels": metadata.get("labels", {}) | own | (labels or {})}
    spec = template["spec"] | {"schedulerName": "none"} | spec
    return owned_by(
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}, workload
    )


def make_pod(api, workload, role, name, status=None, **more):
    # Pods are refused until the namespace has its account.
    pod = eventually(lambda: api.create(pod_from(workload, role, name, **more)))
    return api.set_status(pod, **status) if status else pod


def names(api):
    return sorted(pod["metadata"]["name"] for pod in api.list("v1", "Pod"))


def is_gone(api, pod):
    try:
        return api.get(pod)["metadata"]["uid"] != pod["metadata"]["uid"]
    except Refusal as refusal:
        return refusal.code == 404


def changes_of(obj):
    return json.loads(obj["metadata"].get("annotations", {}).get(CHANGED, "[]"))


def time_of_change(obj):
    return max(seconds_of(change["time"]) for change in changes_of(obj))


def stuck_entries(status):
    return [entry for entry in status["workloads"] if entry["reason"] == "StuckPods"]


def waiting(reason, message="", seconds=0):
    """The status of a placed pod whose container has waited so long."""
    state = {"waiting": {"reason": reason, "message": message}}
    return {"conditions": [_scheduled("True", seconds)], "containerStatuses": [_CONTAINER | {"state": state}]}  # fmt: skip


def unschedulable_for(seconds, message="0/4 nodes are available"):
    return {"conditions": [_scheduled("False", seconds) | {"reason": "Unschedulable", "message": message}]}  # fmt: skip


def _scheduled(status, seconds):
    since = timestamp(time.time() - seconds)
    return {"type": "PodScheduled", "status": status, "lastTransitionTime": since}


def report_on(api, pod, reason, message, source="kubelet", kind="Warning"):
    about = {"kind": "Pod", **{key: pod["metadata"][key] for key in ("name", "namespace", "uid")}}
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"generateName": "event-"}}
    said = {"reason": reason, "message": message, "type": kind, "source": {"component": source}}
    return api.create(event | said | {"involvedObject": about, "lastTimestamp": timestamp()})
