"""The image as it is shipped. `make test-image` builds it and runs these tests."""

import subprocess

import pytest

from tests.image.container import IMAGE, launcher, operator_from_image
from tests.support.api import eventually
from tests.support.builders import applied, meaning, pool, pool_of, ray_cluster
from tests.support.clusters import installed, metric

pytestmark = [
    pytest.mark.image,
    pytest.mark.skipif(not IMAGE, reason="`make test-image` builds the image first"),
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with (
        installed(tmp_path_factory.mktemp("image")) as installation,
        operator_from_image(installation) as container,
    ):
        container.wait_ready()
        installation.wait_until_called()
        eventually(lambda: metric(container, "podoverlay_reconciling"))
        yield installation.plane
    assert '"level": "ERROR"' not in container.log.read_text()


def test_it_runs_as_its_own_user():
    with launcher() as run:
        assert subprocess.run([*run, "id", "-u"], capture_output=True).stdout == b"65532\n"


def test_a_workload_gets_an_overlay_follows_its_edit_and_is_restored(api):
    api.apply(pool("old"))
    stored = api.create(ray_cluster())
    assert pool_of(stored) == "old"
    api.settled(api.apply(pool("new")), applied=1)
    assert pool_of(api.get(stored)) == "new"
    api.delete(pool())
    eventually(lambda: not applied(api.get(stored)))
    assert meaning(api.get(stored)) == meaning(ray_cluster())
