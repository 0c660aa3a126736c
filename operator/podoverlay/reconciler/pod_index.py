"""The little that the leader keeps of the pods of one kind of workload. It tells when they are
worth a look; nothing is ever replaced on its word."""

import sys
from collections.abc import Callable, Collection
from typing import NamedTuple

from podoverlay.engine.pods import has_started, is_gated, is_over, owner_name
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.registry import workload_of
from podoverlay.reconciler.snapshot import WorkloadKey
from podoverlay.resource import Resource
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
