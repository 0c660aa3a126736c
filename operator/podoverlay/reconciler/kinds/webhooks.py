"""Keeps the two webhook configurations that the chart leaves empty: one has the rules for declared
kinds, and one has us called before other webhooks. Both call us as the chart's own does."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from podoverlay.install.webhooks import calling, declared_webhooks, first_calls
from podoverlay.kinds.kind import Kind
from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError, Conflict, Refused, safe_to_log
from podoverlay.kube.informer import Informer
from podoverlay.kube.resources import MUTATING
from podoverlay.names import FIRST_NAME, INSTALL_NAME, KINDS_NAME
from podoverlay.resource import Resource
from podoverlay.tree import Json, dig

logger = logging.getLogger(__name__)

# API servers learn of new rules through their own watches.
_SPREAD_SECONDS = 1


class KindWebhooks:
    """Only the leader writes them, as replicas that differ on the kinds would take turns. It is the
    store of its informer."""

    def __init__(self, client: Client, watch_seconds: int, changed: Callable[[], None]) -> None:
        self._client, self._changed = client, changed
        self._stored: dict[str, Json] = {}
        self._complaint = ""
        self.informer = Informer(client, MUTATING, self, watch_seconds)

    def replace(self, resource: Resource, objects: list[Json]) -> None:
        self._stored = {obj["metadata"]["name"]: obj for obj in objects}
        self._changed()

    def put(self, obj: Json) -> None:
        self._stored[obj["metadata"]["name"]] = obj
        self._changed()

    def delete(self, obj: Json) -> None:
        self._stored.pop(obj["metadata"]["name"], None)
        self._changed()

    async def publish(self, kinds: Sequence[Kind]) -> dict[str, str]:
        """Returns by name, why the API server does not call us for a kind. Raises Conflict."""
        model = dig(self._stored, INSTALL_NAME, "webhooks", 0)
        if not model or KINDS_NAME not in self._stored:
            missing = KINDS_NAME if model else INSTALL_NAME
            why = f"the {MUTATING.kind} {missing} is missing, or the operator may not read it"
            return {kind.name: f"{why}; apply the manifests again" for kind in kinds}
        wanted = {
            it.name: [_like(model, hook) for hook in declared_webhooks(it)]
            for it in sorted(kinds, key=lambda it: it.name)
        }
        failures: dict[str, str] = {}
        try:
            try:
                has_written = await self._write(KINDS_NAME, chain(*wanted.values()))
            except Refused:
                failures = await self._refusals(wanted)
                accepted = (hooks for name, hooks in wanted.items() if name not in failures)
                has_written = await self._write(KINDS_NAME, chain(*accepted))
        except Conflict:
            raise
        except ApiError as error:
            has_written, why = False, self._complain(KINDS_NAME, error)
            present = self._hooks(KINDS_NAME)
            failures = {k: why for k, hooks in wanted.items() if not _are_among(hooks, present)}
        if await self._publish_first_calls() or has_written:
            await asyncio.sleep(_SPREAD_SECONDS)
        return failures

    async def _publish_first_calls(self) -> bool:
        earlier = (name for name in self._stored if FIRST_NAME < name < INSTALL_NAME)
        ours = (*self._hooks(INSTALL_NAME), *self._hooks(KINDS_NAME))
        hooks = first_calls(ours, [hook for name in earlier for hook in self._hooks(name)])
        try:
            return FIRST_NAME in self._stored and await self._write(FIRST_NAME, hooks)
        except Conflict:
            raise
        except ApiError as error:
            self._complain(FIRST_NAME, error)
            return False

    def _complain(self, name: str, error: ApiError) -> str:
        why = f"cannot write the {MUTATING.kind} {name}: {safe_to_log(error)}"
        if self._complaint != why:
            self._complaint = why
            logger.warning("%s", why)
        return why

    def _hooks(self, name: str) -> list[Json]:
        return dig(self._stored, name, "webhooks") or []

    async def _write(self, name: str, wanted: Iterable[Json]) -> bool:
        """Returns whether the configuration had to be changed."""
        hooks, stored, present = list(wanted), self._stored[name], self._hooks(name)
        if len(hooks) == len(present) and _are_among(hooks, present):
            return False
        version = {"resourceVersion": stored["metadata"]["resourceVersion"]}
        body = {"metadata": version, "webhooks": hooks or None}
        written = await self._client.patch(
            MUTATING.path(name=name), body, fieldManager=INSTALL_NAME
        )
        # The watch may have brought something newer meanwhile.
        if self._stored.get(name) is stored:
            self._stored[name] = written
        return True

    async def _refusals(self, wanted: dict[str, list[Json]]) -> dict[str, str]:
        refusals, path = {}, MUTATING.path(name=KINDS_NAME)
        for name, hooks in wanted.items():
            try:
                await self._client.patch(path, {"webhooks": hooks}, dryRun="All")
            except Refused as error:
                refusals[name] = f"the API server refuses its webhook rules: {str(error)[:200]}"
        return refusals


def _like(model: Json, hook: Json) -> Json:
    """Returns a hook that calls the same Service for the same namespaces, at its own path."""
    client = calling(model["clientConfig"], dig(hook, "clientConfig", "service", "path"))
    namespaces = model["namespaceSelector"] | hook.get("namespaceSelector", {})
    return hook | {"clientConfig": client, "namespaceSelector": namespaces}


def _are_among(hooks: list[Json], present: list[Json]) -> bool:
    """Returns whether each of these hooks is stored. The API server adds its defaults."""
    return all(any(hook.items() <= other.items() for other in present) for hook in hooks)
