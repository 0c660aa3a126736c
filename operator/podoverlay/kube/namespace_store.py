"""The labels and annotations of the cluster's namespaces."""

from collections.abc import Callable
from dataclasses import dataclass, field

from podoverlay.names import LAST_APPLIED
from podoverlay.resource import Resource
from podoverlay.tree import ABSENT, Json, annotations_of, labels_of, with_value


@dataclass
class NamespaceStore:
    """Watches and direct reads both feed it, and the newer wins."""

    labels: dict[str, dict[str, str]] = field(default_factory=dict)
    annotations: dict[str, dict[str, str]] = field(default_factory=dict)
    # Called with the name of a namespace for which either changed.
    listeners: list[Callable[[str], None]] = field(default_factory=list)
    # The number of such changes so far.
    changes: int = 0
    _versions: dict[str, int] = field(default_factory=dict)
    # The watch has shown all up to here, so an unknown namespace that is older has been deleted.
    _last_deletion: int = 0

    def version(self, name: str) -> int:
        return self._versions.get(name, 0)

    def metadata(self, name: str) -> tuple[Json | None, Json | None]:
        return self.labels.get(name), self.annotations.get(name)

    def replace(self, resource: Resource, objects: list[Json]) -> None:
        self._versions, self._last_deletion = {}, 0
        for obj in objects:
            self.put(obj)
        self.labels = {name: self.labels[name] for name in self._versions}
        self.annotations = {name: self.annotations[name] for name in self._versions}

    def put(self, obj: Json) -> None:
        name, version = obj["metadata"]["name"], int(obj["metadata"]["resourceVersion"])
        if version < self._versions.get(name, self._last_deletion):
            return
        self._versions[name] = version
        maps = labels_of(obj), with_value(annotations_of(obj), LAST_APPLIED, ABSENT)
        if self.metadata(name) != maps:
            self.labels[name], self.annotations[name] = maps
            self.changes += 1
            for listener in self.listeners:
                listener(name)

    def delete(self, obj: Json) -> None:
        name, self._last_deletion = obj["metadata"]["name"], int(obj["metadata"]["resourceVersion"])
        if self._last_deletion >= self._versions.get(name, 0):
            self.labels.pop(name, None)
            self.annotations.pop(name, None)
            self._versions.pop(name, None)
