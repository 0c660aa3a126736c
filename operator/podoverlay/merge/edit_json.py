"""Edits as records store them. Both record formats spell them alike:

    {"new": V, "old": V}     Replaced; a missing key means that there was no value
    {"fields": {K: edit}}    MapEdit
    {"entries": [entry]}     ListEdit
    {"terms": [edit]}        TermsEdit

`fields` and `entries` may come with "made", "was" or "gone". An entry is one of these, and the last
two may come with "nth":

    {"new": E}                                    Added
    {"old": E, "at": I, "after": K, "before": K}  Removed
    {"key": K, "edit": edit}                      Changed
"""

from typing import Any

from podoverlay.errors import BadShape, expect
from podoverlay.merge.edits import (
    Added,
    Changed,
    Edit,
    ListEdit,
    MapEdit,
    Removed,
    Replaced,
    TermsEdit,
    Whole,
)
from podoverlay.schema.node import Node, shape_problems
from podoverlay.tree import ABSENT, Json, with_value


def edit_to_json(edit: Edit) -> Json:
    body: Json
    if isinstance(edit, Replaced):
        return {"new": edit.new} if edit.old is ABSENT else _present(new=edit.new, old=edit.old)
    if isinstance(edit, MapEdit):
        body = {"fields": {key: edit_to_json(it) for key, it in edit.fields.items()}}
    elif isinstance(edit, ListEdit):
        body = {"entries": list(map(_entry_to_json, edit.entries))}
    else:
        return {"terms": [term and edit_to_json(term) for term in edit.terms]}
    if edit.whole.made:
        body["made"] = True
    elif edit.whole.gone:
        body["gone"] = True
    elif edit.whole.was is not ABSENT:
        body["was"] = edit.whole.was
    return body


def read_edit(body: Any, node: Node) -> Edit:
    """Returns an edit. Raises BadShape unless the edit fits this node, and so do the values that it
    restores. A field that today's schema lacks may hold anything."""
    expect(body, dict)
    if "fields" in body:
        _expect_kind(node, "object", "map")
        fields = expect(body["fields"], dict)
        inner = {key: read_edit(edit, node.child(key)) for key, edit in fields.items()}
        return MapEdit(inner, _whole(body, {}))
    if "entries" in body:
        _expect_kind(node, "list")
        entries = [_read_entry(entry, node) for entry in expect(body["entries"], list)]
        return ListEdit(entries, _whole(body, []))
    if "terms" in body:
        _expect_kind(node, "list")
        if not (terms := expect(body["terms"], list)):
            raise BadShape
        return TermsEdit([None if term is None else _read_item_edit(term, node) for term in terms])
    old, new = (body.get(side, ABSENT) for side in ("old", "new"))
    for value in (old, new):
        if value is not ABSENT and value is not None:
            _fitting(value, node)
    return Replaced(old, new)


def _entry_to_json(entry: Added | Removed | Changed) -> Json:
    if isinstance(entry, Added):
        return {"new": entry.entry}
    if isinstance(entry, Changed):
        body = {"key": entry.key, "edit": edit_to_json(entry.edit)}
    else:
        body = _present(old=entry.entry, at=entry.at, after=entry.after, before=entry.before)
    return body | {"nth": entry.nth} if entry.nth else body


def _read_entry(body: Any, node: Node) -> Added | Removed | Changed:
    def key(name: str) -> Any:
        found = body.get(name, ABSENT)
        return found if found is None or found is ABSENT else _fitting(found, node.item)

    nth = _position(expect(body, dict).get("nth", 0))
    if "old" in body:
        entry, at = _fitting(body["old"], node.item), _position(body.get("at"))
        return Removed(entry, at, key("after"), key("before"), nth)
    if "new" in body:
        return Added(_fitting(body["new"], node.item))
    if "key" not in body:
        raise BadShape
    found, edit = key("key"), _read_item_edit(body.get("edit"), node)
    # Up to format 5 a claim was keyed by its name alone, and an edit could set its request.
    request = edit.fields.get("request") if isinstance(edit, MapEdit) else None
    if isinstance(found, dict) and isinstance(request, Replaced):
        found = with_value(found, "request", request.new)
    return Changed(found, edit, nth)


def _read_item_edit(body: Any, list_node: Node) -> Edit:
    """Returns the edit of a list's entry. Undone, it must leave an entry, not a null."""
    edit = read_edit(body, list_node.item)
    if isinstance(edit, Replaced):
        _fitting(edit.old, list_node.item)
    elif isinstance(edit, MapEdit) and edit.whole.was is None:
        raise BadShape
    return edit


def _whole(body: Json, empty: Any) -> Whole:
    if (was := body.get("was", ABSENT)) not in (ABSENT, None, empty):
        raise BadShape
    return Whole("made" in body, was, "gone" in body)


def _fitting(value: Any, node: Node) -> Any:
    if any(shape_problems(value, node, ())):
        raise BadShape
    return value


def _position(value: Any) -> int:
    if expect(value, int) < 0:
        raise BadShape
    return value


def _expect_kind(node: Node, *kinds: str) -> None:
    if node.kind not in (*kinds, "any"):
        raise BadShape


def _present(**values: Any) -> Json:
    return {key: value for key, value in values.items() if value is not ABSENT}
