"""A server-side apply that changes nothing, as Flux and Argo CD send for each object in Git."""

import time
from functools import partial

from benchmarks import work
from benchmarks.contenders import BARE, NONE, NOTHING, OURS, TITLES
from benchmarks.racing import race
from benchmarks.rig import Rig, at_once, ms, print_table
from podoverlay.kube.client import APPLY_PATCH
from podoverlay.tree import Json
from tests.support.builders import KINDS, pool_of

WORKLOADS = 550
_NAMES = (NONE, NOTHING, BARE, OURS)
_CLUSTERS = KINDS["RayCluster"].resource


async def run(rig: Rig) -> None:
    """Each workload is applied again only once, so no answer can come from a cache."""
    numbers, versions = [next(work.NUMBERS) for _ in range(WORKLOADS)], {}

    async def create(namespace: str, number: int) -> None:
        stored = await _apply(rig, namespace, number)
        versions[namespace, number] = stored["metadata"]["resourceVersion"]

    async def timed(namespace: str, number: int) -> float:
        started = time.perf_counter()
        stored = await _apply(rig, namespace, number)
        seconds = time.perf_counter() - started
        assert stored["metadata"]["resourceVersion"] == versions[namespace, number]
        assert (pool_of(stored) == "gpu") == (namespace in (BARE, OURS))
        return seconds

    for namespace in _NAMES:
        await at_once(4, numbers, partial(create, namespace))
    await rig.settled(OURS, "main", WORKLOADS)
    times = await race(_NAMES, numbers, timed)
    for namespace in _NAMES:
        rig.installation.plane.kubectl("delete", "--raw", _CLUSTERS.path(namespace))
    await rig.settled(OURS, "main", applied=0)

    bare = times[NONE].median
    rows = ((TITLES[n], ms(it.median), f"{it.median / bare:.2f}×") for n, it in times.items())
    print_table(("A re-apply, with", "Median", "Over no mutation"), *rows)
    rig.judge("A re-apply, over the same with no webhook", times[OURS].median / bare, 1.5)


async def _apply(rig: Rig, namespace: str, number: int) -> Json:
    cluster = work.ray_cluster(number)
    path = _CLUSTERS.path(namespace, cluster["metadata"]["name"])
    return await rig.client.patch(path, cluster, APPLY_PATCH, fieldManager="git", force="true")
