"""How soon status is true after many overlays were created at once, with the default settings."""

import time

from benchmarks import work
from benchmarks.contenders import TENANTS
from benchmarks.rig import Rig, at_once, print_table, until
from podoverlay.kube.resources import NAMESPACES, OVERLAYS
from podoverlay.tree import Json
from tests.support.builders import KINDS
from tests.support.clusters import metric

COUNT = 2000


async def run(rig: Rig) -> None:
    """Each namespace has one RayCluster, which all of its overlays move."""
    rig.restart(capped=True)
    namespaces = ({"metadata": {"name": it}} for it in TENANTS)
    await at_once(4, namespaces, lambda it: rig.client.create(NAMESPACES.path(), it))
    await at_once(4, TENANTS, lambda it: rig.create(it, work.ray_cluster(next(work.NUMBERS))))
    started = time.perf_counter()
    await at_once(4, range(COUNT), lambda it: rig.create(TENANTS[it % len(TENANTS)], _overlay(it)))
    created = time.perf_counter()

    async def all_have_moved() -> bool:
        is_idle = not metric(rig.replica, "podoverlay_queue_depth")
        return is_idle and metric(rig.replica, 'podoverlay_workloads{state="pending"}') == 0

    async def all_say_so() -> bool:
        async for page in rig.client.pages(OVERLAYS):
            ours = (it for it in page["items"] if it["metadata"]["namespace"] in TENANTS)
            if any(it.get("status", {}).get("applied") != 1 for it in ours):
                return False
        return True

    await until(all_have_moved)
    moved = time.perf_counter()
    await until(all_say_so, pause=1)
    true = time.perf_counter()
    times = {"The last is created": created, "The last move": moved, "Every status is true": true}
    rows = ((title, f"{it - started:.0f} s") for title, it in times.items())
    print_table((f"{COUNT:,} overlays in {len(TENANTS)} namespaces", "After"), *rows)
    rig.judge("Status after 2,000 new overlays, from the last move", true - moved, 10, "s")
    for name in TENANTS:
        for resource in (KINDS["RayCluster"].resource, OVERLAYS):
            await rig.client.delete(resource.path(name), {})
    rig.restart()


def _overlay(number: int) -> Json:
    overlay = work.overlay(f"overlay-{number}")
    variable = {"name": f"SETTING_{number}", "value": "on"}
    return overlay | {"spec": {"selector": {}, "mainContainer": {"env": [variable]}}}
