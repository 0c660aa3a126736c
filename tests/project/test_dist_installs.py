"""What `make dist` left in dist/, used as docs/install.md says, outside the checkout."""

import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from podoverlay import __version__
from podoverlay.sandbox.binaries import kubernetes_binaries
from podoverlay.sandbox.control_plane import ControlPlane
from tests.support.api import Api, eventually
from tests.support.builders import ROOT, pool, pool_of, ray_cluster
from tests.support.clusters import KUBERNETES
from tools.programs import program

pytestmark = pytest.mark.dist

PAGE = (ROOT / "docs/install.md").read_text()


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    if not (ROOT / "dist/SHA256SUMS").exists():
        pytest.skip("run make test-dist")
    return shutil.copytree(ROOT / "dist", tmp_path_factory.mktemp("release") / "downloads")


def shell(script, folder, **environment):
    path = f"{kubernetes_binaries(KUBERNETES)}:{program('helm').parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "KUBECACHEDIR": folder / ".kube"} | environment
    environment.pop("PYTHONPATH", None)
    command = ["bash", "-ec", script]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)  # fmt: skip
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def from_the_page(start, lines=1):
    """The command that starts so, and those that follow it."""
    return "\n".join(PAGE[PAGE.index(f"\n{start}") + 1 :].splitlines()[:lines])


@pytest.fixture(scope="module")
def podoverlay(downloads):
    shell(from_the_page("sha256sum"), downloads)
    shell(from_the_page("python3 -m venv", 2).replace("python3", sys.executable), downloads)
    return downloads / "podoverlay-cli/bin/podoverlay"


@pytest.fixture
def bare_cluster(tmp_path):
    with ControlPlane(kubernetes_binaries(KUBERNETES), tmp_path) as plane:
        plane.start()
        # They finish the deletion of a Deployment and a namespace.
        plane.start_controllers()
        yield plane


def operator_image(plane):
    path = "jsonpath={.spec.template.spec.containers[0].image}"
    return plane.kubectl("get", "deployment/podoverlay", "-n", "podoverlay-system", "-o", path)


def released_image(downloads):
    [image] = re.findall(r'image: "(.*)"', (downloads / "install.yaml").read_text())
    assert image.endswith(f":{__version__}")
    return image


def leftovers(plane):
    kinds = "crds,clusterroles,clusterrolebindings,mutatingwebhookconfigurations,validatingwebhookconfigurations,validatingadmissionpolicies,deployments"
    return re.findall(".*podoverlay.*", plane.kubectl("get", kinds, "-A", "-o", "name"))


def test_the_wheel_runs_the_demo(podoverlay, downloads):
    where = f"{podoverlay.parent}/python -c 'import podoverlay; print(podoverlay.__file__)'"
    assert shell(where, downloads).startswith(str(downloads))
    assert shell(f"{podoverlay} --version", downloads).split()[-1] == __version__
    assert "once undone: tolerations=null" in shell(f"{podoverlay} demo", downloads)


@pytest.mark.parametrize("order", [("true", "false"), ("false", "true")], ids=["server-side first", "client-side first"])  # fmt: skip
def test_install_yaml_applies_to_the_sandbox(podoverlay, downloads, tmp_path, order):
    kubeconfig = tmp_path / "sandbox.yaml"
    command = [podoverlay, "sandbox", "--kubeconfig", kubeconfig]
    with subprocess.Popen(command, cwd=downloads) as sandbox:
        try:
            eventually(lambda: kubeconfig.exists() or sandbox.poll() is not None, 240)
            for server_side in order:
                files = "-f install.yaml -f pending-pods.yaml"
                shell(f"kubectl apply --server-side={server_side} {files}", downloads, KUBECONFIG=kubeconfig)  # fmt: skip
            api = Api(kubeconfig)
            api.create(pool())
            assert pool_of(api.create(ray_cluster())) == "gpu"
        finally:
            sandbox.send_signal(signal.SIGTERM)


def test_kubectl_and_kustomize_install_and_uninstall_it(downloads, bare_cluster):
    [kustomization] = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    (downloads / "kustomization.yaml").write_text(kustomization)
    for script in (
        # A user may move from client-side to server-side apply.
        "kubectl apply -f install.yaml",
        from_the_page("kubectl apply --server-side -f install.yaml"),
        "kubectl apply --server-side -k .",
    ):
        shell(script, downloads, KUBECONFIG=bare_cluster.kubeconfig)
    assert operator_image(bare_cluster) == released_image(downloads)
    uninstall = from_the_page("kubectl delete mutatingwebhookconfiguration", 4)
    shell(uninstall, downloads, KUBECONFIG=bare_cluster.kubeconfig)
    assert leftovers(bare_cluster) == []


def test_helm_installs_upgrades_and_uninstalls_it(downloads, bare_cluster):
    for start in ("helm install podoverlay podoverlay-", "helm upgrade"):
        # This cluster has no node. The node tests wait for the replicas.
        shell(
            from_the_page(start).removesuffix(" --wait"),
            downloads,
            KUBECONFIG=bare_cluster.kubeconfig,
        )
    assert operator_image(bare_cluster) == released_image(downloads)
    shell(from_the_page("helm uninstall", 2), downloads, KUBECONFIG=bare_cluster.kubeconfig)
    assert leftovers(bare_cluster) == []
