"""What each kind of fault tells its author. The oracle proves that the rules are Kubernetes' own."""

import pytest

from podoverlay.errors import InvalidObject
from tests.support.builders import (
    applied,
    edited,
    main_of,
    one_task,
    overlay,
    pod_of,
    ray_cluster,
    ray_job,
    ray_service,
    ray_spec,
    y,
)
from tests.support.steps import compiled, create, reconcile, update


def in_pod(text):
    return f"template: {{spec: {{{text}}}}}"


def in_main(text):
    return f"mainContainer: {{{text}}}"


# The patch, the place in it, and words of the cause and of the cure.
WRONG_ALONE = [
    (in_pod("volumes: [{name: model_cache, emptyDir: {}}]"), "template.spec.volumes[0].name", "lower-case letters"),
    (in_main("ports: [{name: prometheus-metrics, containerPort: 1}]"), "mainContainer.ports[0].name", "15"),
    (in_main("ports: [{containerPort: 70000}]"), "mainContainer.ports[0].containerPort", "65535"),
    (in_main("livenessProbe: {httpGet: {port: '8000'}}"), "mainContainer.livenessProbe.httpGet.port", "quotes"),
    (in_main("livenessProbe: {successThreshold: 2}"), "mainContainer.livenessProbe.successThreshold", "1"),
    (in_main("resources: {limits: {nvidia.com/gpu: 0.5}}"), 'mainContainer.resources.limits["nvidia.com/gpu"]', "whole"),
    (in_main("resources: {limits: {gpu: 1}}"), "mainContainer.resources.limits.gpu", "nvidia.com/gpu"),
    (in_main("env: [{name: A, valueFrom: {fieldRef: {fieldPath: spec.nodename}}}]"), "mainContainer.env[0].valueFrom.fieldRef.fieldPath", "spec.nodeName"),
    (in_main("volumeMounts: [{name: v, mountPath: /v, subPath: ../x}]"), "mainContainer.volumeMounts[0].subPath", ".."),
    (in_pod("tolerations: [{key: a, effect: NoSchedule, tolerationSeconds: 1}]"), "template.spec.tolerations[0]", "NoExecute"),
    (in_pod("nodeSelector: {pool: 'a b'}"), "template.spec.nodeSelector.pool", "63"),
    (in_pod("dnsConfig: {nameservers: [dns.example.com]}"), "template.spec.dnsConfig.nameservers[0]", "IP"),
    (in_pod("securityContext: {runAsUser: -1}"), "template.spec.securityContext.runAsUser", "0"),
    ("roles: [{names: [a], allContainers: {ports: [{containerPort: -1}]}}]", "roles[0].allContainers.ports[0].containerPort", "65535"),
]  # fmt: skip

OWN_LOGS = in_main("volumeMounts: [{name: ray-logs, mountPath: /tmp/ray}]")
# The workload, the patch, and words of the warning.
WRONG_ONCE_MERGED = [
    (one_task("dnsConfig: {nameservers: [192.0.2.1, 192.0.2.2]}"), in_pod("dnsConfig: {nameservers: [192.0.2.3, 192.0.2.4]}"), "nameservers"),
    (one_task(main="resources: {requests: {nvidia.com/gpu: 1}, limits: {nvidia.com/gpu: 1}}"), "remove: [mainContainer.resources.limits]", "limit"),
    (one_task(main="securityContext: {privileged: true}"), in_main("securityContext: {allowPrivilegeEscalation: false}"), "privileged"),
    (one_task("hostPID: true"), in_pod("shareProcessNamespace: true"), "hostPID"),
    (one_task(), in_pod("dnsPolicy: None"), "dnsConfig"),
    (one_task(volumes=[{"mountPath": "/data"}]), in_pod("volumes: [{name: v, emptyDir: {}}]") + ", " + in_main("volumeMounts: [{name: v, mountPath: /data}]"), "Volcano mounts"),
    (one_task(), in_main("env: [{name: 1ST, value: x}]"), "Volcano refuses"),
    (ray_cluster(), in_pod("initContainers: [{name: wait-gcs-ready, image: r}]"), "KubeRay adds its own"),
    (ray_job(submissionMode="SidecarMode"), in_pod("containers: [{name: ray-job-submitter, image: r}]"), "KubeRay adds its own"),
    (ray_job(cluster=ray_spec(tlsOptions={"enabled": True})), in_main("env: [{name: RAY_USE_TLS, value: '0'}]"), "reserves the variable"),
    (ray_cluster(), in_main("env: [{name: RAY_enable_autoscaler_v2, value: '1'}]"), "enableInTreeAutoscaling"),
    (ray_cluster(), in_main("ports: [{name: http, containerPort: 8080}]"), "named metrics"),
    (ray_job(), in_main("ports: [{name: http-dashboard, containerPort: 8265}]"), "named dashboard"),
    (ray_service(), in_main("ports: [{name: http, containerPort: 8000}]"), "named serve"),
    (ray_service(), "template: {metadata: {labels: {app.kubernetes.io/name: llm}}}", "head Service"),
    (ray_cluster(workers={}, enableInTreeAutoscaling=True), f"{OWN_LOGS}, auxiliary: [{{tasks: [autoscaler], {OWN_LOGS}}}]", "ray-logs"),
    (one_task("hostNetwork: true", plugins={"pytorch": []}), in_pod("containers: [{name: logs, image: l}]"), "every container"),
    (one_task(), in_pod("volumes: [{name: m, image: {reference: a/b}}]"), "pullPolicy"),
    (one_task(), in_pod("preemptionPolicy: Never"), "priorityClassName"),
    (one_task("priorityClassName: high, priority: 9"), "remove: [spec.priorityClassName]", "priorityClassName"),
    (one_task(), in_pod("overhead: {cpu: 1}"), "runtimeClassName"),
]  # fmt: skip

