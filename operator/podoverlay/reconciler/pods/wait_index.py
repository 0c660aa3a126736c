"""The little that the leader keeps of each Pending pod that something holds up."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from podoverlay.kinds.pods import PodOwner, owner_of, role_hints
from podoverlay.kinds.registry import KindRegistry
from podoverlay.resource import Resource
from podoverlay.status.pods import is_over
from podoverlay.status.waits import Wait, wait_of, waiting_since
from podoverlay.tree import Json


class WaitingRole(NamedTuple):
    """Pods of one role that wait alike."""

    owner: PodOwner
    hints: tuple[str, ...]
    wait: Wait


class WaitingPod(NamedTuple):
    """One of those."""

    role: WaitingRole
    since: int


_Summary = tuple[str, WaitingPod | None]


@lru_cache(maxsize=256)
def _shared(role: WaitingRole) -> WaitingRole:
    """Returns an equal one that other pods hold already."""
    return role


class WaitIndex:
    """The store of the informer on Pending pods."""

    def __init__(self, kinds: KindRegistry, changed: Callable[[], None]) -> None:
        self._kinds, self._changed = kinds, changed
        # By UID.
        self._pods: dict[str, WaitingPod] = {}

    def by_role(self) -> dict[WaitingRole, dict[str, int]]:
        """Returns since when each pod waits, by its UID."""
        roles: dict[WaitingRole, dict[str, int]] = {}
        for uid, pod in self._pods.items():
            roles.setdefault(pod.role, {})[uid] = pod.since
        return roles

    def summary(self, pod: Json) -> _Summary:
        uid, owner = pod["metadata"]["uid"], owner_of(pod)
        if not owner.name or is_over(pod) or not (wait := wait_of(pod)):
            return uid, None
        role = _shared(WaitingRole(owner, role_hints(pod, self._kinds), wait))
        return uid, WaitingPod(role, waiting_since(pod))

    def replace(self, resource: Resource, summaries: list[_Summary]) -> None:
        self._pods = {uid: pod for uid, pod in summaries if pod}
        self._changed()

    def put(self, pod: Json) -> None:
        uid, waiting = self.summary(pod)
        if not waiting:
            self.delete(pod)
        elif self._pods.get(uid) != waiting:
            self._pods[uid] = waiting
            self._changed()

    def delete(self, pod: Json) -> None:
        if self._pods.pop(pod["metadata"]["uid"], None):
            self._changed()

    def forget(self) -> None:
        if self._pods:
            self._pods = {}
            self._changed()
