"""Turns tenants' pods away. The API server calls a webhook with no credentials, so all that tells
it from a pod is the address that it calls from."""

import asyncio
import logging
import time
from collections.abc import Collection
from dataclasses import dataclass
from weakref import WeakSet

from aiohttp import web

from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError, safe_to_log
from podoverlay.kube.pods import find_pods_at
from podoverlay.metrics import Metrics
from podoverlay.names import TRUST_FLAG

logger = logging.getLogger(__name__)

_PATIENCE_SECONDS = 1
# A pod's address soon goes to another pod.
_BRIEFLY_SECONDS = 10
# A pod that has just started may not show its address yet. After these pauses, it is no pod's.
_RECHECK_SECONDS = (2, 4, 24)
_LONG_SECONDS = 600


@dataclass(slots=True)
class _Caller:
    """What is known of one address."""

    looked_up: asyncio.Event
    # Its pod as NAMESPACE/NAME, if that is a tenant's.
    tenant: str = ""
    is_a_trusted_pod: bool = False


class CallerGate:
    """Looks each address up once, and keeps the answer for a while."""

    def __init__(self, client: Client, trusted: Collection[str], metrics: Metrics) -> None:
        self._client, self._trusted, self._metrics = client, trusted, metrics
        self._callers: dict[str, _Caller] = {}
        self._keeping: set[asyncio.Task[None]] = set()
        self._refused_until = 0.0
        # Each by the task that serves it. A connection stays its pod's, though its address may not.
        self._trusted_connections: WeakSet[asyncio.Task[None]] = WeakSet()

    @property
    def has_refused_lately(self) -> bool:
        return time.monotonic() < self._refused_until

    async def refusal(self, request: web.BaseRequest, port: str) -> web.Response | None:
        """Returns the answer to a tenant's pod, or None if the request may go on. `port` is for the
        metric."""
        if request.task in self._trusted_connections:
            return None
        address = request.remote or ""
        if not (caller := self._callers.get(address)):
            caller = self._callers[address] = _Caller(asyncio.Event())
            self._keeping.add(task := asyncio.create_task(self._keep(address, caller)))
            task.add_done_callback(self._keeping.discard)
        await caller.looked_up.wait()
        if caller.is_a_trusted_pod:
            self._trusted_connections.add(request.task)
        # Each pod has an IPv6 address for its own link too, which its status does not show.
        if not caller.tenant and not address.startswith("fe80:"):
            return None
        self._metrics.refused_callers.labels(port).inc()
        self._refused_until = time.monotonic() + _LONG_SECONDS
        text = f"podoverlay answers no pod outside the namespaces of its setting {TRUST_FLAG}\n"
        response = web.Response(status=403, text=text)
        response.force_close()
        return response

    def stop(self) -> None:
        """Ends the rechecks, which must not outlive the client."""
        for task in self._keeping:
            task.cancel()

    async def _keep(self, address: str, caller: _Caller) -> None:
        """Until the address is to be looked up anew."""
        try:
            for pause in (*_RECHECK_SECONDS, _LONG_SECONDS):
                is_no_pods = await self._look_up(address, caller)
                caller.looked_up.set()
                await asyncio.sleep(pause if is_no_pods else _BRIEFLY_SECONDS)
                if not is_no_pods:
                    break
        finally:
            caller.looked_up.set()
            del self._callers[address]

    async def _look_up(self, address: str, caller: _Caller) -> bool:
        """Returns whether the address is known to be no pod's. If that can't be told, admission
        goes on."""
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                pods = await find_pods_at(self._client, address)
        except (ApiError, TimeoutError) as error:
            logger.warning("cannot look up the caller %s: %s", address, safe_to_log(error))
            return False
        # A pod on a node that was lost may still show an address that a tunnel has by now.
        caller.is_a_trusted_pod = any(namespace in self._trusted for namespace, _ in pods)
        if pods and not caller.is_a_trusted_pod:
            caller.tenant = "/".join(pods[0])
            logger.warning(
                "refusing a tenant's pod; if the API server calls through it, set %s",
                TRUST_FLAG,
                extra={"pod": caller.tenant, "address": address},
            )
        return not pods
