"""Looks up the workloads above a pod, once for all the pods that one owner makes in a row."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import starmap
from typing import NamedTuple

from podoverlay.cpu_sharing import CpuSharing
from podoverlay.engine import (
    NOTHING_ABOVE,
    Above,
    depends_on_its_owners,
    found_above,
    may_reach_pods_twice,
)
from podoverlay.kinds.lineage import Owner
from podoverlay.kinds.workload import Workload
from podoverlay.kube.cluster_view import ClusterView, Notice, WorkloadNotice
from podoverlay.kube.owners import read_owners
from podoverlay.names import PODS_LABEL
from podoverlay.tree import Json

# An answer is dropped once no pod has needed it for so long, and at this age in any case.
_IDLE_SECONDS, _OLDEST_SECONDS = 10, 300
_MOST_OWNERS = 2000


class _Found(NamedTuple):
    """What is above a pod, and the uid and version of each workload that this was read from."""

    above: Above
    sources: list[tuple[str, int]]


@dataclass(slots=True)
class _Lookup:
    """One owner's."""

    # Of the overlays and the namespace that it was made with.
    versions: tuple[int, int]
    result: asyncio.Task[_Found]
    started: float
    used: float


class PodOwners:
    """Pods that come while their owner is being read wait for the same answer."""

    def __init__(
        self, view: ClusterView, cpu: CpuSharing, tell_peers: Callable[[Notice], Awaitable[None]]
    ) -> None:
        self._view, self._cpu, self._tell_peers = view, cpu, tell_peers
        # The one that was used longest ago is first.
        self._lookups: dict[tuple[str, Owner, bool], _Lookup] = {}

    async def above(self, pod: Workload, namespace: str) -> Above:
        if not (owner := pod.kind.lineage.owner(pod.obj)):
            return NOTHING_ABOVE
        view, now = self._view, time.monotonic()
        self._forget_idle(now)
        versions = view.overlays.changes, view.namespaces.version(namespace)
        lookup = self._lookups.pop(key := (namespace, owner, pod.has_a_patch), None)
        if not lookup or not _stands(lookup, versions, now):
            lookup = _Lookup(versions, asyncio.create_task(self._look(pod, namespace)), now, now)
        lookup.used, self._lookups[key] = now, lookup
        found = await asyncio.shield(lookup.result)
        if any(starmap(view.is_replaced, found.sources)):
            # Only a read that starts after this pod has come is sure to show the pod's template.
            lookup.result = asyncio.create_task(self._look(pod, namespace))
            found = await asyncio.shield(lookup.result)
        return found.above

    async def announce_update(self, stored: Json, namespace: str) -> None:
        """Has every replica read this workload anew for its next pods."""
        view = self._view
        if view.namespaces.labels.get(namespace, {}).get(PODS_LABEL) != "enabled":
            return
        if may_reach_pods_twice(view.context(namespace)):
            view.expect(notice := WorkloadNotice(*_version_of(stored)))
            await self._tell_peers(notice)

    async def _look(self, pod: Workload, namespace: str) -> _Found:
        view = self._view
        if not depends_on_its_owners(pod, view.context(namespace)):
            return _Found(NOTHING_ABOVE, [])
        read = await read_owners(view.client, pod, namespace)
        owners = list(filter(None, map(view.kind_store.kinds.workload, read)))
        above = await self._cpu.run(
            namespace, 0, lambda it: found_above(owners, view.context(namespace, checkpoint=it))
        )
        return _Found(above, [_version_of(it.obj) for it in owners])

    def _forget_idle(self, now: float) -> None:
        while self._lookups:
            key, oldest = next(iter(self._lookups.items()))
            if oldest.used + _IDLE_SECONDS > now and len(self._lookups) < _MOST_OWNERS:
                return
            del self._lookups[key]


def _version_of(stored: Json) -> tuple[str, int]:
    return stored["metadata"]["uid"], int(stored["metadata"]["resourceVersion"])


def _stands(lookup: _Lookup, versions: tuple[int, int], now: float) -> bool:
    has_failed = lookup.result.done() and lookup.result.exception()
    return lookup.versions == versions and lookup.started + _OLDEST_SECONDS > now and not has_failed
