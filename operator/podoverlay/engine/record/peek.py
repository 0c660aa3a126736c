"""The little that can be told from a record without reading it whole, or knowing any overlay."""

import contextlib
from typing import Any

from podoverlay.engine.context import Context
from podoverlay.engine.record.codec import UnreadableRecord, unpack
from podoverlay.errors import BadShape, expect
from podoverlay.kinds.workload import SelectorInput, Workload
from podoverlay.merge.edit_json import read_edit
from podoverlay.merge.edits import MapEdit
from podoverlay.merge.target import WORKLOAD_KEY
from podoverlay.merge.undo import Undo
from podoverlay.names import RECORD
from podoverlay.schema.node import FREE
from podoverlay.tree import Json, dig


def has_recorded_fields(workload: Workload) -> bool:
    return str(workload.annotations.get(RECORD)).count(":") > 1


def recorded_field_names(workload: Workload) -> list[str]:
    """Returns every key in the `workload` and `roleSpec` parts of its overlays."""
    if not has_recorded_fields(workload):
        return []
    return workload.annotations[RECORD].split(":")[1].split(",")


def with_original_metadata(workload: Workload) -> Workload:
    """Returns the workload without the labels and annotations that overlays gave it. It needs
    nothing but metadata."""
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


def selector_input_of(workload: Workload, context: Context) -> SelectorInput:
    """Returns what selectors see, which is only the author's labels, on a task's owner too."""
    owner = context.owner and with_original_metadata(context.owner)
    return with_original_metadata(workload).selector_input(owner)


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
    """Returns whether its record knows none of the roles that it has."""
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
