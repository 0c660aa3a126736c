"""Valid overlays that would keep a running RayCluster from starting another pod."""

import pytest

from tests.controllers.pods import HEADS, WORKERS, running
from tests.support.builders import HOST_ACCESS, ray_cluster, y
from tests.support.surroundings import OBSTACLES, existing, setting

pytestmark = pytest.mark.controllers


def next_worker(api):
    [old] = running(api, WORKERS)
    api.delete(old)
    return running(api, WORKERS, other_than=[old])[0]["spec"]


@pytest.fixture(autouse=True)
def cluster_that_runs(api):
    api.label_namespace(HOST_ACCESS | {"pod-security.kubernetes.io/enforce": "baseline"})
    api.create(ray_cluster())
    running(api, HEADS)
    running(api, WORKERS)


@pytest.mark.parametrize(("fields", "remedy", "words"), OBSTACLES.values(), ids=OBSTACLES)
def test_pods_start_without_it_and_with_it_once_the_obstacle_is_gone(api, fields, remedy, words):
    manifest = setting(fields, namespace=api.namespace)
    assert words in api.kubectl("apply", objects=[manifest]).stderr
    api.settled(manifest, held=1)
    assert not y(fields).items() <= next_worker(api).items()
    with existing(api, remedy):
        api.settled(manifest, applied=1)
        assert y(fields).items() <= next_worker(api).items()


def test_pods_start_without_a_host_path_that_their_namespace_forbids(api):
    manifest = api.create(setting("volumes: [{name: scratch, hostPath: {path: /mnt}}]"))
    assert "Pod Security's baseline level forbids" in api.warnings
    api.settled(manifest, skipped=1)
    assert "scratch" not in [it["name"] for it in next_worker(api)["volumes"]]
