"""What one replica knows of the cluster, and how it makes sure of it."""

import asyncio
import time
from collections.abc import Iterable
from typing import NamedTuple

from podoverlay.engine.context import Context
from podoverlay.engine.verdicts import Verdicts
from podoverlay.kube.client import Client
from podoverlay.kube.dry_runs import PodDryRunner
from podoverlay.kube.namespace_store import NamespaceStore
from podoverlay.kube.overlay_store import OverlayStore
from podoverlay.kube.resources import NAMESPACES, overlay_path
from podoverlay.spec.overlay import OverlayKey
from podoverlay.tree import Json

_NOTICE_SECONDS = 30
_MOST_NOTICES = 200


class Notice(NamedTuple):
    """A write that has been admitted, and that our watch has yet to show."""

    namespace: str
    # Empty for a change to the namespace's labels.
    overlay: str
    uid: str
    # Zero for a deletion. For a namespace, the version that the write replaces.
    generation: int


class ClusterView:
    def __init__(self, client: Client, overlays: OverlayStore, dry_runs: PodDryRunner) -> None:
        self.client, self.overlays, self.dry_runs = client, overlays, dry_runs
        self.namespaces = NamespaceStore()
        self._deadlines: dict[Notice, float] = {}

    def context(
        self, namespace: str, owner: Json | None = None, verdicts: Verdicts | None = None
    ) -> Context:
        overlays, labels = self.overlays, self.namespaces.labels.get(namespace, {})
        return Context(overlays.index, overlays.schema, namespace, labels, owner, verdicts)

    def expect(self, notice: Notice) -> None:
        self._forget_settled()
        self._deadlines[notice] = time.monotonic() + _NOTICE_SECONDS
        if len(self._deadlines) > _MOST_NOTICES:
            del self._deadlines[next(iter(self._deadlines))]

    def in_doubt(self, namespace: str) -> set[OverlayKey]:
        """What may have changed without our knowing. An empty name is the namespace itself."""
        if self._deadlines:
            self._forget_settled()
        return {notice[:2] for notice in self._deadlines if notice.namespace in ("", namespace)}

    async def refresh(self, keys: Iterable[OverlayKey]) -> None:
        for outcome in await asyncio.gather(*map(self._refresh, keys), return_exceptions=True):
            if outcome:
                raise outcome

    async def refresh_namespace(self, name: str) -> None:
        if namespace := await self.client.find(NAMESPACES.path(name=name)):
            self.namespaces.put(namespace)

    async def _refresh(self, key: OverlayKey) -> None:
        if not key[1]:
            return await self.refresh_namespace(key[0])
        # Only an overlay known before the read can be shown gone by it.
        known = self.overlays.stored.get(key)
        if overlay := await self.client.find(overlay_path(key)):
            self.overlays.put(overlay)
        elif known:
            self.overlays.forget(key, known.uid)
        return None

    def _forget_settled(self) -> None:
        now = time.monotonic()
        self._deadlines = {
            notice: deadline
            for notice, deadline in self._deadlines.items()
            if deadline > now and not self._has_arrived(notice)
        }

    def _has_arrived(self, notice: Notice) -> bool:
        if not notice.overlay:
            return self.namespaces.version(notice.namespace) > notice.generation
        known = self.overlays.stored.get(notice[:2])
        if known and known.uid == notice.uid and 0 < notice.generation <= known.generation:
            return True
        return self.overlays.was_deleted(notice.uid)
