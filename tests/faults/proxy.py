"""A TCP proxy on loopback. It stands in for a Service, or for a network that can be cut."""

import asyncio
import contextlib
import itertools
import threading

from podoverlay.sandbox.process import free_port


class Proxy:
    def __init__(self, port=0, backends=()):
        self.port, self.backends = port or free_port(), list(backends)
        self._turn, self._writers = itertools.count(), set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._server = self._run(asyncio.start_server(self._serve, "127.0.0.1", self.port))
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._server.close)
        self.cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def cut(self):
        """Ends every connection, and takes no new ones until there are backends again."""

        async def end():
            self.backends = []
            for writer in self._writers:
                writer.transport.abort()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

        self._run(end())

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(20)

    async def _serve(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            if backends := self.backends:
                port = backends[next(self._turn) % len(backends)]
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
                self._writers |= {writer, far_writer}
                if not self.backends:
                    writer.close()
                await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))
                self._writers -= {writer, far_writer}


class Tunnel(Proxy):
    """An HTTP proxy that takes every CONNECT to its backends, whichever host was asked for."""

    async def _serve(self, reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await super()._serve(reader, writer)


async def _pump(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
