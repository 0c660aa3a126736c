"""The difference between two values of a target, in a form that can be undone piece by piece."""

from bisect import bisect_left
from collections.abc import Hashable
from typing import Any, NamedTuple

from podoverlay.schema.equality import identity
from podoverlay.schema.node import Node
from podoverlay.schema.rules import ListRule
from podoverlay.tree import ABSENT, Json

# An entry's key fields, or the entry itself in a list with no keys. None is the entry that is named
# like the target, so that TorchX's replicas share their edits.
EntryKey = Any
# An entry's identity, and how many before it have the same.
EntryId = tuple[Hashable, int]


class Replaced(NamedTuple):
    """A whole value. Either side may be ABSENT."""

    old: Any
    new: Any


class Added(NamedTuple):
    """A new entry of a list."""

    entry: Any


class Removed(NamedTuple):
    """An entry that was taken out, from this position and between these neighbours."""

    entry: Any
    at: int
    after: EntryKey = ABSENT
    before: EntryKey = ABSENT
    # Tells apart entries that share a key.
    nth: int = 0


class Changed(NamedTuple):
    """An entry that was edited in its place."""

    key: EntryKey
    edit: "Edit"
    nth: int = 0


class Whole(NamedTuple):
    """What became of a map or list as a whole."""

    # There was none before, or only this empty value.
    made: bool = False
    was: Any = ABSENT
    # It went with its last entry.
    gone: bool = False


class MapEdit(NamedTuple):
    """A map or object, key by key."""

    fields: dict[str, "Edit"]
    whole: Whole


class ListEdit(NamedTuple):
    """A list, by its entries' keys."""

    entries: list[Added | Removed | Changed]
    whole: Whole


class TermsEdit(NamedTuple):
    """Required node affinity, term by term. None is a term that did not change."""

    terms: list["Edit | None"]


Edit = Replaced | MapEdit | ListEdit | TermsEdit

_STAYED, _MADE, _GONE = Whole(), Whole(made=True), Whole(gone=True)


class EditFinder:
    """Compares a target's values. An overlay adds the same parts to many roles, and they are looked
    at once, so one should serve a whole workload."""

    def __init__(self) -> None:
        # By id. Holding each value keeps its id from being used again.
        self._additions: dict[tuple[int, Node], tuple[Any, Edit | None]] = {}

    def diff(self, old: Any, new: Any, node: Node, target_key: str) -> Edit | None:
        kind = node.kind
        if kind == "object" or kind == "map" or (node.is_free and _are_maps(old, new)):
            if not node.one_value and (not node.indivisible or (old and new)):
                fields = self._fields(old or {}, new or {}, node, target_key)
                if fields:
                    return MapEdit(fields, _whole(old, new))
        elif kind == "list" and node.list_rule is ListRule.NARROW:
            if old and new and len(old) == len(new):
                terms = [
                    self.diff(*pair, node.item, target_key) for pair in zip(old, new, strict=True)
                ]
                return TermsEdit(terms) if any(terms) else None
        elif kind == "list" and node.list_rule is not ListRule.ONE_VALUE:
            entries = self._entries(old or [], new or [], node, target_key)
            if entries:
                return ListEdit(entries, _whole(old, new))
        return None if old == new else Replaced(old, new)

    def _fields(self, old: Json, new: Json, node: Node, target_key: str) -> dict[str, Edit]:
        fields = {}
        for key, value in new.items():
            if value is (was := old.get(key, ABSENT)):
                continue
            child = node.child(key)
            if was is not ABSENT:
                edit = self.diff(was, value, child, target_key)
            elif known := self._additions.get((id(value), child)):
                edit = known[1]
            else:
                edit = self.diff(ABSENT, value, child, target_key)
                self._additions[id(value), child] = value, edit
            if edit:
                fields[key] = edit
        if not old.keys() <= new.keys():
            for key in (key for key in old if key not in new):
                if edit := self.diff(old[key], ABSENT, node.child(key), target_key):
                    fields[key] = edit
        return fields

    def _entries(
        self, old: list[Any], new: list[Any], node: Node, target_key: str
    ) -> list[Added | Removed | Changed]:
        if new[: len(old)] == old:
            return list(map(Added, new[len(old) :]))
        if (
            len(old) == len(new) == 1
            and node.keys == ("name",)
            and old[0].get("name") == new[0].get("name")
        ):
            # The usual pod, with one container.
            edit = self.diff(old[0], new[0], node.item, target_key)
            return [Changed(_key_of(old[0], node, target_key), edit)] if edit else []
        olds, news = positions_of(old, node), positions_of(new, node)
        staying = _longest_rising([olds[entry_id] for entry_id in news if entry_id in olds])
        stayed = set(staying)
        entries: list[Added | Removed | Changed] = [
            Added(new[at]) for entry_id, at in news.items() if olds.get(entry_id) not in stayed
        ]
        for entry_id, at in olds.items():
            if at not in stayed:
                follower = bisect_left(staying, at)
                after = _key_of(old[at - 1], node, target_key) if at else ABSENT
                before = ABSENT
                if follower < len(staying):
                    before = _key_of(old[staying[follower]], node, target_key)
                entries.append(Removed(old[at], at, after, before, nth=entry_id[1]))
            elif old[at] is not (now := new[news[entry_id]]) and (
                edit := self.diff(old[at], now, node.item, target_key)
            ):
                entries.append(Changed(_key_of(old[at], node, target_key), edit, nth=entry_id[1]))
        return entries


def positions_of(entries: list[Any], node: Node) -> dict[EntryId, int]:
    """Returns each entry's position."""
    positions = {(identity(entry, node), 0): at for at, entry in enumerate(entries)}
    if len(positions) == len(entries):
        return positions
    positions = {}
    seen: dict[Hashable, int] = {}
    for position, entry in enumerate(entries):
        key = identity(entry, node)
        nth = seen[key] = seen.get(key, -1) + 1
        positions[key, nth] = position
    return positions


def _are_maps(*values: Any) -> bool:
    return all(value is ABSENT or isinstance(value, dict) for value in values)


def _whole(old: Any, new: Any) -> Whole:
    if old is ABSENT:
        return _MADE
    if not old:
        return Whole(was=old)
    return _GONE if new is ABSENT else _STAYED


def _key_of(entry: Any, node: Node, target_key: str) -> EntryKey:
    if not node.keys:
        return entry
    key = {name: entry[name] for name in node.keys if name in entry}
    return None if key == {"name": target_key} else key


def _longest_rising(positions: list[int]) -> list[int]:
    """Returns the most entries that kept their order. One that moved counts as removed and
    added."""
    if positions == sorted(positions):
        return positions
    ends: list[int] = []
    previous: dict[int, int | None] = {}
    for position in positions:
        length = bisect_left(ends, position)
        previous[position] = ends[length - 1] if length else None
        ends[length : length + 1] = [position]
    rising = [ends[-1]]
    while (earlier := previous[rising[-1]]) is not None:
        rising.append(earlier)
    return rising[::-1]
