"""The TLS port: hands each admission request to its webhook, and answers for it when it fails."""

import asyncio
import contextlib
import logging
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from http import HTTPStatus

from aiohttp import web

from podoverlay.cpu_sharing import Busy, OutOfTime
from podoverlay.kinds.registry import KindRegistry
from podoverlay.kube.errors import ApiError, safe_to_log
from podoverlay.limits import CPU_SECONDS, MIB, REQUEST_BYTES
from podoverlay.metrics import Metrics
from podoverlay.webhook.callers import CallerGate
from podoverlay.webhook.review import Answer, BadReview, Review, encode_answer, parse_review

logger = logging.getLogger(__name__)

Webhook = Callable[[Review], Awaitable[Answer]]

_OUT_OF_TIME = (
    f"this takes more than the limit of {CPU_SECONDS} s of CPU time; "
    "use fewer or smaller overlays, or fewer roles"
)
# The API server calls this path where it may go on without us.
_COUNTED_AS = {"apply": "mutate"}
_BUSY = "too many large requests from this namespace are waiting; try again"


class AdmissionHandler:
    """From a request's body to its answer's, with the metrics of both."""

    def __init__(
        self, webhooks: Mapping[str, Webhook], kinds: KindRegistry, metrics: Metrics
    ) -> None:
        self._webhooks, self._kinds, self._metrics = webhooks, kinds, metrics

    async def handle(self, name: str, body: bytes) -> tuple[HTTPStatus, bytes]:
        """Returns a status and a body, which is JSON if the status is OK, and otherwise text."""
        started = time.perf_counter()
        if name not in self._webhooks:
            return HTTPStatus.NOT_FOUND, b"POST an AdmissionReview to /mutate or /validate\n"
        try:
            review = parse_review(body)
        except BadReview as error:
            self.count_malformed(name)
            return error.status, f"{error}\n".encode()
        answer = await self._answer(name, review)
        encoded = encode_answer(review, answer)
        observation = _COUNTED_AS.get(name, name), answer.result, time.perf_counter() - started
        # Once the answer is on its way.
        asyncio.get_running_loop().call_soon(self._metrics.observe_admission, *observation)
        return HTTPStatus.OK, encoded

    def count_malformed(self, name: str) -> None:
        if name in self._webhooks:
            self._metrics.observe_admission(_COUNTED_AS.get(name, name), "malformed", 0)

    async def _answer(self, name: str, review: Review) -> Answer:
        result, code = "failed", HTTPStatus.SERVICE_UNAVAILABLE
        try:
            return await self._webhooks[name](review)
        except OutOfTime:
            result, code, cause = "refused", HTTPStatus.BAD_REQUEST, _OUT_OF_TIME
        except Busy:
            result, code, cause = "refused", HTTPStatus.TOO_MANY_REQUESTS, _BUSY
        except ApiError as error:
            cause = f"could not ask the API server: {safe_to_log(error)}"
            logger.warning(
                "admission failed", extra={"namespace": review.namespace, "cause": cause}
            )
        except Exception as error:  # a bug of ours fails this request, and changes nothing
            cause = f"internal error ({type(error).__name__}); the operator's log has the place"
            logger.exception("admission failed", extra={"namespace": review.namespace})
        workload = self._kinds.workload(review.obj)
        fails_open = workload and workload.hooks.fails_open(workload)
        if review.operation == "DELETE" or name in ("notice", "apply") or fails_open:
            return Answer("failed", warnings=[f"no overlay is applied: {cause}"])
        return Answer(result, refusal=cause, code=code)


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
