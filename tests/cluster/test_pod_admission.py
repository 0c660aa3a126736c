"""An overlay gives the pod that the same manifest would have given, though Kubernetes' own admission
has run before us."""

import itertools
import json
import os
import random
import re

import pytest

from podoverlay.engine import A_FILE
from tests.cluster.other_webhook import other_webhook
from tests.support.api import Api, Refusal, eventually
from tests.support.builders import applied, overlay, y
from tests.support.commands import on_cluster, rendered
from tests.support.kinds import PODS_ENABLED, catalogue_files, pod, turned_on
from tests.support.steps import create

CASES = int(os.environ.get("CASES", "200"))
CLASSES = [
    y("apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: usual}, value: 5, globalDefault: true"),
    y("apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 900"),
    y("apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: polite}, value: 70, preemptionPolicy: Never"),
    y("apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: boxed}, handler: a, overhead: {podFixed: {cpu: 50m}}, scheduling: {nodeSelector: {box: a}, tolerations: [{key: box, operator: Exists}]}"),
    y("apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: virtual}, handler: b, overhead: {podFixed: {memory: 1Mi}}, scheduling: {nodeSelector: {vm: b}}"),
    y("apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: plain}, handler: c"),
]  # fmt: skip
ACCOUNTS = [
    y("metadata: {name: default}, imagePullSecrets: [{name: of-default}]"),
    y("metadata: {name: trainer}, imagePullSecrets: [{name: of-trainer}]"),
    y("metadata: {name: tokenless}, automountServiceAccountToken: false"),
]
RANGES = {
    "cores": y("type: Container, default: {cpu: 4}, defaultRequest: {cpu: 100m}"),
    "memory": y("type: Container, default: {memory: 1Gi}"),
}
# Each has the ways in which an author and an overlay may write one thing.
CHOICES = [
    (["priorityClassName: urgent", "priorityClassName: usual"], ["priorityClassName: polite", "priorityClassName: urgent"]),
    (["runtimeClassName: boxed", "runtimeClassName: plain"], ["runtimeClassName: virtual", "runtimeClassName: boxed", "runtimeClassName: plain"]),
    (["serviceAccountName: trainer", "serviceAccountName: tokenless", "serviceAccountName: default"], ["serviceAccountName: trainer", "serviceAccountName: tokenless"]),
    (["automountServiceAccountToken: false"], ["automountServiceAccountToken: false", "automountServiceAccountToken: true"]),
    (["imagePullSecrets: [{name: own}]"], ["imagePullSecrets: [{name: mirror}]"]),
    (["nodeSelector: {zone: a}", "nodeSelector: {box: a}"], ["nodeSelector: {pool: gpu}"]),
    (["tolerations: [{key: own, operator: Exists}]", "tolerations: [{key: own, operator: Exists}, {key: box, operator: Exists}]", "tolerations: [{key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}]"], ["tolerations: [{key: gpu, operator: Exists}]", "tolerations: [{key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 20}]"]),
    (["volumes: [{name: own, emptyDir: {}}]"], ["volumes: [{name: cache, emptyDir: {}}]"]),
    (["initContainers: [{name: prepare, image: 'a:1'}]"], ["containers: [{name: added, image: 'a:1'}]", "initContainers: [{name: early, image: 'a:1', resources: {limits: {cpu: 1}}}]"]),
]  # fmt: skip
SIZES = ["requests: {cpu: 2}", "limits: {cpu: 3}", "requests: {memory: 2Mi}, limits: {memory: 2Gi}"]
REMOVALS = ["priorityClassName", "runtimeClassName", "serviceAccountName", "tolerations", "imagePullSecrets"]  # fmt: skip


@pytest.fixture(scope="module", autouse=True)
def pods_on(cluster):
    with turned_on(Api(cluster.kubeconfig), [*CLASSES, *catalogue_files("Pod")]):
        yield


