"""Real control planes for tests and benchmarks."""

import json
import os
import re
from contextlib import contextmanager

from podoverlay.files.manifests import read_manifests
from podoverlay.kube.resources import OWN_ACCESS_REVIEWS
from podoverlay.names import DEFAULT_KUBERNETES
from podoverlay.sandbox.binaries import kubernetes_binaries
from podoverlay.sandbox.control_plane import ControlPlane
from podoverlay.sandbox.sandbox import prepare_cluster
from podoverlay.sandbox.stand_ins import volcano_stand_in
from tests.support.api import Api, Refusal, eventually
from tests.support.builders import KINDS, UPSTREAM, overlay, template, volcano_job, y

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


def volcano_immutability(namespace, **message):
    """The sandbox's stand-in for Volcano's webhook, for one namespace and with no exemption."""
    policy, binding = volcano_stand_in(KINDS["VolcanoJob"], name=namespace, **message)
    here = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    binding["spec"]["matchResources"] = {"namespaceSelector": here}
    return [policy, binding]


@contextmanager
def webhooks_pass_over(api):
    """Objects in the client's namespace are stored just as they are sent."""
    others = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [api.namespace]}
    kinds = [f"{kind}WebhookConfiguration" for kind in ("Mutating", "Validating")]
    head = y("apiVersion: admissionregistration.k8s.io/v1, metadata: {name: podoverlay}")
    before = [api.get(head | {"kind": kind}) for kind in kinds]

    def refused():
        try:
            return not api.try_out(overlay("probe"))
        except Refusal:
            return True

    for obj in before:
        selector = {"namespaceSelector": {"matchExpressions": [others]}}
        api.patch(obj, {"webhooks": [hook | selector for hook in obj["webhooks"]]})
    try:
        eventually(lambda: not refused())
        yield
    finally:
        for obj in before:
            api.patch(obj, {"webhooks": obj["webhooks"]})
        eventually(refused)


def refuse_template_changes(api, **message):
    """Waits until the policy is in force."""
    for obj in volcano_immutability(api.namespace, **message):
        api.create(obj)
    probe = api.create(volcano_job("probe"))

    def refused():
        change = {"spec": volcano_job(tasks={"a": template(priority=1)})["spec"]}
        try:
            api.send("PATCH", api.path(probe), change, "application/merge-patch+json", dryRun="All")
        except Refusal:
            return True

    eventually(refused)
    api.delete(probe)


def team_login(api, plane, folder, *rights):
    """A kubeconfig with only these rights in the client's namespace, each as VERBS:RESOURCES."""
    rules = []
    for verbs, resources in (right.split(":") for right in rights):
        flags = f"--verb={verbs}", f"--resource={resources}", "--dry-run=client", "--output=json"
        rules += json.loads(api.kubectl("create", "role", "team", *flags).stdout)["rules"]
    return account_login(api, plane, folder, "team", rules)


def account_login(api, plane, folder, name, rules):
    """A kubeconfig with only these RBAC rules in the client's namespace."""
    role = y(f"apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {{name: {name}}}")
    account = api.create(y(f"apiVersion: v1, kind: ServiceAccount, metadata: {{name: {name}}}"))
    api.create(role | {"rules": rules})
    subject = {"kind": "ServiceAccount", "name": name, "namespace": api.namespace}
    api.create(role | {"kind": "RoleBinding", "roleRef": {"kind": "Role", "name": name}, "subjects": [subject]})  # fmt: skip
    token = api.send("POST", f"{api.path(account)}/token", {"spec": {}})["status"]["token"]
    plane.write_kubeconfig(kubeconfig := folder / f"{name}.kubeconfig", {"token": token})
    group, resource, verb = (rules[-1][key][0] for key in ("apiGroups", "resources", "verbs"))
    asked = {"namespace": api.namespace, "group": group, "resource": resource, "verb": verb}
    review = {"spec": {"resourceAttributes": asked}}
    client = Api(kubeconfig)
    eventually(lambda: client.send("POST", OWN_ACCESS_REVIEWS.path(), review)["status"]["allowed"])
    return kubeconfig


def tenant_of(api, plane, folder):
    """A client that may write workloads and overlays, but no status, as the usual editor roles say."""
    rule = y("""
        apiGroups: [ray.io, batch.volcano.sh, batch, apps, podoverlay.dev],
        resources: [rayclusters, rayjobs, rayservices, jobs, statefulsets, podtemplateoverlays],
        verbs: [create, get, list, update, patch, delete]
    """)
    return Api(account_login(api, plane, folder, "tenant", [rule]), api.namespace)


@contextmanager
def denying(api, probe, change, validation, message):
    """A policy for the updates of one kind in the client's namespace. `change` is a patch to the
    `probe` workload that it denies."""
    group, _, _ = probe["apiVersion"].rpartition("/")
    rule = {"apiGroups": [group], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": [f"{probe['kind'].lower()}s"]}  # fmt: skip
    here = {"matchLabels": {"kubernetes.io/metadata.name": api.namespace}}
    head = y(f"apiVersion: admissionregistration.k8s.io/v1, metadata: {{name: {api.namespace}}}")
    spec = {"matchConstraints": {"resourceRules": [rule], "namespaceSelector": here}, "validations": [{"expression": validation, "message": message}]}  # fmt: skip
    api.create(head | {"kind": "ValidatingAdmissionPolicy", "spec": spec})
    binding = api.create(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": {"policyName": api.namespace, "validationActions": ["Deny"]}})  # fmt: skip

    def is_denied():
        try:
            api.send("PATCH", api.path(probe), change, "application/merge-patch+json", dryRun="All")
        except Refusal as refusal:
            return message in refusal.message

    try:
        eventually(is_denied)
        yield
    finally:
        api.delete(binding)
