"""KubeRay's clean-up Job copies the placement of a head whose nodes have gone."""

import pytest

from tests.controllers.pods import unschedulable
from tests.node.confinement import NAME
from tests.node.workloads import PATIENCE, inside, reaches, real_ray, running
from tests.support.api import eventually
from tests.support.builders import overlay, y
from tests.support.commands import on_cluster

pytestmark = [pytest.mark.node, pytest.mark.usefixtures("operator")]

CURE = overlay(auxiliary=[{"tasks": ["gc"], "strategy": "Reset"}])


def keys_in_redis(api):
    return int(inside(api, "redis", "redis-cli dbsize"))


@pytest.fixture
def ray_cluster(api):
    """It has stored its state in Redis, and its pool is scaled away."""
    server = running(["redis-server", "--protected-mode", "no", "--save", ""])
    redis = y("apiVersion: v1, kind: Pod, metadata: {name: redis}") | server
    eventually(lambda: api.create(redis))
    address = reaches(api, redis, lambda it: it["phase"] == "Running")["status"]["podIP"]
    spec = real_ray(workers=0, gcsFaultToleranceOptions={"redisAddress": f"{address}:6379"})
    spec["headGroupSpec"]["template"]["spec"]["nodeSelector"] = {"pool": "gpu"}
    api.kubectl("label", "node", NAME, "pool=gpu")
    stored = api.create(y("apiVersion: ray.io/v1, kind: RayCluster, metadata: {name: train}") | {"spec": spec})  # fmt: skip
    reaches(api, stored, lambda it: it["state"] == "ready")
    api.kubectl("label", "node", NAME, "pool-")
    assert keys_in_redis(api)
    return stored


def assert_redis_is_emptied(api):
    eventually(lambda: not api.list("ray.io/v1", "RayCluster"), PATIENCE)
    assert keys_in_redis(api) == 0


def test_a_gc_overlay_frees_it_and_it_really_runs(api, ray_cluster):
    api.create(CURE)
    api.delete(ray_cluster)
    assert_redis_is_emptied(api)


def test_one_that_is_pending_already_is_listed_and_freed_by_refresh(api, ray_cluster):
    api.delete(ray_cluster)
    [pod] = unschedulable(api, "ray.io/node-type=redis-cleanup")
    assert pod["metadata"]["name"] in on_cluster(api, "status", "--pods").stdout
    api.create(CURE)
    assert "1 pod replaced" in on_cluster(api, "refresh", "raycluster/train", "--yes").stderr
    assert_redis_is_emptied(api)
