import asyncio

from podoverlay.reconciler import queues
from podoverlay.reconciler.queues import RateCap, WorkQueue


def test_keys_coalesce_and_one_at_work_comes_again():
    async def scenario():
        work = WorkQueue()
        for key in "aba":
            work.add(key)
        first = await work.take()
        work.add(first)
        second = await work.take()
        work.done(first)
        return first, second, await work.take(), len(work)

    assert asyncio.run(scenario()) == ("a", "b", "a", 2)


def test_a_failed_key_waits_longer_each_time(monkeypatch):
    async def scenario():
        work, delays, loop = WorkQueue(), [], asyncio.get_running_loop()
        call_later = loop.call_later
        monkeypatch.setattr(
            loop, "call_later", lambda delay, *call: delays.append(delay) or call_later(0, *call)
        )
        work.add("a")
        for _ in range(15):
            work.retry(await work.take())
        return delays

    delays = asyncio.run(scenario())
    assert delays[:8] == sorted(delays[:8])
    assert 30 <= delays[-1] <= 60


def test_the_cap_spaces_requests_after_a_burst(monkeypatch):
    waits = []

    async def note(seconds):
        waits.append(round(seconds, 3))

    async def scenario():
        cap = RateCap(4)
        monkeypatch.setattr(queues, "time", type("Clock", (), {"monotonic": lambda: 100.0}))
        monkeypatch.setattr(asyncio, "sleep", note)
        for _ in range(8):
            await cap.wait()

    asyncio.run(scenario())
    assert waits == [0.25, 0.5, 0.75]
