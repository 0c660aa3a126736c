"""A record's annotation as JSON, and the little that can be read from that with no overlay."""

import base64
import binascii
import contextlib
import re
import zlib
from typing import Any

import orjson

from podoverlay.engine.record.model import FIELDS_FORMAT, FORMAT
from podoverlay.errors import BadShape, expect
from podoverlay.kinds.workload import Workload
from podoverlay.limits import ANNOTATION_BYTES, NESTING, RECORD_BYTES, RECORD_VALUES
from podoverlay.merge.edit_json import read_edit
from podoverlay.merge.edits import MapEdit
from podoverlay.merge.target import WORKLOAD_KEY
from podoverlay.merge.undo import Undo
from podoverlay.names import RECORD
from podoverlay.schema.node import FREE
from podoverlay.sizes import holds_more_values
from podoverlay.tree import Json, dig, nests_deeper_than

_FORM = re.compile(r"([1-9]\d{0,4}):(.*)", re.ASCII | re.DOTALL)
_WITH_FIELDS = f"{FIELDS_FORMAT}:"


class UnreadableRecord(Exception):
    """The record failed a check."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the annotation {RECORD} {cause}, so what it lists can't be undone")


class NewerRecord(UnreadableRecord):
    """The record says that a later release wrote it."""


def unpack(text: Any) -> tuple[int, Json]:
    """Its format and its body. Raises UnreadableRecord and BadShape."""
    if not (form := _FORM.fullmatch(str(text))):
        raise BadShape
    if (number := int(form[1])) > FORMAT:
        raise NewerRecord(f"has format {number}, from a newer release")
    if len(form[2]) > ANNOTATION_BYTES:
        raise UnreadableRecord("is too large")
    packed = form[2].rpartition(":")[2] if number >= FIELDS_FORMAT else form[2]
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
    return number, body


def has_recorded_fields(workload: Workload) -> bool:
    return str(workload.annotations.get(RECORD)).startswith(_WITH_FIELDS)


def recorded_field_names(workload: Workload) -> list[str]:
    """Every key in the `workload` and `roleSpec` parts of its overlays."""
    if not has_recorded_fields(workload):
        return []
    return workload.annotations[RECORD].split(":")[1].split(",")


def with_authors_metadata(workload: Workload) -> Workload:
    """Without the labels and annotations that overlays gave it. It needs nothing but metadata."""
    if not has_recorded_fields(workload):
        return workload
    with contextlib.suppress(UnreadableRecord, BadShape):
        for keys, entry in _targets(workload):
            if WORKLOAD_KEY in keys and (
                found := dig(entry, "edit", "fields", "metadata", "fields")
            ):
                if not isinstance(edit := read_edit({"fields": found}, FREE), MapEdit):
                    raise BadShape
                metadata = Undo(WORKLOAD_KEY, False, lambda: None).run(
                    workload.metadata, edit, FREE
                )
                return workload.with_obj(workload.obj | {"metadata": _checked(metadata)})
    return workload


def _checked(metadata: Json) -> Json:
    for key in ("labels", "annotations"):
        for value in expect(metadata.get(key) or {}, dict).values():
            expect(value, str)
    return metadata


def recorded_kind(workload: Workload) -> object:
    with contextlib.suppress(UnreadableRecord, BadShape):
        return unpack(workload.annotations[RECORD])[1].get("kind")
    return None


def is_about_other_roles(workload: Workload) -> bool:
    """Whether its record knows none of the roles that it has."""
    with contextlib.suppress(UnreadableRecord, BadShape):
        recorded = [key for keys, _ in _targets(workload) for key in keys]
        return not any(key in workload.with_fields(None).targets for key in set(map(str, recorded)))
    return False


def has_an_edit(workload: Workload, key: str) -> bool:
    with contextlib.suppress(UnreadableRecord, BadShape, KeyError):
        return any(key in keys and "edit" in entry for keys, entry in _targets(workload))
    return False


def _targets(workload: Workload) -> list[tuple[list[Any], Json]]:
    entries = expect(unpack(workload.annotations[RECORD])[1].get("targets"), list)
    return [(expect(expect(entry, dict).get("keys"), list), entry) for entry in entries]
