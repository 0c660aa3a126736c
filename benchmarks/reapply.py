"""A server-side apply that changes nothing, as Flux and Argo CD send for each object in Git."""

import time
from collections.abc import Callable
from functools import partial

from benchmarks import work
from benchmarks.contenders import (
    BARE,
    EARLIER,
    NONE,
    NOTHING,
    OURS,
    STANDBY,
    TITLES,
    start_standbys,
)
from benchmarks.racing import Times, race
from benchmarks.rig import Rig, at_once, print_table
from podoverlay.kube.client import APPLY_PATCH
from podoverlay.kube.resources import OVERLAYS
from podoverlay.tree import Json
from tests.support.builders import KINDS, pool_of

WORKLOADS = 550
_CLUSTERS = KINDS["RayCluster"].resource


async def run(rig: Rig) -> None:
    standbys = start_standbys(rig.installation)
    for namespace in standbys:
        await rig.create(namespace, work.overlay("main"))
    names = [NONE, NOTHING, BARE, *standbys, OURS]
    builds = work.ray_cluster, lambda number: work.unlike_any(work.ray_cluster(number), number)
    warm, cold = [await _race(rig, names, build) for build in builds]
    for namespace, replica in standbys.items():
        await rig.client.delete(OVERLAYS.path(namespace, "main"), {})
        replica.kill()

    rows = ((TITLES[n], *(it[n].over(it[NONE]) for it in (warm, cold))) for n in names)
    print_table(("A re-apply, with", "Median", "Median, cold"), *rows)
    over_the_floor = (it[OURS].median / it[BARE].median for it in (warm, cold))
    rig.judge_beside_cold("A re-apply: median over the floor's", over_the_floor, limit=1.15)
    if standbys:
        ratio = cold[STANDBY].median / cold[EARLIER].median
        rig.judge("A re-apply, cold: median over the baseline's", ratio, 1)


async def _race(rig: Rig, names: list[str], build: Callable[[int], Json]) -> dict[str, Times]:
    """Each workload is applied again only once."""
    numbers, versions = [next(work.NUMBERS) for _ in range(WORKLOADS)], {}

    async def create(namespace: str, number: int) -> None:
        stored = await _apply(rig, namespace, build(number))
        versions[namespace, number] = stored["metadata"]["resourceVersion"]

    async def timed(namespace: str, number: int) -> float:
        cluster, started = build(number), time.perf_counter()
        stored = await _apply(rig, namespace, cluster)
        seconds = time.perf_counter() - started
        assert stored["metadata"]["resourceVersion"] == versions[namespace, number]
        assert (pool_of(stored) == "gpu") == (namespace not in (NONE, NOTHING))
        return seconds

    for namespace in names:
        await at_once(4, numbers, partial(create, namespace))
    await rig.settled(OURS, "main", WORKLOADS)
    times = await race(names, numbers, timed)
    for namespace in names:
        rig.installation.plane.kubectl("delete", "--raw", _CLUSTERS.path(namespace))
    await rig.settled(OURS, "main", applied=0)
    return times


async def _apply(rig: Rig, namespace: str, cluster: Json) -> Json:
    path = _CLUSTERS.path(namespace, cluster["metadata"]["name"])
    return await rig.client.patch(path, cluster, APPLY_PATCH, fieldManager="git", force="true")
