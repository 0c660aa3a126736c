"""The plain HTTP port: probes, metrics, and what replicas tell and ask each other."""

import contextlib
from collections.abc import AsyncIterator, Sequence

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.informer import Informer
from podoverlay.metrics import Metrics
from podoverlay.runtime.certificate_keeper import CertificateKeeper
from podoverlay.settings import SILENT_WATCHES
from podoverlay.webhook.callers import CallerGate
from podoverlay.webhook.peers import CERTIFICATE_PATH, NOTICE_PATH, parse_notice

_NOTICE_BYTES = 1024


class HealthHandler:
    """Says whether this replica is alive and ready."""

    def __init__(
        self,
        view: ClusterView,
        informers: Sequence[Informer],
        gate: CallerGate,
        certificates: CertificateKeeper,
        metrics: Metrics,
        watch_seconds: int,
    ) -> None:
        self._view, self._informers, self._metrics = view, informers, metrics
        self._gate, self._certificates = gate, certificates
        self._patience = SILENT_WATCHES * watch_seconds
        # Why it is not ready; empty while it is.
        self.unready = "starting"
        metrics.ready.set_function(lambda: not (self.unready or self._dead_watch()))

    @contextlib.asynccontextmanager
    async def listening(self, host: str | None, port: int) -> AsyncIterator[None]:
        runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port).start()
            yield
        finally:
            await runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        if request.path == "/metrics":
            body = generate_latest(self._metrics.registry)
            return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
        if request.path == "/healthz":
            return _verdict(self._dead_watch())
        if request.path == "/readyz":
            return _verdict(self.unready or self._dead_watch())
        if request.path == CERTIFICATE_PATH:
            return web.Response(body=self._certificates.served)
        if request.path == NOTICE_PATH and (request.content_length or 0) <= _NOTICE_BYTES:
            if (refusal := await self._gate.refusal(request, "http")) is not None:
                return refusal
            if notice := parse_notice(await request.read()):
                self._view.expect(notice)
            return web.Response(status=204 if notice else 400)
        return web.Response(status=404, text="try /healthz, /readyz or /metrics\n")

    def _dead_watch(self) -> str:
        """Returns a watch that a restart would mend, if any. A restart can't mend an API server
        that is down or busy, so that alone fails nothing."""
        for informer in self._informers:
            if informer.unexcused_seconds > self._patience:
                return f"the watch on {informer.resource.plural} is dead"
        return ""


def _verdict(trouble: str) -> web.Response:
    return web.Response(status=503 if trouble else 200, text=f"{trouble or 'ok'}\n")
