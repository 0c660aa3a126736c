"""What a Default leaves alone though the author never wrote it, and entries that are one thing."""

import pytest

from podoverlay.merge.edit_json import read_edit
from podoverlay.merge.undo import Undo
from podoverlay.schema.node import bundled_schema
from tests.support.builders import one_task, overlay, pod_of, ray_cluster, template, y
from tests.support.kinds import catalogued
from tests.support.queue import templates_of
from tests.support.steps import compiled, create, undone

_REQUIRES = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: %s, values: [gpu]}]}]}}}"
_CLAIM = "resourceClaims: [{name: d, resourceClaimTemplateName: t}]"
ROOT, NON_ROOT = "securityContext: {runAsUser: 0}", "securityContext: {runAsNonRoot: true}"
REQUIRED, PREFERRED = (f"kueue.x-k8s.io/podset-{it}-topology" for it in ("required", "preferred"))


def deployment(pod="", main="", annotations=None):
    written = template(**y(pod))
    written["spec"]["containers"][0] |= y(main)
    obj = catalogued("Deployment", written, written)
    if annotations:
        templates_of(obj)["pod"].setdefault("metadata", {})["annotations"] = annotations
    return obj


def merged(workload, *patches, mode="Default"):
    overlays = [overlay(f"p{at}", selector={"kinds": ["*"]}, **{"mode": mode} | y(it)) for at, it in enumerate(patches)]  # fmt: skip
    result = create(workload, *overlays)
    assert {it.state for it in result.outcomes.values()} == {"applied"}, result.warnings
    assert undone(result.obj) == workload
    return result


# The author's pod and main container, and a Default that changes neither.
LEFT_ALONE = [
    ("resources: {limits: {memory: 64Gi}}", "", "allContainers: {resources: {limits: {memory: 512Mi}, requests: {memory: 1Mi}}}"),
    ("resources: {requests: {cpu: 4}}", "", "mainContainer: {resources: {limits: {cpu: 1}}}"),
    ("", ROOT, f"allContainers: {{{NON_ROOT}}}"),
    (ROOT, "", f"allContainers: {{{NON_ROOT}}}"),
    (ROOT, "", f"template: {{spec: {{{NON_ROOT}}}}}"),
    (f"initContainers: [{{name: chown, image: a, {ROOT}}}]", "", f"template: {{spec: {{{NON_ROOT}}}}}"),
    (NON_ROOT, "", f"mainContainer: {{{ROOT}}}"),
    (NON_ROOT, "", f"template: {{spec: {{{ROOT}}}}}"),
    ("", NON_ROOT, f"template: {{spec: {{{ROOT}}}}}"),
    ("initContainers: [{name: sync, image: a}]", "", "template: {spec: {initContainers: [{name: sync, restartPolicy: Always, startupProbe: {tcpSocket: {port: 1}}}]}}"),
    ("initContainers: [{name: sync, image: a}]", "", "template: {spec: {containers: [{name: sync, image: b}]}}"),
    ("", "", "template: {spec: {initContainers: [{name: main, image: b}]}}"),
    (_CLAIM, "resources: {claims: [{name: d}]}", "mainContainer: {resources: {claims: [{name: d, request: nic}]}}"),
    (_CLAIM, "resources: {claims: [{name: d, request: gpu}]}", "mainContainer: {resources: {claims: [{name: d}]}}"),
    ("serviceAccount: own", "", "template: {spec: {serviceAccountName: other}}"),
    ("nodeName: n1", "", "template: {spec: {nodeSelector: {pool: cpu}}}"),
    (_REQUIRES % "In", "", "template: {spec: {nodeSelector: {pool: cpu}}}"),
    ("nodeSelector: {pool: cpu}", "", "template: {spec: {%s}}" % (_REQUIRES % "In")),
    ("volumes: [{name: a, emptyDir: {}}]", "volumeMounts: [{name: a, mountPath: /data/}]", "template: {spec: {volumes: [{name: b, emptyDir: {}}]}}, mainContainer: {volumeMounts: [{name: b, mountPath: /data}]}"),
]  # fmt: skip


