"""The JSON Patch that turns a workload into the engine's result."""

from collections.abc import Iterator

from podoverlay.tree import ABSENT, Json


def json_patch(old: Json, new: Json) -> list[Json]:
    """Whole values, since the API server parses the object anew for each level of a path. One deep
    path costs it more than all of `spec` does. Only `metadata` is entered, to spare managedFields.
    """
    return list(_operations(old, new, ""))


def _operations(old: Json, new: Json, parent: str) -> Iterator[Json]:
    for key in old | new:
        before, after = old.get(key, ABSENT), new.get(key, ABSENT)
        if before is after or before == after:
            continue
        path = f"{parent}/{key.replace('~', '~0').replace('/', '~1')}"
        if after is ABSENT:
            yield {"op": "remove", "path": path}
        elif path == "/metadata" and isinstance(before, dict):
            yield from _operations(before, after, path)
        else:
            yield {"op": "add", "path": path, "value": after}
