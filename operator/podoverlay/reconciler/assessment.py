"""Predicts what the webhook would do to a stored workload, by running the same step."""

import sys
from dataclasses import dataclass, field

from podoverlay.engine.context import Context
from podoverlay.engine.inspection import lost_conflicts, pruned_fields
from podoverlay.engine.record import UnreadableRecord, read_record
from podoverlay.engine.result import PENDING, Outcome, State
from podoverlay.engine.update import Intent, admit_update
from podoverlay.kinds.workload import Workload


@dataclass(frozen=True, slots=True)
class Assessment:
    # By overlay: how it stands, what it loses to others, and the version in the stored record.
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    conflicts: dict[str, str] = field(default_factory=dict)
    carried: dict[str, str] = field(default_factory=dict)
    # The request that would bring it up to date, if it is behind.
    intent: Intent | None = None
    # Stands for the versions that it should have, so that a refusal of them can be remembered.
    goal: int = 0
    unreadable: str = ""


def assess(workload: Workload, context: Context, refused_goal: int | None = None) -> Assessment:
    intent = Intent.RECONCILE
    result = admit_update(workload, workload, context, intent)
    versions = result.merged_workload.record.versions if result.merged_workload else ()
    goal = hash(tuple((version.id, version.content.digest) for version in versions))
    if goal == refused_goal:
        intent = Intent.RECORD_ONLY
        result = admit_update(workload, workload, context, intent)

    outcomes, conflicts = result.outcomes, {}
    for overlay in result.moved:
        if overlay not in outcomes or outcomes[overlay].state is not State.HELD:
            outcomes[overlay] = PENDING
        else:
            outcomes[overlay] = outcomes[overlay]._replace(state=State.PENDING)
    if result.merged_workload and not result.moved:
        conflicts = lost_conflicts(result.merged_workload, context.schema)
        for overlay, message in pruned_fields(
            result.merged_workload, workload, context.schema
        ).items():
            if outcomes[overlay].state is State.APPLIED:
                outcomes[overlay] = Outcome(State.APPLIED, "Pruned", message)
    return Assessment(
        outcomes={sys.intern(overlay): outcome for overlay, outcome in outcomes.items()},
        conflicts=conflicts,
        carried=_carried(workload),
        intent=intent if result.moved else None,
        goal=goal,
        unreadable=result.unreadable,
    )


def _carried(workload: Workload) -> dict[str, str]:
    try:
        versions = read_record(workload.annotations).versions
    except UnreadableRecord:
        return {}
    return {sys.intern(version.id): sys.intern(version.content.digest) for version in versions}
