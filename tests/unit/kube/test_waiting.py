import asyncio

import pytest

from podoverlay.kube.waiting import until_set


@pytest.mark.parametrize("turns", range(3))
def test_a_cancellation_is_not_lost_as_the_event_is_set(turns):
    async def race():
        event = asyncio.Event()
        waiting = asyncio.create_task(until_set(event, 60))
        for _ in range(3):
            await asyncio.sleep(0)
        event.set()
        for _ in range(turns):
            await asyncio.sleep(0)
        is_cancelled = waiting.cancel()
        await asyncio.wait([waiting])
        return is_cancelled == waiting.cancelled()

    assert asyncio.run(race())
