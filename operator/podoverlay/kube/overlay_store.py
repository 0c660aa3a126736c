"""The cluster's overlays, compiled. Watches and direct reads both feed it; the newer wins."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

import orjson

from podoverlay.engine import OverlayIndex
from podoverlay.errors import InvalidObject, Problem
from podoverlay.kube.resources import CLUSTER_OVERLAYS, overlay_resource
from podoverlay.resource import Resource
from podoverlay.schema.node import PodSchema
from podoverlay.spec.overlay import OverlayKey, overlay_key
from podoverlay.spec.reading import read_overlay
from podoverlay.tree import Json

logger = logging.getLogger(__name__)

_REMEMBERED_DELETIONS = 1000


@dataclass(slots=True)
class StoredOverlay:
    """An overlay as the API server has it, whether or not it compiles."""

    uid: str
    generation: int
    version: int
    spec: bytes
    status: Json
    problems: tuple[Problem, ...] = ()


@dataclass
class OverlayStore:
    """Keeps the index of overlays current, and tells listeners of changes."""

    schema: PodSchema
    index: OverlayIndex = field(default_factory=OverlayIndex)
    stored: dict[OverlayKey, StoredOverlay] = field(default_factory=dict)
    # Called with the key of an overlay whose spec changed, or that came or went.
    listeners: list[Callable[[OverlayKey], None]] = field(default_factory=list)
    # The number of such changes so far.
    changes: int = 0
    _deleted_uids: dict[str, None] = field(default_factory=dict)

    def replace(self, resource: Resource, objects: list[Json]) -> None:
        listed = {overlay_key(obj) for obj in objects}
        for key in [key for key in self.stored if key not in listed]:
            if (not key[0]) == (resource is CLUSTER_OVERLAYS):
                self._drop(key)
        for obj in objects:
            self._store(obj)

    def put(self, obj: Json) -> None:
        metadata, known = obj["metadata"], self.stored.get(overlay_key(obj))
        stale = known and known.version >= int(metadata["resourceVersion"])
        if not stale and metadata["uid"] not in self._deleted_uids:
            self._store(obj)

    def delete(self, obj: Json) -> None:
        self.forget(overlay_key(obj), obj["metadata"]["uid"])

    def forget(self, key: OverlayKey, uid: str) -> None:
        self._deleted_uids[uid] = None
        if len(self._deleted_uids) > _REMEMBERED_DELETIONS:
            del self._deleted_uids[next(iter(self._deleted_uids))]
        if key in self.stored and self.stored[key].uid == uid:
            self._drop(key)

    def version_of(self, key: OverlayKey) -> tuple[str, int] | None:
        """Returns its uid and generation."""
        stored = self.stored.get(key)
        return (stored.uid, stored.generation) if stored else None

    def was_deleted(self, uid: str) -> bool:
        return uid in self._deleted_uids

    def use_schema(self, schema: PodSchema) -> None:
        if (schema.types, schema.gates_off) != (self.schema.types, self.schema.gates_off):
            self.schema = schema
            for key in self.stored:
                self._compile(key)

    def _store(self, obj: Json) -> None:
        key, metadata = overlay_key(obj), obj["metadata"]
        known = self.stored.get(key)
        version, status = int(metadata["resourceVersion"]), obj.get("status") or {}
        if known and (known.uid, known.generation) == (metadata["uid"], metadata["generation"]):
            known.version, known.status = version, status
            if self.index.note_status(obj):
                self._notify(key)
            return
        try:
            # Copied, since orjson leaves spare room in what it returns.
            spec = bytes(memoryview(orjson.dumps(obj.get("spec"))))
        except TypeError:
            spec = b'"nested too deep"'
        self.stored[key] = StoredOverlay(
            metadata["uid"], metadata["generation"], version, spec, status
        )
        self._compile(key)
        self.index.note_status(obj)

    def _compile(self, key: OverlayKey) -> None:
        stored = self.stored[key]
        try:
            self.index.put(read_overlay(_manifest(key, stored), self.schema, stored=True))
            stored.problems = ()
        except InvalidObject as error:
            stored.problems = error.problems
        except Exception as error:  # a fault in one overlay never stops the others
            stored.problems = (Problem((), f"cannot be read ({type(error).__name__})"),)
        if stored.problems:
            self.index.put_invalid(key)
            logger.warning("overlay is invalid", extra={"namespace": key[0], "overlay": key[1]})
        self._notify(key)

    def _drop(self, key: OverlayKey) -> None:
        del self.stored[key]
        self.index.drop(key)
        self._notify(key)

    def _notify(self, key: OverlayKey) -> None:
        self.changes += 1
        for listener in self.listeners:
            listener(key)


def _manifest(key: OverlayKey, stored: StoredOverlay) -> Json:
    resource, name = overlay_resource(key)
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"name": name, "namespace": key[0]},
        "spec": orjson.loads(stored.spec),
    }
