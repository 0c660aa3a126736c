"""The TLS port."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator
from functools import partial
from http import HTTPStatus

from aiohttp import web

from podoverlay.limits import MIB, REQUEST_BYTES
from podoverlay.webhook.callers import CallerGate
from podoverlay.webhook.handler import AdmissionHandler

_TOO_LARGE = f"the request is larger than {REQUEST_BYTES // MIB} MiB\n".encode()
_JSON, _TEXT = ({"Content-Type": form} for form in ("application/json", "text/plain"))
_LAST_REQUESTS_SECONDS = 10


class AdmissionServer:
    """Reads each request whole, and sends what the handler makes of it."""

    def __init__(self, handler: AdmissionHandler, gate: CallerGate) -> None:
        self._handler, self._gate = handler, gate
        # Once set, each answer closes its connection, which moves callers to another replica.
        self.draining = False

    @contextlib.asynccontextmanager
    async def listening(
        self, host: str | None, port: int, tls: ssl.SSLContext
    ) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        server = web.Server(
            self._respond,
            request_factory=partial(web.BaseRequest, loop=loop, client_max_size=REQUEST_BYTES),
            handler_cancellation=True,
            access_log=None,
        )
        runner = web.ServerRunner(server, shutdown_timeout=_LAST_REQUESTS_SECONDS)
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls, backlog=1024).start()
            yield
        finally:
            await runner.cleanup()

    async def _respond(self, request: web.BaseRequest) -> web.Response:
        if (refusal := await self._gate.refusal(request, "webhook")) is not None:
            return refusal
        webhook = request.path.strip("/")
        if (body := await _read(request)) is None:
            self._handler.count_malformed(webhook)
            status, answer = HTTPStatus.REQUEST_ENTITY_TOO_LARGE, _TOO_LARGE
        else:
            status, answer = await self._handler.handle(webhook, body)
        headers = _JSON if status is HTTPStatus.OK else _TEXT
        response = web.Response(status=status.value, body=answer, headers=headers)
        if self.draining:
            response.force_close()
        return response


async def _read(request: web.BaseRequest) -> bytes | None:
    """Returns a request's body, or None if it is too large."""
    if (request.content_length or 0) > REQUEST_BYTES:
        return None
    try:
        return await request.read()
    except web.HTTPRequestEntityTooLarge:
        return None
