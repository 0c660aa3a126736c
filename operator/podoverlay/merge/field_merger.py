"""The fields beside the templates as a target: cut out of the workload, merged, and put back.

Such a target's value leaves out all that its guard names, so no two targets overlap.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from podoverlay.errors import format_location
from podoverlay.merge.draft import Draft
from podoverlay.merge.target import FieldRules, Guard
from podoverlay.names import KUEUE_QUEUE
from podoverlay.schema.crd import child_schema, defaults_in, with_defaults
from podoverlay.spec.expansion import as_text
from podoverlay.spec.field_checks import why_reserved
from podoverlay.spec.patch import Patch
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import ABSENT, Json, Location, labels_of, with_value

_ONLY_ON_CREATE = f"the label {KUEUE_QUEUE} is set only when a workload is created"


def cut_out(holder: Json, guard: Guard, name: str = "") -> Json:
    """Returns the fields without those that are guarded. A map on the way to a guarded field counts
    as absent while it holds nothing else."""
    kept = {}
    for key, value in holder.items():
        inner = guard.get(key)
        if isinstance(inner, dict):
            if isinstance(value, dict) and (value := cut_out(value, inner, key)):
                kept[key] = value
        elif inner is None and value is not None and not why_reserved(key, name):
            kept[key] = value
    return kept


def changes_to_paste(
    holder: Json, old: Json, new: Json, guard: Guard, location: Location
) -> Iterator[tuple[Location, Any]]:
    """Yields the changes to the workload that turn `old`, which was cut out of `holder`, into
    `new`."""
    for key in old | new:
        before, after, inner = old.get(key, ABSENT), new.get(key, ABSENT), guard.get(key)
        if before is after or isinstance(inner, str):
            continue
        whole = holder.get(key) or {}
        is_emptied = after is ABSENT and location and whole == before
        if inner is None or is_emptied:
            yield (*location, key), after
        elif isinstance(after or {}, dict):
            yield from changes_to_paste(whole, before or {}, after or {}, inner, (*location, key))


def with_queue(value: Json, queue: str | None) -> Json:
    """Returns the value with this queue's label. `value` has a workload's metadata. With no
    `queue`, it loses the label."""
    if labels_of(value).get(KUEUE_QUEUE) == queue:
        return value
    labels = with_value(labels_of(value), KUEUE_QUEUE, ABSENT if queue is None else queue)
    metadata = with_value(value.get("metadata") or {}, "labels", labels or ABSENT)
    return with_value(value, "metadata", metadata or ABSENT)


class FieldMerger:
    """Merges overlays into one such target. Maps merge, and all else is one value."""

    def __init__(self, draft: Draft, rules: FieldRules) -> None:
        self._draft, self._rules = draft, rules
        # What a Default has set, which may equal the CRD's default and is set all the same.
        self._filled: set[Location] = set()

    def apply(self, version: OverlayVersion, patches: Sequence[Patch]) -> None:
        draft, rules, self._version = self._draft, self._rules, version
        parts = [part for patch in patches for part in rules.parts_of(patch)]
        for part in parts if version.content.overrides else reversed(parts):
            draft.value = self._map(draft.value, part, rules.schema, rules.guard, ())
        if rules.queue is not ABSENT:
            asked = labels_of(draft.value).get(KUEUE_QUEUE)
            if asked != rules.queue and any(KUEUE_QUEUE in labels_of(part) for part in parts):
                draft.warn(version.id, _ONLY_ON_CREATE)
            draft.value = with_queue(draft.value, rules.queue)

    def _map(self, own: Json, part: Json, schema: Json, guard: Guard, location: Location) -> Json:
        for key, value in part.items():
            place, inner, child = (*location, key), guard.get(key), child_schema(schema, key)
            reserved = why_reserved(key, location[-1] if location else "")
            if isinstance(why := reserved or inner, str):
                # An empty reason is that of a role's entry, which is a target of its own.
                self._skip(place, why)
            elif child is None:
                # One overlay may be for several kinds, of which only some have a field.
                self._skip(place, "" if location in ((), ("spec",)) else "there is no such field")
            elif inner is not None and not isinstance(value, dict):
                self._skip(place, "it must be a map")
            elif value is not None:
                within = {} if inner is None or isinstance(inner, str) else inner
                merged = self._value(own.get(key), value, child, within, place)
                own = with_value(own, key, merged if merged or inner is None else ABSENT)
        return own

    def _value(self, own: Any, value: Any, schema: Json, guard: Guard, place: Location) -> Any:
        if isinstance(value, dict) and isinstance(own, dict | None):
            # The API server fills these into a new map, so they are ours to take out again.
            start = cut_out(defaults_in(schema), guard) if own is None and place[1:] else own or {}
            merged = self._map(start, value, schema, guard, place)
            return ABSENT if own is None and value and merged is start and not start else merged
        if not self._version.content.overrides:
            if place in self._filled or not (own is None or self._is_filled_in(own, schema, place)):
                return own
            self._filled.add(place)
        if self._version.content.variables and schema.get("type") == "string":
            value = as_text(value) if isinstance(value, int | float) else value
        return own if own == value and type(own) is type(value) else with_defaults(value, schema)

    def _is_filled_in(self, own: Any, schema: Json, place: Location) -> bool:
        is_the_default = own == schema.get("default", ABSENT)
        return is_the_default and not self._rules.is_written((*self._rules.entry, *place), own)

    def _skip(self, place: Location, why: str) -> None:
        if why:
            self._draft.warn(self._version.id, f"{format_location(place)} is not set; {why}")
