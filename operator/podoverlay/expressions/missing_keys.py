"""Words the most common failure: a label, an annotation or a field that a workload lacks."""

import json
from collections.abc import Iterable

from podoverlay.expressions.reads import Read
from podoverlay.tree import Json, dig

_LONGEST_KEY = 100
_LISTS = ("args", "command", "env", "envFrom", "ports", "volumeMounts", "volumes", "tolerations")
_MAPS = ("resources", "limits", "requests", "nodeSelector", "securityContext")


def missing_key_cause(key: str, reads: Iterable[Read], inputs: Json) -> str:
    quoted = json.dumps(key[:_LONGEST_KEY])
    for read in reads:
        for depth in (depth for depth, each in enumerate(read) if depth and each == key):
            if isinstance(parent := dig(inputs, *read[:depth]), dict) and key not in parent:
                place = _written(read[:depth], depth)
                form = f"{_written(read, depth)}.orValue({_empty(read[-1])})"
                return f"{place} has no key {quoted}; for a default, write {form}"
    step = _step(key[:_LONGEST_KEY], "?", in_map=False)
    return f"there is no key {quoted}; for a default, write {step}.orValue({_empty(key)})"


def _written(read: Read, optional_from: int) -> str:
    return read[0] + "".join(
        _step(key, "?" if at >= optional_from else "", read[at - 1] in ("labels", "annotations"))
        for at, key in enumerate(read[1:], start=1)
    )


def _step(key: str, mark: str, in_map: bool) -> str:
    if key.isidentifier() and not in_map:
        return f".{mark}{key}"
    literal = f"'{key}'" if key.isprintable() and not {"'", "\\"} & set(key) else json.dumps(key)
    return f"[{mark}{literal}]"


def _empty(key: str) -> str:
    return "[]" if key in (*_LISTS, "initContainers") else "{}" if key in _MAPS else "''"
