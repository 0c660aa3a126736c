"""The chart under the real Helm, and its alerts under Prometheus' own tester."""

import subprocess

import pytest
import yaml

from podoverlay.sandbox.binaries import fetch, kubernetes_binaries
from podoverlay.sandbox.control_plane import ControlPlane
from podoverlay.sandbox.installation import install_crds
from tests.api import Api
from tests.builders import y
from tests.clusters import KUBERNETES
from tools.generate import CHART, render_chart
from tools.programs import program


def chart(kind, *flags):
    objects = filter(None, yaml.safe_load_all(render_chart(*flags)))
    return [obj for obj in objects if obj["kind"].endswith(kind)]


def cert_manager_crd(kind):
    plural, anything = (
        f"{kind.lower()}s",
        y("type: object, x-kubernetes-preserve-unknown-fields: true"),
    )
    version = y("name: v1, served: true, storage: true") | {"schema": {"openAPIV3Schema": anything}}
    names = {"kind": kind, "plural": plural}
    return y("apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition") | {
        "metadata": {"name": f"{plural}.cert-manager.io"},
        "spec": y("group: cert-manager.io, scope: Namespaced")
        | {"names": names, "versions": [version]},
    }


@pytest.fixture
def admin(tmp_path):
    with ControlPlane(kubernetes_binaries(KUBERNETES), tmp_path) as plane:
        plane.start()
        install_crds(plane, [cert_manager_crd("Issuer"), cert_manager_crd("Certificate")])
        yield Api(plane.kubeconfig, "podoverlay-system")


def upgrade(admin, cert_manager):
    command = [program("helm"), "upgrade", "--install", "podoverlay", CHART, "--create-namespace"]
    command += [f"--kubeconfig={admin.kubeconfig}", f"--namespace={admin.namespace}"]
    done = subprocess.run(
        [*command, f"--set=certManager.enabled={cert_manager}"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def issue_as_cert_manager(admin, name):
    """It leaves the Secret behind when its Certificate is deleted."""
    metadata = {"name": name, "annotations": {"cert-manager.io/certificate-name": "podoverlay"}}
    secret = y(
        "apiVersion: v1, kind: Secret, type: kubernetes.io/tls, data: {tls.crt: '', tls.key: ''}"
    )
    admin.apply(secret | {"metadata": metadata})


def test_cert_manager_can_be_turned_on_and_off_again(admin):
    def secrets():
        return {secret["metadata"]["name"] for secret in admin.list("v1", "Secret")}

    upgrade(admin, "false")
    upgrade(admin, "true")
    certificate = admin.get(
        y("apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: podoverlay}")
    )
    issued = certificate["spec"]["secretName"]
    issue_as_cert_manager(admin, issued)
    upgrade(admin, "false")
    assert {"podoverlay-tls", issued} <= secrets()

    upgrade(admin, "true")
    [deployment] = admin.list("apps/v1", "Deployment")
    assert (
        f"--tls-secret={issued}" in deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    )
    # The name under which the chart of commit 23ef6c5 had it issued.
    issue_as_cert_manager(admin, "podoverlay-tls")
    upgrade(admin, "false")
    assert "podoverlay-tls" in secrets()


@pytest.mark.parametrize("cert_manager", ["true", "false"])
def test_aks_is_told_to_leave_the_webhooks_alone(cert_manager):
    configurations = chart("WebhookConfiguration", f"--set=certManager.enabled={cert_manager}")
    notes = [obj["metadata"].get("annotations", {}) for obj in configurations]
    assert [note.get("admissions.enforcer/disabled") for note in notes] == ["true", "true"]


SOUND = {
    "ready": "1x30",
    "leader": "1x30",
    "reconciling": "1x30",
    "reconciler_failures_total": "0x30",
}


@pytest.mark.parametrize(
    ("series", "alerts"),
    [
        (SOUND, []),
        ({}, ["Down"]),
        (SOUND | {"ready": "0x30"}, ["Down"]),
        (SOUND | {'ready{pod="b"}': "0x30"}, []),
        (SOUND | {"reconciler_failures_total": "0+1x30"}, ["ReconcilerFailing"]),
        (SOUND | {"reconciling": "0x30"}, ["NotReconciling"]),
        (SOUND | {'kind_unreadable{kind="RayJob"}': "1x30"}, ["KindUnreadable"]),
    ],
)
def test_which_alerts_fire_after_twenty_minutes(tmp_path, series, alerts):
    [rules] = chart("PrometheusRule", "--set=monitoring.enabled=true")
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules["spec"]))
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "20m",
        "exp_samples": [
            {"labels": f'{{alertname="Podoverlay{name}"}}', "value": 1} for name in alerts
        ],
    }
    inputs = [{"series": f"podoverlay_{name}", "values": values} for name, values in series.items()]
    tests = [{"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}]
    (tmp_path / "test.yaml").write_text(
        yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": tests})
    )
    command = [fetch(["prometheus"]) / "promtool", "test", "rules", tmp_path / "test.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
