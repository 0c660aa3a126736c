"""A dry-run create of TorchX-shaped Jobs with many tasks."""

import asyncio
import time
from statistics import median

from benchmarks.contenders import NONE, NOTHING, OURS, TITLES
from benchmarks.rig import Rig, ms, our_seconds, print_table
from benchmarks.rules import TOLERATION
from tests.builders import pods, torchx_job

SIZES, ROUNDS = (100, 1000, 1024), 7
_BARE, _PATCHED, _INSIDE = "no mutation", "sent already patched", "of which in our webhook"
_COLUMNS = (_BARE, _PATCHED, TITLES[NOTHING], TITLES[OURS], _INSIDE)


async def run(rig: Rig) -> None:
    times: dict[tuple[int, str], list[float]] = {}
    for size in SIZES:
        job = torchx_job(size)
        admitted = await rig.create(OURS, job, dryRun="All")
        assert all(pod["tolerations"] == [TOLERATION] for pod in pods(admitted).values())
        patched = job | {"spec": admitted["spec"]}
        requests = ((NONE, job), (NONE, patched), (NOTHING, job), (OURS, job))
        for _ in range(ROUNDS):
            before = our_seconds(rig)
            measured = [await rig.timed(*request) for request in requests]
            for column, value in zip(_COLUMNS, (*measured, our_seconds(rig) - before), strict=True):
                times.setdefault((size, column), []).append(value)
    middle = {key: median(values) for key, values in times.items()}
    rows = ((f"{size:,}", *(ms(middle[size, column]) for column in _COLUMNS)) for size in SIZES)
    print_table(("Tasks", *_COLUMNS), *rows)
    print(f"Slowest health check during these Jobs: {ms(await _slowest_health_check(rig))}\n")
    growth = (middle[1000, _INSIDE] / 1000) / (middle[100, _INSIDE] / 100)
    rig.judge("Our time per task at 1,000 tasks, over that at 100", growth, 1.25)
    ours = middle[1024, TITLES[OURS]]
    rig.judge(
        "1,024 tasks, over the same Job sent already patched", ours / middle[1024, _PATCHED], 1.5
    )
    rig.judge("1,024 tasks, over the smaller, unpatched Job", ours / middle[1024, _BARE], 1.5)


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