@pytest.mark.parametrize(("pod", "main", "patch"), LEFT_ALONE)
def test_a_default_leaves_it_alone(pod, main, patch):
    workload = deployment(pod, main)
    assert merged(workload, patch).obj["spec"] == workload["spec"]


# The author's main container, an Override, and what the container has then.
OVERRIDDEN = [
    ("resources: {claims: [{name: d, request: gpu}]}", "mainContainer: {resources: {claims: [{name: d, request: nic}]}}", "resources: {claims: [{name: d, request: gpu}, {name: d, request: nic}]}"),
    ("resources: {claims: [{name: d}]}", "mainContainer: {resources: {claims: [{name: d, request: nic}]}}", "resources: {claims: [{name: d}]}"),
    ("resources: {claims: [{name: d, request: gpu}]}", "mainContainer: {resources: {claims: [{name: d}]}}", "resources: {claims: [{name: d}]}"),
    ("resizePolicy: [{resourceName: memory, restartPolicy: NotRequired}]", "mainContainer: {resizePolicy: [{resourceName: cpu, restartPolicy: NotRequired}]}", "resizePolicy: [{resourceName: memory, restartPolicy: NotRequired}, {resourceName: cpu, restartPolicy: NotRequired}]"),
    ("volumeMounts: [{name: a, mountPath: /data/}]", "mainContainer: {volumeMounts: [{name: b, mountPath: //data}]}", "volumeMounts: [{name: b, mountPath: //data}]"),
    ("volumeMounts: [{name: a, mountPath: /data/}]", "remove: ['mainContainer.volumeMounts[mountPath=/data]']", ""),
    ("resources: {limits: {memory: 1Gi}}", "remove: [mainContainer.resources.limits.memory]", "resources: {requests: {memory: 1Gi}}"),
    ("resources: {limits: {cpu: 8}, requests: {cpu: 1}}", "remove: ['spec.containers[name=main].resources.limits.cpu']", "resources: {requests: {cpu: 1}}"),
    ("resources: {limits: {cpu: 8}}", "remove: [mainContainer.resources.requests.cpu, mainContainer.resources.limits.cpu]", ""),
    ("resources: {limits: {cpu: 8}}", "remove: [mainContainer.resources.limits]", ""),
    ("resources: {limits: {nvidia.com/gpu: 1}}", "remove: ['allContainers.resources.limits[\"nvidia.com/gpu\"]']", ""),
]  # fmt: skip


@pytest.mark.parametrize(("main", "patch", "expected"), OVERRIDDEN)
def test_an_override_loses_nothing_that_it_does_not_name(main, patch, expected):
    workload = deployment(f"{_CLAIM}, volumes: [{{name: a}}, {{name: b}}]", main)
    [container] = pod_of(merged(workload, patch, mode="Override").obj)["containers"]
    assert container == {"name": "main", "image": "app:1"} | y(expected)


@pytest.mark.parametrize(("main", "left"), [("", {"requests": {"cpu": 8}}), ("resources: {requests: {cpu: 1}}", None)])  # fmt: skip
def test_a_pods_own_limit_leaves_the_request_that_it_implied(main, left):
    workload = deployment("resources: {limits: {cpu: 8}}", main)
    assert pod_of(merged(workload, "remove: [spec.resources.limits.cpu]", mode="Override").obj).get("resources") == left  # fmt: skip


def test_a_default_still_sets_what_fits():
    workload = deployment(f"{_REQUIRES % 'NotIn'}, resources: {{limits: {{memory: 1Gi}}}}", "securityContext: {runAsUser: 1}")  # fmt: skip
    pod = pod_of(merged(workload, f"template: {{spec: {{nodeSelector: {{pool: cpu}}, {NON_ROOT}}}}}, mainContainer: {{resources: {{limits: {{cpu: 1}}}}}}").obj)  # fmt: skip
    assert (pod["nodeSelector"], pod["securityContext"], pod["containers"][0]["resources"]) == ({"pool": "cpu"}, {"runAsNonRoot": True}, {"limits": {"cpu": 1}})  # fmt: skip


