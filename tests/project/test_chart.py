"""The chart under the real Helm."""

import json
import subprocess

import pytest

from podoverlay.sandbox.binaries import kubernetes_binaries
from podoverlay.sandbox.control_plane import ControlPlane
from podoverlay.sandbox.installation import install_crds
from tests.support.api import Api
from tests.support.builders import pool, ray_cluster, y
from tests.support.clusters import KUBERNETES
from tests.support.commands import in_this_process
from tests.support.kinds import catalogue_files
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
    assert [note.get("admissions.enforcer/disabled") for note in notes] == ["true"] * 4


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


def pod_and_services(*flags):
    objects = chart_objects(*flags)
    [deployment] = [obj for obj in objects if obj["kind"] == "Deployment"]
    ports = [obj["spec"]["ports"][0] for obj in objects if obj["kind"] == "Service"]
    return deployment["spec"]["template"], ports


def test_a_list_of_namespaces_is_joined_and_a_misspelt_flag_is_refused():
    pod, _ = pod_and_services("--set=settings.trusted-namespaces={a,b}")
    env = pod["spec"]["containers"][0]["env"]
    assert {"name": "PODOVERLAY_TRUSTED_NAMESPACES", "value": "a,b"} in env
    command = [program("helm"), "template", CHART, "--set=settings.request-rat=50"]
    assert "no flag request-rat" in subprocess.run(command, capture_output=True, text=True).stderr


@pytest.mark.parametrize("value", ["replicaCount=3", "pendingPods.enable=true", "pendingPods=true", "crds.install=off", "kinds=JobSet"])  # fmt: skip
def test_a_misspelt_or_mistyped_value_is_refused_by_name(value):
    command = [program("helm"), "template", CHART, f"--set={value}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "schema" in done.stderr and value.partition("=")[0].rpartition(".")[2] in done.stderr


def test_a_tag_of_digits_keeps_them(tmp_path):
    (values := tmp_path / "values.yaml").write_text("image: {tag: 1234567}")
    for flag in ("--set=image.tag=1234567", f"--values={values}"):
        assert pod_and_services(flag)[0]["spec"]["containers"][0]["image"] == "podoverlay:1234567"


def test_the_chart_takes_any_resource_and_what_a_parent_chart_passes():
    pod, _ = pod_and_services("--set=global.region=eu,enabled=true,resources.limits.cpu=2")
    assert pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] == 2


@pytest.mark.parametrize("spelling", ["webhook-port=10250,settings.http-port=81", "webhook_port=10250,settings.HTTP_PORT=81"])  # fmt: skip
def test_one_value_moves_a_listener_with_its_port_its_service_and_its_peers(spelling):
    pod, services = pod_and_services(f"--set=settings.{spelling}")
    [container] = pod["spec"]["containers"]
    assert {it["name"]: it["containerPort"] for it in container["ports"]} == {"webhook": 10250, "http": 81}  # fmt: skip
    assert [(it["port"], it["targetPort"]) for it in services] == [(443, "webhook"), (81, "http")]
    assert [it.get("value") for it in container["env"]] == [None, "81", "podoverlay-peers.podoverlay-system.svc:81", "10250"]  # fmt: skip


def test_the_pod_takes_the_hosts_network_an_affinity_labels_and_variables():
    pod, _ = pod_and_services(
        "--set=hostNetwork=true,affinity.podAntiAffinity.a=b,extraEnv[0].name=A,extraEnv[0].value=b",
        r"--set=podLabels.team=ml,podLabels.app\.kubernetes\.io/name=other",
    )
    assert pod["metadata"]["labels"] == {"app.kubernetes.io/name": "podoverlay", "team": "ml"}
    assert pod["spec"].items() >= y("hostNetwork: true, dnsPolicy: ClusterFirstWithHostNet, affinity: {podAntiAffinity: {a: b}}").items()  # fmt: skip
    assert pod["spec"]["containers"][0]["env"][-1] == {"name": "A", "value": "b"}
    command = [program("helm"), "template", CHART, "--set=extraEnv[0].name=PODOVERLAY_HTTP_PORT"]
    assert (
        "give it under settings" in subprocess.run(command, capture_output=True, text=True).stderr
    )


