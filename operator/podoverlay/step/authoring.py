"""Works out what the author of an update wrote, whatever became of our changes on the way."""

from dataclasses import dataclass, field
from typing import Any

from podoverlay.merge.edits import Edit, diff
from podoverlay.names import RECORD, SKIP
from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.schema.equality import same
from podoverlay.schema.node import PodSchema
from podoverlay.step.record import Record, UnreadableRecord, read_record
from podoverlay.step.undoing import Undone, undo
from podoverlay.tree import Json, dig, labels_of
from podoverlay.workloads.workload import Workload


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
    for key, role in now.base.roles.items():
        old = before.base.roles.get(key)
        if old is None or (role.runs and not old.runs):
            authored.added.add(key)
        elif (
            (role.habits, role.runs) == (old.habits, old.runs)
            and same(role.template, old.template, schema.template)
            and not (
                incoming.moves_with_author
                and role.template != old.template
                and _resists(role.template, old.template, stored.roles[key].template)
            )
        ):
            unchanged[key] = old.template
        else:
            authored.changed.add(key)
    authored.base = now.base.with_templates(unchanged)
    return authored


def _as_stored(
    record: Record, stored: Workload, before: Undone, schema: PodSchema
) -> dict[str, Edit]:
    """The edits, as the API server kept them after pruning and defaulting."""
    edits = dict(record.edits)
    for key in before.disturbed:
        templates = before.base.roles[key].template, stored.roles[key].template
        edits[key] = diff(*templates, schema.template, key) or {"fields": {}}
    return edits


def _undo_incoming(
    incoming: Workload,
    stored: Workload,
    edits: dict[str, Edit],
    schema: PodSchema,
    warnings: list[str],
) -> Undone:
    gone = {role.location: key for key, role in stored.roles.items() if key not in incoming.roles}
    renamed = {
        key: gone[role.location]
        for key, role in incoming.roles.items()
        if role.location in gone and key not in stored.roles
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
        and incoming.roles.keys() == stored.roles.keys()
        and all(
            same_containers(role.template, stored.roles[key].template, schema)
            for key, role in incoming.roles.items()
        )
    )
