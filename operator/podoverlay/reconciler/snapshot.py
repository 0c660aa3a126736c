"""What the reconciler keeps of a workload. There may be tens of thousands, so it is compressed."""

import sys
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from podoverlay.kinds.registry import BY_KIND
from podoverlay.kinds.workload import SelectorInput, Workload
from podoverlay.tree import Json, dig

_METADATA = (
    "name",
    "generateName",
    "labels",
    "annotations",
    "ownerReferences",
    "deletionTimestamp",
)


class WorkloadKey(NamedTuple):
    kind: str
    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class Snapshot:
    key: WorkloadKey
    uid: str
    version: int
    generation: int
    created: str
    # Enough to tell whether a selector matches, without unpacking.
    selector_input: SelectorInput
    # Empty for a workload that is none of our business.
    packed: bytes

    def unpack(self) -> Workload:
        return BY_KIND[self.key.kind](orjson.loads(zlib.decompress(self.packed)))


def take_snapshot(workload: Workload) -> Snapshot:
    metadata, subject = workload.metadata, workload.selector_input()
    kept: Json = {
        "metadata": {key: metadata[key] for key in _METADATA if key in metadata},
        "spec": workload.obj.get("spec"),
        "status": {key: dig(workload.obj, "status", key) for key in workload.status_fields},
    }
    ignored = workload.left_alone or "deletionTimestamp" in metadata
    labels = {sys.intern(key): sys.intern(value) for key, value in subject.labels.items()}
    return Snapshot(
        key=WorkloadKey(workload.kind, sys.intern(metadata["namespace"]), metadata["name"]),
        uid=metadata["uid"],
        version=int(metadata["resourceVersion"]),
        generation=metadata.get("generation", 0),
        created=metadata["creationTimestamp"],
        selector_input=SelectorInput(subject.kind, subject.name, labels, _NO_ANNOTATIONS),
        packed=b"" if ignored else zlib.compress(orjson.dumps(kept), 3),
    )


_NO_ANNOTATIONS: dict[str, str] = {}
