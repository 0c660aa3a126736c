"""The annotations that say what was done to a workload. docs/architecture.md has the format."""

import base64
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

import orjson

from podoverlay.errors import MALFORMED
from podoverlay.limits import ANNOTATION_BYTES, NESTING, RECORD_BYTES
from podoverlay.merge.edits import Edit
from podoverlay.names import APPLIED, RECORD
from podoverlay.spec.content import OverlayContent, OverlayVersion
from podoverlay.spec.model import Rollout
from podoverlay.tree import ABSENT, Json, annotations_of, nests_deeper_than, with_value

FORMAT = 1


class UnreadableRecord(Exception):
    def __init__(self, cause: str, newer: bool = False) -> None:
        super().__init__(f"the annotation {RECORD} {cause}, so what it lists can't be undone")
        self.newer = newer


class RecordTooLarge(Exception):
    pass


@dataclass(frozen=True)
class Record:
    # Weakest first.
    versions: tuple[OverlayVersion, ...] = ()
    # By role.
    edits: Mapping[str, Edit] = field(default_factory=dict)

    def annotations(self) -> dict[str, str]:
        if not self.versions:
            return {}
        packed = base64.b64encode(_deflate(self.as_json())).decode()
        return {
            APPLIED: ",".join(version.id for version in self.versions),
            RECORD: f"{FORMAT}:{packed}",
        }

    def as_json(self) -> bytes:
        roles_by_edit: dict[bytes, list[str]] = {}
        size = sum(len(version.content.json) for version in self.versions)
        for key, edit in self.edits.items():
            text = orjson.dumps(edit, option=orjson.OPT_SORT_KEYS)
            roles_by_edit.setdefault(text, []).append(key)
            if (size := size + len(text) + len(key)) > RECORD_BYTES // 2:
                raise RecordTooLarge
        edits = [{"edit": orjson.Fragment(e), "roles": keys} for e, keys in roles_by_edit.items()]
        return orjson.dumps({"overlays": list(map(_entry, self.versions)), "edits": edits})


def _deflate(data: bytes) -> bytes:
    # Setting up zlib's default tables takes longer than compressing a usual record.
    small = len(data) < 4096
    deflater = zlib.compressobj(6, zlib.DEFLATED, 12 if small else 15, 4 if small else 8)
    return deflater.compress(data) + deflater.flush()


def _entry(version: OverlayVersion) -> Json:
    entry: Json = {"id": version.id, "rollout": version.rollout}
    if version.only_roles is not None:
        entry["onlyRoles"] = version.only_roles
    if version.note:
        entry["note"] = version.note
    return entry | {"content": orjson.Fragment(version.content.json)}


def read_record(annotations: Mapping[str, Any]) -> Record:
    text = annotations.get(RECORD)
    if text is None:
        return Record()
    number, _, packed = str(text).partition(":")
    if number.isascii() and number.isdigit() and len(number) < 6 and int(number) > FORMAT:
        raise UnreadableRecord(f"has format {number}, from a newer release", newer=True)
    if len(packed) > ANNOTATION_BYTES:
        raise UnreadableRecord("is too large")
    try:
        if number != str(FORMAT):
            raise ValueError(number)
        inflater = zlib.decompressobj()
        inflated = inflater.decompress(base64.b64decode(packed, validate=True), RECORD_BYTES)
        if len(inflated) >= RECORD_BYTES:
            raise UnreadableRecord("is too large")
        if not inflater.eof:
            raise ValueError("cut short")
        return _parse(orjson.loads(inflated))
    except (*MALFORMED, zlib.error) as error:
        raise UnreadableRecord("is damaged") from error


def _parse(body: Json) -> Record:
    if nests_deeper_than(body, 3 * NESTING):
        raise ValueError("too deep")
    edits: dict[str, Edit] = {}
    size = 0
    for group in body["edits"]:
        size += len(orjson.dumps(group["edit"])) * len(group["roles"])
        if size > RECORD_BYTES:
            raise UnreadableRecord("is too large")
        edits |= dict.fromkeys(group["roles"], group["edit"])
    return Record(tuple(map(_layer, body["overlays"])), edits)


def _layer(entry: Json) -> OverlayVersion:
    if not isinstance(entry["id"], str) or entry["rollout"] not in get_args(Rollout):
        raise ValueError("not an overlay")
    roles = tuple(entry["onlyRoles"]) if "onlyRoles" in entry else None
    return OverlayVersion(
        entry["id"],
        OverlayContent(entry["content"]),
        entry["rollout"],
        roles,
        entry.get("note", ""),
    )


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
