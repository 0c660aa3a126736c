"""One real node with KubeRay and Volcano. `make test-node` runs these tests."""

import os
import shutil
import sys

import pytest

from podoverlay.sandbox.binaries import kubernetes_binaries
from podoverlay.sandbox.installation import install_crds
from tests.controllers.programs import RAY_AND_VOLCANO, ControllersOnANode, controllers_folder
from tests.node.chart import CURRENT, RELEASE, installed_chart, unpack_release
from tests.node.confinement import NAME, can_be_confined
from tests.node.images import image_archives
from tests.node.node import confined_node
from tests.node.workloads import TAINT
from tests.support.builders import ROOT
from tools.programs import program

_TOOLS = ("apt-get", "buildah", "debootstrap", "ip", "iptables", "nsenter", "setpriv", "unshare")


def _skip_where_it_cannot_run():
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("a node needs Linux, and root to map its users")
    if missing := [tool for tool in _TOOLS if not shutil.which(tool)]:
        pytest.skip(f"a node needs Debian, with {', '.join(missing)}")
    if not can_be_confined():
        pytest.skip("this machine allows no user namespaces")


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A checkout of the last release, or None if this clone lacks it."""
    folder = tmp_path_factory.mktemp("release")
    yield unpack_release(folder)
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def cluster(release):
    """podoverlay is not installed on it."""
    _skip_where_it_cannot_run()
    folder = controllers_folder(RAY_AND_VOLCANO)
    archives = image_archives({CURRENT: ROOT} | ({RELEASE: release} if release else {}))
    controllers = ControllersOnANode(folder)
    # Nothing can be downloaded once this process has joined the node's network.
    program("helm"), kubernetes_binaries()
    with confined_node(folder / name for name in RAY_AND_VOLCANO) as node:
        node.start()
        install_crds(node, controllers.crds())
        node.start_controllers()
        node.start_node(archives)
        controllers.start(node)
        yield node
        node.check_alive()


@pytest.fixture(scope="module")
def operator(cluster):
    with installed_chart(cluster):
        yield


@pytest.fixture
def api(api):
    yield api
    # Shown if the test has failed.
    print(api.kubectl("get", "pods,events", "--output=wide").stdout)
    # KubeRay clears its finalizers only while the namespace still takes new objects.
    api.kubectl("delete", "rayjobs,rayservices,rayclusters", "--all", "--timeout=60s")
    api.kubectl("delete", "namespace", api.namespace, "--wait=false")


@pytest.fixture
def tainted(api, operator):
    api.kubectl("taint", "node", NAME, f"{TAINT}:NoSchedule")
    yield
    api.kubectl("taint", "node", NAME, f"{TAINT}:NoSchedule-")


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.stats.get("passed", ()):
        for text in (text for key, text in report.user_properties if key == "printed"):
            terminalreporter.line(f"{report.head_line} printed: {text}")
