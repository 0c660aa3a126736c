"""Words the most common failure: a label, an annotation or a field that a workload lacks."""

import json
import re
from collections.abc import Iterable

from podoverlay.expressions.reads import CONTAINER, TEMPLATE, Read, as_written
from podoverlay.schema.node import bundled_schema
from podoverlay.tree import Json, dig

_LONGEST_KEY = 100
_WORDS = re.compile(r"\w+")
_EMPTY = {"list": "[]", "map": "{}", "object": "{}", "boolean": "false", "int32": "0", "int64": "0"}


def missing_key_cause(key: str, text: str, reads: Iterable[Read], inputs: Json) -> str:
    """A key that the expression's `text` does not spell out was read from an input, and whoever
    sees this message may have no right to that."""
    if key not in _WORDS.findall(text) and not any(q + key + q in text for q in "'\""):
        return "a map lacks the key that it computes; for a default, write MAP[?KEY].orValue(…)"
    quoted = json.dumps(key[:_LONGEST_KEY])
    for read in reads:
        for depth in (depth for depth, each in enumerate(read) if depth and each == key):
            if isinstance(parent := dig(inputs, *read[:depth]), dict) and key not in parent:
                place = as_written(read[:depth])
                form = f"{as_written(read, depth)}.orValue({_empty(read)})"
                if read[:2] == (CONTAINER, "resources") and len(read) == 4:
                    form += f", or for a number container.{read[2][:-1]}({read[3]!r})"
                return f"{place} has no key {quoted}; for a default, write {form}"
    step = as_written(("", key[:_LONGEST_KEY]), optional_from=1)
    return f"there is no key {quoted}; for a default, write {step}.orValue(…)"


def _empty(read: Read) -> str:
    schema = bundled_schema()
    if not (node := {CONTAINER: schema.container, TEMPLATE: schema.template}.get(read[0])):
        return "''"
    return _EMPTY.get(node.at(read[1:]).kind, "''")
