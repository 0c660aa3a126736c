"""Real control planes for tests and benchmarks."""

import os
import re
from contextlib import contextmanager

from podoverlay.names import DEFAULT_KUBERNETES
from podoverlay.offline.files.manifests import read_manifests
from podoverlay.sandbox.binaries import kubernetes_binaries
from podoverlay.sandbox.control_plane import ControlPlane
from podoverlay.sandbox.sandbox import prepare_cluster
from tests.builders import UPSTREAM

KUBERNETES = os.environ.get("KUBERNETES", DEFAULT_KUBERNETES)


def upstream_crds():
    """None where they are not given, which means the stand-ins."""
    return [manifest.obj for manifest in read_manifests([str(UPSTREAM / "crds")])[0]] or None


@contextmanager
def installed(folder, crds=None, server_flags=()):
    """The shipped manifests on a new control plane, with no replica running yet."""
    with ControlPlane(kubernetes_binaries(KUBERNETES), folder, server_flags) as plane:
        yield prepare_cluster(plane, crds)


def metric(replica, series):
    found = re.search(
        rf"^{re.escape(series)} (\S+)$", replica.fetch("/metrics") or "", re.MULTILINE
    )
    return float(found[1]) if found else None


def volcano_immutability(namespace, message="job updates may not change task templates"):
    """What Volcano's own webhook does to updates, as a policy for one namespace."""
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": namespace}}
    jobs = {"apiGroups": ["batch.volcano.sh"], "apiVersions": ["*"], "resources": ["jobs"]}
    unchanged = "oldObject.spec.tasks.map(task, task.template) == object.spec.tasks.map(task, task.template)"
    policy = {
        "matchConstraints": {"resourceRules": [jobs | {"operations": ["UPDATE"]}]},
        "validations": [{"expression": unchanged, "reason": "Forbidden", "message": message}],
    }
    here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
    binding = {"policyName": namespace, "validationActions": ["Deny"], "matchResources": here}
    return [
        head | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]
