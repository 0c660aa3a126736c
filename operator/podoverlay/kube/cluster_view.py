"""What one replica knows of the cluster, and how it makes sure of it."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from podoverlay.engine import (
    A_FILE,
    ANY_ROLE,
    NOTHING_ABOVE,
    Above,
    Context,
    PodChecks,
    Refusal,
    Requester,
)
from podoverlay.kinds.workload import Workload
from podoverlay.kube.admission_rules import AdmissionRules
from podoverlay.kube.client import Client
from podoverlay.kube.dry_runs import PodDryRunner
from podoverlay.kube.kind_store import KindStore
from podoverlay.kube.namespace_store import NamespaceStore
from podoverlay.kube.overlay_store import OverlayStore
from podoverlay.kube.resources import NAMESPACES, overlay_path
from podoverlay.kube.surroundings import WatchedSurroundings
from podoverlay.spec.overlay import OverlayKey

_NOTICE_SECONDS = 30
_MOST_NOTICES, _MOST_WORKLOAD_NOTICES = 200, 2000


class OverlayNotice(NamedTuple):
    """A write to an overlay that has been admitted, and that our watch has yet to show."""

    namespace: str
    overlay: str
    uid: str
    # Zero for a deletion.
    generation: int


class NamespaceNotice(NamedTuple):
    """The same for a change to a namespace's labels or annotations."""

    namespace: str
    uid: str
    # The version that the write replaces.
    replaced_version: int


class WorkloadNotice(NamedTuple):
    """An update of a workload that has been admitted. It outdates what was read for its pods."""

    uid: str
    replaced_version: int


Notice = OverlayNotice | NamespaceNotice | WorkloadNotice


class ClusterView:
    """The caches, and the notices of writes that they may not show yet."""

    def __init__(
        self,
        client: Client,
        overlays: OverlayStore,
        dry_runs: PodDryRunner,
        rules: AdmissionRules,
        kinds: KindStore,
    ) -> None:
        self.client, self.overlays, self.dry_runs = client, overlays, dry_runs
        self.namespaces, self.rules, self.kind_store = NamespaceStore(), rules, kinds
        self.surroundings = WatchedSurroundings()
        self._deadlines: dict[OverlayNotice | NamespaceNotice, float] = {}
        # By uid, the version and a deadline. They are apart, so that a rollout crowds out no other.
        self._replaced: dict[str, tuple[int, float]] = {}

    @property
    def changes(self) -> int:
        """Returns a number that grows whenever a cached overlay or namespace changes."""
        return self.overlays.changes + self.namespaces.changes

    def context(
        self,
        namespace: str,
        owner: Workload | None = None,
        answers: PodChecks | None = None,
        refusal: Refusal | None = None,
        checkpoint: Callable[[], None] = lambda: None,
        now: int | None = None,
        started: Callable[[Workload], frozenset[str]] = lambda _: ANY_ROLE,
        requester: Requester = A_FILE,
        above: Above = NOTHING_ABOVE,
    ) -> Context:
        return Context(
            index=self.overlays.index,
            schema=self.overlays.schema,
            namespace=namespace,
            namespace_labels=self.namespaces.labels.get(namespace, {}),
            namespace_annotations=self.namespaces.annotations.get(namespace, {}),
            owner=owner,
            answers=answers,
            refusal=refusal,
            checkpoint=checkpoint,
            update_checks=self.rules.update_checks,
            now=now,
            field_schemas=self.kind_store.kinds.schemas,
            started_roles=started,
            surroundings=self.surroundings,
            requester=requester,
            above=above,
            workload_of=self.kind_store.kinds.workload,
        )

    def expect(self, notice: Notice) -> None:
        deadline = time.monotonic() + _NOTICE_SECONDS
        if isinstance(notice, WorkloadNotice):
            earlier, _ = self._replaced.pop(notice.uid, (0, 0))
            self._replaced[notice.uid] = max(earlier, notice.replaced_version), deadline
            if len(self._replaced) > _MOST_WORKLOAD_NOTICES:
                del self._replaced[next(iter(self._replaced))]
            return
        self._forget_settled()
        self._deadlines[notice] = deadline
        if len(self._deadlines) > _MOST_NOTICES:
            del self._deadlines[next(iter(self._deadlines))]

    def is_replaced(self, uid: str, version: int) -> bool:
        """Returns whether a newer version of a workload has lately been announced."""
        replaced, deadline = self._replaced.get(uid, (0, 0))
        return version <= replaced and deadline > time.monotonic()

    async def read_announced(self, namespace: str) -> None:
        """Reads from the API server all that may have changed for this namespace unseen."""
        if not self._deadlines:
            return
        self._forget_settled()
        notices = [notice for notice in self._deadlines if notice.namespace in ("", namespace)]
        await self.refresh({it[:2] for it in notices if isinstance(it, OverlayNotice)})
        if any(isinstance(notice, NamespaceNotice) for notice in notices):
            await self.refresh_namespace(namespace)

    async def refresh(self, keys: Iterable[OverlayKey]) -> None:
        for outcome in await asyncio.gather(*map(self._refresh, keys), return_exceptions=True):
            if outcome:
                raise outcome

    async def refresh_namespace(self, name: str) -> None:
        if namespace := await self.client.find(NAMESPACES.path(name=name)):
            self.namespaces.put(namespace)

    async def _refresh(self, key: OverlayKey) -> None:
        # Only an overlay known before the read can be shown gone by it.
        known = self.overlays.stored.get(key)
        if overlay := await self.client.find(overlay_path(key)):
            self.overlays.put(overlay)
        elif known:
            self.overlays.forget(key, known.uid)

    def _forget_settled(self) -> None:
        now = time.monotonic()
        self._deadlines = {
            notice: deadline
            for notice, deadline in self._deadlines.items()
            if deadline > now and not self._has_arrived(notice)
        }

    def _has_arrived(self, notice: OverlayNotice | NamespaceNotice) -> bool:
        if isinstance(notice, NamespaceNotice):
            return self.namespaces.version(notice.namespace) > notice.replaced_version
        known = self.overlays.stored.get(notice[:2])
        if known and known.uid == notice.uid and 0 < notice.generation <= known.generation:
            return True
        return self.overlays.was_deleted(notice.uid)
