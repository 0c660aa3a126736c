"""The leader's watches on pods, one for each kind whose pods it can tell."""

import asyncio
from collections.abc import Callable, Collection

from podoverlay.kinds.kind import Kind
from podoverlay.kinds.registry import KindRegistry
from podoverlay.kube.client import Client
from podoverlay.kube.informer import Informer
from podoverlay.kube.pods import PENDING
from podoverlay.kube.resources import PODS
from podoverlay.reconciler.pod_index import PodIndex, SeenPod
from podoverlay.reconciler.snapshot import Snapshot, WorkloadKey


class PodWatches:
    """Calls `changed` for a workload whose pods have changed, and `listed` after a first list."""

    def __init__(
        self,
        client: Client,
        kinds: KindRegistry,
        seconds: int,
        changed: Callable[[WorkloadKey], None],
        listed: Callable[[], None],
    ) -> None:
        self._client, self._kinds, self._seconds = client, kinds, seconds
        self._changed, self._listed = changed, listed
        self._watches: dict[str, tuple[PodIndex, Informer]] = {}

    async def run(self, kind: Kind) -> None:
        """Of batch Jobs, which are many and never reconciled, only Pending pods are watched."""
        index, fields = PodIndex(kind, self._changed), "" if kind.reconciled else PENDING
        informer = Informer(
            self._client,
            PODS,
            index,
            self._seconds,
            label=kind.pod_label,
            fields=fields,
            keep=index.summary,
        )
        watch = self._watches[kind.name] = index, informer
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(informer.run())
                await informer.filled.wait()
                self._listed()
        finally:
            if self._watches.get(kind.name) is watch:
                del self._watches[kind.name]

    def is_forbidden(self) -> bool:
        return any(informer.forbidden for _, informer in self._watches.values())

    def knows(self, kind: str) -> bool:
        return kind in self._watches and self._watches[kind][1].filled.is_set()

    def owners(self, kind: str) -> Collection[WorkloadKey]:
        return self._watches[kind][0].owners() if self.knows(kind) else ()

    def pods_of(self, key: WorkloadKey) -> Collection[SeenPod]:
        return self._watches[key.kind][0].pods_of(key) if self.knows(key.kind) else ()

    def started_though_marked(self, key: WorkloadKey) -> list[str]:
        """The names of those of a workload's pods."""
        return self._watches[key.kind][0].started_though_marked(key) if self.knows(key.kind) else []

    def any_has_started(self, snapshot: Snapshot) -> bool:
        """True where that can't be told."""
        key = snapshot.key
        kind, names = self._kinds.pod_owners(snapshot.kind, key.name, snapshot.children)
        owners = (WorkloadKey(kind.name, key.namespace, name) for name in names)
        pods = (pod for owner in owners for pod in self.pods_of(owner))
        return not self.knows(kind.name) or any(pod.started for pod in pods)
