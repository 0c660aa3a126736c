"""An overlay that would break a workload is left out of it, whole."""

import pytest

from tests.support.builders import (
    BATCH_JOBS,
    applied,
    batch_job,
    overlay,
    pinned_to_cpus,
    pool,
    pool_of,
    ray_cluster,
    ray_job,
    template,
    torchx_job,
    volcano_job,
    y,
)
from tests.support.steps import create


def with_terms(count):
    terms = [{"matchExpressions": [{"key": f"k{n}", "operator": "Exists"}]} for n in range(count)]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


def variable(name):
    return f"mainContainer: {{env: [{{name: {name}, value: x}}]}}"


RESTARTS = "template: {spec: {restartPolicy: Always}}"
MOUNTED = "containers: [{name: main, image: a, volumeMounts: [{name: v, mountPath: /v}]}], volumes: [{name: v, emptyDir: {}}]"
BREAKS = {
    "a required field": (volcano_job(), "mainContainer: {livenessProbe: {httpGet: {path: /}}}", "port: is required"),
    "a removed image": (volcano_job(), "remove: [mainContainer.image]", "image: is required"),
    "a dangling mount": (volcano_job(), "mainContainer: {volumeMounts: [{name: v, mountPath: /v}]}", "no volume is named v"),
    "a removed volume": (volcano_job(tasks={"a": template(**y(MOUNTED))}), "remove: [spec.volumes]", "no volume is named v"),
    "a dangling claim": (volcano_job(), "mainContainer: {resources: {claims: [{name: c}]}}", "no resource claim"),
    "a container twice": (volcano_job(), "template: {spec: {initContainers: [{name: main, image: x}]}}", "has this name"),
    "a port twice": (torchx_job(1), "mainContainer: {ports: [{name: http, containerPort: 1}]}", "has this name"),
    "KubeRay's own container": (ray_cluster(enableInTreeAutoscaling=True), "template: {spec: {containers: [{name: autoscaler, image: x}]}}", "has this name"),
    "logs that KubeRay won't add": (ray_cluster(), "mainContainer: {volumeMounts: [{name: ray-logs, mountPath: /l}]}", "ray-logs"),
    "a reserved label": (ray_cluster(), "template: {metadata: {labels: {ray.io/identifier: x}}}", "ray.io/identifier"),
    "REDIS_USERNAME": (ray_cluster(), variable("REDIS_USERNAME"), "REDIS_USERNAME"),
    "Redis with no fault tolerance": (ray_cluster(), variable("RAY_REDIS_ADDRESS"), "RAY_REDIS_ADDRESS"),
    "a password beside the options": (ray_cluster(gcsFaultToleranceOptions={}), variable("REDIS_PASSWORD"), "REDIS_PASSWORD"),
    "restarts under autoscaler v2": (ray_cluster(enableInTreeAutoscaling=True, autoscalerOptions={"version": "v2"}), RESTARTS, "restartPolicy"),
    "restarts in SidecarMode": (ray_job(submissionMode="SidecarMode"), RESTARTS, "restartPolicy"),
    "restarts in a batch Job": (batch_job(), RESTARTS, "restartPolicy"),
    "part of a CPU": (pinned_to_cpus(), "mainContainer: {resources: {limits: {cpu: 1.5}}}", "whole number"),
    "too many terms": (volcano_job(tasks={"a": template(**with_terms(20))}), str({"template": {"spec": with_terms(20)}})[1:-1], "400 terms"),
    "too large an object": (torchx_job(200), f"mainContainer: {{args: [{'x' * 10_000}]}}", "1.5 MiB"),
    "too large annotations": (volcano_job(annotations={"a": "x" * 261_300}), f"mainContainer: {{args: {[str(hash((n, 1))) for n in range(200)]}}}", "256 KiB"),
}  # fmt: skip

