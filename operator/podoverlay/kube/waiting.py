"""The pause between two rounds of a loop."""

import asyncio
import contextlib


async def until_set(event: asyncio.Event, seconds: float) -> None:
    """Waits at most so long. In Python 3.11, `asyncio.wait_for` would swallow a cancellation that
    comes as the event is set, and the loop would then keep the process from ending."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
