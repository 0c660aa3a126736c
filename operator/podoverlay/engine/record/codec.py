"""A record as the text of an annotation. docs/architecture.md has the format.

One in an earlier format is rewritten only when it changes anyway, or when the reconciler finds it
worse than today's would be.
"""

import base64
import binascii
import re
import zlib
from collections.abc import Mapping
from typing import Any

import orjson

from podoverlay.engine.record.model import FORMAT, RULES, Record, TargetRecord
from podoverlay.errors import BadShape, expect
from podoverlay.limits import ANNOTATION_BYTES, MIB, NESTING, RECORD_BYTES, RECORD_VALUES
from podoverlay.merge.target import is_fields_key
from podoverlay.names import APPLIED, RECORD
from podoverlay.recent import RecentResults
from podoverlay.sizes import holds_more_values, parsed_size
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import ABSENT, Json, annotations_of, nests_deeper_than, with_value

_FORM = re.compile(r"([1-9]\d{0,4}):(.*)", re.ASCII | re.DOTALL)
# Many workloads of a fleet have the same record.
_BODIES = RecentResults[tuple[int, Json]](room=MIB)
_PACKED = RecentResults[str](room=MIB)


class UnreadableRecord(Exception):
    """The record failed a check."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the annotation {RECORD} {cause}, so what it lists can't be undone")


class NewerRecord(UnreadableRecord):
    """The record says that a later release wrote it."""


def unpack(text: Any) -> tuple[int, Json]:
    """Returns a record's format and body. Raises UnreadableRecord and BadShape."""
    if known := _BODIES.get(text := str(text)):
        return known
    if not (form := _FORM.fullmatch(text)):
        raise BadShape
    if (number := int(form[1])) > FORMAT:
        raise NewerRecord(f"has format {number}, from a newer release")
    if len(form[2]) > ANNOTATION_BYTES:
        raise UnreadableRecord("is too large")
    packed = form[2].rpartition(":")[2]
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(base64.b64decode(packed.encode(), validate=True), RECORD_BYTES)
        if len(data) >= RECORD_BYTES or holds_more_values(data, RECORD_VALUES):
            raise UnreadableRecord("is too large")
        body = expect(orjson.loads(data), dict)
    except (binascii.Error, zlib.error, orjson.JSONDecodeError) as error:
        raise BadShape from error
    # Each level of a template takes up to three here, and orjson writes no more than 254.
    if not inflater.eof or nests_deeper_than(body, 2 * NESTING):
        raise BadShape
    _BODIES.put(text, (number, body), len(text) + parsed_size(data))
    return number, body


def our_annotations(obj: Json) -> dict[str, str]:
    annotations = annotations_of(obj)
    return {key: annotations[key] for key in (APPLIED, RECORD) if key in annotations}


def annotated(obj: Json, ours: Mapping[str, str]) -> Json:
    """Returns `obj` with these in place of our two annotations."""
    if our_annotations(obj) == ours:
        return obj
    others = {k: v for k, v in annotations_of(obj).items() if k != APPLIED and k != RECORD}
    metadata = with_value(obj.get("metadata") or {}, "annotations", {**others, **ours} or ABSENT)
    return {**obj, "metadata": metadata}


def annotations_for(record: Record) -> dict[str, str]:
    """Returns `podoverlay.dev/record` and `podoverlay.dev/applied`, or nothing for an empty one."""
    if record.is_empty:
        return {}
    if not (packed := _PACKED.get(text := record_json(record))):
        packed = base64.b64encode(_deflate(text)).decode()
        # A copy, since orjson leaves spare room in what it returns.
        _PACKED.put(bytes(memoryview(text)), packed, len(text) + len(packed))
    annotations = {RECORD: ":".join((str(FORMAT), *_field_names(record), packed))}
    names = ",".join(version.id for version in record.versions)
    return {APPLIED: names} | annotations if names else annotations


def record_json(record: Record) -> bytes:
    alike: dict[tuple[object, ...], Json] = {}
    for key, it in record.listed().items():
        likeness = it.edit_json, it.format, it.put_back, it.is_about_the_queue and repr(it)
        if likeness not in alike:
            alike[likeness] = _target_entry(it)
        alike[likeness]["keys"].append(key)
    overlays = list(map(_overlay_entry, record.versions))
    body = {"overlays": overlays, "targets": [*alike.values()], "rules": RULES}
    refusals = _set(immutableFor=record.immutable_for, refused=record.refused)
    origin = _set(locations=record.locations, kind=record.kind, queuedIn=record.queued_in)
    return orjson.dumps(body | refusals | origin)


def _field_names(record: Record) -> list[str]:
    """Returns two lists for the webhook's match conditions, if any field is set: the names of all
    such fields, and of those that may be in a role's entry."""
    contents = [it.content for it in record.all_versions() if it.content.field_names]
    if not contents and not any(it.edit and is_fields_key(k) for k, it in record.targets.items()):
        return []
    lists = [it.field_names for it in contents], [it.entry_field_names for it in contents]
    return [
        ",".join(
            sorted({name for it in some for name in it if ":" not in name and "," not in name})
        )
        for some in lists
    ]


def _overlay_entry(version: OverlayVersion) -> Json:
    entry: Json = {"id": version.id, "rollout": version.rollout} | _set(
        pendingPods=version.replaces_pods and "Replace",
        inputs=version.inputs and orjson.Fragment(version.inputs),
        excerptOf=version.excerpt_of,
        replaces=version.replaces,
        hadHostAccess=version.had_host_access,
        note=version.note,
        newer=list(map(_overlay_entry, version.newer)),
    )
    if version.only_roles is not None:
        entry["onlyRoles"] = version.only_roles
    return entry | {"content": orjson.Fragment(version.content.json)}


def _target_entry(target: TargetRecord) -> Json:
    return {"keys": []} | _set(
        edit=target.edit_json and orjson.Fragment(target.edit_json),
        format=target.format < FORMAT and target.format,
        putBack=target.put_back,
        queueAdded=target.queue_added,
        queueShared=target.queue_shared,
        queueStale=target.queue_stale,
    )


def _set(**values: Any) -> Json:
    return {key: value for key, value in values.items() if value}


def _deflate(data: bytes) -> bytes:
    # Setting up zlib's default tables takes longer than compressing a usual record.
    small = len(data) < 4096
    deflater = zlib.compressobj(6, zlib.DEFLATED, 12 if small else 15, 4 if small else 8)
    return deflater.compress(data) + deflater.flush()
