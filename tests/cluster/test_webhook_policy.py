"""The policy that confines what the operator writes into webhook configurations, tried with the
operator's own account."""

import pytest

from podoverlay.install.webhooks import declared_webhooks
from podoverlay.kinds.registry import catalogue
from podoverlay.kube.resources import MUTATING, VALIDATING
from tests.support.api import Api, Refusal, eventually
from tests.support.builders import y
from tests.support.commands import on_cluster

UNWATCHED = y("key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, podoverlay-system]")  # fmt: skip
SERVICE = y("name: podoverlay, namespace: podoverlay-system, path: /mutate")
ADDRESS = {"clientConfig": {"service": SERVICE}, "namespaceSelector": {"matchExpressions": [UNWATCHED]}}  # fmt: skip
PODS = "apiGroups: [''], resources: [pods]"
FOR_PODS = {"namespaceSelector": ADDRESS["namespaceSelector"] | y("matchLabels: {podoverlay.dev/pods: enabled}")}  # fmt: skip


@pytest.fixture
def tries(cluster):
    operator = Api(cluster.plane.folder / "operator.kubeconfig")

    def send(resource, name, patch):
        form = "json-patch" if isinstance(patch, list) else "merge-patch"
        path = resource.path(name=name)
        return operator.send("PATCH", path, patch, f"application/{form}+json", dryRun="All")

    return send


def refused():
    return pytest.raises(
        Refusal, match=r"403.*podoverlay-webhooks.*denied request: (of the|podoverlay)"
    )


def hook(rule="", **more):
    [first, *_] = declared_webhooks(catalogue()["JobSet"])
    return first | ADDRESS | {"rules": [first["rules"][0] | y(rule)]} | more


@pytest.mark.parametrize("resource", [MUTATING, VALIDATING], ids=lambda it: it.kind)
def test_in_its_own_two_it_may_change_only_the_bundles(tries, resource):
    assert tries(resource, "podoverlay", [y("op: add, path: /webhooks/1/clientConfig/caBundle, value: YQ==")])  # fmt: skip
    for change in (
        "op: add, path: /webhooks/0/rules/-, value: {apiGroups: [''], apiVersions: [v1], resources: [secrets], operations: [CREATE]}",
        "op: add, path: /webhooks/0/rules/0/resources/-, value: clusterrolebindings",
        "op: add, path: /webhooks/0/clientConfig, value: {url: 'https://example.com'}",
        "op: add, path: /webhooks/0/clientConfig/service/namespace, value: default",
        "op: add, path: /webhooks/0/failurePolicy, value: Ignore",
        "op: add, path: /webhooks/0/name, value: other.podoverlay.dev",
        "op: add, path: /webhooks/0/matchConditions, value: [{name: never, expression: 'false'}]",
        "op: add, path: /webhooks/0/namespaceSelector, value: {matchLabels: {a: b}}",
        "op: remove, path: /webhooks/0",
        "op: remove, path: /webhooks",
        "op: add, path: /metadata/annotations/a, value: b",
        "op: add, path: /metadata/ownerReferences, value: [{apiVersion: v1, kind: Node, name: a, uid: b}]",
    ):
        with refused():
            tries(resource, "podoverlay", [y(change)])


def test_it_may_write_the_rules_of_any_kind_of_workload(tries):
    hooks = [
        it | ADDRESS | (FOR_PODS if kind.is_pod else {})
        for kind in catalogue().values()
        for it in declared_webhooks(kind)
    ]
    hooks.append(hook("apiGroups: [sparkoperator.k8s.io]", name="spark.podoverlay.dev"))
    hooks.append(hook(PODS, name="pods.podoverlay.dev", **FOR_PODS))
    assert len(tries(MUTATING, "podoverlay-kinds", {"webhooks": hooks})["webhooks"]) == len(hooks)
    assert tries(MUTATING, "podoverlay-kinds", {"webhooks": None})


WIDER = {
    "Secrets": hook("apiGroups: [''], resources: [secrets]", **FOR_PODS),
    "Secrets beside pods": hook("apiGroups: [apps, ''], resources: [pods, secrets]", **FOR_PODS),
    "RoleBindings": hook("apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings]"),
    "overlays": hook("apiGroups: [podoverlay.dev], resources: [podtemplateoverlays]"),
    "budgets": hook("apiGroups: [policy], resources: [poddisruptionbudgets]"),
    "any group": hook("apiGroups: ['*']"),
    "any resource": hook("resources: ['*']"),
    "a subresource": hook("resources: [jobsets/status]"),
    "any scope": hook("scope: '*'"),
    "deletions": hook("operations: [DELETE]"),
    "all pods": hook(PODS),
    "updates of pods": hook(f"{PODS}, operations: [CREATE, UPDATE]", **FOR_PODS),
    "a URL": hook(clientConfig={"url": "https://example.com"}),
    "another Service": hook(clientConfig={"service": SERVICE | {"name": "other"}}),
    "another namespace's": hook(clientConfig={"service": SERVICE | {"namespace": "default"}}),
    "every namespace": hook(namespaceSelector={}),
    "kube-system": hook(namespaceSelector={"matchExpressions": [UNWATCHED | {"values": ["podoverlay-system"]}]}),
}  # fmt: skip


@pytest.mark.parametrize("name", ["podoverlay-kinds", "00-podoverlay"])
@pytest.mark.parametrize("reach", WIDER)
def test_it_may_write_no_other(tries, reach, name):
    with refused():
        tries(
            MUTATING,
            name,
            {"webhooks": [hook(name="a.podoverlay.dev"), WIDER[reach]]},
        )


def test_no_group_that_kubernetes_serves_is_forgotten(api, tries):
    served = api.send("GET", "/apis/apiregistration.k8s.io/v1/apiservices")["items"]
    automatic = "kube-aggregator.kubernetes.io/automanaged"
    groups = {it["spec"].get("group") for it in served if it["metadata"]["labels"][automatic] == "onstart"}  # fmt: skip
    assert len(groups) > 10
    for group in groups - {None, "apps", "batch"}:
        with refused():
            tries(MUTATING, "podoverlay-kinds", {"webhooks": [hook(f"apiGroups: [{group}]")]})


def test_doctor_reports_a_policy_that_does_not_deny(api, tries):
    def report():
        return " ".join(on_cluster(api, "doctor", expect=None).stdout.split())

    binding = y("apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: podoverlay-webhooks}")  # fmt: skip
    assert "podoverlay-webhooks" not in report()
    api.patch(binding, y("spec: {validationActions: [Audit]}"))
    try:
        assert "podoverlay-webhooks is missing or does not deny" in report()
    finally:
        api.patch(binding, y("spec: {validationActions: [Deny]}"))

    def denies_again():
        try:
            tries(MUTATING, "podoverlay-kinds", {"webhooks": [hook("apiGroups: [policy]")]})
        except Refusal:
            return True

    eventually(denies_again)
