"""WorkloadKinds, CRDs and the catalogue's kinds among the files."""

import pytest

import podoverlay as api
from tests.support.builders import edited, main_of, overlay, pool, pool_of, ray_cluster, y
from tests.support.commands import podoverlay, rendered
from tests.support.kinds import PODS_ENABLED, catalogued, pod, sweep, sweep_crd, sweep_kind

FOR_SWEEPS = {"kinds": ["Sweep"]}
WITH_A_PLACEHOLDER = edited(catalogued("Deployment"), lambda it: main_of(it).update(env="${ENV}"))


def errors_of(*objects):
    return podoverlay("validate", "-f", "-", stdin=list(objects), expect=2).stderr


def test_a_kind_in_the_input_is_served_and_printed():
    patch = overlay(selector=FOR_SWEEPS, roles=[y("names: [large], roleSpec: {retries: 1}")])
    workload, kind = rendered("-f", "-", stdin=[sweep(), patch, sweep_kind()])
    assert [trial.get("retries") for trial in workload["spec"]["trials"]] == [None, 1]
    assert kind == sweep_kind()
    assert "declare it with a WorkloadKind" in errors_of(sweep(), patch)


def test_paths_and_fields_are_checked_against_a_crd_in_the_input():
    misspelt = sweep_kind(**y("roles: [{name: a, template: spec.planer}]"))
    assert 'did you mean "planner"?' in errors_of(misspelt, sweep_crd())
    patch = overlay(selector=FOR_SWEEPS, workload=y("spec: {gaol: max}"))
    assert 'did you mean "goal"?' in errors_of(sweep_kind(), sweep_crd(), patch)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("scope: Cluster", "spec.resource: a workload must be in a namespace"),
        ("names: {kind: Search, plural: sweeps}", 'sweeps are of the kind "Search"'),
    ],
)
def test_a_kind_that_a_cluster_would_refuse_for_its_crd_is_refused(change, cause):
    assert cause in errors_of(sweep_kind(), edited(sweep_crd(), lambda it: it["spec"].update(y(change))))  # fmt: skip


def test_a_template_with_no_room_for_metadata_is_named_as_the_cause():
    crd = sweep_crd()
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    files = [sweep_kind(), crd, overlay(selector=FOR_SWEEPS, template=y("metadata: {labels: {a: b}}")), sweep()]  # fmt: skip
    assert podoverlay("render", "-f", "-", stdin=files).stderr == ""
    del spec["properties"]["planner"]["properties"]["metadata"]
    assert "a Sweep has no room for its pods' labels" in podoverlay("render", "-f", "-", stdin=files).stderr  # fmt: skip


def test_a_pod_in_a_file_is_explained_by_itself():
    namespace = y("apiVersion: v1, kind: Namespace") | {"metadata": {"name": "default", "labels": PODS_ENABLED}}  # fmt: skip
    files = [pool(selector={"kinds": ["Pod"]}), pod()]
    assert "lacks the label podoverlay.dev/pods=enabled" in podoverlay("explain", "pod/p", "-f", "-", stdin=files).stdout  # fmt: skip
    assert (
        "(by patch)" in podoverlay("explain", "pod/p", "-f", "-", stdin=[namespace, *files]).stdout
    )


@pytest.mark.parametrize("schema", ["enum: true", "required: 1", "properties: [a]", "pattern: []"])
def test_a_crd_that_is_no_schema_is_named(schema):
    crd = sweep_crd()
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] |= y(schema)
    assert "spec.versions: no valid schema" in errors_of(sweep_kind(), crd, sweep())


def test_a_misshapen_selector_is_named():
    patch = pool(selector={"kinds": ["Deployment"]})
    deployment = edited(catalogued("Deployment"), lambda it: it["spec"].update(selector="app=w"))
    assert "spec.selector: expected a map, got a string" in errors_of(patch, deployment)


def test_a_deployment_that_no_overlay_names_is_like_any_other_object():
    bystander, cluster = rendered("-f", "-", stdin=[pool(), WITH_A_PLACEHOLDER, ray_cluster()])
    assert (bystander, pool_of(cluster)) == (WITH_A_PLACEHOLDER, "gpu")
    assert "env: expected a list" in errors_of(pool(selector={"kinds": ["Deployment"]}), WITH_A_PLACEHOLDER)  # fmt: skip

    files = [pool(), catalogued("Deployment")]
    assert api.explain([*files, ray_cluster()])["kind"] == "RayCluster"
    assert "kubeconfig" in podoverlay("diff", "-f", "-", stdin=files, expect=2).stderr
    report = podoverlay("explain", "deploy/train", "-f", "-", stdin=files).stdout
    assert "only if selector.kinds names it" in report


def test_python_builds_fields_in_snake_case():
    patch = api.overlay(
        "fields",
        selector={"kinds": ["JobSet"]},
        workload=y("spec: {ttlSecondsAfterFinished: 60}"),
        roles=[{"names": ["small"], "role_spec": y("template: {spec: {backoffLimit: 2}}")}],
    )
    [job_set] = api.render([patch, catalogued("JobSet")])
    assert job_set["spec"]["ttlSecondsAfterFinished"] == 60
    assert job_set["spec"]["replicatedJobs"][1]["template"]["spec"]["backoffLimit"] == 2


def test_a_field_is_judged_by_the_kinds_and_roles_that_may_have_it():
    other = overlay(
        selector={"kinds": ["Sweep", "Deployment"]}, workload=y("spec: {goalKeeper: 1}")
    )
    done = podoverlay("validate", "-f", "-", stdin=[sweep_kind(), sweep_crd(), other])
    assert "warning: " in done.stderr
    crd = sweep_crd()
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    spec["properties"]["last"] = y("type: object, properties: {at: {type: string}}")
    kind = edited(sweep_kind(), lambda it: it["spec"]["roles"].append(y("name: last, entry: spec.last, template: pod")))  # fmt: skip
    spec["properties"]["last"]["properties"]["pod"] = spec["properties"]["planner"]
    patch = overlay(selector=FOR_SWEEPS, roles=[y("roleSpec: {retries: many}")])
    assert "retries: expected a whole number" in errors_of(kind, crd, patch)
