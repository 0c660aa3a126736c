"""One overlay edit reaching 2,000 RayClusters, by the reconciler and by a plain client loop."""

import asyncio
import time
from collections.abc import Awaitable
from functools import partial

from benchmarks import work
from benchmarks.contenders import FLEET, OURS
from benchmarks.rig import Rig, at_once, ms, p99, print_table, until
from podoverlay.kube.resources import LEASES, OVERLAYS
from podoverlay.names import INSTALL_NAME, OPERATOR_NAMESPACE, RECONCILE_MANAGER
from podoverlay.settings import Settings
from tests.support.builders import KINDS, pool_of
from tests.support.clusters import metric

CLUSTERS, TEAMS = 2000, 1000
_CLUSTERS = KINDS["RayCluster"].resource
# The reconciler has as many patches under way as the first.
_CLIENTS = {"a plain client, four at a time": Settings.workers, "a plain client, one at a time": 1}


async def add_clusters(rig: Rig, numbers: range) -> None:
    """Each has an image of its own, so each of its templates needs a dry run when it moves."""
    clusters = (work.cluster_of(n, team=n % TEAMS, tag=n, size=0) for n in numbers)
    await at_once(8, clusters, partial(rig.create, FLEET))


async def run(rig: Rig) -> None:
    await add_clusters(rig, range(CLUSTERS))
    await rig.settled(FLEET, "main", CLUSTERS)
    results = {"the reconciler": await _with_admissions(rig, _by_reconciler(rig))}
    await _hold_lease(rig, "benchmark")
    for title, clients in _CLIENTS.items():
        results[title] = await _with_admissions(rig, _by_loop(rig, clients))
    await _hold_lease(rig, "")
    print_table(
        (f"{CLUSTERS:,} RayClusters moved by", "Time", "Admission p99 meanwhile"),
        *((title, f"{seconds:.1f} s", ms(tail)) for title, (seconds, tail) in results.items()),
    )
    for title in _CLIENTS:
        ratio = results["the reconciler"][0] / results[title][0]
        rig.judge(f"An edit to 2,000 workloads, over {title}", ratio, 1.15)


async def _edit(rig: Rig, pool: str) -> None:
    await rig.client.patch(
        OVERLAYS.path(FLEET, "main"), {"spec": work.overlay("", pool=pool)["spec"]}
    )


async def _by_reconciler(rig: Rig) -> None:
    await _edit(rig, "reconciled")
    await rig.settled(FLEET, "main", CLUSTERS)


async def _by_loop(rig: Rig, clients: int) -> None:
    async def move(number: int) -> None:
        path = _CLUSTERS.path(FLEET, f"cluster-{number}")
        assert (
            pool_of(await rig.client.patch(path, {}, fieldManager=RECONCILE_MANAGER))
            == f"loop-{clients}"
        )

    await _edit(rig, f"loop-{clients}")
    await at_once(clients, range(CLUSTERS), move)


async def _with_admissions(rig: Rig, moving: Awaitable[None]) -> tuple[float, float]:
    times: list[float] = []

    async def admit() -> None:
        while True:
            times.append(await rig.timed(OURS, work.ray_cluster(next(work.NUMBERS))))
            await asyncio.sleep(0.1)

    admitting, started = asyncio.create_task(admit()), time.perf_counter()
    await moving
    admitting.cancel()
    return time.perf_counter() - started, p99(times)


async def _hold_lease(rig: Rig, holder: str) -> None:
    """Keeps the reconciler out of the way, or lets it back."""

    async def done() -> bool:
        return metric(rig.replica, "podoverlay_leader") == (not holder)

    spec = {"holderIdentity": holder, "leaseDurationSeconds": 3600}
    await rig.client.patch(LEASES.path(OPERATOR_NAMESPACE, INSTALL_NAME), {"spec": spec})
    await until(done)
