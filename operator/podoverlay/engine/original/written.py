"""Tells a default that the author wrote out from one that the API server filled in. An apply shows
its manifest, in `managedFields` or in kubectl's annotation. A plain create does not."""

import contextlib
from collections.abc import Callable
from functools import cache

import orjson

from podoverlay.names import LAST_APPLIED
from podoverlay.tree import ABSENT, Json, Location, annotations_of, dig, with_value

# Under `spec`. The defaults of known kinds lie no deeper.
_LEVELS = 4


def last_applied(obj: Json) -> Json:
    """Returns the manifest that `kubectl apply` last sent, or nothing. Anyone can write anything in
    that annotation."""
    with contextlib.suppress(orjson.JSONDecodeError):
        if isinstance(manifest := orjson.loads(annotations_of(obj).get(LAST_APPLIED, "")), dict):
            return manifest
    return {}


def written_out(obj: Json, is_a_file: bool) -> Callable[[Location, object], bool]:
    """Returns the test whether the author's manifest has a field, and `obj` this value there."""

    manifest = cache(lambda: last_applied(obj))

    def is_written(place: Location, value: object) -> bool:
        if dig(obj, *place) != value:
            return False
        fields = ("fieldsV1", *(f"f:{step}" for step in place))
        is_owned = any(dig(entry, *fields) is not None for entry in applied_specs(obj))
        return is_a_file or is_owned or dig(manifest(), *place) == value

    return is_written


def applied_specs(obj: Json) -> list[Json]:
    """Returns as much of its `managedFields` as `written_out` reads."""
    return [
        {"operation": "Apply", "fieldsV1": {"f:spec": _outline(spec, _LEVELS)}}
        for entry in dig(obj, "metadata", "managedFields") or ()
        if dig(entry, "operation") == "Apply" and (spec := dig(entry, "fieldsV1", "f:spec"))
    ]


def with_fewer_managed_fields(obj: Json) -> Json:
    """Returns an object that is to be kept in memory."""
    metadata = with_value(obj["metadata"], "managedFields", applied_specs(obj) or ABSENT)
    return with_value(obj, "metadata", metadata)


def _outline(fields: object, levels: int) -> Json:
    named = fields.items() if levels and isinstance(fields, dict) else ()
    return {k: _outline(it, levels - 1) for k, it in named if k[:2] == "f:" and k != "f:template"}
