"""One control plane with the real controllers. `make test-controllers` runs these tests."""

import socket
from contextlib import ExitStack

import pytest

from podoverlay.sandbox.stand_ins import running_stand_ins
from tests.controllers.dashboard import running_dashboard
from tests.controllers.kueue import create_queue
from tests.controllers.programs import RAY_AND_VOLCANO, Controllers, controllers_folder
from tests.image.container import IMAGE, operator_from_image
from tests.support.clusters import installed


def _has_a_network():
    """Connecting a datagram socket only looks for a route, and sends nothing."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(("192.0.2.1", 9)) == 0


@pytest.fixture(scope="session")
def plane_and_replica(tmp_path_factory):
    controllers = Controllers(controllers_folder([*RAY_AND_VOLCANO, "kueue"]))
    if _has_a_network():
        pytest.skip("KubeRay dials hosts by name, so `make test-controllers` cuts the network off")
    with ExitStack() as stack:
        folder = tmp_path_factory.mktemp("controllers")
        installation = stack.enter_context(installed(folder, controllers.crds()))
        plane = installation.plane
        controllers.start(plane, stack.enter_context(running_dashboard()))
        stack.enter_context(running_stand_ins(plane.kubeconfig))
        if IMAGE:
            replica = stack.enter_context(operator_from_image(installation))
        else:
            replica = installation.start_replica()
        replica.wait_ready()
        installation.wait_until_called()
        yield plane, replica
        plane.check_alive()
        assert '"level": "ERROR"' not in replica.log.read_text()


@pytest.fixture(scope="session")
def cluster(plane_and_replica):
    return plane_and_replica[0]


@pytest.fixture(scope="session")
def replica(plane_and_replica):
    return plane_and_replica[1]


@pytest.fixture
def api(api):
    yield api
    # The nodes have only so many GPUs.
    api.kubectl("delete", "namespace", api.namespace, "--wait=false")


@pytest.fixture
def queue(api):
    return create_queue(api)
