"""Takes an edit back out of a target. A value that someone changed since is theirs, and stays."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from podoverlay.merge.edits import (
    Added,
    Changed,
    Edit,
    EntryKey,
    ListEdit,
    MapEdit,
    Removed,
    Replaced,
    TermsEdit,
    positions_of,
)
from podoverlay.merge.env import without_extension
from podoverlay.schema.equality import canonical, identity, same, same_to_go
from podoverlay.schema.node import Node
from podoverlay.schema.rules import ListRule
from podoverlay.tree import ABSENT, Json, with_value

# Up to this many renamed containers are looked for, among as many that are new.
_RENAME_CANDIDATES = 8


class Undo:
    """One run over one target, and what it found there.

    `lenient` also knows our values after the API server has pruned or defaulted them.
    `former_containers` has the containers by name as they were stored, where that is known.
    `extended` says by name whether an overlay extends a variable.
    """

    def __init__(
        self,
        target_key: str,
        lenient: bool,
        checkpoint: Callable[[], None],
        former_containers: Mapping[Any, Json] | None = None,
        extended: Callable[[Any], bool] = lambda _: False,
    ) -> None:
        self._checkpoint, self._extended = checkpoint, extended
        self._target_key, self._lenient, self._former = target_key, lenient, former_containers
        # Whether every edit was found just as it was made.
        self.intact = True
        # Whether any was found as it had been before, as after a reset to Git.
        self.reverted = False
        # How many of our values were found.
        self.found = 0
        # Containers that are gone, while others that may be them still hold our values.
        self.unrecognised: list[str] = []

    def run(self, value: Any, edit: Edit, node: Node) -> Any:
        if isinstance(edit, Replaced):
            return self._replaced(value, edit, node)
        if value and not isinstance(value, dict if isinstance(edit, MapEdit) else list):
            # Only in a field that the schema lacks, where the edit could not be checked.
            self.intact = False
            return value
        if isinstance(edit, TermsEdit):
            return self._terms(value, edit.terms, node)
        # Go omits a free map that holds only our zero value, so that one is undone all the same.
        is_missing = (value is ABSENT or value is None) and not node.is_free
        if is_missing and not edit.whole.gone and not edit.whole.made:
            self._note_reverted()
            return value
        left: Any
        if isinstance(edit, MapEdit):
            left = self._fields(value or {}, edit.fields, node)
        else:
            left = self._entries(value or [], edit, node)
        if left:
            return left
        if edit.whole.made:
            return ABSENT
        return (left if value else value) if edit.whole.was is ABSENT else edit.whole.was

    def _note_reverted(self) -> None:
        self.intact, self.reverted = False, True

    def _replaced(self, value: Any, edit: Replaced, node: Node) -> Any:
        if value == edit.new or self._is_ours(value, edit.new, node):
            self.found += value is not ABSENT
            return edit.old
        self.intact = False
        old = None if edit.old is ABSENT else edit.old
        self.reverted |= value is ABSENT or same(value, old, node)
        is_edited = node.type_name == "EnvVar" and value and edit.new and not same(value, old, node)
        if is_edited and self._extended(value.get("name")):
            return without_extension(value, edit.new, old)
        return value

    def _is_ours(self, value: Any, ours: Any, node: Node) -> bool:
        if same(None if value is ABSENT else value, None if ours is ABSENT else ours, node):
            return True
        if node.is_free:
            return same_to_go(value, ours)
        # No server prunes a variable's value, so one that is gone was taken out on purpose.
        prunable = isinstance(ours, dict) and "value" not in ours
        if self._lenient and prunable and isinstance(value, dict):
            self.intact = False
            return _within(canonical(value, node), canonical(ours, node))
        return False

    def _fields(self, value: Json, edits: Mapping[str, Edit], node: Node) -> Json:
        keys = list(edits)
        if node.choice:
            # What we added goes first, so that the choice it displaced can return.
            keys.sort(key=lambda key: getattr(edits[key], "new", ABSENT) is ABSENT)
        value = value.copy()
        for key in keys:
            if key in node.choice and node.chosen(value) not in (None, key):
                self._note_reverted()
            elif (old := self.run(value.get(key, ABSENT), edits[key], node.child(key))) is ABSENT:
                value.pop(key, None)
            else:
                value[key] = old
        return value

    def _entries(self, value: list[Any], edit: ListEdit, node: Node) -> list[Any]:
        self._checkpoint()
        # Most lists are wholly ours, and just as we made them.
        if edit.whole.made and edit.entries == list(map(Added, value)):
            self.found += len(value)
            return []
        entries, positions = value.copy(), positions_of(value, node)
        missing, removed = [], []
        for each in edit.entries:
            if isinstance(each, Removed):
                removed.append(each)
                continue
            if isinstance(each, Added):
                at = positions.pop((identity(each.entry, node), 0), None)
                inner: Edit = Replaced(ABSENT, each.entry)
            else:
                at = positions.pop((self._identity(each.key, node), each.nth), None)
                inner = each.edit
            if at is not None:
                entries[at] = self.run(entries[at], inner, node.item)
            elif isinstance(each, Changed) and node.item.type_name == "Container":
                missing.append(each)
            else:
                self._note_reverted()
        if missing:
            newcomers = [
                at for (name, _), at in positions.items() if name not in (self._former or ())
            ]
            for each in missing[:_RENAME_CANDIDATES]:
                self._undo_renamed(each, entries, newcomers, node)
            if missing[_RENAME_CANDIDATES:]:
                self._note_reverted()
        entries = [entry for entry in entries if entry is not ABSENT]
        return self._reinsert(removed, entries, node) if removed else entries

    def _undo_renamed(
        self, edit: Changed, entries: list[Json], newcomers: list[int], node: Node
    ) -> None:
        """A container under a new name is known by what it holds."""
        name = self._identity(edit.key, node)
        former = (self._former or {}).get(name)
        tried = {}
        for at in newcomers[:_RENAME_CANDIDATES]:
            run = Undo(self._target_key, self._lenient, self._checkpoint, None, self._extended)
            tried[at] = run, run.run(entries[at], edit.edit, node.item)
        # From the surest sign to the weakest. Each counts only if just one container shows it.
        unedited = [
            at
            for at in tried
            if former and same(with_value(entries[at], "name", name), former, node.item)
        ]
        marked = [at for at, (run, _) in tried.items() if run.found]
        intact = [at for at in marked if tried[at][0].intact]
        alone = marked if former and len(newcomers) == 1 else []
        if found := next((some for some in (unedited, intact, alone) if len(some) == 1), None):
            run, entries[found[0]] = tried[found[0]]
            newcomers.remove(found[0])
            self.found += run.found
            self.intact &= run.intact
        else:
            self._note_reverted()
            self.unrecognised += [str(name)] if marked else []

    def _reinsert(self, removed: list[Removed], entries: list[Any], node: Node) -> list[Any]:
        keys = [identity(entry, node) for entry in entries]
        counts = Counter(keys)
        for edit in removed:
            self._checkpoint()
            key = identity(edit.entry, node)
            if counts[key] > edit.nth:
                self._note_reverted()
                continue
            at = min(edit.at, len(entries))
            # The old position is tried first, since a neighbour's key may occur twice.
            for side, offset in ((edit.after, 1), (edit.before, 0)):
                if side is not ABSENT and counts[neighbour := self._identity(side, node)]:
                    if keys[at - offset : at - offset + 1] != [neighbour]:
                        at = keys.index(neighbour) + offset
                    break
            entries.insert(at, edit.entry)
            keys.insert(at, key)
            counts[key] += 1
        return entries

    def _identity(self, key: EntryKey, node: Node) -> Hashable:
        return self._target_key if key is None else identity(key, node)

    def _terms(self, value: Any, edits: list[Edit | None], node: Node) -> Any:
        if not value or len(value) != len(edits):
            self.intact = False
            # Positions mean nothing now, so only an edit that all terms share can be undone.
            if any(edit != edits[0] for edit in edits):
                return value
        terms = []
        for index, term in enumerate(value or ()):
            self._checkpoint()
            edit = edits[min(index, len(edits) - 1)]
            terms.append(self.run(term, edit, node.item) or term if edit else term)
        return terms or value


def _within(value: Any, ours: Any) -> bool:
    if isinstance(value, dict) and isinstance(ours, dict):
        return all(
            _within(item, ours[key]) if key in ours else key == "imagePullPolicy"
            for key, item in value.items()
        )
    if isinstance(value, list) and isinstance(ours, list):
        return len(value) == len(ours) and all(map(_within, value, ours))
    return value is ABSENT or value == ours


def without_our_choices(value: Any, stored: Any, own: Any, node: Node) -> Any:
    """Returns the value without our choice in an either-or field, where server-side apply has put
    the author's beside it. `stored` is the value that was applied over, and `own` the author's part
    of that."""
    if value == stored:
        return value
    if isinstance(value, dict) and isinstance(stored, dict):
        own = own if isinstance(own, dict) else {}
        ours = _our_fields(value, stored, own, node)
        fields = {
            key: without_our_choices(item, stored.get(key), own.get(key), node.child(key))
            for key, item in value.items()
            if key not in ours
        }
        return value if fields == value else fields
    if isinstance(value, list) and isinstance(stored, list) and node.list_rule is ListRule.KEYED:
        was, owns = ({identity(it, node): it for it in side or ()} for side in (stored, own))
        keyed = ((identity(entry, node), entry) for entry in value)
        entries = [without_our_choices(it, was.get(k), owns.get(k), node.item) for k, it in keyed]
        return value if entries == value else entries
    return value


def _our_fields(value: Json, stored: Json, own: Json, node: Node) -> set[str]:
    def is_ours(key: str) -> bool:
        return key in stored and (
            key not in own or not same(stored[key], own[key], node.child(key))
        )

    if node.tagged:
        mixed = value.get("type") not in (None, "Localhost")
        return {"localhostProfile"} if mixed and is_ours("localhostProfile") else set()
    chosen = {key for key in node.choice & value.keys() if value[key] is not None}
    ours = set(filter(is_ours, chosen))
    if len(chosen) < 2 or not ours or ours == chosen:
        return set()
    if not own:
        # We added all of it, so what stands beside our choice is ours too.
        ours.update(key for key in value if key != "name" and value[key] == stored.get(key))
    return ours
