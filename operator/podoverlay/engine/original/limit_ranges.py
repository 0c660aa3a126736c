"""Tells the sizes that LimitRanges have given a pod's containers from those that were written."""

import re
from collections.abc import Iterator
from typing import Any

from podoverlay.names import LIMIT_RANGED, RECORD
from podoverlay.schema.containers import containers_in
from podoverlay.tree import ABSENT, Json, Location, annotations_of, dig, with_values

# `requests` or `limits`, and a resource.
_Size = tuple[str, str]
_SIDES = ("requests", "limits")
_USUAL = [(side, it) for side in _SIDES for it in ("cpu", "memory", "ephemeral-storage")]
_LIMIT_RANGER = "kubernetes.io/limit-ranger"
_RANGED = re.compile(r"[:;] ([^:;]+) (request|limit) for (?:init )?container ([^;]+)")


class RangedSizes:
    """Kubernetes' own note names only what the last LimitRange set in its last run. So before our
    first answer `managedFields` tells the rest, and after it a note of what we left unset."""

    def __init__(self, pod: Json) -> None:
        annotations = annotations_of(pod)
        self._has_a_note = not annotations.keys().isdisjoint((_LIMIT_RANGER, LIMIT_RANGED))
        self._sent = {it.get("name"): it for _, it in containers_in(pod.get("spec") or {})}
        self._ranged: dict[Any, list[_Size]] = {}
        for names, side, name in _RANGED.findall(str(annotations.get(_LIMIT_RANGER))):
            self._ranged.setdefault(name, []).extend((f"{side}s", it) for it in names.split(", "))
        if self._ranged and RECORD not in annotations:
            self._ranged |= _unwritten(pod)
        self._left_unset = dict(_read_note(str(annotations.get(LIMIT_RANGED) or "")))
        self._ranged |= self._left_unset

    def taken_out(self, spec: Json) -> Iterator[tuple[Location, Any]]:
        for at, container in containers_in(spec) if self._ranged else ():
            if sizes := self._sizes_of(container.get("name")):
                left = with_values(container["resources"], ((it, ABSENT) for it in sizes))
                yield (*at, "resources"), {side: it for side, it in left.items() if it}

    def put_back(self, spec: Json) -> Iterator[tuple[Location, Any]]:
        for at, container in containers_in(spec) if self._ranged else ():
            for (side, resource), size in self._sizes_of(name := container.get("name")).items():
                limit = _size(container, "limits", resource)
                is_as_sent = limit == _size(self._sent[name], "limits", resource)
                # A request that is left out follows the limit, before any LimitRange has a say.
                follows = limit and not (is_as_sent and name in self._left_unset)
                if not (follows or _size(container, side, resource)):
                    yield (*at, "resources", side, resource), size

    def note(self, spec: Json) -> str | None:
        """Returns the annotation for a merged pod that a LimitRange may have a part in."""
        containers = {it.get("name"): it for _, it in containers_in(spec)}
        if not (self._has_a_note or containers.keys() - self._sent.keys()):
            return None
        entries = []
        for name, container in containers.items():
            limited = (("requests", it) for it in dig(container, "resources", "limits") or ())
            sizes = dict.fromkeys((*_USUAL, *self._ranged.get(name, ()), *limited))
            unset = (".".join(it) for it in sizes if not _size(container, *it))
            entries.append(f"{name}={','.join(unset)}")
        return ";".join(entries)

    def _sizes_of(self, name: object) -> dict[_Size, Any]:
        sent = self._sent.get(name, {})
        return {it: size for it in self._ranged.get(name, ()) if (size := _size(sent, *it))}


def _size(container: Json, side: str, resource: str) -> Any:
    return dig(container, "resources", side, resource)


def _read_note(text: str) -> Iterator[tuple[str, list[_Size]]]:
    for name, _, sizes in (it.partition("=") for it in text.split(";") if it):
        yield name, [it.partition(".")[::2] for it in sizes.split(",")]


def _unwritten(pod: Json) -> Iterator[tuple[Any, list[_Size]]]:
    for (key, *_), container in containers_in(pod.get("spec") or {}):
        name, place = container.get("name"), ("fieldsV1", "f:spec", f"f:{key}")
        if written := dig(pod, "metadata", "managedFields", 0, *place, f'k:{{"name":"{name}"}}'):
            resources, owned = container.get("resources"), dig(written, "f:resources")
            sizes = ((side, it) for side in _SIDES for it in dig(resources, side) or ())
            yield name, [it for it in sizes if dig(owned, f"f:{it[0]}", f"f:{it[1]}") is None]
