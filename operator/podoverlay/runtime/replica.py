"""One replica of the operator. Everything is wired here."""

import asyncio
import contextlib
import gc
import logging
import secrets
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable
from functools import partial

import aiohttp
import uvloop

from podoverlay.cpu_sharing import CpuSharing
from podoverlay.errors import UserError, suggest
from podoverlay.kinds.registry import builtin_kinds
from podoverlay.kube.admission_rules import RULE_RESOURCES, AdmissionRules
from podoverlay.kube.client import Client
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.credentials import Credentials, load_credentials
from podoverlay.kube.dry_runs import PodDryRunner
from podoverlay.kube.errors import ApiError, safe_to_log
from podoverlay.kube.informer import Informer
from podoverlay.kube.kind_store import KindStore
from podoverlay.kube.lease import Lease
from podoverlay.kube.overlay_store import OverlayStore
from podoverlay.kube.resources import CLUSTER_OVERLAYS, CRDS, NAMESPACES, OVERLAYS, WORKLOAD_KINDS
from podoverlay.kube.schemas import fetch_schema
from podoverlay.metrics import Metrics
from podoverlay.names import INSTALL_NAME, operator_account
from podoverlay.reconciler.reconciler import Reconciler
from podoverlay.reconciler.status import stall
from podoverlay.runtime.certificate_keeper import CertificateKeeper
from podoverlay.runtime.health import HealthHandler
from podoverlay.runtime.logs import LEVELS, configure_logs
from podoverlay.schema.node import PodSchema, bundled_schema
from podoverlay.settings import Settings
from podoverlay.version import __version__
from podoverlay.webhook.callers import CallerGate
from podoverlay.webhook.handler import AdmissionHandler, Webhook
from podoverlay.webhook.mutation import Mutator, mark_as_standalone
from podoverlay.webhook.peers import Peers, parse_peers
from podoverlay.webhook.server import AdmissionServer
from podoverlay.webhook.validation import Validator

logger = logging.getLogger(__name__)

_SCHEMA_SECONDS = 600


def run_replica(settings: Settings) -> None:
    if settings.log_level not in LEVELS:
        raise UserError(f"--log-level: {suggest(settings.log_level, LEVELS)}")
    configure_logs(settings.log_level)
    # The event loop waits this long for each turn while a thread does heavy work.
    sys.setswitchinterval(0.001)
    try:
        uvloop.run(_main(settings))
    except* UserError as errors:
        raise errors.exceptions[0] from None


async def _main(settings: Settings) -> None:
    login = partial(load_credentials, settings.kubeconfig or None, settings.context or None)
    addresses = parse_peers(settings.peers)
    async with Client(login) as client, aiohttp.ClientSession() as session:
        await _Operator(settings, client, login, Peers(session, addresses)).run()


