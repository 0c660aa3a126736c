"""What the benchmarks share: the cluster, a stopwatch, and the table of results."""

import asyncio
import contextlib
import re
import statistics
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from benchmarks import work
from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError, Conflict
from podoverlay.kube.resources import OVERLAYS, SERVICE_ACCOUNTS
from podoverlay.sandbox.installation import Installation, Replica
from podoverlay.tree import Json
from tests.support.builders import as_workload
from tests.support.clusters import metric

Item = TypeVar("Item")


@dataclass
class Rig:
    """A cluster with one replica, and the verdicts so far."""

    installation: Installation
    client: Client
    replica: Replica
    verdicts: list[tuple[str, str, str, str]] = field(default_factory=list)

    async def create(self, namespace: str, obj: Json, **params: str) -> Json:
        workload = as_workload(obj)
        resource = workload.kind.resource if workload else OVERLAYS
        return await self.client.create(resource.path(namespace), obj, **params)

    async def timed(self, namespace: str, obj: Json) -> float:
        """Seconds for a dry-run create."""
        started = time.perf_counter()
        await self.create(namespace, obj, dryRun="All")
        return time.perf_counter() - started

    async def settled(self, namespace: str, name: str, applied: int) -> None:
        async def check() -> bool:
            overlay = await self.client.get(OVERLAYS.path(namespace, name))
            status, generation = overlay["status"], overlay["metadata"]["generation"]
            return (status["observedGeneration"], status.get("applied")) == (generation, applied)

        await until(check)

    def restart(self, capped: bool = False) -> None:
        self.replica.child.terminate()
        self.replica.child.wait()
        self.replica = start_replica(self.installation, capped)

    async def restart_as_leader(self, namespace: str) -> None:
        self.restart()
        await self.until_it_leads(namespace)

    async def until_it_leads(self, namespace: str) -> None:
        """Waits until the replica has listed every kind and assessed every workload, since only
        then does it write an overlay's status."""
        await self.create(namespace, work.overlay("marker", {"names": ["none"]}))
        await self.settled(namespace, "marker", applied=0)
        await self.client.delete(OVERLAYS.path(namespace, "marker"), {})

    def judge(
        self, what: str, value: float, limit: float, unit: str = "×", least: bool = False
    ) -> None:
        met = value >= limit if least else value <= limit
        shown = f"{value:.2f}×" if unit == "×" else f"{value:.0f} {unit}"
        target = f"{'≥' if least else '≤'} {limit:g}{'' if unit == '×' else ' '}{unit}"
        self.verdicts.append((what, shown, target, "met" if met else "MISSED"))

    def judge_beside_cold(self, what: str, ratios: Iterable[float], limit: float) -> None:
        """The second ratio is for templates that are like no earlier one."""
        value, cold = ratios
        self.judge(what, value, limit)
        what, shown, target, verdict = self.verdicts.pop()
        self.verdicts.append((what, f"{shown} (cold: {cold:.2f}×)", target, verdict))


def start_replica(installation: Installation, capped: bool = False) -> Replica:
    """`capped` keeps the default limit on the rate of writes."""
    replica = installation.start_replica("--drain-seconds=0", *["--request-rate=0"] * (not capped))
    replica.wait_ready()
    installation.wait_until_called()
    return replica


async def add_default_account(rig: Rig, namespace: str) -> None:
    """No controller manager runs here to make it, and pods need it."""
    with contextlib.suppress(Conflict):
        await rig.client.create(SERVICE_ACCOUNTS.path(namespace), {"metadata": {"name": "default"}})


async def until(
    check: Callable[[], Awaitable[Any]], seconds: float = 600, pause: float = 0.1
) -> None:
    deadline, failure = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if await check():
                return
        except ApiError as error:
            failure = error
        await asyncio.sleep(pause)
    raise TimeoutError(failure)


async def at_once(
    clients: int, items: Iterable[Item], work: Callable[[Item], Awaitable[Any]]
) -> float:
    """Seconds for this many clients to get through the items."""
    shared, started = iter(items), time.perf_counter()

    async def client() -> None:
        for item in shared:
            await work(item)

    await asyncio.gather(*(client() for _ in range(clients)))
    return time.perf_counter() - started


def mebibytes(rig: Rig, measure: str) -> float:
    status = Path(f"/proc/{rig.replica.child.pid}/status").read_text()
    return int(re.findall(rf"{measure}:\s+(\d+)", status)[0]) / 1024


def our_seconds(rig: Rig) -> float:
    """All the time that the webhook has spent on workloads, by its own metric."""
    return metric(rig.replica, 'podoverlay_admission_duration_seconds_sum{webhook="mutate"}')


def p99(values: Sequence[float]) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[98]


def ms(seconds: float) -> str:
    return f"{1000 * seconds:.1f} ms"


def print_table(*rows: Sequence[str]) -> None:
    lines = [" | ".join(row) for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])]
    print("".join(f"| {line} |\n" for line in lines), flush=True)
