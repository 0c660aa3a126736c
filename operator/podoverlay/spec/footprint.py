"""The pod fields that an overlay may write, and those that its expressions read.

A field is known by its bare name, in the pod or in any container. That is coarse, and enough to
tell that most overlays can't see each other, so that they need not be worked out in turn.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from podoverlay.expressions.reads import CONTAINER, TEMPLATE, Read
from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.spec.paths import ALL_CONTAINERS, MAIN_CONTAINER
from podoverlay.tree import Json

Footprint = frozenset[str]

ANY_FIELD = "*"
# Which containers there are.
CONTAINERS = "containers"
# A merge rule lets each of these change the other.
_LINKED = {"volumeMounts": "volumes", "volumeDevices": "volumes", "hostNetwork": "dnsPolicy"}


def overlap(read: Footprint, written: Footprint) -> bool:
    is_any = ANY_FIELD in read or ANY_FIELD in written
    return bool(read and written) if is_any else not read.isdisjoint(written)


def fields_written(patches: Iterable[Json]) -> Footprint:
    return _footprint(name for patch in patches for name in _written(patch))


def fields_read(reads: Iterable[Read]) -> Footprint:
    """Returns the fields that are read of `template` and `container`."""
    return _footprint(_field_of(read) for read in reads if read[0] in (TEMPLATE, CONTAINER))


def _footprint(names: Iterable[str]) -> Footprint:
    return frozenset(_LINKED.get(name, name) for name in names)


def _field_of(read: Read) -> str:
    name = next(iter(read[1 if read[0] == CONTAINER else 2 :]), ANY_FIELD)
    return ANY_FIELD if name in CONTAINER_LISTS else name


def _written(patch: Json) -> Iterator[str]:
    if patch.get("remove") or patch.get("strategy"):
        yield ANY_FIELD
    pod_parts = patch.get("template", {}).values()
    for part in (*pod_parts, patch.get(ALL_CONTAINERS, {}), patch.get(MAIN_CONTAINER, {})):
        yield from _keys(part)


def _keys(part: Any) -> Iterator[str]:
    """Yields the fields in a part of a pod. Where a reference stands for it, that may be any."""
    if not isinstance(part, dict):
        yield ANY_FIELD
        return
    for key, value in part.items():
        if key in CONTAINER_LISTS:
            yield CONTAINERS
            for container in value if isinstance(value, list) else [value]:
                yield from _keys(container)
        else:
            yield key


def field_path(steps: Iterable[object]) -> tuple[str, ...]:
    """Returns a read, or a place in a patch or a pod, in the one form in which all three compare:
    without list entries, and from `container` wherever it is in one."""
    path = tuple(step for step in steps if isinstance(step, str))
    path = path[1:] if path[:1] == (TEMPLATE,) else path
    if path[:1] in ((MAIN_CONTAINER,), (ALL_CONTAINERS,)):
        return CONTAINER, *path[1:]
    if path[:1] == ("spec",) and path[1:2] and path[1] in CONTAINER_LISTS:
        return CONTAINER, *path[2:]
    return path


def covers(outer: tuple[str, ...], field: tuple[str, ...]) -> bool:
    """Returns whether two of those paths are the same, or one is inside the other."""
    outer = (CONTAINER,) if outer == ("spec",) and field[:1] == (CONTAINER,) else outer
    return all(one == other for one, other in zip(outer, field, strict=False))
