"""The chart under the real Helm."""

import subprocess

import pytest

from podoverlay.sandbox.binaries import kubernetes_binaries
from podoverlay.sandbox.control_plane import ControlPlane
from podoverlay.sandbox.installation import install_crds
from tests.api import Api
from tests.builders import y
from tests.clusters import KUBERNETES
from tests.kinds import catalogue_files
from tools.generate import CHART, chart_objects
from tools.programs import program

AGGREGATED = "podoverlay.dev/aggregate-to-operator"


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


def upgrade(admin, cert_manager, *flags):
    command = [program("helm"), "upgrade", "--install", "podoverlay", CHART, "--create-namespace"]
    command += [f"--kubeconfig={admin.kubeconfig}", f"--namespace={admin.namespace}"]
    command += [f"--set=certManager.enabled={cert_manager}", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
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


def test_the_chart_turns_kinds_on_from_its_first_install_and_off_again(admin):
    def turned_on():
        kinds = admin.kubectl("get", "workloadkinds", "--output=name").stdout.split()
        roles = admin.kubectl("get", "clusterroles", f"-l={AGGREGATED}", "--output=name")
        assert len(roles.stdout.split()) == len(kinds)
        return [name.rpartition("/")[2] for name in kinds]

    upgrade(admin, "false", "--set=kinds={JobSet,Deployment}")
    assert turned_on() == ["deployment", "jobset"]
    upgrade(admin, "false", "--set=kinds={JobSet,Deployment,CronJob}")
    assert turned_on() == ["cronjob", "deployment", "jobset"]
    upgrade(admin, "false", "--set=kinds={CronJob}")
    assert turned_on() == ["cronjob"]


def test_no_kind_is_on_unless_the_values_name_it():
    def declared(*flags):
        return [obj for obj in chart_objects(*flags) if obj["kind"] == "WorkloadKind"]

    assert declared() == declared("--set=kinds=null") == []
    [job_set] = declared("--set=kinds={JobSet}")
    assert job_set["spec"] == catalogue_files("JobSet")[0]["spec"]
    assert "annotations" not in job_set["metadata"], "a GitOps tool must not take it for a hook"
    command = [program("helm"), "template", CHART, "--set=kinds={JobSets}"]
    assert (
        "is not in the catalogue" in subprocess.run(command, capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize("cert_manager", ["true", "false"])
def test_aks_is_told_to_leave_the_webhooks_alone(cert_manager):
    objects = chart_objects(f"--set=certManager.enabled={cert_manager}")
    notes = [obj["metadata"].get("annotations", {}) for obj in objects if "Webhook" in obj["kind"]]
    assert [note.get("admissions.enforcer/disabled") for note in notes] == ["true"] * 3


@pytest.mark.parametrize(
    ("flags", "roles"),
    [
        ((), {"edit", "admin"}),
        (("--set=userRoles=null",), {"edit", "admin"}),
        (("--set=userRoles.aggregateToEdit=false",), {"admin"}),
    ],
)
def test_which_stock_roles_may_write_overlays(flags, roles):
    found = {
        obj["metadata"]["name"]: {key.rpartition("-")[2] for key in obj["metadata"]["labels"] if "aggregate-to" in key}
        for obj in chart_objects(*flags)
        if obj["kind"] == "ClusterRole"
    }  # fmt: skip
    assert (found["podoverlay-edit"], found["podoverlay-view"]) == (
        roles,
        {"view", "edit", "admin"},
    )
