"""Merges a fragment into a value, by the rules that the schema's nodes carry.

Nothing is changed in place. A value that the fragment leaves alone comes back as the same object.
"""

from collections.abc import Callable, Hashable
from typing import Any

from podoverlay.limits import AFFINITY_TERMS
from podoverlay.schema.equality import identity, same
from podoverlay.schema.node import Node
from podoverlay.schema.rules import ListRule
from podoverlay.tree import Json


class OverLimit(Exception):
    """A merge would grow a template past one of our limits."""


def merge(own: Any, fragment: Any, node: Node, override: bool) -> Any:
    if own is None:
        return fragment
    if node.kind == "object" or node.kind == "map":
        return _merge_map(own, fragment, node, override)
    if node.kind == "list":
        if not own:
            return fragment or own
        return _LIST_MERGERS[node.list_rule](own, fragment, node, override)
    if not override or own == fragment or (node.kind == "quantity" and same(own, fragment, node)):
        return own
    return fragment


def _merge_map(own: Json, fragment: Json, node: Node, override: bool) -> Json:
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
            value = merge(current, value, node.child(key), override)
        if value is not current:
            if merged is own:
                merged = own.copy()
            merged[key] = value
    return merged


def _one_value(own: Any, fragment: Any, node: Node, override: bool) -> Any:
    return fragment if override and not same(own, fragment, node) else own


def _by_entry(own: list[Any], fragment: list[Any], node: Node, override: bool) -> list[Any]:
    waiting = {identity(entry, node): entry for entry in fragment}
    # An entry that is already there gains fields only in a keyed list, or by an override.
    merges = node.list_rule is ListRule.KEYED or (override and node.keys)
    merged, present = own, set()
    for index, entry in enumerate(own):
        key = identity(entry, node)
        if key in waiting:
            present.add(key)
            if merges and (new := _merge_entry(entry, waiting[key], node, override)) is not entry:
                if merged is own:
                    merged = own.copy()
                merged[index] = new
    added = [entry for key, entry in waiting.items() if key not in present]
    if not added:
        return merged
    return added + merged if node.defaults_go_first and not override else merged + added


def _merge_entry(own: Json, fragment: Json, node: Node, override: bool) -> Json:
    if len(node.keys) > 1:
        # The workload may leave `operator: Equal` or `protocol: TCP` unsaid.
        fragment = {key: value for key, value in fragment.items() if key not in node.keys}
    return merge(own, fragment, node.item, override)


def _narrow(own: list[Json], fragment: list[Json], node: Node, override: bool) -> list[Json]:
    if not override:
        return own
    if len(own) * len(fragment) > max(AFFINITY_TERMS, len(own)):
        raise OverLimit(
            f"required node affinity would have {len(own) * len(fragment)} terms, "
            f"and the limit is {AFFINITY_TERMS}"
        )
    terms: list[Json] = []
    for term in own:
        narrowed: dict[Hashable, Json] = {}
        for condition in fragment:
            # An empty term matches no node, and must go on doing so.
            both = merge(term, condition, node.item, override) if any(term.values()) else term
            narrowed.setdefault(identity(both, node), both)
        terms += narrowed.values()
    return own if terms == own else terms


_LIST_MERGERS: dict[ListRule, Callable[[Any, Any, Node, bool], Any]] = {
    ListRule.ONE_VALUE: _one_value,
    ListRule.KEYED: _by_entry,
    ListRule.UNIQUE: _by_entry,
    ListRule.NARROW: _narrow,
}
