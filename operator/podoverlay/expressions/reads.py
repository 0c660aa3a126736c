"""The parts of its inputs that an expression reads. Only those are evaluated and recorded."""

import json
from collections.abc import Iterable
from typing import Any

from podoverlay.tree import Json

OBJECT, NAMESPACE, ROLE = "object", "namespaceObject", "role"
TEMPLATE, CONTAINER, VARIABLES = "template", "container", "variables"
# It holds the author's `template` and `container`.
ORIGINAL = "original"
INPUTS = (OBJECT, NAMESPACE, ROLE, TEMPLATE, CONTAINER, ORIGINAL, VARIABLES)

# What an expression sees of each owner reference, with the value of a field that is not set.
OWNER_FIELDS = {"apiVersion": "", "kind": "", "name": "", "controller": False}

# An input, and the keys that lead to what is read of it.
Read = tuple[str, ...]
# The same for many reads. None stands for the whole value.
ReadTree = dict[str, "ReadTree | None"]


def read_tree(reads: Iterable[Read]) -> ReadTree:
    tree: ReadTree = {}
    for read in reads:
        branch: ReadTree | None = tree
        for key in read[:-1]:
            if branch is not None:
                branch = branch.setdefault(key, {})
        if branch is not None:
            branch[read[-1]] = None
    return tree


def only_what_is_read(value: Json, tree: ReadTree) -> Json:
    kept: dict[str, Any] = {}
    for key, branch in tree.items():
        if key in value:
            item = value[key]
            kept[key] = only_what_is_read(item, branch) if branch and type(item) is dict else item
    return kept


def as_written(read: Read, optional_from: int = 0) -> str:
    """Returns a read in CEL. From that position on, if any, each step has a `?`."""
    text = read[0]
    for at, key in enumerate(read[1:], start=1):
        mark = "?" if 0 < optional_from <= at else ""
        if key.isidentifier() and read[at - 1] not in ("labels", "annotations"):
            text += f".{mark}{key}"
        else:
            is_plain = key.isprintable() and not {"'", "\\"} & set(key)
            text += f"[{mark}{repr(key) if is_plain else json.dumps(key)}]"
    return text
