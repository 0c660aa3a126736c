"""What the requests that Kopf abandons leave in the log."""

import asyncio

import aiohttp
import pytest

from podoverlay.reconciler.kopf_runner import _log_unless_from_the_cluster


async def ask_a_closed_session():
    async with aiohttp.ClientSession() as session:
        pass
    await session.get("http://127.0.0.1")


async def read_a_body_that_is_cut_off():
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{")
        await reader.read()
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1") as server:
        async with aiohttp.ClientSession() as session:
            response = await session.get(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        await response.read()


async def fail_otherwise():
    raise RuntimeError("a fault")


@pytest.mark.parametrize(
    ("work", "is_logged"),
    [(ask_a_closed_session, False), (read_a_body_that_is_cut_off, False), (fail_otherwise, True)],
)
def test_only_those_that_their_session_cut_off_are_left_out(caplog, work, is_logged):
    async def scene():
        with pytest.raises(RuntimeError) as failure:
            await work()
        _log_unless_from_the_cluster(asyncio.get_running_loop(), {"exception": failure.value})

    asyncio.run(scene())
    assert ("Unhandled exception in event loop" in caplog.text) == is_logged
