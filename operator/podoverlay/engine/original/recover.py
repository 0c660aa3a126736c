"""Works out what the author of an update wrote, whatever became of our changes on the way."""

from dataclasses import dataclass, field
from typing import Any

from podoverlay.engine.context import Context
from podoverlay.engine.kueue.additions import is_eviction, without_additions, without_stale_values
from podoverlay.engine.original.undo import (
    known_targets,
    undo_as_stored,
    undo_fields_as_stored,
    undo_own_record,
)
from podoverlay.engine.record.codec import UnreadableRecord
from podoverlay.engine.record.model import Record
from podoverlay.engine.record.read import has_a_copied_record, read_record
from podoverlay.kinds.hooks import Reason
from podoverlay.kinds.workload import Workload
from podoverlay.merge.target import Target, main_container
from podoverlay.names import RECORD
from podoverlay.schema.equality import same
from podoverlay.tree import Json, dig


@dataclass(slots=True)
class Authored:
    """Both sides of an update without what Kueue added, and without what overlays did."""

    base: Workload
    stored_base: Workload
    # The stored workload with the overlays, but not Kueue's additions.
    stored: Workload
    # The stored targets whose edits are not all there any more.
    disturbed: set[str]
    # Existing targets that the author changed, and targets that are new.
    changed: set[str] = field(default_factory=set)
    added: set[str] = field(default_factory=set)
    # What changed is only what Kueue restored.
    evicted: bool = False
    # The recorded overlays that the author's changes leave out of a target.
    left_out: dict[str, Reason] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def with_new_images(self) -> frozenset[str]:
        """The existing targets whose main image the author changed."""

        def image(target: Target) -> Any:
            return main_container(target.value, target.main).get("image")

        now, before = self.base.targets, self.stored_base.targets
        return frozenset(key for key in self.changed if image(now[key]) != image(before[key]))

    def unchanged(self) -> dict[str, Json]:
        """The stored values of all other targets."""
        touched = self.changed | self.added
        return {k: self.stored.targets[k].value for k in self.base.targets if k not in touched}


def recover_authored(
    incoming: Workload, stored: Workload, record: Record, context: Context
) -> Authored:
    """An update may be an edit of the stored object, a reset to Git, half of each, Kueue's eviction
    or our own first answer. Each comes out as the author's object, and as how that has changed."""
    schema = context.schema
    ours = without_additions(stored, record, schema)
    known = known_targets(ours, record, context)
    before = ours.with_targets({key: known[key].base for key in ours.targets})
    authored = Authored(before, before, ours, {key for key in known if not known[key].intact})
    if incoming.obj == stored.obj:
        return authored

    authored.evicted = is_eviction(incoming, stored, context)
    if (own := _own_record(incoming, stored, context, authored.warnings)) is not None:
        sent = without_additions(incoming, own, schema)
        now = undo_own_record(sent, own, context, authored.warnings)
        # `kubectl rollout undo` brings an earlier template and its record back, and no other field.
        now = undo_fields_as_stored(now, known, context)
    else:
        sent = without_additions(incoming, record, schema)
        if authored.evicted:
            sent = without_stale_values(sent, ours, before, record, schema)
        now = undo_as_stored(sent, known, context, authored.warnings)

    unchanged = {}
    for key, target in now.targets.items():
        old = before.targets.get(key)
        if old is None or (target.runs and not old.runs):
            authored.added.add(key)
        elif _is_edited(target, old, ours.targets[key].value, incoming, context):
            authored.changed.add(key)
        elif target.value != old.value:
            unchanged[key] = old.value
    authored.base = now.with_targets(unchanged)
    authored.changed.update(_fields_of_changed_roles(authored))
    return authored


def _fields_of_changed_roles(authored: Authored) -> list[str]:
    """Which overlays reach fields, and with which values, depends on the templates beside them."""
    touched, before = authored.changed | authored.added, authored.stored_base.targets
    return [
        key
        for key, target in authored.base.targets.items()
        if target.fields and key not in touched and (old := before[key].fields)
        if (keys := [it.key for it in target.fields.pods]) != [it.key for it in old.pods]
        or not touched.isdisjoint(keys)
    ]


def _own_record(
    incoming: Workload, stored: Workload, context: Context, warnings: list[str]
) -> Record | None:
    """One that differs from the stored record says what is in the incoming templates."""
    if incoming.annotations.get(RECORD) in (None, stored.annotations.get(RECORD)):
        return None
    if has_a_copied_record(incoming, context):
        return None
    try:
        return read_record(incoming, context)
    except UnreadableRecord as error:
        warnings.append(f"{error}; the stored record is used instead")
        return None


def _is_edited(target: Target, old: Target, stored: Json, of: Workload, context: Context) -> bool:
    if (target.rules, target.runs) != (old.rules, old.runs):
        return True
    # A sidecar is selected by the labels of its pod.
    if target.pod_labels != old.pod_labels and target.rules.joins:
        return True
    if target.value == old.value:
        return False
    if not same(target.value, old.value, target.node(context.schema)):
        return True
    return of.kind.moves_with_author and _resists(target.value, old.value, stored)


def _resists(authored: Any, before: Any, stored: Any) -> bool:
    """Whether the author now spells out `false` or another implied value, where a default had
    filled in."""
    if isinstance(authored, dict) and isinstance(stored, dict):
        return any(_resists(v, dig(before, key), stored.get(key)) for key, v in authored.items())
    if isinstance(authored, list) and isinstance(stored, list):
        return any(map(_resists, authored, before or (), stored))
    return before is None and authored is not None and stored not in (None, authored)
