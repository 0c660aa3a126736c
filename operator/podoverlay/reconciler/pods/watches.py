"""The leader's watches on pods, and the little that it keeps of each. That tells when pods are
worth a look; nothing is ever replaced on its word."""

import asyncio
import sys
from collections.abc import Callable, Collection
from typing import NamedTuple

from podoverlay.engine import ANY_ROLE
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.registry import KindRegistry, workload_of
from podoverlay.kube.client import Client
from podoverlay.kube.informer import Informer
from podoverlay.kube.pods import PENDING
from podoverlay.kube.resources import PODS
from podoverlay.reconciler.snapshot import Snapshot, WorkloadKey
from podoverlay.resource import Resource
from podoverlay.status.pods import has_started, is_gated, is_over, owner_name
from podoverlay.timestamps import seconds_of
from podoverlay.tree import Json, annotations_of, labels_of


class SeenPod(NamedTuple):
    """A pod that is not over."""

    role: str
    created: int
    started: bool
    gated: bool
    # Its controller has been asked to replace it.
    marked: bool


# The names of a namespace, a workload and a pod, with None for a pod that is of no interest.
_Summary = tuple[str, str, str, SeenPod | None]


class PodIndex:
    """The store of one informer."""

    def __init__(self, kind: Kind, pods_changed: Callable[[WorkloadKey], None]) -> None:
        self._kind, self._pods_changed = kind, pods_changed
        self._hooks = workload_of(kind, {}).hooks
        self._pods: dict[WorkloadKey, dict[str, SeenPod]] = {}

    def pods_of(self, key: WorkloadKey) -> Collection[SeenPod]:
        return self._pods.get(key, {}).values()

    def started_though_marked(self, key: WorkloadKey) -> list[str]:
        return [name for name, it in self._pods.get(key, {}).items() if it.marked and it.started]

    def owners(self) -> Collection[WorkloadKey]:
        return self._pods.keys()

    def summary(self, pod: Json) -> _Summary:
        metadata, seen = pod["metadata"], None
        if owner_name(pod, self._kind) and not is_over(pod):
            seen = SeenPod(
                sys.intern(self._hooks.role_of_pod(labels_of(pod))),
                seconds_of(metadata["creationTimestamp"]),
                has_started(pod),
                is_gated(pod),
                bool(self._kind.pods and self._kind.pods.replace_annotation in annotations_of(pod)),
            )
        names = metadata["namespace"], labels_of(pod).get(self._kind.pod_label, "")
        return sys.intern(names[0]), sys.intern(names[1]), metadata["name"], seen

    def replace(self, resource: Resource, summaries: list[_Summary]) -> None:
        known, self._pods = self._pods, {}
        while summaries:
            self._note(*summaries.pop())
        for key in known.keys() - self._pods.keys():
            self._pods_changed(key)

    def put(self, pod: Json) -> None:
        self._note(*self.summary(pod))

    def delete(self, pod: Json) -> None:
        self._note(*self.summary(pod)[:3], None)

    def _note(self, namespace: str, owner: str, name: str, seen: SeenPod | None) -> None:
        key = WorkloadKey(self._kind.name, namespace, owner)
        pods = self._pods.get(key, {})
        if pods.get(name) == seen:
            return
        if seen:
            self._pods.setdefault(key, pods)[name] = seen
        elif pods.pop(name) and not pods:
            del self._pods[key]
        self._pods_changed(key)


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
        """Returns the names of a workload's pods that have started although they are marked."""
        return self._watches[key.kind][0].started_though_marked(key) if self.knows(key.kind) else []

    def roles_of_pods(self, snapshot: Snapshot) -> list[tuple[str, bool]] | None:
        """Returns the role of each of a workload's pods, and whether it has started. None where
        they can't be seen."""
        key = snapshot.key
        kind, names = self._kinds.pod_owners(snapshot.kind, key.name, snapshot.children)
        owners = (WorkloadKey(kind.name, key.namespace, name) for name in names)
        pods = (pod for owner in owners for pod in self.pods_of(owner))
        return [(pod.role, pod.started) for pod in pods] if self.knows(kind.name) else None

    def started_roles(self, snapshot: Snapshot) -> frozenset[str]:
        roles = self.roles_of_pods(snapshot)
        return ANY_ROLE if roles is None else frozenset(role for role, started in roles if started)
