"""A dry-run create of TorchX-shaped Jobs with many tasks."""

import asyncio
import json
import random
import time
from statistics import median

from benchmarks.contenders import BARE, INLINE, NONE, NOTHING, OURS, TITLES
from benchmarks.rig import Rig, ms, our_seconds, print_table
from benchmarks.work import NUMBERS, overlay
from podoverlay.kube.resources import NAMESPACES
from podoverlay.tree import Json
from tests.support.builders import INLINE_PATCHES, PATCH, RECORD, annotate, torchx_job

SIZES, ROUNDS = (100, 1024), 41
_PATCHED, _INSIDE = "sent already patched", "of which in our webhook"


async def run(rig: Rig) -> None:
    small, large = [await _medians(rig, size) for size in SIZES]
    rows = (
        (it, ms(small[it]), ms(large[it]), f"{large[it] / large[_PATCHED]:.2f}×") for it in large
    )
    print_table(("A Job", *(f"{size:,} tasks" for size in SIZES), "Over already patched"), *rows)
    print(f"Slowest health check during these Jobs: {ms(await _slowest_health_check(rig))}\n")
    growth = (large[_INSIDE] / SIZES[1]) / (small[_INSIDE] / SIZES[0])
    rig.judge("Our time per task at 1,024 tasks, over that at 100", growth, 1.25)
    ratio = large[TITLES[OURS]] / large[_PATCHED]
    rig.judge("1,024 tasks, over the same Job already patched", ratio, 1.35)
    await _inline(rig)


async def _inline(rig: Rig) -> None:
    """The same patch on each task, beside one overlay. The other Job has that text under another
    key, so that both are as large."""
    [role] = overlay("main")["spec"]["roles"]
    text = json.dumps({key: it for key, it in role.items() if key != "names"})
    await rig.client.patch(NAMESPACES.path(name=INLINE), {"metadata": {"labels": INLINE_PATCHES}})
    keys = {OURS: "example.com/the-patch", INLINE: PATCH}
    times, records = {name: list[float]() for name in keys}, {}
    for _ in range(ROUNDS):
        for namespace, key in keys.items():
            job = _new_job(SIZES[-1])
            for task in job["spec"]["tasks"]:
                annotate(task["template"], key, text)
            before = our_seconds(rig)
            stored = await rig.create(namespace, job, dryRun="All")
            times[namespace].append(our_seconds(rig) - before)
            records[namespace] = len(stored["metadata"]["annotations"][RECORD])
    titles = {OURS: "one overlay", INLINE: "an inline patch on each task"}
    rows = ((titles[it], ms(median(times[it])), f"{records[it]:,} bytes") for it in keys)
    print_table(("1,024 tasks with", "In our webhook", "The record"), *rows)
    ratio = median(times[INLINE]) / median(times[OURS])
    rig.judge("An inline patch on each of 1,024 tasks, over one overlay", ratio, 1.25)


async def _medians(rig: Rig, size: int) -> dict[str, float]:
    titles = (TITLES[NONE], _PATCHED, TITLES[NOTHING], TITLES[BARE], TITLES[OURS], _INSIDE)
    shuffle, times = random.Random(0).sample, {title: list[float]() for title in titles}
    for _ in range(ROUNDS):
        job = _new_job(size)
        patched = job | {"spec": (await rig.create(BARE, job, dryRun="All"))["spec"]}
        requests = [(TITLES[it], it, job) for it in (NONE, NOTHING, BARE, OURS)]
        requests.append((_PATCHED, NONE, patched))
        before = our_seconds(rig)
        for title, namespace, obj in shuffle(requests, len(requests)):
            times[title].append(await rig.timed(namespace, obj))
        times[_INSIDE].append(our_seconds(rig) - before)
    assert (await rig.create(OURS, job, dryRun="All"))["spec"] == patched["spec"]
    return {title: median(values) for title, values in times.items()}


def _new_job(size: int) -> Json:
    """Its name is in a label of each template."""
    return torchx_job(size, f"job-{next(NUMBERS)}")


async def _slowest_health_check(rig: Rig) -> float:
    slowest, job = 0.0, torchx_job(SIZES[-1])
    for _ in range(5):
        creating = asyncio.create_task(rig.timed(OURS, job))
        while not creating.done():
            started = time.perf_counter()
            assert await asyncio.to_thread(rig.replica.fetch, "/healthz")
            slowest = max(slowest, time.perf_counter() - started)
        await creating
    return slowest
