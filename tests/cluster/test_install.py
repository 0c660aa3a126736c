import subprocess

import pytest
import yaml

from tests.support.api import eventually
from tests.support.builders import ROOT
from tools.generate import render_chart
from tools.programs import program

OPERATOR = "--as=system:serviceaccount:podoverlay-system:podoverlay"


def test_the_manifests_and_the_chart_pass_in_a_restricted_namespace(api):
    api.label_namespace(
        {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    )
    built = subprocess.run(
        [program("kustomize"), "build", ROOT / "manifests"], capture_output=True, check=True
    ).stdout
    chart = render_chart(
        "--set=settings.request-rate=50,priorityClassName=high,nodeSelector.a=b",
        namespace=api.namespace,
    )
    for text, namespace in ((built, "podoverlay-system"), (chart, api.namespace)):
        objects = [obj for obj in yaml.safe_load_all(text) if obj]
        for obj in objects:
            # Under new names, since the sandbox's own are set up for loopback.
            obj["metadata"]["name"] += "-copy" * ("Webhook" in obj["kind"])
        done = api.kubectl(
            "apply",
            "--server-side",
            "--force-conflicts",
            "--dry-run=server",
            "-n",
            namespace,
            objects=objects,
        )
        assert done.stderr == ""
        assert "deployment.apps/podoverlay" in done.stdout


def test_plain_kubectl_apply_takes_the_crds(api):
    assert (
        api.kubectl("apply", "--dry-run=server", "-f", ROOT / "crds").stdout.count("podoverlay.dev")
        == 3
    )


@pytest.mark.anywhere
@pytest.mark.parametrize(
    "action",
    ["delete rayclusters.ray.io", "delete jobs.batch.volcano.sh", "deletecollection pods", "create pods", "create rayjobs.ray.io", "list secrets",
     "get secrets/other", "create secrets", "update podtemplateoverlays", "patch mutatingwebhookconfigurations/other"],
)  # fmt: skip
def test_what_the_operator_may_not_do(api, action):
    done = api.kubectl(
        "auth", "can-i", *action.split(), OPERATOR, "-n", "podoverlay-system", check=False
    )
    assert done.stdout.strip() == "no"


@pytest.mark.anywhere
@pytest.mark.parametrize(("role", "writes"), [("view", "no"), ("edit", "yes"), ("admin", "yes")])
def test_the_usual_roles_cover_overlays(api, role, writes):
    api.kubectl("create", "rolebinding", "team", f"--clusterrole={role}", "--user=ada")

    def may(verb, resource="pto"):
        return api.kubectl("auth", "can-i", verb, resource, "--as=ada", check=False).stdout.strip()

    eventually(lambda: (may("list"), may("create")) == ("yes", writes))
    assert (
        api.kubectl("auth", "can-i", "create", "cpto", "-A", "--as=ada", check=False).stdout.strip()
        == "no"
    )
