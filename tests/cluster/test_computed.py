"""Computed values through the real API server."""

import json

import pytest

from tests.cluster.other_webhook import other_webhook, stamps_each_write
from tests.support.api import Refusal, eventually
from tests.support.builders import (
    applied,
    computed,
    main_of,
    pod_of,
    pool_of,
    ray_cluster,
    ray_service,
    volcano_job,
    y,
)
from tests.support.clusters import metric
from tests.support.commands import on_cluster

POOL = "template: {spec: {nodeSelector: {pool: $(variables.x)}}}"
TIER = computed(POOL, x="namespaceObject.metadata.labels['tier']")


def annotate_namespace(api, **annotations):
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": api.namespace}}
    api.patch(namespace, {"metadata": {"annotations": annotations}})


def as_written(obj):
    """The API server may renew the time in managedFields, and with it the version."""
    return obj | {"metadata": obj["metadata"] | {"managedFields": None, "resourceVersion": None}}


def test_workloads_follow_a_namespaces_label_and_a_held_one_keeps_its_value(api):
    api.label_namespace({"tier": "gold"})
    api.create(TIER)
    cluster, service = api.apply(ray_cluster()), api.apply(ray_service())
    api.settled(TIER, applied=2)
    api.label_namespace({"tier": "silver"})
    [held] = api.settled(TIER, applied=1, held=1)["workloads"]
    assert held["reason"] == "WouldRestart"
    eventually(lambda: pool_of(api.get(cluster)) == "silver")
    assert as_written(api.apply(ray_service())) == as_written(service)
    api.kubectl("replace", objects=[ray_service()])
    assert pool_of(api.get(service)) == "gold"
    explained = on_cluster(api, "explain", "rayservice/serve").stdout
    assert """labels['tier'] was "gold", and is now "silver\"""" in explained
    assert """with namespaceObject.metadata.labels['tier'] = "gold\"""" in explained
    eventually(lambda: any("that it reads has changed" in it["message"] for it in api.events(cluster)))  # fmt: skip

    changed = ray_service()
    main_of(changed)["image"] = "app:2"
    api.kubectl("replace", objects=[changed])
    assert pool_of(api.get(service)) == "silver"
    api.delete(TIER)
    eventually(lambda: not applied(api.get(cluster)))  # fmt: skip
    assert pool_of(api.get(cluster)) is None


def test_a_namespaces_annotation_is_in_force_for_the_next_workload_and_moves_the_others(api):
    annotate_namespace(api, pool="p0")
    api.create(computed(POOL, x="namespaceObject.metadata.annotations.pool"))
    first = api.create(ray_cluster())
    for number in range(1, 10):
        annotate_namespace(api, pool=f"p{number}")
        assert pool_of(api.try_out(ray_cluster("new"))) == f"p{number}"
    eventually(lambda: pool_of(api.get(first)) == "p9")


def test_an_annotation_on_the_workload_brings_the_overlay_in_and_takes_it_out(api):
    patch = computed("when: \"'logs' in object.metadata.annotations\", template: {spec: {containers: [{name: logs, image: l}]}}")  # fmt: skip
    api.create(patch)
    stored = api.create(ray_cluster())
    api.settled(patch, matched=0)
    api.patch(stored, {"metadata": {"annotations": {"logs": ""}}})
    api.settled(patch, applied=1)
    assert len(pod_of(api.get(stored))["containers"]) == 2
    api.patch(stored, {"metadata": {"annotations": {"logs": None}}})
    api.settled(patch, matched=0)
    assert api.get(stored)["spec"] == stored["spec"]


def test_a_failure_warns_and_shows_in_status_until_the_label_comes(api):
    api.create(TIER)
    stored = api.create(ray_cluster())
    assert "labels[?'tier'].orValue('')" in api.warnings
    [entry] = api.settled(TIER, skipped=1)["workloads"]
    assert (entry["reason"], 'has no key "tier"' in entry["message"]) == ("ExpressionFailed", True)
    api.label_namespace({"tier": "gold"})
    api.settled(TIER, applied=1)
    assert pool_of(api.get(stored)) == "gold"


