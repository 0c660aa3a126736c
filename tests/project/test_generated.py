import json
import os
import re
import shutil
import subprocess

import jsonschema
import pytest
import yaml

from podoverlay import __version__
from podoverlay.names import DEFAULT_KUBERNETES
from podoverlay.schema.node import BUNDLED_SCHEMA
from tests.support.builders import ROOT, overlay, y
from tests.support.clusters import KUBERNETES
from tools.generate import CHART, chart_objects, generated_files, pod_schema, render_chart
from tools.programs import program


def make(*arguments):
    """With none of the variables of a make that runs the tests."""
    environment = {"PATH": os.environ["PATH"]}
    command = ["make", *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_no_generated_file_is_stale():
    assert [path.name for path, text in generated_files() if path.read_text() != text] == [], (
        "run make generate"
    )


@pytest.mark.skipif(KUBERNETES != DEFAULT_KUBERNETES, reason="it comes from the default version")
def test_the_bundled_pod_schema_is_the_api_servers(cluster):
    assert BUNDLED_SCHEMA.read_text() == pod_schema(cluster.plane), "run make generate"


def test_the_chart_renders_the_same_twice_with_no_ca_bundle():
    assert render_chart() == render_chart()
    assert "caBundle" not in render_chart()


def test_every_file_names_one_version():
    metadata = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert metadata["version"] == metadata["appVersion"] == __version__
    assert f'image: "podoverlay:{__version__}"' in (ROOT / "manifests/install.yaml").read_text()
    assert "newTag:" not in (ROOT / "manifests/kustomization.yaml").read_text()
    assert f" -t podoverlay:{__version__} " in make("--dry-run", "image", "BUILDER=buildah").stdout


@pytest.mark.parametrize("tag", [f"v{__version__}", __version__, f"v{__version__}1", "v'\"", ""])
def test_a_release_is_tagged_with_the_version(tag):
    done = make("check-tag", f"RELEASE_TAG={tag}")
    if tag == f"v{__version__}":
        assert (done.returncode, done.stderr) == (0, "")
    else:
        assert done.returncode == 2
        assert f"asks for 'v{__version__}'" in done.stderr


@pytest.mark.parametrize(
    ("cert_manager", "secret"), [("false", "podoverlay-tls"), ("true", "podoverlay-issued-tls")]
)
def test_rbac_has_no_wildcard_and_no_secret_but_its_own(cert_manager, secret):
    roles = [
        obj
        for obj in chart_objects(f"--set=certManager.enabled={cert_manager}")
        if obj["kind"].endswith("Role") and obj["metadata"]["name"] == "podoverlay"
    ]
    rules = [rule for role in roles for rule in role["rules"]]
    assert "*" not in json.dumps(rules)
    assert "delete" not in json.dumps(rules)
    assert [rule["resourceNames"] for rule in rules if "secrets" in rule["resources"]] == [[secret]]


def test_cert_manager_and_monitoring_are_options():
    default = {obj["kind"] for obj in chart_objects()}
    chosen = chart_objects("--set=certManager.enabled=true,monitoring.enabled=true")
    assert {obj["kind"] for obj in chosen} ^ default == {
        "Secret",
        "Issuer",
        "Certificate",
        "ServiceMonitor",
        "PrometheusRule",
        "ConfigMap",
    }
    assert "--no-manage-certificates" in json.dumps(chosen)


def test_alerts_use_only_metrics_that_exist(cluster):
    [rules] = [
        obj
        for obj in chart_objects("--set=monitoring.enabled=true")
        if obj["kind"] == "PrometheusRule"
    ]
    served = cluster.replica.fetch("/metrics")
    used = set(re.findall(r"podoverlay_\w+", json.dumps(rules)))
    assert len(used) > 4
    # Some have a series only while an overlay's pods fail.
    assert used <= set(re.findall(r"^(?:# TYPE )?(\w+)", served, re.MULTILINE))


def test_the_editor_schema_knows_pod_fields():
    validator = jsonschema.Draft202012Validator(
        json.loads((ROOT / "schemas/overlay.json").read_text())
    )
    for file in (ROOT / "examples").glob("*/overlay.yaml"):
        for obj in yaml.safe_load_all(file.read_text()):
            validator.validate(obj)
    for spec in (
        "roles: [{mainContainer: {livenesProbe: {}}}]",
        "template: {spec: {hostPID: 1}}",
        "namespaceSelector: {}",
        "template: {spec: {hostPID: text}}",
        "template: $(variables.all)",
        "containerSelector: {types: [Main]}",
        "variables: [{name: a}]",
    ):
        assert not validator.is_valid(overlay(**y(spec)))


def test_the_workflows_pass_actionlint():
    command = [program("actionlint"), *ROOT.glob(".github/workflows/*"), *ROOT.glob("examples/*/.github/workflows/*")]  # fmt: skip
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_e2e_kind_says_what_is_missing(tmp_path):
    os.symlink(shutil.which("dirname"), tmp_path / "dirname")
    command = [shutil.which("bash"), ROOT / "tools/e2e-kind.sh"]
    done = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.splitlines()[:2] == [
        "make e2e-kind needs Docker.",
        "make e2e-kind needs kind.",
    ]
