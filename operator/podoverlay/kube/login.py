"""What client-go does around every request. Our client and Kopf's both go through this."""

import asyncio
import time
from collections.abc import Callable

import aiohttp

from podoverlay.errors import UserError
from podoverlay.kube.credentials import Credentials
from podoverlay.kube.errors import Unreachable
from podoverlay.version import __version__

_RETRIES = 10
# How often the library is asked for the token. It decides when to renew it.
_TOKEN_SECONDS = 1


class Login:
    """It serves one event loop."""

    def __init__(self, load: Callable[[], Credentials]) -> None:
        self._load = load
        self._turn = asyncio.Lock()
        self._log_in()
        # Until when the API server has told us to wait, on the monotonic clock.
        self.throttled_until = 0.0

    def session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self.ssl),
            headers={"User-Agent": f"podoverlay/{__version__}"},
            proxy=self.credentials.proxy,
            middlewares=[
                *middlewares,
                self._obey_retry_after,
                self._log_in_again_if_refused,
                self._sign,
            ],
        )

    async def _obey_retry_after(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        retries = _RETRIES
        while True:
            response = await send(request)
            seconds = response.headers.get("Retry-After", "")
            if response.status == 429:
                until = time.monotonic() + (int(seconds) if seconds.isdecimal() else 0)
                self.throttled_until = max(self.throttled_until, until)
            busy = response.status == 429 or response.status >= 500
            if not (busy and seconds.isdecimal() and retries):
                return response
            retries -= 1
            response.release()
            await asyncio.sleep(int(seconds))

    async def _log_in_again_if_refused(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        used = self.credentials
        response = await send(request)
        if response.status != 401:
            return response
        response.release()
        await self._renew(self._log_in, needed=lambda: self.credentials is used)
        return await send(request)

    async def _sign(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        await self._renew(self._read_token, needed=lambda: time.monotonic() > self._token_due)
        for name, _ in self._headers:
            request.headers.popall(name, None)
        request.headers.extend(self._headers)
        request.server_hostname = self.credentials.server_name
        return await send(request)

    async def _renew(self, renew: Callable[[], None], needed: Callable[[], bool]) -> None:
        async with self._turn:
            try:
                if needed():
                    await asyncio.to_thread(renew)
            except UserError as error:
                raise Unreachable(str(error)) from error

    def _log_in(self) -> None:
        credentials = self._load()
        self.ssl, self.credentials = credentials.ssl_context(), credentials
        self._read_token()

    def _read_token(self) -> None:
        token = self.credentials.authorization()
        signature = [("Authorization", token)] if token else []
        self._headers = [*signature, *self.credentials.impersonation]
        self._token_due = time.monotonic() + _TOKEN_SECONDS