def test_an_input_that_another_webhook_changes_at_each_write_is_chased_ever_more_slowly(
    api, cluster, tmp_path
):
    def patches(result):
        return metric(cluster.replica, f'podoverlay_reconciles_total{{result="{result}"}}') or 0

    api.create(computed(POOL, x="object.metadata.annotations.stamp"))
    job = volcano_job(annotations={"stamp": "first"})
    with other_webhook(api, tmp_path, stamps_each_write, reinvocation="IfNeeded"):
        eventually(lambda: api.try_out(job)["metadata"]["annotations"]["stamp"] != "first")
        moved, backed_off = patches("moved"), patches("unmoved")
        api.create(job)
        eventually(lambda: patches("unmoved") >= backed_off + 3)
        assert patches("moved") == moved
    api.settled(TIER, applied=1)


def test_apply_warns_of_an_expression_that_fails_on_a_workload_that_exists(api):
    api.label_namespace({"tier": "cpu"})
    api.create(ray_cluster())
    api.apply(TIER)
    assert api.warnings == ""
    api.apply(computed(POOL, x="namespaceObject.metadata.labels['teir']"), dryRun="All")
    assert (
        f"it is left out of RayCluster {api.namespace}/train: on head, variables.x" in api.warnings
    )


def test_apply_refuses_an_expression_that_does_not_compile(api):
    with pytest.raises(Refusal, match=r"spec.variables\[0\].expression: line 1, column 11.*image"):
        api.create(computed(POOL, x="container.imge"))


REFERENCES = [
    "template: {spec: $(variables.x)}",
    "template: {spec: {tolerations: [{key: $(variables.x), operator: Equal, value: a}]}}",
    "template: {spec: {volumes: [{name: $(variables.x), secret: {secretName: $(variables.x)}}]}}",
    "template: {spec: {containers: [$(variables.x), {name: $(variables.x), image: a}]}}",
    "template: {spec: {topologySpreadConstraints: [{maxSkew: $(variables.x), topologyKey: a, whenUnsatisfiable: $(variables.x)}]}}",
    "template: {spec: {dnsPolicy: None, dnsConfig: {nameservers: [$(variables.x)]}}}",
    "mainContainer: {resources: {limits: {nvidia.com/gpu: $(variables.x)}, requests: {nvidia.com/gpu: 1}}}",
    "mainContainer: {ports: [{containerPort: $(variables.x)}], readinessProbe: {httpGet: {port: $(variables.x)}}}",
    "allContainers: {volumeMounts: [{name: $(variables.x), mountPath: $(variables.x)}], env: $(variables.x)}",
    "mainContainer: {env: [{name: A, valueFrom: {secretKeyRef: {name: $(variables.x), key: a}}}]}",
]


@pytest.mark.parametrize("patch", REFERENCES)
def test_the_dry_run_of_an_overlay_takes_no_reference_for_a_fault(api, patch):
    api.try_out(computed(patch, x="role.name"))
    assert api.warnings == ""


def test_computed_bytes_are_a_quantity_to_the_workloads_crd(api):
    api.create(computed("template: {spec: {volumes: [{name: shm, emptyDir: {sizeLimit: $(variables.x)}}]}}", x="container.limit('memory') / 2"))  # fmt: skip
    workload = ray_cluster(workers={})
    main_of(workload).update(y("resources: {limits: {memory: 64Gi}}"))
    assert pod_of(api.create(workload))["volumes"][0]["emptyDir"]["sizeLimit"] == 32 * 2**30


def test_an_overlay_without_the_new_fields_is_stored_without_them(api):
    """An older replica would find it invalid otherwise."""
    stored = api.create(computed("roles: [{mainContainer: {args: [$(variables.x)]}}]"))
    assert not {"variables", "initContainersFirst", "when"} & set(json.dumps(stored["spec"]).split('"'))  # fmt: skip
    assert main_of(api.create(ray_cluster()))["args"] == ["$(variables.x)"]