FINE = {
    "the volumes that KubeRay adds": (ray_cluster(workers={}, enableInTreeAutoscaling=True), "mainContainer: {volumeMounts: [{name: ray-logs, mountPath: /l}, {name: shared-mem, mountPath: /s}]}"),
    "logs that the autoscaler brings": (ray_cluster(workers={}, enableInTreeAutoscaling=True), "allContainers: {volumeMounts: [{name: ray-logs, mountPath: /tmp/ray}]}"),
    "restarts with autoscaling off": (ray_cluster(autoscalerOptions={"version": "v2"}), RESTARTS),
    "a renamed port that nothing dials": (ray_cluster(), "mainContainer: {ports: [{name: http, containerPort: 8265}]}"),
    "a policy beside its class": (volcano_job(), "template: {spec: {priorityClassName: low, preemptionPolicy: Never}}"),
    "Redis with the annotation": (ray_cluster(annotations={"ray.io/ft-enabled": "true"}), variable("RAY_REDIS_ADDRESS")),
    "a head's variable on a worker": (ray_cluster(), f"roles: [{{names: [worker], {variable('REDIS_USERNAME')}}}]"),
    "a fault that was there before": (volcano_job(tasks={"a": template(**y(MOUNTED) | {"volumes": []})}), "mainContainer: {tty: true}"),
}  # fmt: skip


@pytest.mark.parametrize("fault", BREAKS)
def test_it_is_left_out_and_the_others_apply(fault):
    workload, patch, words = BREAKS[fault]
    kinds = {"selector": {"kinds": ["RayCluster", "RayJob", "VolcanoJob", "BatchJob"]}}
    good = pool(name="good", **kinds)
    result = create(workload, overlay("bad", **kinds, **y(patch)), good, labels=BATCH_JOBS)
    assert result.obj == create(workload, good, labels=BATCH_JOBS).obj
    assert pool_of(result.obj) == "gpu"
    assert result.outcomes["bad"][:2] == ("skipped", "WouldBreak")
    assert "overlay bad is left out" in result.warnings[0]
    assert words in result.warnings[0]


@pytest.mark.parametrize("case", FINE)
def test_it_is_no_fault(case):
    workload, patch = FINE[case]
    assert applied(create(workload, overlay(**y(patch))).obj) == ["patch"]


def test_one_overlay_may_mount_the_volume_of_another():
    mount = overlay("a", mainContainer=y("volumeMounts: [{name: v, mountPath: /v}]"))
    volume = overlay("b", template={"spec": y("volumes: [{name: v, emptyDir: {}}]")})
    assert applied(create(volcano_job(), mount, volume).obj) == ["a", "b"]


def test_of_two_that_clash_the_weaker_goes():
    ports = [
        overlay(n, mainContainer={"ports": [{"name": "p", "containerPort": p}]})
        for n, p in (("a", 1), ("b", 2))
    ]
    assert applied(create(volcano_job(), *ports).obj) == ["b"]


def test_a_clash_with_an_overlay_that_is_left_out_anyway_does_not_count():
    sound = overlay("a", mainContainer=y("ports: [{name: p, containerPort: 1}]"))
    dangling = y("names: [second], mainContainer: {volumeMounts: [{name: v, mountPath: /v}]}")
    broken = overlay("b", mainContainer=y("ports: [{name: p, containerPort: 2}]"), roles=[dangling])
    job = volcano_job(tasks={"first": template(), "second": template()})
    assert applied(create(job, sound, broken).obj) == ["a"]


def test_who_adds_a_sidecar_is_not_blamed_for_what_another_does_to_it():
    adds = overlay("a", template={"spec": y("containers: [{name: side, image: s}]")})
    breaks = overlay(
        "b",
        template={
            "spec": y("containers: [{name: side, volumeMounts: [{name: v, mountPath: /v}]}]")
        },
    )
    assert applied(create(volcano_job(), adds, breaks).obj) == ["a"]


def test_the_autoscaler_needs_no_image():
    cluster = ray_cluster(enableInTreeAutoscaling=True, autoscalerOptions={"image": "x"})
    patch = overlay(auxiliary=[{"tasks": ["autoscaler"], "remove": ["mainContainer.image"]}])
    assert "autoscalerOptions" not in create(cluster, patch).obj["spec"]
