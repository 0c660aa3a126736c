"""Keeps one namespace's heavy work from stalling other namespaces, the probes or the Lease."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

from podoverlay.limits import CPU_SECONDS, MIB

Outcome = TypeVar("Outcome")
# Pure work, which calls its argument between small steps and lets any exception of that pass.
Job = Callable[[Callable[[], None]], Outcome]

# On the event loop, a job may take this long, and hold this much memory.
_INLINE_SECONDS, _INLINE_BYTES = 0.01, 2 * MIB
# The memory that one namespace's waiting jobs may hold.
_WAITING_BYTES = 96 * MIB


class OutOfTime(Exception):
    """A job took more CPU time than any may."""


class Busy(Exception):
    """Too much heavy work of one namespace is waiting."""


@dataclass(slots=True)
class _Lane:
    """One namespace's heavy jobs, running or waiting."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    jobs: int = 0
    held_bytes: int = 0


class _Deadline:
    """Stops a job once it has used this much CPU time."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def run(self, job: Job[Outcome]) -> Outcome:
        began, started = time.monotonic(), time.thread_time()

        def checkpoint() -> None:
            # Reading the CPU clock takes a system call, and it never runs ahead of the other.
            if time.monotonic() - began > self.seconds < time.thread_time() - started:
                raise OutOfTime

        return job(checkpoint)


class CpuSharing:
    """A job first runs on the event loop, as nearly all are done in a millisecond. One that is not
    starts again in a thread, and those of one namespace take turns there."""

    def __init__(self, threads: int) -> None:
        self._threads = ThreadPoolExecutor(threads)
        self._lanes: dict[str, _Lane] = {}

    async def run(self, namespace: str, held_bytes: int, job: Job[Outcome]) -> Outcome:
        """Returns the job's result. `held_bytes` is about the memory that its input takes. Raises
        OutOfTime or Busy."""
        done = self.run_if_quick(namespace, held_bytes, job)
        return done[0] if done else await self.run_in_turn(namespace, held_bytes, job)

    def run_if_quick(
        self, namespace: str, held_bytes: int, job: Job[Outcome]
    ) -> tuple[Outcome] | None:
        if held_bytes > _INLINE_BYTES:
            return None
        # A namespace that has heavy work under way is likely to send more of it.
        seconds = _INLINE_SECONDS / 4 if namespace in self._lanes else _INLINE_SECONDS
        try:
            return (_Deadline(seconds).run(job),)
        except OutOfTime:
            return None

    async def run_in_turn(self, namespace: str, held_bytes: int, job: Job[Outcome]) -> Outcome:
        lane, deadline = self._lanes.setdefault(namespace, _Lane()), _Deadline(CPU_SECONDS)
        if lane.jobs and lane.held_bytes + held_bytes > _WAITING_BYTES:
            raise Busy
        lane.jobs, lane.held_bytes = lane.jobs + 1, lane.held_bytes + held_bytes
        try:
            async with lane.turn:
                loop = asyncio.get_running_loop()
                return await loop.run_in_executor(self._threads, deadline.run, job)
        finally:
            # If the caller has gone, the thread stops at its next checkpoint.
            deadline.seconds = -1
            lane.jobs, lane.held_bytes = lane.jobs - 1, lane.held_bytes - held_bytes
            if not lane.jobs:
                del self._lanes[namespace]
