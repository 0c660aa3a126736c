import subprocess

import pytest
import yaml

from podoverlay.sandbox.installation import install_crds
from tests.cluster.other_webhook import adds_a_sidecar, other_webhook
from tests.support.api import eventually
from tests.support.builders import (
    applied,
    env,
    main_of,
    overlay,
    pod_of,
    pods,
    pool,
    pool_of,
    ray_cluster,
    volcano_job,
    y,
)
from tests.support.pods import changes_of
from tools.programs import program

WAYS = {"client-side": ["apply"], "server-side": ["apply", "--server-side"], "replace": ["replace"]}


def busy_overlay(value):
    container = f"env: [{{name: A, value: {value}}}], ports: [{{containerPort: 1}}], resources: {{limits: {{cpu: 0.5}}}}"
    return overlay(mainContainer=y(container), remove=["mainContainer.tty"], **pool(value)["spec"])


@pytest.mark.parametrize("build", [ray_cluster, volcano_job])
@pytest.mark.parametrize("way", WAYS)
def test_an_unchanged_manifest_makes_no_conflict_and_no_generation(api, way, build):
    manifest = build()
    main_of(manifest)["tty"] = True
    api.apply(busy_overlay("first"))
    api.kubectl(*(["create"] if way == "replace" else WAYS[way]), objects=[manifest])
    for value in ("first", "second"):
        api.settled(api.apply(busy_overlay(value)), applied=1)
        # The operator takes the time of the change off again, as no pod is behind.
        eventually(lambda: not changes_of(api.get(manifest)))
        before = api.get(manifest)
        api.kubectl(*WAYS[way], objects=[manifest] * 10)
        after = api.get(manifest)
        assert pool_of(after) == value
        for key in ("generation", "annotations"):
            assert after["metadata"][key] == before["metadata"][key]


def test_flux_sees_no_drift(api, cluster, tmp_path):
    flux = program("flux")
    exported = subprocess.run(
        [flux, "install", "--export", "--components=source-controller,kustomize-controller"],
        capture_output=True,
        check=True,
    )
    install_crds(
        cluster.plane,
        [
            o
            for o in yaml.safe_load_all(exported.stdout)
            if o and o["metadata"]["name"].startswith("kustomizations.")
        ],
    )
    source = {"kind": "GitRepository", "name": "git"}
    spec = {"interval": "1m", "prune": False, "sourceRef": source, "targetNamespace": api.namespace}
    api.create(
        {
            "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
            "kind": "Kustomization",
            "metadata": {"name": "ml"},
            "spec": spec,
        }
    )
    labels = {
        "kustomize.toolkit.fluxcd.io/name": "ml",
        "kustomize.toolkit.fluxcd.io/namespace": api.namespace,
    }
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(ray_cluster()))
    api.apply(busy_overlay("first"))
    api.kubectl(
        "apply",
        "--server-side",
        "--field-manager=kustomize-controller",
        objects=[ray_cluster(labels=labels)],
    )

    def drift():
        command = [
            flux,
            "diff",
            "kustomization",
            "ml",
            f"--path={tmp_path}",
            "--progress-bar=false",
        ]
        done = subprocess.run(
            [*command, f"--kubeconfig={api.kubeconfig}", "-n", api.namespace],
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stdout + done.stderr

    for value in ("first", "second"):
        api.settled(api.apply(busy_overlay(value)), applied=1)
        assert drift() == (0, "")
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(ray_cluster(rayVersion="9")))
    assert "rayVersion" in drift()[1], "a real change must still show"


def test_a_second_webhook_gets_us_called_again(api, tmp_path):
    api.apply(overlay(allContainers=env()["spec"]["mainContainer"]))
    with other_webhook(api, tmp_path, adds_a_sidecar):
        eventually(lambda: len(pod_of(api.try_out(volcano_job()))["containers"]) == 2)
        stored = api.apply(volcano_job())
        assert [c["env"] for c in pod_of(stored)["containers"]] == [
            [{"name": "LEVEL", "value": "1"}]
        ] * 2
        assert api.apply(volcano_job())["metadata"]["generation"] == 1
        api.delete(overlay())
        final = eventually(lambda: not applied(current := api.get(stored)) and current)
    assert [sorted(c) for pod in pods(final).values() for c in pod["containers"]] == [
        ["image", "name"]
    ] * 2


@pytest.mark.parametrize(("mode", "handler"), [("Default", "exec"), ("Override", "httpGet")])
def test_server_side_apply_never_stores_two_handlers(api, mode, handler):
    api.create(overlay(mode=mode, mainContainer=y("livenessProbe: {httpGet: {port: 1}}")))
    manifest, own = ray_cluster(workers={}), y("exec: {command: [x]}")
    api.apply(manifest)
    main_of(manifest)["livenessProbe"] = own
    for _ in range(2):
        assert list(main_of(api.apply(manifest))["livenessProbe"]) == [handler]
    api.delete(overlay())
    eventually(lambda: main_of(api.get(manifest))["livenessProbe"] == own)
