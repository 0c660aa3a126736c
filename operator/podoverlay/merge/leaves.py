"""A template as a flat map from paths to the values that merging treats as one."""

import json
from typing import Any

from podoverlay.merge.target import Target
from podoverlay.schema.equality import same
from podoverlay.schema.node import UNKNOWN, Node, PodSchema
from podoverlay.schema.rules import ListRule
from podoverlay.spec.paths import MAIN_CONTAINER, Exactly, Path, Step, Where
from podoverlay.tree import Json

Leaves = dict[Path, tuple[Any, Node]]


def leaves_of(value: Json, target: Target, schema: PodSchema, choices: bool = False) -> Leaves:
    """Returns a target's values by path. With `choices`, which either-or field is used counts as a
    value too."""
    return leaves_under(target.root, value, target.node(schema), target.main, choices)


def leaves_under(
    root: Path, value: Json, node: Node, main: Any = None, choices: bool = False
) -> Leaves:
    """Returns the values of any part of a pod. `main` is the main container's name."""
    flattener = _Flattener(main, choices)
    flattener.walk(value, node, root)
    return flattener.leaves


class _Flattener:
    """Collects the leaves of one value."""

    def __init__(self, main: Any, choices: bool) -> None:
        self._main = ("spec", "containers", Where((("name", str(main)),)))
        self._choices = choices
        self.leaves: Leaves = {}

    def walk(self, value: Any, node: Node, path: Path, keys: tuple[str, ...] = ()) -> None:
        if path == self._main:
            path = (MAIN_CONTAINER,)
        if value is None:
            return
        is_map = isinstance(value, dict) and not node.one_value
        if is_map and (node.kind != "any" or (node.is_free and value)):
            fields = {key: item for key, item in value.items() if key not in keys}
            if self._choices and (chosen := node.chosen(value)):
                self.leaves[path] = chosen, node
            elif not fields and (keys or node.meaningful_when_empty) and len(path) > 1:
                self.leaves[path] = value, node
            for key, item in fields.items():
                self.walk(item, node.child(key), (*path, key))
        elif isinstance(value, list) and node.list_rule is ListRule.KEYED:
            for entry in value:
                self.walk(entry, node.item, (*path, step_to(entry, node)), node.keys)
        elif isinstance(value, list) and node.list_rule is ListRule.UNIQUE:
            for entry in value:
                self.leaves[*path, step_to(entry, node)] = entry, node.item
        elif (value != [] or node.is_free) and (len(path) > 1 or value != {}):
            self.leaves[path] = value, node


def step_to(entry: Any, node: Node) -> Step:
    if not node.keys:
        compact = json.dumps(entry, separators=(",", ":"), sort_keys=True)
        return entry if isinstance(entry, str) else Exactly(compact)
    values = ((key, entry.get(key) or node.item.fields[key].default) for key in node.keys)
    return Where(
        tuple((key, str(value)) for key, value in values if value) or ((node.keys[0], ""),)
    )


def differing(left: Leaves, right: Leaves) -> list[Path]:
    return [path for path in left | right if differ_at(left, right, path)]


def differ_at(left: Leaves, right: Leaves, path: Path) -> bool:
    """Returns whether two values at a path differ. A value that means "not set" is the same as
    none."""
    node = (left.get(path) or right.get(path) or (None, UNKNOWN))[1]
    one, other = (side[path][0] if path in side else None for side in (left, right))
    return not same(one, other, node)
