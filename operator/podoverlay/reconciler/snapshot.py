"""What the reconciler keeps of a workload. There may be tens of thousands, so it is compressed."""

import sys
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from podoverlay.engine import with_fewer_managed_fields, with_original_metadata
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.registry import workload_of
from podoverlay.kinds.workload import SelectorInput, Workload
from podoverlay.names import CHANGED, USE
from podoverlay.tree import Json, dig, with_values

_METADATA = (
    *("name", "generateName", "namespace", "uid", "generation"),
    *("labels", "annotations", "ownerReferences", "managedFields"),
)
_NO_ANNOTATIONS: dict[str, str] = {}


class WorkloadKey(NamedTuple):
    """Names one workload in the cluster."""

    kind: str
    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A workload at one version, with only what an assessment reads."""

    key: WorkloadKey
    kind: Kind
    uid: str
    version: int
    generation: int
    created: str
    # Enough to tell whether a selector matches, and whom a change concerns, without unpacking.
    selector_input: SelectorInput
    has_a_controller: bool
    parent: WorkloadKey | None
    children: tuple[str, ...]
    # The annotation that says when overlays changed its templates, or empty.
    changed: str
    # Empty for a workload that is being deleted. `size` is that of its JSON.
    packed: bytes
    size: int

    def unpack(self) -> Workload:
        return workload_of(self.kind, orjson.loads(zlib.decompress(self.packed)))


def take_snapshot(workload: Workload) -> Snapshot:
    kind, metadata = workload.kind, with_fewer_managed_fields(workload.obj)["metadata"]
    selected = with_original_metadata(workload).selector_input()
    kept: Json = {
        "metadata": {key: metadata[key] for key in _METADATA if key in metadata},
        "spec": workload.obj.get("spec"),
    }
    found = ((path, dig(workload.obj, *path)) for path in kind.paths_of_state)
    text = orjson.dumps(with_values(kept, (it for it in found if it[1] is not None)))
    labels = {sys.intern(key): sys.intern(value) for key, value in selected.labels.items()}
    presets = ",".join(filter(None, (selected.annotations.get(USE), selected.role_presets)))
    annotations = {USE: sys.intern(presets)} if presets else _NO_ANNOTATIONS
    namespace, parent = sys.intern(metadata["namespace"]), workload.parent
    return Snapshot(
        key=WorkloadKey(kind.name, namespace, metadata["name"]),
        kind=kind,
        uid=metadata["uid"],
        version=int(metadata["resourceVersion"]),
        generation=metadata.get("generation", 0),
        created=metadata["creationTimestamp"],
        selector_input=SelectorInput(selected.kind, selected.name, labels, annotations),
        has_a_controller=bool(workload.controller),
        parent=WorkloadKey(parent["kind"], namespace, parent["name"]) if parent else None,
        children=workload.children,
        changed=workload.annotations.get(CHANGED, ""),
        packed=b"" if "deletionTimestamp" in metadata else zlib.compress(text, 3),
        size=len(text),
    )
