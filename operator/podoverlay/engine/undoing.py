"""Takes a record's edits back out of a whole workload."""

from collections.abc import Mapping
from dataclasses import dataclass

from podoverlay.engine.record import UnreadableRecord
from podoverlay.errors import MALFORMED
from podoverlay.kinds.workload import Workload
from podoverlay.merge.edits import Edit
from podoverlay.merge.undo import Undo
from podoverlay.schema.node import PodSchema
from podoverlay.schema.shape import shape_problems


@dataclass(slots=True)
class Undone:
    base: Workload
    # The roles whose edits were not all found as they were made.
    disturbed: set[str]
    reverted: bool


def undo(
    workload: Workload,
    edits: Mapping[str, Edit],
    schema: PodSchema,
    lenient: bool,
    former_keys: Mapping[str, str] | None = None,
) -> Undone:
    """`former_keys` names the role that each new one may be, under another name."""
    templates, disturbed, reverted = {}, set(), False
    checked: set[int] = set()
    for key, target in workload.targets.items():
        recorded = key if key in edits else (former_keys or {}).get(key, key)
        if (edit := edits.get(recorded)) is None:
            continue
        run = Undo(recorded, lenient)
        try:
            template = run.run(target.value, edit, schema.template) or {}
        except MALFORMED as error:
            raise UnreadableRecord("is damaged") from error
        # A record is anyone's to write, so what it restores is checked, once for each edit.
        if id(edit) not in checked and any(shape_problems(template, schema.template, ())):
            raise UnreadableRecord("is damaged")
        checked.add(id(edit))
        if run.intact or recorded == key:
            templates[key] = template
        if not run.intact:
            disturbed.add(key)
        reverted |= run.reverted
    return Undone(workload.with_targets(templates), disturbed, reverted)
