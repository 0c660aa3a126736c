import os
import secrets
from types import SimpleNamespace

import pytest

from podoverlay.sandbox.installation import install_crds
from tests.support.api import Api
from tests.support.clusters import installed, upstream_crds
from tests.support.kinds import catalogue_crds, catalogue_files, turned_on

# A cluster that has podoverlay installed already, as `make e2e-kind` provides.
EXTERNAL = os.environ.get("E2E_KUBECONFIG")
WITH_MORE_KINDS = (
    "test_twins",
    "test_authors_updates",
    "test_agreement",
    "test_catalogue",
    "test_kinds",
    "test_diagnose",
)

# Kubernetes' programs use less CPU when they collect garbage less often.
os.environ.setdefault("GOGC", "300")


def control_plane_of(item):
    if item.path.parent.name == "faults":
        return "faults"
    if "cluster" not in item.fixturenames:
        return None
    # Their many CRDs would slow every other test, and one worker can't get through all in time.
    return "kinds" if item.path.stem in WITH_MORE_KINDS else "cluster"


def pytest_itemcollected(item):
    """One worker takes all tests of a control plane, so that each is started once."""
    item.add_marker(pytest.mark.xdist_group(control_plane_of(item) or item.path.stem))


def pytest_collection_modifyitems(items):
    # The slow tests go first, so that the workers finish together.
    items.sort(key=lambda item: not control_plane_of(item))


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    if EXTERNAL:
        yield SimpleNamespace(kubeconfig=EXTERNAL)
        return
    with installed(tmp_path_factory.mktemp("cluster"), upstream_crds()) as installation:
        replica = installation.start_replica("--request-rate=0", "--log-level=debug")
        replica.wait_ready()
        installation.wait_until_called()
        yield SimpleNamespace(
            kubeconfig=installation.plane.kubeconfig, plane=installation.plane, replica=replica
        )
        assert '"level": "ERROR"' not in replica.log.read_text()


@pytest.fixture(scope="session")
def catalogue_installed(cluster):
    install_crds(cluster.plane, catalogue_crds())


@pytest.fixture(scope="module")
def catalogue_on(cluster, catalogue_installed):
    with turned_on(Api(cluster.kubeconfig), catalogue_files()):
        yield


@pytest.fixture
def api(cluster):
    """A client in a namespace of its own."""
    client = Api(cluster.kubeconfig, f"test-{secrets.token_hex(4)}")
    client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": client.namespace}})
    return client