def test_a_host_name_joins_the_others_of_its_address():
    workload = deployment("hostAliases: [{ip: 10.0.0.1, hostnames: [a]}]")
    result = merged(workload, "template: {spec: {hostAliases: [{ip: 10.0.0.1, hostnames: [b]}]}}", mode="Override")  # fmt: skip
    assert pod_of(result.obj)["hostAliases"] == [{"ip": "10.0.0.1", "hostnames": ["a", "b"]}]


def test_non_root_yields_to_another_overlays_user_0_and_warns_as_an_override():
    chown = f"mode: Override, template: {{spec: {{initContainers: [{{name: chown, image: a, {ROOT}}}]}}}}"
    assert "securityContext" not in pod_of(merged(deployment(), f"template: {{spec: {{{NON_ROOT}}}}}", chown).obj)  # fmt: skip
    [warning] = merged(deployment(main=ROOT), f"allContainers: {{{NON_ROOT}}}", mode="Override").warnings  # fmt: skip
    assert "which the kubelet won't start" in warning


@pytest.mark.parametrize(("mode", "kept"), [("Default", REQUIRED), ("Override", PREFERRED)])
def test_a_template_never_gets_two_of_kueues_topology_annotations(mode, kept):
    patch = f"template: {{metadata: {{annotations: {{{PREFERRED}: rack}}}}}}"
    result = merged(deployment(annotations={REQUIRED: "rack"}), patch, mode=mode)
    assert templates_of(result.obj)["pod"]["metadata"]["annotations"] == {kept: "rack"}


def test_a_default_profile_yields_to_an_annotation():
    workload = deployment(annotations={"container.apparmor.security.beta.kubernetes.io/main": "localhost/own"})  # fmt: skip
    result = merged(workload, "allContainers: {securityContext: {appArmorProfile: {type: RuntimeDefault}}}")  # fmt: skip
    assert result.obj["spec"] == workload["spec"]


def test_volcanos_own_mounts_are_compared_once_cleaned():
    job = one_task(volumes=[{"mountPath": "/data/", "volumeClaimName": "c"}])
    patch = "template: {spec: {volumes: [{name: b, emptyDir: {}}]}}, mainContainer: {volumeMounts: [{name: b, mountPath: /data}]}"  # fmt: skip
    assert merged(job, patch).obj["spec"] == job["spec"]


def test_an_earlier_record_that_replaced_a_claims_request_is_undone():
    node = bundled_schema().container.at(("resources", "claims"))
    edit = y("entries: [{key: {name: d}, edit: {fields: {request: {old: gpu, new: nic}}}}]")
    stored = [{"name": "d", "request": "nic"}]
    assert Undo("", False, lambda: None).run(stored, read_edit(edit, node), node) == [{"name": "d", "request": "gpu"}]  # fmt: skip


@pytest.mark.parametrize(("name", "words"), [("wait-gcs-ready", "turn the kind Pod on"), ("typo", "there is no container")])  # fmt: skip
def test_a_patch_for_a_container_that_kuberay_adds_later_says_so(name, words):
    patch = overlay(roles=[y(f"names: [worker], template: {{spec: {{initContainers: [{{name: {name}, tty: true}}]}}}}")])  # fmt: skip
    [warning] = create(ray_cluster(), patch).warnings
    assert words in warning


def test_an_empty_list_points_to_remove():
    warnings = compiled(overlay(**y("mainContainer: {env: [], args: []}"))).warnings
    assert [(it.location[-1], "`remove`" in it.message) for it in warnings] == [("env", True), ("args", True)]  # fmt: skip
