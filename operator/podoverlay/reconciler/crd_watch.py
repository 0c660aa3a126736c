"""Notices when a workload CRD has come or gone.

Kopf looks for its kind once, as it starts, so it is restarted when that kind is being served.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError
from podoverlay.kube.informer import Informer
from podoverlay.kube.resources import CRDS, Resource
from podoverlay.tree import Json

_PATIENCE_SECONDS = 5


class CrdWatch:
    def __init__(
        self, client: Client, resource: Resource, watch_seconds: int, on_change: Callable[[], None]
    ) -> None:
        self._client, self._resource, self._on_change = client, resource, on_change
        name = resource.crd_name
        self.informer = Informer(client, CRDS, self, watch_seconds, name=name, metadata_only=True)
        self._uid: str | None = None
        self._changed, self._started = asyncio.Event(), asyncio.Event()

    def replace(self, resource: Resource, objects: list[Json]) -> None:
        self._see(objects[0]["metadata"]["uid"] if objects else None)

    def put(self, obj: Json) -> None:
        self._see(obj["metadata"]["uid"])

    def delete(self, obj: Json) -> None:
        self._see(None)

    def _see(self, uid: str | None) -> None:
        self._uid = uid
        self._changed.set()

    async def before(self, watch: Callable[[], Awaitable[None]]) -> None:
        """Runs the watch once we can tell what changes after its start."""
        with contextlib.suppress(TimeoutError):  # we may lack the right to list CRDs
            await asyncio.wait_for(self._started.wait(), _PATIENCE_SECONDS)
        await watch()

    async def run(self) -> None:
        await self.informer.filled.wait()
        known = self._uid if self._uid and await self._is_served() else None
        self._started.set()
        while await self._changed.wait():
            self._changed.clear()
            pause = 0.1
            while self._uid not in (known, None) and not await self._is_served():
                await asyncio.sleep(pause := min(2 * pause, 10))
            if self._uid != known:
                known = self._uid
                self._on_change()

    async def _is_served(self) -> bool:
        try:
            listed = await self._client.get(f"/apis/{self._resource.api_version}")
        except ApiError:
            return False
        return any(entry["name"] == self._resource.plural for entry in listed["resources"])
