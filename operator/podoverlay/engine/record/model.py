"""The annotations that say what was done to a workload, and how they are written.
docs/architecture.md has the format."""

import base64
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from podoverlay.merge.edit_json import edit_to_json
from podoverlay.merge.edits import Edit
from podoverlay.merge.target import is_fields_key
from podoverlay.names import APPLIED, RECORD
from podoverlay.sizes import exact_json
from podoverlay.spec.content import BARE_ENTRY, OverlayVersion
from podoverlay.tree import ABSENT, Json, annotations_of, with_value

# Formats 3 to 5 are format 2 with overlays that an older release would merge wrongly. That release
# holds such a workload as it is, so each is written only where one of those overlays is in it.
FORMAT = 5
# It lists the names of its overlays' fields in the clear, for the webhook's match conditions.
FIELDS_FORMAT = 5

# One key or entry in the pod fields that Kueue writes: the field, the key and the value.
QueueValue = tuple[str, str, Any]


@dataclass(slots=True)
class TargetResult:
    """What became of one target. Two are equal if they would be written alike."""

    edit: Edit | None = field(default=None, compare=False, repr=False)
    edit_json: bytes = field(default=b"", repr=False)
    # Lost values have been put back once. If they are missing still, they won't stay.
    put_back: bool = False
    # What Kueue added when it admitted the workload.
    queue_added: tuple[QueueValue, ...] = ()
    # Those of its additions that an overlay has come to set too.
    queue_shared: tuple[QueueValue, ...] = ()
    # Digests of our earlier values, which Kueue may still restore.
    queue_stale: tuple[str, ...] = ()

    @property
    def is_about_the_queue(self) -> bool:
        return bool(self.queue_added or self.queue_shared or self.queue_stale)

    @staticmethod
    def of(edit: Edit | None) -> "TargetResult":
        return TargetResult(edit, exact_json(edit_to_json(edit))) if edit else UNTOUCHED


UNTOUCHED = TargetResult()


@dataclass(frozen=True, slots=True, eq=False)
class Record:
    """Enough to undo each change, and to repeat each overlay after it is edited or gone."""

    # Weakest first.
    versions: tuple[OverlayVersion, ...] = ()
    targets: Mapping[str, TargetResult] = field(default_factory=dict)
    # The goal for which the cluster has said that the templates may not change.
    immutable_for: str = ""
    # Format 1 lists only the targets that were edited.
    lists_every_target: bool = True
    # That of its workload, if that has a controller, which may hand down a record of its own.
    kind: str = ""

    def result(self, key: str) -> TargetResult:
        return self.targets.get(key, UNTOUCHED)

    def listed(self) -> Mapping[str, TargetResult]:
        """Fields are listed only where they are edited, as not every run has targets for them."""
        return {k: it for k, it in self.targets.items() if it.edit or not is_fields_key(k)}

    @property
    def is_empty(self) -> bool:
        stale = (result.queue_stale for result in self.targets.values())
        return not (self.versions or self.immutable_for or any(stale))

    def entries(self) -> dict[str, object]:
        """By overlay, what is recorded of it."""
        return {
            v.id: (
                *(v.content.json, v.inputs, v.replaces),
                *(v.rollout, v.replaces_pods, v.only_roles, v.note),
            )
            for v in self.versions
        }

    def says_the_same_as(self, other: "Record") -> bool:
        if self.is_empty or other.is_empty:
            return self.is_empty and other.is_empty
        keys = self.targets.keys() | other.targets.keys()
        return (
            (self.entries(), self.immutable_for) == (other.entries(), other.immutable_for)
            and all(self.result(key) == other.result(key) for key in keys)
            and (not other.lists_every_target or self.listed().keys() == other.listed().keys())
        )

    def annotations(self) -> dict[str, str]:
        if self.is_empty:
            return {}
        number = max(map(_format_for, self.versions), default=2)
        head = f"{number}:{self._field_names()}" if number >= FIELDS_FORMAT else number
        record = {RECORD: f"{head}:{base64.b64encode(_deflate(self.as_json())).decode()}"}
        names = ",".join(version.id for version in self.versions)
        return {APPLIED: names} | record if names else record

    def _field_names(self) -> str:
        names = frozenset[str]().union(*(version.content.field_names for version in self.versions))
        return ",".join(sorted(name for name in names if ":" not in name and "," not in name))

    def as_json(self) -> bytes:
        first_rules = frozenset[str]().union(*(v.first_rules_on for v in self.versions))
        alike: dict[tuple[object, ...], Json] = {}
        for key, result in self.listed().items():
            queue = result.is_about_the_queue and repr(result)
            likeness = result.edit_json, key in first_rules, result.put_back, queue
            if likeness not in alike:
                alike[likeness] = _target_entry(result, key in first_rules)
            alike[likeness]["keys"].append(key)
        body: Json = {
            "overlays": list(map(_overlay_entry, self.versions)),
            "targets": list(alike.values()),
        }
        return orjson.dumps(body | _set(immutableFor=self.immutable_for, kind=self.kind))


def our_annotations(obj: Json) -> dict[str, str]:
    annotations = annotations_of(obj)
    return {key: annotations[key] for key in (APPLIED, RECORD) if key in annotations}


def annotated(obj: Json, ours: Mapping[str, str]) -> Json:
    """`obj` with these in place of our annotations."""
    if our_annotations(obj) == ours:
        return obj
    others = {k: v for k, v in annotations_of(obj).items() if k != APPLIED and k != RECORD}
    metadata = with_value(obj.get("metadata") or {}, "annotations", {**others, **ours} or ABSENT)
    return {**obj, "metadata": metadata}


def _format_for(version: OverlayVersion) -> int:
    if version.content.field_names:
        return FIELDS_FORMAT
    return 4 if version.replaces else 3 if version.content.needs_record_format_3 else 2


def _overlay_entry(version: OverlayVersion) -> Json:
    entry = {"id": version.id, "rollout": version.rollout, **version.extras}
    if version.replaces_pods:
        entry["pendingPods"] = "Replace"
    if version.only_roles is not None:
        entry["onlyRoles"] = version.only_roles
    if version.first_patch_is_an_entry:
        entry[BARE_ENTRY] = True
    if version.inputs:
        entry["inputs"] = orjson.Fragment(version.inputs)
    entry |= _set(replaces=version.replaces, hadHostAccess=version.had_host_access)
    entry |= _set(note=version.note, rules=int(bool(version.first_rules_on)))
    return entry | {"content": orjson.Fragment(version.content.json)}


def _target_entry(result: TargetResult, first_rules: bool) -> Json:
    return {"keys": []} | _set(
        edit=result.edit_json and orjson.Fragment(result.edit_json),
        rules=int(first_rules),
        putBack=result.put_back,
        queueAdded=result.queue_added,
        queueShared=result.queue_shared,
        queueStale=result.queue_stale,
    )


def _set(**values: Any) -> Json:
    return {key: value for key, value in values.items() if value}


def _deflate(data: bytes) -> bytes:
    # Setting up zlib's default tables takes longer than compressing a usual record.
    small = len(data) < 4096
    deflater = zlib.compressobj(6, zlib.DEFLATED, 12 if small else 15, 4 if small else 8)
    return deflater.compress(data) + deflater.flush()
