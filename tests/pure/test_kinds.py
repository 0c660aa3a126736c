"""A kind is its description: the engine, the webhook's conditions and the stand-in CRD follow."""

import pytest

from podoverlay.engine.assessing import assess
from podoverlay.engine.create import admit_create
from podoverlay.install.webhooks import mutating_webhooks
from podoverlay.kinds.kind import read_kind
from podoverlay.kinds.registry import KindRegistry
from podoverlay.sandbox.stand_in_crds import stand_in_crds
from podoverlay.schema.node import bundled_schema
from podoverlay.tree import dig
from podoverlay.webhook.json_patch import json_patch
from tests.builders import KINDS, overlay, ray_cluster, template, y
from tests.pure.steps import context

DESCRIPTION = y("""
    resource: {group: example.com, version: v1, kind: Fleet, plural: fleets},
    roles: [{each: spec.ships, nameFrom: id, template: job.template}],
    mainContainer: [engine], suspendField: spec.docked,
    phase: {field: status.phase, finished: [Sunk]}
""")
PATCH = overlay(roles=[{"names": ["a"], "mainContainer": {"tty": True}}])


def registry(**more):
    return KindRegistry([*KINDS, read_kind(DESCRIPTION | more)])


def fleet(docked=False, phase="Sailing"):
    pod = template()
    pod["spec"]["containers"].append({"name": "engine", "image": "e"})
    spec = {"docked": docked, "ships": [{"id": name, "job": {"template": pod}} for name in "ab"]}
    head = y("apiVersion: example.com/v1, kind: Fleet, metadata: {name: f}")
    return head | {"spec": spec, "status": {"phase": phase}}


def test_a_registry_serves_only_the_kinds_that_it_is_given():
    assert KINDS.workload(fleet()) is None
    assert KindRegistry([read_kind(DESCRIPTION)]).workload(ray_cluster()) is None


def test_roles_and_main_containers_are_found_with_no_code():
    admitted = admit_create(registry().workload(fleet()), context([PATCH])).obj
    pods = [ship["job"]["template"]["spec"] for ship in admitted["spec"]["ships"]]
    ttys = [["tty" in container for container in pod["containers"]] for pod in pods]
    assert ttys == [[False, True], [False, False]]


@pytest.mark.parametrize(
    ("changes", "workload", "outcome"),
    [
        ("NewPods", fleet(), ("pending", "")),
        ("NewPods", fleet(phase="Sunk"), ("held", "Finished")),
        ("Restart", fleet(), ("held", "WouldRestart")),
        ("WhileSuspended", fleet(), ("held", "Started")),
        ("WhileSuspended", fleet(docked=True), ("pending", "")),
        ("Never", fleet(docked=True), ("held", "Immutable")),
    ],
)
def test_changes_says_what_rollout_may_do(changes, workload, outcome):
    found = assess(registry(changes=changes).workload(workload), context([PATCH]))
    assert found.outcomes["patch"][:2] == outcome


def test_the_webhooks_conditions_and_the_stand_in_crd_have_its_paths():
    [hook] = [it for it in mutating_webhooks(registry()) if it["name"].startswith("update.fleet")]
    watched = "object.?spec.?ships.orValue([]).map(e, [e.?id, e.?job.?template])"
    assert watched in hook["matchConditions"][0]["expression"]
    schema = dig(stand_in_crds(registry(), bundled_schema())[-1], "spec", "versions", 0, "schema")
    ship = dig(schema, "openAPIV3Schema", "properties", "spec", "properties", "ships", "items")
    assert dig(ship, "properties", "job", "properties", "template", "properties", "spec")


def test_the_json_patch_carries_labels_and_leaves_other_metadata_alone():
    old = y("metadata: {labels: {a: b}, annotations: {c: d}, managedFields: [{}]}, spec: {}")
    new = old | {"metadata": {"labels": {"a": "z"}, "managedFields": [{}]}}
    assert json_patch(old, new) == [
        {"op": "add", "path": "/metadata/labels", "value": {"a": "z"}},
        {"op": "remove", "path": "/metadata/annotations"},
    ]
