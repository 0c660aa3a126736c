"""Workloads that are admitted as they come: most get their overlays somewhere else."""

from podoverlay.engine.context import Context
from podoverlay.engine.reporting import kept_from_all
from podoverlay.engine.requiring import refusals
from podoverlay.engine.resolving import selecting
from podoverlay.engine.result import Outcome, Result, State, skipped
from podoverlay.kinds.hooks import WOULD_BREAK, Reason
from podoverlay.kinds.workload import Workload
from podoverlay.limits import ROLES

_COPY = Outcome(
    State.SKIPPED,
    "MultiKueue",
    "it is a copy from a manager cluster, and keeps the overlays that it got there",
)
_TOO_MANY_ROLES = Reason(WOULD_BREAK, f"the workload has more than {ROLES:,} roles")


def passed_over(workload: Workload, context: Context, may_be_refused: bool) -> Result | None:
    """None for a workload that is ours to patch."""
    if workload.parent:
        return Result(workload.obj)
    if workload.role_count > ROLES:
        overlays = selecting(context.selected(workload), context)
        outcomes = dict.fromkeys(overlays, skipped(_TOO_MANY_ROLES))
        warnings = {f"overlay {it} is left out: {_TOO_MANY_ROLES.message}": it for it in outcomes}
        causes = dict.fromkeys(overlays if may_be_refused else (), _TOO_MANY_ROLES)
        refused = refusals(workload, causes, (), context)
        return Result(workload.obj, outcomes, warnings, refusals=refused)
    # MultiKueue fails a job whose copy has other containers than the original.
    if workload.is_a_copy:
        return Result(workload.obj, kept_from_all(workload, context, _COPY))
    return None