def test_the_network_policy_and_the_client_authority_are_accepted(admin):
    peer = "networkPolicy.apiServer[0].ipBlock.cidr=10.0.0.0/28,networkPolicy.metrics[0].namespaceSelector.matchLabels.a=b"  # fmt: skip
    upgrade(admin, False, f"--set=networkPolicy.enabled=true,{peer}", "--set-string=clientAuthority=A\nB")  # fmt: skip
    [policy], [deployment] = admin.list("networking.k8s.io/v1", "NetworkPolicy"), admin.list("apps/v1", "Deployment")  # fmt: skip
    webhook, http = policy["spec"]["ingress"]
    assert (webhook["ports"][0]["port"], webhook["from"]) == ("webhook", [y("ipBlock: {cidr: 10.0.0.0/28}")])  # fmt: skip
    assert [list(it) for it in http["from"]] == [["podSelector"], ["namespaceSelector"]]
    variables = deployment["spec"]["template"]["spec"]["containers"][0]["env"]
    assert {"name": "PODOVERLAY_CLIENT_AUTHORITY", "value": "A\nB"} in variables
    command = [program("helm"), "template", CHART, "--set=networkPolicy.enabled=true"]
    assert (
        "say where the API server" in subprocess.run(command, capture_output=True, text=True).stderr
    )


def test_the_values_of_a_release_that_lacked_those_still_render():
    assert pod_and_services("--set=hostNetwork=null,affinity=null,podLabels=null,extraEnv=null,networkPolicy=null,clientAuthority=null") == pod_and_services()  # fmt: skip


def test_the_group_is_not_root_and_the_user_is_left_for_openshift_to_assign():
    pod = pod_and_services()[0]["spec"]
    both = pod["securityContext"] | pod["containers"][0]["securityContext"]
    assert (both["runAsGroup"], both.keys() & {"runAsUser", "fsGroup"}) == (65532, set())


def test_only_the_operators_account_is_bound_to_anything():
    objects = chart_objects("--set=pendingPods.enabled=true,kinds={JobSet}")
    assert {it["kind"] for obj in objects for it in obj.get("subjects", ())} == {"ServiceAccount"}


def test_doctor_tells_an_install_that_is_starting_from_one_that_cannot(admin):
    def results(expect):
        done = in_this_process("doctor", "-o", "json", KUBECONFIG=admin.kubeconfig, expect=expect)
        return {it["check"]: it for it in json.loads(done.stdout)["findings"]}

    upgrade(admin, "false", "--set=kinds={Deployment}")
    found = results(expect=0)
    assert "rollout status" in found["replicas"]["command"]
    for check in ("admission", "webhooks", "certificate", "leader", "kinds"):
        assert (found[check]["result"], found[check]["cure"]) == ("unchecked", "")

    refused = y("type: ReplicaFailure, status: 'True', message: exceeded quota")
    admin.set_status(y("apiVersion: apps/v1, kind: Deployment, metadata: {name: podoverlay}"), conditions=[refused])  # fmt: skip
    found = results(expect=1)
    assert found["replicas"]["message"] == "0 of 2 are ready; exceeded quota"
    assert "Delete" not in found["certificate"]["cure"]

    for kind in ("Mutating", "Validating"):
        admin.delete(y(f"apiVersion: admissionregistration.k8s.io/v1, kind: {kind}WebhookConfiguration, metadata: {{name: podoverlay}}"))  # fmt: skip
    report = in_this_process("doctor", KUBECONFIG=admin.kubeconfig, expect=1).stdout
    assert report.count("podoverlay is missing") >= 2
    assert report.count("Apply the manifests again") == 1
    upgrade(admin, "false", "--reuse-values")
    assert "podoverlay is missing" not in str(results(expect=None))


def test_the_commands_find_the_namespace_that_the_operator_is_in(admin):
    def would_change(namespace, *flags):
        files = [pool(cluster=True), ray_cluster()]
        done = in_this_process("diff", "-f", "-", "-n", namespace, *flags, stdin=files, expect=None)
        assert done.returncode in (0, 1), done.stderr
        return bool(done.returncode)

    admin.namespace = "platform"
    upgrade(admin, "false")
    for flag in (f"--kubeconfig={admin.kubeconfig}", "--operator-namespace=platform"):
        assert [would_change(it, flag) for it in ("platform", "podoverlay-system")] == [False, True]
