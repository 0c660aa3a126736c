"""Tells the other replicas that an overlay, or a namespace's labels, are about to change.

A notice carries no overlay. It only makes a replica ask the API server until its watch catches up.
"""

import asyncio
import contextlib
import socket
from collections.abc import Sequence

import aiohttp
import orjson
from yarl import URL

from podoverlay.errors import UserError
from podoverlay.kube.cluster_view import NamespaceNotice, Notice, OverlayNotice

NOTICE_PATH = "/notice"
_PATIENCE_SECONDS = 0.5


class Peers:
    """The other replicas, by names that may stand for many addresses."""

    def __init__(
        self, session: aiohttp.ClientSession, addresses: Sequence[tuple[str, int]]
    ) -> None:
        self._session, self._addresses = session, addresses

    async def tell(self, notice: Notice) -> None:
        """A peer that is out of reach still has its watch, so no failure is worth a refusal."""
        # A namespace goes as an overlay with no name, which replicas of any release can read.
        parts = (
            [notice[0], "", *notice[1:]] if isinstance(notice, NamespaceNotice) else list(notice)
        )
        body = orjson.dumps(parts)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                each = (self._tell_all_at(host, port, body) for host, port in self._addresses)
                await asyncio.gather(*each, return_exceptions=True)

    async def _tell_all_at(self, name: str, port: int, body: bytes) -> None:
        found = await asyncio.get_running_loop().getaddrinfo(name, port, type=socket.SOCK_STREAM)
        urls = {
            URL.build(scheme="http", host=str(at[4][0]), port=port, path=NOTICE_PATH)
            for at in found
        }
        await asyncio.gather(*(self._post(url, body) for url in urls), return_exceptions=True)

    async def _post(self, url: URL, body: bytes) -> None:
        async with self._session.post(url, data=body):
            pass


def parse_notice(body: bytes) -> Notice | None:
    with contextlib.suppress(ValueError):
        match orjson.loads(body):
            case [str(namespace), str(overlay), str(uid), int(generation)] if overlay:
                return OverlayNotice(namespace, overlay, uid, generation)
            case [str(namespace), "", str(uid), int(version)] if namespace:
                return NamespaceNotice(namespace, uid, version)
    return None


def parse_peers(text: str) -> list[tuple[str, int]]:
    addresses = []
    for address in filter(None, map(str.strip, text.split(","))):
        host, _, port = address.rpartition(":")
        if not host or not port.isdecimal():
            raise UserError(f"--peers: expected HOST:PORT, got {address}")
        addresses.append((host.strip("[]"), int(port)))
    return addresses
