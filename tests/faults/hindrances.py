"""Ways in which a real API server gets in the operator's way, each for one `with` block."""

import http.client
from contextlib import closing, contextmanager

from podoverlay.kube.credentials import load_credentials
from tests.faults.audit import OPERATOR
from tests.support.api import Api, eventually


def _named(api_version, kind, name, **body):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **body}


@contextmanager
def _existing(admin, *objects):
    for obj in objects:
        admin.create(obj)
    try:
        yield
    finally:
        for obj in reversed(objects):
            admin.delete(obj)


@contextmanager
def rights_cut(plane, resource, verbs=(), kind="ClusterRole"):
    """The operator keeps only these verbs on the resource."""
    admin = Api(plane.kubeconfig, "podoverlay-system")
    role = _named("rbac.authorization.k8s.io/v1", kind, "podoverlay")
    rules, fewer = admin.get(role)["rules"], []
    for rule in rules:
        if others := [name for name in rule["resources"] if name != resource]:
            fewer.append(rule | {"resources": others})
        if resource in rule["resources"] and verbs:
            fewer.append(rule | {"resources": [resource], "verbs": verbs})
    admin.patch(role, {"rules": fewer})
    try:
        yield
    finally:
        admin.patch(role, {"rules": rules})


@contextmanager
def writes_denied(plane, resource):
    """By an admission policy named no-writes, in the operator's namespace."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"operations": ["CREATE", "UPDATE"]}]},
        "validations": [{"expression": "request.namespace != 'podoverlay-system'"}],
    }
    binding = {"policyName": "no-writes", "validationActions": ["Deny"]}
    version = "admissionregistration.k8s.io/v1"
    with _existing(
        Api(plane.kubeconfig),
        _named(version, "ValidatingAdmissionPolicy", "no-writes", spec=policy),
        _named(version, "ValidatingAdmissionPolicyBinding", "no-writes", spec=binding),
    ):
        yield


@contextmanager
def overlays_throttled(installation):
    """The operator's requests for overlays get one seat, and a stalled upload sits in it."""
    version = "flowcontrol.apiserver.k8s.io/v1"
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0}
    level = {"type": "Limited", "limited": limited | {"limitResponse": {"type": "Reject"}}}
    overlays = {"apiGroups": ["podoverlay.dev"], "resources": ["*"], "verbs": ["*"]}
    rule = {
        "subjects": [{"kind": "User", "user": {"name": OPERATOR}}],
        "resourceRules": [overlays | {"clusterScope": True, "namespaces": ["*"]}],
    }
    flow = {"priorityLevelConfiguration": {"name": "one-seat"}, "matchingPrecedence": 2}
    operator, path = Api(installation.kubeconfig), "/apis/podoverlay.dev/v1alpha1"
    login = load_credentials(operator.kubeconfig)
    upload = http.client.HTTPSConnection(
        operator.server.removeprefix("https://"), context=login.ssl_context()
    )

    def answer():
        return operator.session.get(f"{operator.server}{path}/clusterpodtemplateoverlays/none")

    admin = Api(installation.plane.kubeconfig)
    seat = _named(version, "PriorityLevelConfiguration", "one-seat", spec=level)
    schema = _named(version, "FlowSchema", "one-seat", spec=flow | {"rules": [rule]})
    with _existing(admin, seat, schema), closing(upload):
        uid = admin.get(seat)["metadata"]["uid"]
        eventually(lambda: answer().headers["X-Kubernetes-Pf-Prioritylevel-Uid"] == uid)

        def seat_is_taken():
            upload.close()
            headers = {**operator.session.headers, "Content-Type": "application/merge-patch+json"}
            target = f"{path}/clusterpodtemplateoverlays/none/status"
            upload.request("PATCH", target, headers=headers | {"Content-Length": "2"})
            return [answer().status_code for _ in range(10)][5:] == [429] * 5

        eventually(seat_is_taken)
        yield