class _Operator:
    """Starts the caches, the two ports and the bid for the Lease, and stops them in order."""

    def __init__(
        self, settings: Settings, client: Client, login: Callable[[], Credentials], peers: Peers
    ) -> None:
        self._settings, self._login = settings, login
        self._metrics = metrics = Metrics()
        dry_runs = PodDryRunner(client, settings.namespace)
        self._kinds, cpu = builtin_kinds(), CpuSharing(threads=8)
        rules = AdmissionRules(self._kinds, operator_account(settings.namespace))
        overlays, kind_store = OverlayStore(bundled_schema()), KindStore(client, self._kinds)
        self._view = view = ClusterView(client, overlays, dry_runs, rules, kind_store)
        self._certificates = CertificateKeeper(client, settings, peers, metrics)
        self._informers = [
            Informer(client, OVERLAYS, view.overlays, settings.watch_seconds, custom=True),
            Informer(client, CLUSTER_OVERLAYS, view.overlays, settings.watch_seconds, custom=True),
            Informer(
                client, NAMESPACES, view.namespaces, settings.watch_seconds, metadata_only=True
            ),
            *self._certificates.informers,
        ]
        # Admission goes on without these, so that a missing right costs only the feature.
        seconds, crds = settings.watch_seconds, kind_store.crds
        self._kind_informer = Informer(client, WORKLOAD_KINDS, kind_store, seconds, custom=True)
        self._lesser_informers = [
            *(Informer(client, it, rules, seconds, keep=rules.summary) for it in RULE_RESOURCES),
            Informer(client, CRDS, crds, seconds, metadata_only=True, keep=crds.summary),
            self._kind_informer,
            *view.surroundings.informers(client, seconds),
        ]
        unwatched = settings.unwatched_namespaces
        trusted = {*unwatched, *map(str.strip, settings.trusted_namespaces.split(","))}
        gate = self._gate = CallerGate(client, trusted, metrics)
        self._health = HealthHandler(
            view, self._informers, gate, self._certificates, metrics, settings.watch_seconds
        )
        validator = Validator(view, self._kinds, peers.tell, gate, cpu, unwatched)
        mutator = Mutator(view, self._kinds, peers.tell, cpu, metrics)
        webhooks: dict[str, Webhook] = {
            **dict.fromkeys(("mutate", "apply"), mutator),
            "first": mutator.first,
            "standalone": mark_as_standalone,
            "validate": validator,
            "notice": validator.note_labels,
        }
        self._admission = AdmissionServer(AdmissionHandler(webhooks, self._kinds, metrics), gate)
        identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._lease = Lease(
            client, settings.namespace, INSTALL_NAME, identity, settings.lease_seconds
        )
        self._schema_tried, self._serving = asyncio.Event(), asyncio.Event()
        metrics.overlays.labels("stalled").set_function(self._stalled)
        metrics.overlays.labels("ready").set_function(
            lambda: len(view.overlays.stored) - self._stalled()
        )

    async def run(self) -> None:
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        logger.info("starting", extra={"version": __version__})
        probes = self._health.listening(self._settings.listen_address, self._settings.http_port)
        async with _opened(probes), asyncio.TaskGroup() as group:
            parts = [self._certificates.run(), self._follow_schema(), self._serve()]
            parts += (it.run() for it in (*self._informers, *self._lesser_informers))
            parts.append(self._view.kind_store.run())
            tasks = [group.create_task(part) for part in parts]
            leading = group.create_task(self._lead())
            await stopping.wait()

            logger.info("stopping")
            self._health.unready, self._admission.draining = "stopping", True
            leading.cancel()
            await asyncio.wait([leading])
            await self._lease.release()
            if self._serving.is_set():
                await asyncio.sleep(self._settings.drain_seconds)
            for task in tasks:
                task.cancel()
        self._gate.stop()

    async def _serve(self) -> None:
        for ready in (
            self._schema_tried,
            self._certificates.loaded,
            *(i.filled for i in self._informers),
            *(i.answered for i in self._lesser_informers),
        ):
            await ready.wait()
        await self._view.kind_store.look_at_new_kinds()
        # What exists by now lives for good, so the collector need not look at it again.
        gc.collect()
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)
        tls = self._certificates.ssl_context
        host, port = self._settings.listen_address, self._settings.webhook_port
        async with _opened(self._admission.listening(host, port, tls)):
            if not self._admission.draining:
                self._health.unready = ""
            self._serving.set()
            logger.info("ready")
            await asyncio.Future()

    async def _lead(self) -> None:
        await self._serving.wait()
        while True:
            await self._lease.acquire()
            logger.info("leading")
            self._metrics.leader.set(1)
            reconciler = Reconciler(
                self._view, self._kind_informer.filled, self._login, self._settings, self._metrics
            )
            try:
                async with asyncio.TaskGroup() as group:
                    reconciling = group.create_task(reconciler.run())
                    await self._lease.hold()
                    reconciling.cancel()
                logger.warning("lost the Lease")
            except* Exception as errors:  # admission must outlive any fault of the reconciler
                logger.error("the reconciler failed", exc_info=_innermost(errors))
                self._metrics.reconciler_failures.inc()
                self._metrics.leader.set(0)
                await self._lease.release()
                # Long enough for any other replica to have its turn.
                await asyncio.sleep(self._settings.lease_seconds)
            finally:
                self._metrics.leader.set(0)

    async def _follow_schema(self) -> None:
        """Clusters are upgraded while we run."""
        gates_off: frozenset[str] = frozenset()
        while True:
            pause = _SCHEMA_SECONDS
            try:
                types = (await fetch_schema(self._view.client)).types
                try:
                    gates_off = await self._view.dry_runs.gates_off()
                except ApiError as error:
                    logger.warning("cannot try out the feature gates: %s", safe_to_log(error))
                    pause = 30
                self._view.overlays.use_schema(PodSchema(types, gates_off))
            except ApiError as error:
                logger.warning("cannot read the cluster's pod schema: %s", safe_to_log(error))
                pause = 5
            self._schema_tried.set()
            await asyncio.sleep(pause)

    def _stalled(self) -> int:
        return sum(1 for key in self._view.overlays.stored if stall(key, self._view))


@contextlib.asynccontextmanager
async def _opened(listening: contextlib.AbstractAsyncContextManager[None]) -> AsyncIterator[None]:
    async with contextlib.AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(listening)
        except (OSError, OverflowError) as error:
            raise UserError(f"cannot listen: {error}") from error
        yield


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
