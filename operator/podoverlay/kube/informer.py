"""Keeps a store in step with one resource, whatever happens to the connection."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from typing import Any, Protocol

from podoverlay.kube.client import Client
from podoverlay.kube.errors import (
    ApiError,
    Expired,
    NotAllowed,
    NotFound,
    Throttled,
    Unreachable,
    safe_to_log,
)
from podoverlay.kube.resources import CRDS
from podoverlay.resource import Resource
from podoverlay.tree import Json

logger = logging.getLogger(__name__)

_LONGEST_PAUSE = 2.0


class Store(Protocol):
    """What an informer keeps current."""

    def replace(self, resource: Resource, objects: list[Any]) -> None:
        """A full list. Whatever it lacks was deleted while nobody was watching."""

    def put(self, obj: Json) -> None: ...

    def delete(self, obj: Json) -> None: ...


class Informer:
    """Lists once, then watches, and lists again only if it can't resume."""

    def __init__(
        self,
        client: Client,
        resource: Resource,
        store: Store,
        watch_seconds: int,
        namespace: str = "",
        name: str = "",
        metadata_only: bool = False,
        custom: bool = False,
        label: str = "",
        fields: str = "",
        keep: Callable[[Json], Any] = lambda obj: obj,
        lost: Callable[[], None] = lambda: None,
    ) -> None:
        """A `custom` resource whose CRD is not installed has no objects. Only those that have the
        `label` and the `fields` are watched. A list is held as `keep` gives each of its objects.
        `lost` is called while the right to list is missing."""
        self._keep, self._lost = keep, lost
        self.resource, self._custom = resource, custom
        self._client, self._store, self._seconds = client, store, watch_seconds
        self._namespace, self._metadata_only = namespace, metadata_only
        # RBAC lets us watch an object by name without the right to list its kind.
        fields = f"metadata.name={name}" if name else fields
        self._selector = {"fieldSelector": fields} if fields else {}
        self._selector |= {"labelSelector": label} if label else {}
        self._version = ""
        self.filled = asyncio.Event()
        # It is filled, or we lack the right to list. `forbidden` says whether that is still so.
        self.answered, self.forbidden = asyncio.Event(), False
        # When the watch last proved to work, or the API server was last out of reach.
        self._last_excuse = time.monotonic()

    @property
    def unexcused_seconds(self) -> float:
        """Returns how long it has been silent, though the API server was up and not throttling
        us."""
        return time.monotonic() - max(self._last_excuse, self._client.login.throttled_until)

    async def run(self) -> None:
        pause, complaint = 0.1, ""
        while True:
            try:
                if not self._version:
                    await self._list()
                await self._watch()
                pause, complaint = 0.1, ""
                continue
            except Expired:
                self._version = ""
            except ApiError as error:
                if not isinstance(error, Unreachable | Throttled):
                    # The server may no longer know our version, as after a restore.
                    self._version = ""
                cause = safe_to_log(error)
                if isinstance(error, NotAllowed):
                    self.forbidden = True
                    self._lost()
                    self.answered.set()
                if isinstance(error, NotFound) and await self._has_no_crd():
                    cause = "their CRD is not installed, so there are none"
                    self._store.replace(self.resource, [])
                    self._last_excuse = time.monotonic()
                    self.filled.set()
                    self.answered.set()
                if complaint != (complaint := cause):
                    logger.warning("cannot watch %s: %s", self.resource.plural, complaint)
            if time.monotonic() - self._client.last_answer > self._seconds:
                self._last_excuse = time.monotonic()
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _has_no_crd(self) -> bool:
        """Returns whether its CRD is surely missing. A 404 alone may come from a server that is
        starting, and must not undo every overlay."""
        selector = f"metadata.name={self.resource.crd_name}"
        try:
            pages = self._client.pages(CRDS, metadata_only=True, fieldSelector=selector)
            return self._custom and not [crd async for page in pages for crd in page["items"]]
        except ApiError:
            return False

    async def _list(self) -> None:
        objects = []
        pages = self._client.pages(
            self.resource, self._namespace, self._metadata_only, **self._selector
        )
        async for page in pages:
            for obj in page["items"]:
                obj["metadata"].pop("managedFields", None)
                objects.append(self._keep(obj))
        self._store.replace(self.resource, objects)
        self._version = page["metadata"]["resourceVersion"]
        self.forbidden = False
        self.filled.set()
        self.answered.set()

    async def _watch(self) -> None:
        path, started = self.resource.path(self._namespace), time.monotonic()
        async for event in self._client.watch(
            path, self._version, self._seconds, self._metadata_only, **self._selector
        ):
            obj = event["object"]
            self._version = obj["metadata"]["resourceVersion"]
            self._last_excuse = time.monotonic()
            if event["type"] == "DELETED":
                self._store.delete(obj)
            elif event["type"] != "BOOKMARK":
                self._store.put(obj)
        self._last_excuse = time.monotonic()
        # A server that is shutting down ends each watch at once.
        await asyncio.sleep(max(0, started + 0.2 - time.monotonic()))
