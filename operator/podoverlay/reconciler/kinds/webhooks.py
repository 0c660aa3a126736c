"""Keeps the rules for declared kinds in the second webhook configuration, which the chart leaves
empty. They call us just as those of the first do."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from podoverlay.install.webhooks import declared_webhooks
from podoverlay.kinds.kind import Kind
from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError, Conflict, Refused, safe_to_log
from podoverlay.kube.informer import Informer
from podoverlay.kube.resources import MUTATING
from podoverlay.names import INSTALL_NAME, KINDS_NAME
from podoverlay.resource import Resource
from podoverlay.tree import Json, dig

logger = logging.getLogger(__name__)

# API servers learn of new rules through their own watches.
_SPREAD_SECONDS = 1


class _Configuration:
    """The store of an informer for one configuration."""

    def __init__(
        self, client: Client, name: str, seconds: int, changed: Callable[[], None]
    ) -> None:
        self.name, self._changed = name, changed
        self.obj: Json | None = None
        self.informer = Informer(client, MUTATING, self, seconds, name=name)

    def replace(self, resource: Resource, objects: list[Json]) -> None:
        self.obj = next(iter(objects), None)
        self._changed()

    def put(self, obj: Json) -> None:
        self.replace(MUTATING, [obj])

    def delete(self, obj: Json) -> None:
        self.replace(MUTATING, [])


class KindWebhooks:
    """Only the leader writes them, as replicas that differ on the kinds would take turns."""

    def __init__(self, client: Client, watch_seconds: int, changed: Callable[[], None]) -> None:
        self._client, self._path = client, MUTATING.path(name=KINDS_NAME)
        self._first, self._second = (
            _Configuration(client, name, watch_seconds, changed)
            for name in (INSTALL_NAME, KINDS_NAME)
        )
        self.informers = [self._first.informer, self._second.informer]

    async def publish(self, kinds: Sequence[Kind]) -> dict[str, str]:
        """Returns by name, why the API server does not call us for a kind. Raises Conflict."""
        model, stored = dig(self._first.obj, "webhooks", 0), self._second.obj
        if not model or not stored:
            missing = KINDS_NAME if model else INSTALL_NAME
            why = f"the {MUTATING.kind} {missing} is missing, or the operator may not read it"
            return {kind.name: f"{why}; apply the manifests again" for kind in kinds}
        wanted = {it.name: [_like(model, hook) for hook in declared_webhooks(it)] for it in kinds}
        failures: dict[str, str] = {}
        try:
            try:
                await self._write(stored, wanted)
            except Refused:
                failures = await self._refusals(wanted)
                await self._write(stored, {k: it for k, it in wanted.items() if k not in failures})
        except Conflict:
            raise
        except ApiError as error:
            why = f"cannot write the {MUTATING.kind} {KINDS_NAME}: {safe_to_log(error)}"
            logger.warning("%s", why)
            present = stored.get("webhooks") or []
            failures = {k: why for k, hooks in wanted.items() if not _are_among(hooks, present)}
        return failures

    async def _write(self, stored: Json, wanted: dict[str, list[Json]]) -> None:
        hooks = [hook for name in sorted(wanted) for hook in wanted[name]]
        present = stored.get("webhooks") or []
        if len(hooks) != len(present) or not _are_among(hooks, present):
            version = {"resourceVersion": stored["metadata"]["resourceVersion"]}
            body = {"metadata": version, "webhooks": hooks or None}
            written = await self._client.patch(self._path, body, fieldManager=INSTALL_NAME)
            # The watch may have brought something newer meanwhile.
            if self._second.obj is stored:
                self._second.obj = written
            await asyncio.sleep(_SPREAD_SECONDS)

    async def _refusals(self, wanted: dict[str, list[Json]]) -> dict[str, str]:
        refusals = {}
        for name, hooks in wanted.items():
            try:
                await self._client.patch(self._path, {"webhooks": hooks}, dryRun="All")
            except Refused as error:
                refusals[name] = f"the API server refuses its webhook rules: {str(error)[:200]}"
        return refusals


def _like(model: Json, hook: Json) -> Json:
    """Returns a hook that calls the same Service for the same namespaces, at its own path."""
    client, own = model["clientConfig"], dig(hook, "clientConfig", "service")
    if own and "service" in client:
        client = client | {"service": client["service"] | own}
    return hook | {"clientConfig": client, "namespaceSelector": model["namespaceSelector"]}


def _are_among(hooks: list[Json], present: list[Json]) -> bool:
    """Returns whether each of these hooks is stored. The API server adds its defaults."""
    return all(any(hook.items() <= other.items() for other in present) for hook in hooks)
