"""Workloads that get their overlays somewhere else, and are admitted as they come."""

from podoverlay.engine.context import Context
from podoverlay.engine.reporting import kept_from_all
from podoverlay.engine.result import Outcome, Result, State
from podoverlay.kinds.workload import Workload
from podoverlay.names import MULTIKUEUE_ORIGIN
from podoverlay.tree import labels_of

_COPY = Outcome(
    State.SKIPPED,
    "MultiKueue",
    "it is a copy from a manager cluster, and keeps the overlays that it got there",
)


def passed_over(workload: Workload, context: Context) -> Result | None:
    """None for a workload that is ours to patch."""
    if workload.parent:
        return Result(workload.obj)
    # MultiKueue fails a job whose copy has other containers than the original.
    if workload.kind.suspend_field and MULTIKUEUE_ORIGIN in labels_of(workload.obj):
        return Result(workload.obj, kept_from_all(workload, context, _COPY))
    return None
