"""Presets, and what tenants may do."""

import json

import pytest

from tests.support.builders import (
    HOST_ACCESS,
    USE,
    applied,
    env,
    overlay,
    pool,
    ray_cluster,
    volcano_job,
    y,
)
from tests.support.clusters import team_login
from tests.support.commands import on_cluster, podoverlay


@pytest.fixture
def of_the_platform(api):
    """Makes a cluster overlay for the test's namespace."""
    made = []

    def create(manifest):
        here = {"matchLabels": {"kubernetes.io/metadata.name": api.namespace}}
        manifest["spec"]["namespaceSelector"] = here
        made.append(api.create(manifest))

    yield create
    for manifest in made:
        api.delete(manifest)


@pytest.mark.parametrize("build", [ray_cluster, volcano_job])
def test_a_workload_asks_for_a_preset_and_gives_it_up(api, build):
    early = api.create(build("early", annotations={USE: "a100"}))
    assert "offers no preset" in api.warnings
    workload = api.create(build())
    preset = api.create(pool("cpu", "a100", optIn=True))
    assert not api.warnings
    assert "warnings" not in api.settled(preset, matched=1, applied=1)
    assert applied(api.get(early)) == ["a100"]
    for annotations, warning, count in (
        ({"podoverlay.dev/uses": "a100"}, f'did you mean \\"{USE}', 1),
        ({"podoverlay.dev/uses": None, USE: "a10"}, 'did you mean \\"a100', 1),
        ({USE: "a100"}, "", 2),
        ({USE: None}, "", 1),
    ):
        api.patch(workload, {"metadata": {"annotations": annotations}})
        assert warning in api.warnings and bool(warning) == bool(api.warnings)
        api.settled(preset, matched=count, applied=count)
    assert api.get(workload)["spec"] == workload["spec"]


@pytest.mark.parametrize(
    ("rights", "sees_the_platforms"),
    [("create:jobs.batch.volcano.sh", True), ("get,list:pto,namespaces", False)],
)
def test_a_team_sees_the_presets_of_its_namespace(
    api, cluster, tmp_path, of_the_platform, rights, sees_the_platforms
):
    name = f"spot-{api.namespace}"
    of_the_platform(env(name, cluster=True, optIn=True, description="Cheap, and may be taken away"))
    api.create(pool(name="a100", optIn=True, description='An "immutable" pool: A100s'))
    api.create(pool(name="always"))
    login = team_login(api, cluster.plane, tmp_path, rights)
    done = podoverlay("presets", "-n", api.namespace, "-o", "json", KUBECONFIG=str(login))
    expected = [
        ("a100", 'An "immutable" pool: A100s'),
        (f"cluster/{name}", "Cheap, and may be taken away"),
    ]
    found = [(it["overlay"], it["description"]) for it in json.loads(done.stdout)["presets"]]
    assert found == expected[: 1 + sees_the_platforms]
    assert ("may not list cluster overlays" in done.stderr) != sees_the_platforms
    assert all(text in on_cluster(api, "presets").stdout for pair in expected for text in pair)
    assert api.list("batch.volcano.sh/v1alpha1", "Job") == []


def test_a_side_door_follows_the_namespaces_label(api, of_the_platform):
    volume = y("spec: {volumes: [{name: models, hostPath: {path: /m}}]}")
    of_the_platform(overlay(api.namespace, True, template=volume))
    tenant = api.create(overlay(mainContainer=y("volumeMounts: [{name: models, mountPath: /rw}]")))
    closed = api.create(ray_cluster())
    assert "mounts the hostPath volume models" in api.warnings
    assert api.settled(tenant, skipped=1)["workloads"][0]["reason"] == "HostAccess"
    api.label_namespace(HOST_ACCESS)
    api.settled(tenant, applied=1)
    assert "patch" in applied(api.get(closed))
    api.label_namespace(dict.fromkeys(HOST_ACCESS))
    api.settled(tenant, skipped=1)
    assert api.get(closed)["spec"] == closed["spec"]
