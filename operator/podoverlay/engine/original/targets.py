"""Undoes one target by the edit that a record has for it, or for another role."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from podoverlay.engine.context import Context
from podoverlay.engine.record.model import Record
from podoverlay.kinds.workload import Workload
from podoverlay.merge.edits import Edit
from podoverlay.merge.target import (
    Target,
    containers_of,
)
from podoverlay.merge.undo import Undo, without_our_choices
from podoverlay.tree import Json


@dataclass(slots=True)
class KnownTarget:
    """A target that a record is about."""

    key: str
    edit: Edit | None
    # Says by name whether one of the record's overlays extends a variable.
    extended: Callable[[Any], bool]
    # With our changes, and its value without them. Unknown for one that an export lacks.
    target: Target | None = None
    original: Json = field(default_factory=dict)
    # Whether all of the edit was found as it was made.
    intact: bool = True


class Attempt(NamedTuple):
    """A target undone by one known role's edit."""

    known: KnownTarget
    undo: Undo
    original: Json


def known_targets(workload: Workload, record: Record, context: Context) -> dict[str, KnownTarget]:
    """Returns each target of a workload or of its record, undone by the edit for its own key."""
    known, extended = {}, record.extends
    for key in {**record.targets, **workload.targets}:
        edit, target = record.target(key).edit, workload.targets.get(key)
        original, intact = target.value if target else {}, True
        if target and edit:
            context.checkpoint()
            undo = Undo(key, True, context.checkpoint, None, extended)
            original = undo.run(target.value, edit, target.node(context.schema)) or {}
            intact = undo.intact
        known[key] = KnownTarget(key, edit, extended, target, original, intact)
    return known


def attempt_undo(target: Target, known: KnownTarget, context: Context, lenient: bool) -> Attempt:
    value, node, former = target.value, target.node(context.schema), None
    if known.target and known.target is not target and not target.fields:
        value = without_our_choices(value, known.target.value, known.original, node)
        former = {each.get("name"): each for each in containers_of(known.target.value)}
    undo = Undo(known.key, lenient, context.checkpoint, former, known.extended)
    return Attempt(known, undo, undo.run(value, known.edit, node) or {} if known.edit else value)


def container_warnings(attempt: Attempt) -> list[str]:
    return [
        f"the container {name} of {attempt.known.key} can't be recognised under a new name, so "
        "the values that overlays gave it now count as its own, and can no longer be undone"
        for name in attempt.undo.unrecognised
    ]