MOUNT = (
    in_pod("volumes: [{name: v, emptyDir: {}}]")
    + ", "
    + in_main("volumeMounts: [{name: v, mountPath: %s}]")
)
# The workload, and a Default that must leave it as it is.
SET_INDIRECTLY = {
    "a limit": (one_task(main="resources: {limits: {cpu: 8}}"), in_main("resources: {requests: {cpu: 1}}")),
    "the pod's user": (one_task("securityContext: {runAsUser: 7}"), "allContainers: {securityContext: {runAsUser: 1}}"),
    "privileged": (one_task(main="securityContext: {privileged: true}"), in_main("securityContext: {allowPrivilegeEscalation: false}")),
    "SYS_ADMIN": (one_task(main="securityContext: {capabilities: {add: [SYS_ADMIN]}}"), in_main("securityContext: {allowPrivilegeEscalation: false}")),
    "the Job's priority": (one_task(priorityClassName="urgent"), in_pod("priorityClassName: low")),
    "the Job's scheduler": (one_task(schedulerName="volcano"), in_pod("schedulerName: other")),
    "the Job's volume": (one_task(volumes=[{"mountPath": "/data"}]), MOUNT % "/data"),
    "the ssh plugin": (one_task(plugins={"ssh": []}), MOUNT % "/root/.ssh"),
    "a plugin that needs svc": (one_task(plugins={"pytorch": []}), MOUNT % "/etc/volcano"),
}  # fmt: skip


@pytest.mark.parametrize(("patch", "place", "words"), WRONG_ALONE)
def test_what_no_workload_could_mend_is_refused_at_its_place(patch, place, words):
    with pytest.raises(InvalidObject) as refusal:
        compiled(overlay(**y(patch)))
    [problem] = refusal.value.problems
    assert str(problem).startswith(f"spec.{place}")
    assert words in problem.message


@pytest.mark.parametrize(("workload", "patch", "words"), WRONG_ONCE_MERGED)
def test_what_is_wrong_only_once_merged_is_left_out(workload, patch, words):
    result = create(workload, overlay(**y(patch)))
    assert result.obj["spec"] == workload["spec"]
    assert result.outcomes["patch"][:2] == ("skipped", "WouldBreak")
    assert words in result.warnings[0]


def test_two_containers_may_share_a_port_name():
    agent = in_pod("containers: [{name: agent, image: b, ports: [{name: m, containerPort: 2}]}]")
    workload = one_task(main="ports: [{name: m, containerPort: 1}]")
    assert applied(create(workload, overlay(**y(agent))).obj) == ["patch"]


@pytest.mark.parametrize("case", SET_INDIRECTLY)
def test_a_default_leaves_what_the_author_set_indirectly(case):
    workload, patch = SET_INDIRECTLY[case]
    default = overlay(mode="Default", **y(patch))
    result = create(workload, default)
    assert result.obj["spec"] == workload["spec"]
    assert applied(result.obj) == ["patch"]
    assert pod_of(create(one_task(), default).obj) != pod_of(one_task())


