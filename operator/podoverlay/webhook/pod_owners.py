"""Looks up the workloads above a pod, once for all the pods that one owner makes in a row."""

import asyncio
import time
from dataclasses import dataclass

from podoverlay.cpu_sharing import CpuSharing
from podoverlay.engine import NOTHING_ABOVE, Above, depends_on_its_owners, found_above
from podoverlay.kinds.lineage import Owner
from podoverlay.kinds.workload import Workload
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.owners import read_owners
from podoverlay.tree import labels_of

# An answer is dropped once no pod has needed it for so long, and at this age in any case.
_IDLE_SECONDS, _OLDEST_SECONDS = 10, 300
_MOST_OWNERS = 2000
# A StatefulSet or DaemonSet makes pods from one template after another.
_REVISION = "controller-revision-hash"


@dataclass(slots=True)
class _Lookup:
    """One owner's."""

    # Of the overlays and the namespace that it was made with.
    versions: tuple[int, int]
    result: asyncio.Task[Above]
    started: float
    used: float


class PodOwners:
    """Pods that come while their owner is being read wait for the same answer."""

    def __init__(self, view: ClusterView, cpu: CpuSharing) -> None:
        self._view, self._cpu = view, cpu
        # The one that was used longest ago is first.
        self._lookups: dict[tuple[str, Owner, bool, str | None], _Lookup] = {}

    async def above(self, pod: Workload, namespace: str) -> Above:
        if not (owner := pod.kind.lineage.owner(pod.obj)):
            return NOTHING_ABOVE
        view, now = self._view, time.monotonic()
        self._forget_idle(now)
        versions = view.overlays.changes, view.namespaces.version(namespace)
        key = namespace, owner, pod.has_a_patch, labels_of(pod.obj).get(_REVISION)
        lookup = self._lookups.pop(key, None)
        if not lookup or not _stands(lookup, versions, now):
            lookup = _Lookup(versions, asyncio.create_task(self._look(pod, namespace)), now, now)
        lookup.used, self._lookups[key] = now, lookup
        return await asyncio.shield(lookup.result)

    async def _look(self, pod: Workload, namespace: str) -> Above:
        view = self._view
        if not depends_on_its_owners(pod, view.context(namespace)):
            return NOTHING_ABOVE
        read = await read_owners(view.client, pod, namespace)
        owners = list(filter(None, map(view.kind_store.kinds.workload, read)))
        return await self._cpu.run(
            namespace, 0, lambda it: found_above(owners, view.context(namespace, checkpoint=it))
        )

    def _forget_idle(self, now: float) -> None:
        while self._lookups:
            key, oldest = next(iter(self._lookups.items()))
            if oldest.used + _IDLE_SECONDS > now and len(self._lookups) < _MOST_OWNERS:
                return
            del self._lookups[key]


def _stands(lookup: _Lookup, versions: tuple[int, int], now: float) -> bool:
    has_failed = lookup.result.done() and lookup.result.exception()
    return lookup.versions == versions and lookup.started + _OLDEST_SECONDS > now and not has_failed