def furnish(api, has_a_range):
    for account in ACCOUNTS:
        api.apply(y("apiVersion: v1, kind: ServiceAccount") | account)
    for name in RANGES if has_a_range else ():
        api.create(y(f"apiVersion: v1, kind: LimitRange, metadata: {{name: {name}}}") | {"spec": {"limits": [RANGES[name]]}})  # fmt: skip
    probe = pod(serviceAccountName="tokenless")
    eventually(lambda: len(api.try_out(probe)["spec"]["containers"][0]["resources"].get("limits", ())) == 2 * has_a_range)  # fmt: skip
    return api


@pytest.fixture(params=[False, True], ids=["plain", "with-limit-ranges"])
def twins(api, request):
    """Two namespaces that are alike, but that only the first one's pods are sent to us."""
    other = Api(api.kubeconfig, f"{api.namespace}-twin")
    other.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": other.namespace}})
    api.label_namespace(PODS_ENABLED)
    return furnish(api, request.param), furnish(other, request.param)


def spec_of(admitted):
    return json.loads(re.sub(r"kube-api-access-\w+", "token", json.dumps(admitted["spec"])))


def random_case(draw):
    authors, ours = {}, {}
    for side, choices in itertools.chain(
        *(zip((authors, ours), it, strict=True) for it in CHOICES)
    ):
        side |= y(draw.choice(choices)) if draw.random() < 0.3 else {}
    written = pod(**authors)
    if draw.random() < 0.3:
        written["spec"]["containers"][0]["resources"] = y(draw.choice(SIZES[::2]))
    patch = {"mode": draw.choice(["Default", "Override"]), "template": {"spec": ours | {"hostname": "h"}}}  # fmt: skip
    if draw.random() < 0.4:
        patch[draw.choice(["mainContainer", "allContainers"])] = {
            "resources": y(draw.choice(SIZES))
        }
    if patch["mode"] == "Override" and draw.random() < 0.3:
        patch["remove"] = [f"spec.{draw.choice(REMOVALS)}"]
    return written, overlay(selector={"kinds": ["Pod"]}, **patch)


