"""The nodes, classes and accounts that a replica watches, to tell whether a pod could start."""

import sys
from collections.abc import Callable, Iterator, Mapping

from podoverlay.kube.client import Client
from podoverlay.kube.informer import Informer
from podoverlay.kube.resources import NODES, PRIORITY_CLASSES, RUNTIME_CLASSES, SERVICE_ACCOUNTS
from podoverlay.resource import Resource
from podoverlay.scheduling.nodes import Nodes, NodeTraits, traits_of
from podoverlay.scheduling.obstacles import Surroundings
from podoverlay.tree import Json

_NOTHING: Json = {}
_FOR_PODS = (
    *("scheduling", "overhead", "value", "preemptionPolicy", "globalDefault"),
    *("imagePullSecrets", "automountServiceAccountToken"),
)
# A namespace, a name, and what is kept.
_Named = tuple[str, str, Json]


def kept_of(obj: Json) -> _Named:
    """Returns its namespace and name, and what it gives the pods that name it."""
    metadata = obj["metadata"]
    kept: Json = {key: obj[key] for key in _FOR_PODS if key in obj}
    return sys.intern(metadata.get("namespace", "")), sys.intern(metadata["name"]), kept or _NOTHING


class _NodeStore:
    """`nodes` is None while they can't be listed."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self.nodes: Nodes | None = None
        self._changed = changed

    def replace(self, resource: Resource, listed: list[NodeTraits]) -> None:
        self.nodes = Nodes(listed)
        self._changed()

    def put(self, obj: Json) -> None:
        if self.nodes and self.nodes.put(traits_of(obj)):
            self._changed()

    def delete(self, obj: Json) -> None:
        if self.nodes and self.nodes.drop(obj["metadata"]["name"]):
            self._changed()

    def forget(self) -> None:
        if self.nodes:
            self.nodes = None
            self._changed()


class _NameStore:
    """The objects of one kind, by namespace and name. None while they can't be listed."""

    def __init__(self, changed: Callable[[], None]) -> None:
        # The inner maps are replaced whole, as threads read them.
        self.objects: dict[str, dict[str, Json]] | None = None
        self._changed = changed

    def replace(self, resource: Resource, listed: list[_Named]) -> None:
        objects: dict[str, dict[str, Json]] = {}
        for namespace, name, kept in listed:
            objects.setdefault(namespace, {})[name] = kept
        self.objects = objects
        self._changed()

    def put(self, obj: Json) -> None:
        namespace, name, kept = kept_of(obj)
        if (
            self.objects is not None
            and (known := self.objects.get(namespace, {})).get(name) != kept
        ):
            self.objects[namespace] = known | {name: kept}
            self._changed()

    def delete(self, obj: Json) -> None:
        namespace, name, _ = kept_of(obj)
        if self.objects and name in (known := self.objects.get(namespace, {})):
            self.objects[namespace] = {key: it for key, it in known.items() if key != name}
            if len(known) == 1:
                del self.objects[namespace]
            self._changed()

    def forget(self) -> None:
        if self.objects is not None:
            self.objects = None
            self._changed()


class WatchedSurroundings(Surroundings):
    """What the operator has no right to list is unknown, which turns only that check off."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[], None]] = []
        # The number of changes so far.
        self.changes = 0
        self._nodes = _NodeStore(self._notify)
        self._resources = PRIORITY_CLASSES, RUNTIME_CLASSES, SERVICE_ACCOUNTS
        self._stores = {it.kind: _NameStore(self._notify) for it in self._resources}

    def informers(self, client: Client, seconds: int) -> Iterator[Informer]:
        yield Informer(client, NODES, self._nodes, seconds, keep=traits_of, lost=self._nodes.forget)
        for resource in self._resources:
            store = self._stores[resource.kind]
            yield Informer(client, resource, store, seconds, keep=kept_of, lost=store.forget)

    def nodes(self) -> Nodes | None:
        return self._nodes.nodes

    def objects(self, kind: str, namespace: str) -> Mapping[str, Json] | None:
        known = self._stores[kind].objects if kind in self._stores else None
        return None if known is None else known.get(namespace, _NOTHING)

    def _notify(self) -> None:
        self.changes += 1
        self.announce()

    def announce(self) -> None:
        for listener in self.listeners:
            listener()
