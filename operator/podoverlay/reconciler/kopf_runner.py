"""Runs Kopf for the handlers of one resource.

Each resource has a Kopf of its own, because a fault in one watch, such as a 403, stops all of a
Kopf's. It runs in a thread, because it cancels every task of its loop when it stops, and the
webhook must outlive that.
"""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast

import aiohttp
import kopf

from podoverlay.errors import UserError
from podoverlay.kube.client import ask_for_metadata_only
from podoverlay.kube.credentials import Credentials
from podoverlay.kube.login import Login
from podoverlay.names import GROUP, INSTALL_NAME
from podoverlay.resource import Resource

logger = logging.getLogger(__name__)

_RESTART_SECONDS = 0.5
# Once its session has closed, aiohttp ends some requests with a bare RuntimeError.
_CUT_OFF = ("Connection closed.", "Session is closed")


class KopfRunner:
    """Starts Kopf with a new registry of handlers, and again whenever the cluster stops it."""

    def __init__(
        self,
        resource: Resource,
        handlers: Callable[[], kopf.OperatorRegistry],
        login: Callable[[], Credentials],
        watch_seconds: int,
        metadata_only: bool = False,
    ) -> None:
        self._resource, self._handlers, self._login = resource, handlers, login
        self._watch_seconds, self._metadata_only = watch_seconds, metadata_only
        self._stop_kopf: Callable[[], object] = lambda: None

    def restart(self) -> None:
        with contextlib.suppress(RuntimeError):  # it has just ended by itself
            self._stop_kopf()

    async def run(self, until_served: Callable[[], Awaitable[None]] | None = None) -> None:
        """Outlasts any trouble with the cluster. It raises a fault that no restart would mend."""
        loop, complaint = asyncio.get_running_loop(), ""
        while True:
            if until_served:
                await until_served()
            ended: asyncio.Queue[BaseException | None] = asyncio.Queue()
            kopf_loop = asyncio.new_event_loop()
            kopf_loop.set_exception_handler(_log_unless_from_the_cluster)
            stop: asyncio.Future[None] = kopf_loop.create_future()
            self._stop_kopf = partial(kopf_loop.call_soon_threadsafe, _settle, stop)
            arguments = (kopf_loop, stop, loop, ended)
            threading.Thread(target=self._run_kopf, args=arguments, daemon=True).start()
            try:
                error = await ended.get()
            finally:
                self.restart()
            if isinstance(error, Exception) and not _comes_from_the_cluster(error):
                raise error
            if complaint != (complaint := type(error).__name__) and error:
                logger.warning(
                    "the watch on %s ended (%s); restarting", self._resource.plural, complaint
                )
            await asyncio.sleep(_RESTART_SECONDS)

    def _run_kopf(
        self,
        own_loop: asyncio.AbstractEventLoop,
        stop: "asyncio.Future[None]",
        main_loop: asyncio.AbstractEventLoop,
        ended: "asyncio.Queue[BaseException | None]",
    ) -> None:
        fault = None
        try:
            # A Runner also finishes the generators that Kopf leaves open, before the loop closes.
            with asyncio.Runner(loop_factory=lambda: own_loop) as runner:
                runner.run(self._operate(main_loop, stop))
        except BaseException as error:
            fault = error
        with contextlib.suppress(RuntimeError):  # the process is ending
            main_loop.call_soon_threadsafe(ended.put_nowait, fault)

    async def _operate(
        self, main_loop: asyncio.AbstractEventLoop, stop: "asyncio.Future[None]"
    ) -> None:
        registry, login = self._handlers(), Login(self._login)
        narrowing = [partial(ask_for_metadata_only, self._resource)] if self._metadata_only else []
        session = login.session(*narrowing)

        @kopf.on.login(registry=registry, errors=kopf.ErrorsMode.PERMANENT)
        async def connect(**_: Any) -> kopf.AiohttpSession:
            return kopf.AiohttpSession(server=login.credentials.server, aiohttp_session=session)

        def deliver(method: Callable[..., None], *arguments: object) -> None:
            if not stop.done():
                main_loop.call_soon_threadsafe(method, *arguments)

        async with session:
            await kopf.operator(
                registry=registry,
                memo=kopf.Memo(deliver=deliver),
                settings=self._settings(),
                # Kopf would ask for the user's name, and the image's user has none.
                identity=cast(Any, INSTALL_NAME),
                clusterwide=True,
                standalone=True,
                stop_flag=stop,
            )

    def _settings(self) -> kopf.OperatorSettings:
        settings = kopf.OperatorSettings()
        # With the default name it would strip the finalizers of other Kopf operators.
        settings.persistence.finalizer = f"{GROUP}/never-set"
        settings.persistence.diffbase_storage = _NoDiffs()
        settings.posting.enabled = False
        # It would read every CRD in the cluster, whole. We restart it when its own changes.
        settings.scanning.disabled = True
        settings.process.ultimate_exiting_timeout = None
        settings.watching.chunk_size = 50
        settings.watching.server_timeout = self._watch_seconds
        settings.watching.client_timeout = self._watch_seconds + 5
        # An idle worker holds its object's whole body.
        settings.queueing.idle_timeout = 0.01
        settings.networking.error_backoffs = [0.5, 1, 1, 2, 2, 2]
        settings.networking.request_timeout = 60
        return settings


class _NoDiffs(kopf.MultiDiffBaseStorage):
    """Kopf copies each object three times to find what changed, which `on.event` has no use for."""

    def __init__(self) -> None:
        super().__init__([])

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


def _settle(stop: "asyncio.Future[None]") -> None:
    if not stop.done():
        stop.set_result(None)


def _log_unless_from_the_cluster(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Stopped during discovery, Kopf leaves requests behind that fail as the session closes."""
    error = context.get("exception")
    is_cut_off = isinstance(error, RuntimeError) and str(error) in _CUT_OFF
    if not (is_cut_off or (error and _comes_from_the_cluster(error))):
        loop.default_exception_handler(context)


def _comes_from_the_cluster(error: BaseException) -> bool:
    """Returns whether the cluster caused an error. Kopf exports no type for the API server's
    answers, so its errors are known by module."""
    ours = isinstance(error, UserError | aiohttp.ClientError | ConnectionError | TimeoutError)
    if ours or type(error).__module__.startswith("kopf."):
        return True
    return error.__cause__ is not None and _comes_from_the_cluster(error.__cause__)
