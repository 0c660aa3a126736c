"""How a stored workload stands with today's overlays. Status, `diff` and `explain` show this."""

from dataclasses import dataclass, field, replace

from podoverlay.engine.context import Context, Intent
from podoverlay.engine.field_targets import with_field_targets
from podoverlay.engine.merging.merged import MergedWorkload, lost_conflicts
from podoverlay.engine.merging.merger import WorkloadMerger
from podoverlay.engine.original.undo import undo_own_record
from podoverlay.engine.record.read import read_record
from podoverlay.engine.report import kept_from_all
from podoverlay.engine.result import PENDING, Outcome, Result, State, held, skipped
from podoverlay.engine.rollout.child import follow_parent, is_child_of
from podoverlay.engine.rollout.policy import IMMUTABLE
from podoverlay.engine.select.match import can_be_skipped
from podoverlay.engine.update import admit_update
from podoverlay.kinds.hooks import Reason
from podoverlay.kinds.workload import Workload

UNKNOWN_OWNER = "UnknownOwner"


@dataclass(slots=True)
class Assessment:
    """`result` is what the reconciler's request would give, and the rest is true until then."""

    result: Result
    # By overlay: how it stands, and what it loses to others.
    outcomes: dict[str, Outcome]
    conflicts: dict[str, str] = field(default_factory=dict)
    # The request that would bring it up to date, if it is behind.
    intent: Intent | None = None
    # For a child: the overlays that its parent has and it lacks. Status shows them on the parent.
    lags: dict[str, Outcome] = field(default_factory=dict)


def assess(workload: Workload, context: Context) -> Assessment:
    """Returns how a stored workload stands, by running the update that the reconciler's empty patch
    would get. A workload with a parent needs that as `context.owner`."""
    if is_child_of(workload, context.owner):
        return _assess_child(workload, context)
    if workload.parent:
        return Assessment(Result(workload.obj), _kept_from_a_child(workload, context))
    intent, refusal = Intent.RECONCILE, context.refusal
    result = admit_update(workload, workload, context, intent)
    refusal = refusal if refusal and refusal.is_of(result.goal) else None
    if refusal and refusal.reason == IMMUTABLE:
        intent = Intent.RECORD_ONLY
        result = admit_update(workload, workload, replace(context, refusal=None), intent)
    outcomes = dict(result.outcomes)
    if refusal and refusal.reason != IMMUTABLE:
        return Assessment(result, outcomes | dict.fromkeys(result.moved, held(refusal.reason)))
    for overlay in result.moved:
        outcome = outcomes.get(overlay, PENDING)
        is_held = outcome.state is State.HELD
        outcomes[overlay] = outcome._replace(state=State.PENDING) if is_held else PENDING
    conflicts = lost_conflicts(result.replayed, context) if result.replayed else {}
    conflicts = {overlay: lost for overlay, lost in conflicts.items() if overlay in outcomes}
    return Assessment(result, outcomes, conflicts, None if result.obj is workload.obj else intent)


def replayed(stored: Workload, context: Context) -> MergedWorkload:
    """Returns the merge of the overlays that a workload's record holds. Raises UnreadableRecord."""
    stored = with_field_targets(stored, context)
    record = read_record(stored, context)
    merger = WorkloadMerger(undo_own_record(stored, record, context, []), context)
    return merger.replay(record.versions, {key: it.value for key, it in stored.targets.items()})


def _assess_child(child: Workload, context: Context) -> Assessment:
    result, refusal = follow_parent(child, context), context.refusal
    if refusal and refusal.goal == result.goal:
        return Assessment(result, {}, lags=dict.fromkeys(result.outcomes, held(refusal.reason)))
    intent = None if result.obj is child.obj else Intent.RECONCILE
    return Assessment(result, {}, intent=intent, lags=result.outcomes)


def _kept_from_a_child(workload: Workload, context: Context) -> dict[str, Outcome]:
    """Returns the outcomes of a child that its parent does not name. Only cluster Overrides and
    required overlays are reported, as the author could opt out of any other."""
    parent = workload.parent or {}
    title = f"{parent['kind']}/{parent.get('name')}"
    why = Reason(UNKNOWN_OWNER, f"the workload names {title} as owner, which did not create it")
    return {
        overlay: outcome
        for overlay, outcome in kept_from_all(workload, context, skipped(why)).items()
        if (live := context.live(overlay)) and not can_be_skipped(live.version, live.required)
    }
