"""Merges a fragment into a value, by the rules that the schema's nodes carry.

Neither the workload nor a fragment is changed. A value that is left alone stays the same object.
"""

from collections.abc import Hashable
from typing import Any

import orjson

from podoverlay.limits import AFFINITY_TERMS, KIB, OBJECT_BYTES
from podoverlay.schema.equality import identity, same
from podoverlay.schema.node import Node
from podoverlay.schema.rules import ListRule
from podoverlay.sizes import go_size
from podoverlay.tree import Json

# By identity, where a list has entries. The workload may have one key twice.
Positions = dict[Hashable, list[int]]


class OverLimit(Exception):
    """A merge would grow a template past one of our limits."""


class Walker:
    """Merges fragments into one target. It copies and indexes a list or map once, and from then on
    changes its own copy, so a merge costs what the fragment holds, not what others have piled up.
    """

    __slots__ = ("_copies", "_indexes", "multiplied_bytes")

    def __init__(self) -> None:
        # By id. Holding each list keeps its id from being used again.
        self._indexes: dict[int, tuple[list[Any], Positions]] = {}
        self._copies: dict[int, Any] = {}
        # What narrowing has added beyond the fragments' own size.
        self.multiplied_bytes = 0

    def merge(self, own: Any, fragment: Any, node: Node, override: bool) -> Any:
        if own is None:
            return fragment
        kind = node.kind
        if kind == "object" or kind == "map":
            return self._map(own, fragment, node, override)
        if kind == "list":
            if not own:
                return fragment or own
            if node.list_rule is ListRule.ONE_VALUE:
                return _one_value(own, fragment, node, override)
            if node.list_rule is ListRule.NARROW:
                return self._narrow(own, fragment, node) if override else own
            return self._by_entry(own, fragment, node, override)
        if not override or own == fragment or (kind == "quantity" and same(own, fragment, node)):
            return own
        return fragment

    def positions(self, entries: list[Any], node: Node) -> Positions:
        if known := self._indexes.get(id(entries)):
            return known[1]
        positions: Positions = {}
        for at, entry in enumerate(entries):
            positions.setdefault(identity(entry, node), []).append(at)
        self._indexes[id(entries)] = entries, positions
        return positions

    def _copy(self, value: Any) -> Any:
        if id(value) not in self._copies:
            value = value.copy()
            self._copies[id(value)] = value
        return value

    def _map(self, own: Json, fragment: Json, node: Node, override: bool) -> Json:
        if node.one_value and "name" in fragment:
            return _one_value(own, fragment, node, override)
        merged = own
        if node.choice or node.tagged:
            ours, theirs = node.chosen(fragment), node.chosen(own) or node.implied_choice
            if ours and theirs and ours != theirs:
                if node.tagged:
                    return fragment if override else own
                if override:
                    merged = {key: value for key, value in own.items() if key not in node.choice}
                else:
                    fragment = {key: value for key, value in fragment.items() if key != ours}
        for key, value in fragment.items():
            current = merged.get(key)
            if current is not None:
                value = self.merge(current, value, node.child(key), override)
            if value is not current:
                if merged is own:
                    merged = self._copy(own) if node.kind == "map" else own.copy()
                merged[key] = value
        return merged

    def _by_entry(self, own: list[Any], fragment: list[Any], node: Node, override: bool) -> Any:
        positions = self.positions(own, node)
        # An entry that is already there gains fields only in a keyed list, or by an override.
        merges = node.list_rule is ListRule.KEYED or (override and node.keys)
        merged, added = own, []
        for entry in fragment:
            if (key := identity(entry, node)) not in positions:
                added.append((key, entry))
                continue
            if len(node.keys) > 1:
                # The workload may leave `operator: Equal` or `protocol: TCP` unsaid.
                entry = {name: value for name, value in entry.items() if name not in node.keys}
            for at in positions[key] if merges else ():
                if (new := self.merge(own[at], entry, node.item, override)) is not own[at]:
                    merged = self._copy(merged)
                    merged[at] = new
        if added:
            for at, (key, _) in enumerate(added, start=len(own)):
                positions[key] = [at]
            # A list that defaults go first in has no keys, so positions in it are never used.
            end = 0 if node.defaults_go_first and not override else len(own)
            merged = self._copy(merged)
            merged[end:end] = [entry for _, entry in added]
        if merged is not own:
            self._indexes.pop(id(own), None)
            self._indexes[id(merged)] = merged, positions
        return merged

    def _narrow(self, own: list[Json], fragment: list[Json], node: Node) -> list[Json]:
        count = len(own) * len(fragment)
        if count > max(AFFINITY_TERMS, len(own)):
            raise OverLimit(
                f"required node affinity would have {count} terms, "
                f"and the limit is {AFFINITY_TERMS}"
            )
        if count > 1:
            self.multiplied_bytes += (len(own) - 1) * go_size(orjson.dumps(fragment))
            if len(fragment) > 1:
                self.multiplied_bytes += (len(fragment) - 1) * go_size(orjson.dumps(own))
            if self.multiplied_bytes > OBJECT_BYTES:
                raise OverLimit(f"required node affinity would pass {OBJECT_BYTES // KIB} KiB")
        terms: list[Json] = []
        for term in own:
            # An empty term matches no node, and must go on doing so. Terms share their parts, so
            # each merge needs copies of its own.
            narrowed = [
                Walker().merge(term, condition, node.item, True) if any(term.values()) else term
                for condition in fragment
            ]
            if len(narrowed) > 1:
                distinct: dict[Hashable, Json] = {}
                for each in narrowed:
                    distinct.setdefault(identity(each, node), each)
                narrowed = list(distinct.values())
            terms += narrowed
        return own if terms == own else terms


def _one_value(own: Any, fragment: Any, node: Node, override: bool) -> Any:
    return fragment if override and not same(own, fragment, node) else own
