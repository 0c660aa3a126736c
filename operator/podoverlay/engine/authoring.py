"""Works out what the author of an update wrote, whatever became of our changes on the way."""

from dataclasses import dataclass, field
from typing import Any

from podoverlay.engine.record import Record, UnreadableRecord, read_record
from podoverlay.engine.undoing import Undone, undo
from podoverlay.kinds.workload import Workload
from podoverlay.merge.edits import Edit, diff
from podoverlay.names import RECORD, SKIP
from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.schema.equality import same
from podoverlay.schema.node import PodSchema
from podoverlay.tree import Json, dig, labels_of


@dataclass(slots=True)
class Authored:
    # The incoming workload with no overlay in it.
    base: Workload
    stored_base: Workload
    # Existing roles that the author changed, and roles that are new.
    changed: set[str] = field(default_factory=set)
    added: set[str] = field(default_factory=set)
    # Whether some of our changes had been taken out, as by a reset to Git.
    reverted: bool = False
    warnings: list[str] = field(default_factory=list)


def find_authored(
    incoming: Workload, stored: Workload, record: Record, schema: PodSchema
) -> Authored:
    before = undo(stored, record.edits, schema, lenient=True)
    if incoming is stored:
        return Authored(before.base, before.base)
    warnings: list[str] = []
    now = _undo_incoming(
        incoming, stored, _as_stored(record, stored, before, schema), schema, warnings
    )
    authored = Authored(now.base, before.base, reverted=now.reverted, warnings=warnings)
    unchanged = {}
    for key, target in now.base.targets.items():
        old = before.base.targets.get(key)
        if old is None or (target.runs and not old.runs):
            authored.added.add(key)
        elif (
            (target.rules, target.runs) == (old.rules, old.runs)
            and same(target.value, old.value, schema.template)
            and not (
                incoming.moves_with_author
                and target.value != old.value
                and _resists(target.value, old.value, stored.targets[key].value)
            )
        ):
            unchanged[key] = old.value
        else:
            authored.changed.add(key)
    authored.base = now.base.with_targets(unchanged)
    return authored


def _as_stored(
    record: Record, stored: Workload, before: Undone, schema: PodSchema
) -> dict[str, Edit]:
    """The edits, as the API server kept them after pruning and defaulting."""
    edits = dict(record.edits)
    for key in before.disturbed:
        templates = before.base.targets[key].value, stored.targets[key].value
        edits[key] = diff(*templates, schema.template, key) or {"fields": {}}
    return edits


def _undo_incoming(
    incoming: Workload,
    stored: Workload,
    edits: dict[str, Edit],
    schema: PodSchema,
    warnings: list[str],
) -> Undone:
    gone = {
        target.location: key
        for key, target in stored.targets.items()
        if key not in incoming.targets
    }
    renamed = {
        key: gone[target.location]
        for key, target in incoming.targets.items()
        if target.location in gone and key not in stored.targets
    }
    if incoming.annotations.get(RECORD) not in (None, stored.annotations.get(RECORD)):
        try:
            return undo(incoming, read_record(incoming.annotations).edits, schema, True, renamed)
        except UnreadableRecord as error:
            warnings.append(f"{error}; the stored record is used instead")
    return undo(incoming, edits, schema, False, renamed)


def _resists(authored: Any, before: Any, stored: Any) -> bool:
    """Whether the author now spells out `false` or another implied value, where a default had
    filled in."""
    if isinstance(authored, dict) and isinstance(stored, dict):
        return any(_resists(v, dig(before, key), stored.get(key)) for key, v in authored.items())
    if isinstance(authored, list) and isinstance(stored, list):
        return any(map(_resists, authored, before or (), stored))
    return before is None and authored is not None and stored not in (None, authored)


def same_containers(left: Json, right: Json, schema: PodSchema) -> bool:
    fields = schema.template.fields["spec"].fields
    return all(
        same(dig(left, "spec", k), dig(right, "spec", k), fields[k]) for k in CONTAINER_LISTS
    )


def selection_changed(incoming: Workload, stored: Workload) -> bool:
    skips = incoming.annotations.get(SKIP), stored.annotations.get(SKIP)
    return labels_of(incoming.obj) != labels_of(stored.obj) or skips[0] != skips[1]


def is_kueue_flip(
    incoming: Workload, stored: Workload, authored: Authored, schema: PodSchema
) -> bool:
    """Kueue writes placement as it flips `suspend`, and counts on finding it unchanged."""
    return (
        incoming.suspended != stored.suspended
        and not authored.reverted
        and incoming.annotations.get(RECORD) == stored.annotations.get(RECORD)
        and incoming.targets.keys() == stored.targets.keys()
        and all(
            same_containers(target.value, stored.targets[key].value, schema)
            for key, target in incoming.targets.items()
        )
    )
