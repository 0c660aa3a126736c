"""Runs a command's requests against the cluster of the current kubeconfig."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from podoverlay.kube.client import Client
from podoverlay.kube.credentials import load_credentials
from podoverlay.kube.errors import NotAllowed
from podoverlay.plan.sources import Sources

Answer = TypeVar("Answer")


def with_client(sources: Sources, work: Callable[[Client], Awaitable[Answer]]) -> Answer:
    async def run() -> Answer:
        async with Client(partial(load_credentials, sources.kubeconfig, sources.context)) as client:
            return await work(client)

    return asyncio.run(run())


def read_on_demand(sources: Sources, work: Callable[[Client], Awaitable[Answer]]) -> Answer | None:
    """Returns None if the caller lacks the right. This is for what few runs need. The engine may
    ask for it while an event loop runs, so it gets a thread and a client of its own."""
    with ThreadPoolExecutor(1) as thread, contextlib.suppress(NotAllowed):
        return thread.submit(with_client, sources, work).result()
    return None