def agree_on_seeded_cases(ours, theirs, **more):
    draw = random.Random(os.environ.get("SEED", "0"))
    for _ in range(CASES // 4):
        written, patch = random_case(draw)
        ours.apply(patch)
        manifest = create(written, patch, labels=PODS_ENABLED, requester=A_FILE).obj
        found = ours.try_out(written)
        assert applied(found) == ["patch"]
        assert spec_of(found) == spec_of(theirs.try_out(manifest)) | more, f"{written} {patch}"


def test_seeded_pods_and_overlays(twins):
    agree_on_seeded_cases(*twins)


def test_the_same_where_a_later_webhook_has_us_called_again(twins, tmp_path):
    ours, theirs = twins
    with other_webhook(ours, tmp_path, lambda _: [y("op: add, path: /spec/subdomain, value: s")], of_pods=True):  # fmt: skip
        eventually(lambda: "subdomain" in ours.try_out(pod())["spec"])
        agree_on_seeded_cases(ours, theirs, subdomain="s")


def test_a_class_that_is_missing_is_refused_as_in_a_manifest(twins):
    ours, _ = twins
    ours.apply(
        overlay(selector={"kinds": ["Pod"]}, template=y("spec: {priorityClassName: urgnet}"))
    )
    with pytest.raises(Refusal, match="no PriorityClass with name urgnet"):
        ours.try_out(pod())
    assert "did you mean" in ours.warnings


def test_an_override_of_what_a_later_webhook_sets_is_whole(twins, tmp_path):
    """Kubernetes' admission does not run again after our second answer."""

    def sets_a_class(_):
        fields = {"priorityClassName": "urgent", "priority": 900, "preemptionPolicy": "PreemptLowerPriority"}  # fmt: skip
        changes = [{"op": "add", "path": f"/spec/{k}", "value": it} for k, it in fields.items()]
        return [*changes, {"op": "add", "path": "/spec/containers/-", "value": y("name: mesh, image: 'm:1'")}]  # fmt: skip

    ours, theirs = twins
    spec = y("priorityClassName: polite, runtimeClassName: boxed, serviceAccountName: trainer")
    sized = {"resources": y(SIZES[0])}
    ours.apply(overlay(selector={"kinds": ["Pod"]}, template={"spec": spec}, allContainers=sized))  # fmt: skip
    manifest = pod(**spec)
    manifest["spec"]["containers"].append(y("name: mesh, image: 'm:1'"))
    for container in manifest["spec"]["containers"]:
        container |= sized
    with other_webhook(ours, tmp_path, sets_a_class, of_pods=True):
        eventually(lambda: ours.try_out(pod())["spec"]["containers"][1:])
        assert spec_of(ours.try_out(pod())) == spec_of(theirs.try_out(manifest))


def test_a_default_yields_to_the_class_that_a_later_webhook_sets(twins, tmp_path):
    """Spark's sets the one that the application names."""

    def sets_a_class(_):
        fields = {"priorityClassName": "urgent", "priority": None, "preemptionPolicy": None}
        return [{"op": "add", "path": f"/spec/{key}", "value": it} for key, it in fields.items()]

    ours, theirs = twins
    ours.apply(overlay(selector={"kinds": ["Pod"]}, mode="Default", template=y("spec: {priorityClassName: polite}")))  # fmt: skip
    wanted = spec_of(theirs.try_out(pod(priorityClassName="urgent")))
    with other_webhook(ours, tmp_path, sets_a_class, of_pods=True):
        eventually(lambda: spec_of(ours.try_out(pod())) == wanted)


def test_an_earlier_webhook_that_is_called_once_sees_the_overlay(twins, tmp_path):
    def by_the_account(spec):
        secret = {"name": f"for-{spec['serviceAccountName']}"}
        return [{"op": "add", "path": "/spec/imagePullSecrets/-", "value": secret}]

    ours, _ = twins
    ours.apply(overlay(selector={"kinds": ["Pod"]}, template=y("spec: {serviceAccountName: trainer}")))  # fmt: skip
    first = y("apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: 00-podoverlay}")  # fmt: skip
    with other_webhook(ours, tmp_path, by_the_account, order="identity", of_pods=True):
        wanted = [{"name": "of-trainer"}, {"name": "for-trainer"}]
        eventually(lambda: ours.try_out(pod())["spec"]["imagePullSecrets"] == wanted)
        assert [it["name"] for it in ours.get(first)["webhooks"]] == ["create.pod.podoverlay.dev"]
    eventually(lambda: "webhooks" not in ours.get(first))


def test_an_export_follows_todays_account_and_class(twins):
    ours, theirs = twins
    earlier, later = y("serviceAccountName: trainer, priorityClassName: polite"), y("serviceAccountName: tokenless, priorityClassName: urgent")  # fmt: skip
    ours.apply(overlay(selector={"kinds": ["Pod"]}, template={"spec": earlier}))
    export = ours.create(pod())
    export["metadata"] = {"name": "copy", "annotations": export["metadata"]["annotations"]}
    patch = ours.apply(overlay(selector={"kinds": ["Pod"]}, template={"spec": later}))
    wanted = spec_of(theirs.try_out(pod(**later)))
    assert spec_of(ours.try_out(export)) == wanted
    namespace = y("apiVersion: v1, kind: Namespace") | {"metadata": {"name": ours.namespace, "labels": PODS_ENABLED}}  # fmt: skip
    _, shown = rendered("-f", "-", "-n", ours.namespace, stdin=[namespace, patch, export])
    assert ours.try_out(shown)["spec"]["priority"] == wanted["priority"]


def test_explain_takes_nothing_that_was_filled_in_for_the_authors(twins):
    ours, _ = twins
    added, sized = y("spec: {initContainers: [{name: early, image: 'a:1'}]}"), {"resources": y(SIZES[0])}  # fmt: skip
    ours.apply(overlay(selector={"kinds": ["Pod"]}, mode="Default", template=added, mainContainer=sized))  # fmt: skip
    ours.create(pod())
    said = on_cluster(ours, "explain", "pod/p").stdout
    assert "overlay patch is applied\n" in said
    assert 'spec.initContainers[name=early].image = "a:1"  (by patch)' in said
    assert re.search(r"requests.cpu = .*  \(by patch\)", said)
