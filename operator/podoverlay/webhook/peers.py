"""Tells the other replicas that an overlay, a workload or a namespace's labels are about to change,
and asks them which certificate they serve.

A notice carries no overlay. It only makes a replica ask the API server until its watch catches up.
"""

import asyncio
import contextlib
import errno
import socket
from collections.abc import Sequence
from itertools import starmap

import aiohttp
import orjson
from yarl import URL

from podoverlay.errors import UserError
from podoverlay.kube.cluster_view import NamespaceNotice, Notice, OverlayNotice, WorkloadNotice

NOTICE_PATH, CERTIFICATE_PATH = "/notice", "/certificate"
_PATIENCE_SECONDS = 0.5


class Peers:
    """The other replicas, by names that may stand for many addresses."""

    def __init__(
        self, session: aiohttp.ClientSession, addresses: Sequence[tuple[str, int]]
    ) -> None:
        self._session, self._addresses = session, addresses

    async def tell(self, notice: Notice) -> None:
        """A peer that is out of reach still has its watch, so no failure is worth a refusal."""
        await self._ask_all("POST", NOTICE_PATH, orjson.dumps(list(notice)))

    async def all_serve(self, certificate: bytes) -> bool:
        """Returns whether every replica serves this certificate. One that does not answer may serve
        another, but one that is not listening serves none."""
        return all(
            (isinstance(it, bytes) and it in (certificate, b""))
            or (isinstance(it, OSError) and it.errno == errno.ECONNREFUSED)
            for it in await self._ask_all("GET", CERTIFICATE_PATH)
        )

    async def _ask_all(self, method: str, path: str, body: bytes | None = None) -> list[object]:
        """Returns each answer, or the error in its place."""
        deadline = asyncio.get_running_loop().time() + _PATIENCE_SECONDS

        async def ask(host: str, port: int) -> bytes:
            url = URL.build(scheme="http", host=host, port=port, path=path)
            async with (
                asyncio.timeout_at(deadline),
                self._session.request(method, url, data=body) as response,
            ):
                return await response.read()

        async def ask_all_at(name: str, port: int) -> Sequence[object]:
            try:
                async with asyncio.timeout_at(deadline):
                    loop = asyncio.get_running_loop()
                    found = await loop.getaddrinfo(name, port, type=socket.SOCK_STREAM)
            except OSError as error:
                return [error]
            each = (ask(host, port) for host in {str(at[4][0]) for at in found})
            return await asyncio.gather(*each, return_exceptions=True)

        answers = await asyncio.gather(*starmap(ask_all_at, self._addresses))
        return [answer for some in answers for answer in some]


def parse_notice(body: bytes) -> Notice | None:
    with contextlib.suppress(ValueError):
        match orjson.loads(body):
            case [str(namespace), str(overlay), str(uid), int(generation)]:
                return OverlayNotice(namespace, overlay, uid, generation)
            case [str(namespace), str(uid), int(version)] if namespace:
                return NamespaceNotice(namespace, uid, version)
            case [str(uid), int(version)]:
                return WorkloadNotice(uid, version)
    return None


def parse_peers(text: str) -> list[tuple[str, int]]:
    addresses = []
    for address in filter(None, map(str.strip, text.split(","))):
        host, _, port = address.rpartition(":")
        if not host or not port.isdecimal():
            raise UserError(f"--peers: expected HOST:PORT, got {address}")
        addresses.append((host.strip("[]"), int(port)))
    return addresses
