"""Installs the chart as the README and the install page say."""

import re
import subprocess
from contextlib import contextmanager

from podoverlay.names import OPERATOR_NAMESPACE
from tests.node.images import OPERATOR
from tests.support.api import Api, eventually
from tests.support.builders import ROOT
from tests.support.commands import in_a_shell, in_this_process

# The tags of the operator's two images. The second is also the commit of the last release.
CURRENT, RELEASE = "current", "9522dac"


def unpack_release(folder):
    packed = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if packed.returncode:
        return None
    subprocess.run(["tar", "-x", "-C", folder], input=packed.stdout, check=True)
    return folder


def documented(page, start):
    """The first command on the page that starts so."""
    text = (ROOT / page).read_text().replace("\\\n", "")
    return re.search(rf"^{re.escape(start)}[^#\n]*", text, re.MULTILINE)[0]


def helm_install(admin, flags="", checkout=ROOT, tag=CURRENT):
    command = documented("README.md", "helm install").replace(OPERATOR_NAMESPACE, admin.namespace)
    command = command.replace("manifests/chart", f"{checkout}/manifests/chart")
    in_a_shell(admin, f"{command} --set image.repository={OPERATOR},image.tag={tag} {flags}")


def rolled_out(admin):
    admin.kubectl("rollout", "status", "deployment/podoverlay", "--timeout=180s")


def helm_uninstall(admin):
    in_a_shell(admin, f"helm uninstall podoverlay -n {admin.namespace} --ignore-not-found")
    admin.kubectl("wait", "pods", "--all", "--for=delete", "--timeout=60s")
    # Helm would refuse those that it has kept to a release in another namespace.
    crds = (f"{it}.podoverlay.dev" for it in ("podtemplateoverlays", "clusterpodtemplateoverlays", "workloadkinds"))  # fmt: skip
    admin.kubectl("delete", "crd", *crds, "--ignore-not-found")


def doctor(admin, *flags, expect=0):
    return in_this_process("doctor", *flags, KUBECONFIG=admin.kubeconfig, expect=expect)


@contextmanager
def installed_chart(node):
    """With both optional steps."""
    admin = Api(node.kubeconfig, OPERATOR_NAMESPACE)
    try:
        helm_install(admin, "--set pendingPods.enabled=true")
        in_a_shell(admin, documented("docs/workloads.md", "kubectl patch"))
        eventually(lambda: "0 faults, 0 warnings, 0 not checked" in doctor(admin).stderr)
        yield
        logs = admin.kubectl("logs", "--selector=app.kubernetes.io/name=podoverlay", "--tail=-1")
        assert '"level": "ERROR"' not in logs.stdout
    finally:
        helm_uninstall(admin)
