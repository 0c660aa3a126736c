"""What `kubectl apply` makes of a custom resource that exists."""

import contextlib
from typing import Any

import orjson

from podoverlay.names import LAST_APPLIED
from podoverlay.tree import Json, Location, annotations_of, dig


def applied_over(live: Json, file: Json, *places: Location) -> list[Any]:
    """The value at each place in the object, once the file is applied."""
    applied_before: Any = {}
    with contextlib.suppress(orjson.JSONDecodeError):
        applied_before = orjson.loads(annotations_of(live).get(LAST_APPLIED, "{}"))
    sides = applied_before, live, file
    return [_three_way(*(dig(it, *place) for it in sides)) for place in places]


def _three_way(applied_before: Any, live: Any, file: Any) -> Any:
    """As `kubectl apply` merges a custom resource: a list is one value, and a key goes if the
    earlier file had it."""
    if not isinstance(live, dict) or not isinstance(file, dict | None):
        return file
    earlier, file = applied_before if isinstance(applied_before, dict) else {}, file or {}
    kept = {key: value for key, value in live.items() if key not in earlier and key not in file}
    given = {key: value for key, value in file.items() if value is not None}
    return kept | {k: _three_way(earlier.get(k), live.get(k), v) for k, v in given.items()}
