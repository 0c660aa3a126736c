"""Server-side apply leaves fields that nobody owns in place, so it can put the author's choice in
an either-or field beside ours. This takes ours out again."""

from typing import Any

from podoverlay.schema.equality import identity, same
from podoverlay.schema.node import Node
from podoverlay.schema.rules import ListRule
from podoverlay.tree import Json


def without_our_choices(value: Any, stored: Any, own: Any, node: Node) -> Any:
    """`stored` is the value that was applied over, and `own` the author's part of that."""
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