def path(value, name="patch", **spec):
    return overlay(name, mainContainer={"env": [{"name": "P", "value": value}]}, **spec)


@pytest.mark.parametrize(
    ("own", "overlays", "value", "warns"),
    [
        ("value: /app", [path("/efa:$(P)")], "/efa:/app", False),
        ("value: /app", [path("/a:$(P)", "a"), path("$(P):/b", "b")], "/a:/app:/b", False),
        ("value: '$(HOME)/\\1'", [path("/efa:$(P)")], "/efa:$(HOME)/\\1", False),
        ("value: /app", [path("$$(P)")], "$$(P)", False),
        ("value: /app", [path("/efa:$(P)", mode="Default")], "/app", False),
        (None, [path("/a", "a", mode="Default"), path("/b:$(P)", "b")], "/b:/a", False),
        (None, [path("/efa:$(P)")], "/efa:$(P)", True),
        ("valueFrom: {secretKeyRef: {name: s, key: k}}", [path("/efa:$(P)")], "/efa:$(P)", True),
    ],
)
def test_a_variable_that_names_itself_extends_the_value_below(own, overlays, value, warns):
    workload = one_task(main=f"env: [{{name: P, {own}}}]" if own else "")
    result = create(workload, *overlays)
    assert main_of(result.obj)["env"] == [{"name": "P", "value": value}]
    assert any("written as it is" in warning for warning in result.warnings) == warns
    assert update(result.obj, result.obj, *overlays).obj == result.obj
    assert create(result.obj).obj == workload


def test_a_variable_cannot_multiply_itself_without_bound():
    workload = one_task(main=f"env: [{{name: P, value: {'x' * 1000}}}]")
    result = create(workload, path("$(P)" * 200))
    assert result.obj["spec"] == workload["spec"]
    assert "128 KiB" in result.warnings[0]


def test_timings_for_a_probe_that_is_not_there_warn():
    timings = overlay(**y(in_main("livenessProbe: {timeoutSeconds: 15}")))
    result = create(one_task(), timings)
    assert result.obj["spec"] == one_task()["spec"]
    assert "livenessProbe" in result.warnings[0]
    assert not create(one_task(main="livenessProbe: {tcpSocket: {port: 1}}"), timings).warnings


@pytest.mark.parametrize(
    ("patch", "words"),
    [
        (in_pod("serviceAccountName: s3"), "RoleBinding"),
        ("template: {metadata: {labels: {app.kubernetes.io/name: llm}}}", "Service"),
    ],
)
def test_a_head_keeps_what_kuberay_has_built_on(patch, words):
    cluster, change = (
        ray_cluster(enableInTreeAutoscaling=True),
        overlay(rollout="Always", **y(patch)),
    )
    patched = create(cluster, change).obj
    assert applied(patched) == ["patch"]
    for stored, overlays in ((cluster, [change]), (patched, [])):
        result = reconcile(stored, *overlays)
        assert result.obj == stored
        assert result.outcomes["patch"][:2] == ("held", "WouldBreak")
        assert words in result.outcomes["patch"][2]


@pytest.fixture
def relies_on_a_limit():
    """The author has since added a GPU request, which needs the overlay's limit."""
    limit = overlay(**y(in_main("resources: {limits: {nvidia.com/gpu: 1}}")))
    stored = create(ray_cluster(), limit).obj
    asks = edited(
        stored, lambda obj: main_of(obj)["resources"].update(y("requests: {nvidia.com/gpu: 1}"))
    )
    return update(asks, stored, limit).obj


def test_an_undo_that_would_break_the_pod_is_held(relies_on_a_limit):
    result = reconcile(relies_on_a_limit)
    assert result.obj == relies_on_a_limit
    assert result.outcomes["patch"][:2] == ("held", "WouldBreak")


def test_a_copy_keeps_what_it_relies_on(relies_on_a_limit):
    result = create(relies_on_a_limit)
    assert main_of(result.obj) == main_of(relies_on_a_limit)
    assert result.obj["spec"]["headGroupSpec"] == ray_cluster()["spec"]["headGroupSpec"]
    assert "keeps what earlier overlays added" in result.warnings[-1]
