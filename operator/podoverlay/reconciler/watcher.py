"""Kopf watches the objects of one kind of workload.

Each kind has a Kopf of its own, because a fault in one watch, such as a 403, stops all of a Kopf's.
It runs in a thread, because it cancels every task of its loop when it stops, and the webhook must
outlive that. Only `on.event` is used, which writes nothing.
"""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import aiohttp
import kopf

from podoverlay.errors import UserError
from podoverlay.kinds.workload import Workload
from podoverlay.kube.credentials import Credentials
from podoverlay.kube.login import Login
from podoverlay.names import GROUP, INSTALL_NAME
from podoverlay.reconciler.snapshot import Snapshot, take_snapshot

logger = logging.getLogger(__name__)

# Called in the caller's loop, with ADDED, MODIFIED, DELETED, or None for an object from a list.
Observer = Callable[[Snapshot, str | None], None]

_RESTART_SECONDS = 0.5


class Watcher:
    def __init__(
        self,
        adapter: type[Workload],
        login: Callable[[], Credentials],
        observe: Observer,
        watch_seconds: int,
    ) -> None:
        self._adapter, self._login = adapter, login
        self._observe, self._watch_seconds = observe, watch_seconds
        self._stop_kopf: Callable[[], object] = lambda: None

    def restart(self) -> None:
        with contextlib.suppress(RuntimeError):  # it has just ended by itself
            self._stop_kopf()

    async def run(self) -> None:
        """Outlasts any trouble with the cluster. It raises a fault that no restart would mend."""
        loop, complaint = asyncio.get_running_loop(), ""
        while True:
            ended: asyncio.Queue[BaseException | None] = asyncio.Queue()
            kopf_loop = asyncio.new_event_loop()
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
                    "the watch on %s ended (%s); restarting", self._adapter.kind, complaint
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
        adapter, registry, login = self._adapter, kopf.OperatorRegistry(), Login(self._login)
        session = login.session()

        @kopf.on.login(registry=registry, errors=kopf.ErrorsMode.PERMANENT)
        async def connect(**_: Any) -> kopf.AiohttpSession:
            return kopf.AiohttpSession(server=login.credentials.server, aiohttp_session=session)

        @kopf.on.event(adapter.group, adapter.version, adapter.plural, registry=registry)
        async def observe(event: Any, **_: Any) -> None:
            if not stop.done():
                snapshot = take_snapshot(adapter(event["object"]))
                main_loop.call_soon_threadsafe(self._observe, snapshot, event["type"])

        async with session:
            await kopf.operator(
                registry=registry,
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


def _settle(stop: "asyncio.Future[None]") -> None:
    if not stop.done():
        stop.set_result(None)


def _comes_from_the_cluster(error: BaseException) -> bool:
    """Kopf exports no type for the API server's answers, so its errors are known by module."""
    ours = isinstance(error, UserError | aiohttp.ClientError | ConnectionError | TimeoutError)
    if ours or type(error).__module__.startswith("kopf."):
        return True
    return error.__cause__ is not None and _comes_from_the_cluster(error.__cause__)
