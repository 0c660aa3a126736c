"""How one workload stands with one overlay, as status and every command show it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

from podoverlay.engine import Outcome, State
from podoverlay.status.pods import STUCK_PODS, StuckPods

CONFLICT = "Conflict"
# The state of an overlay that the workload no longer has, though some of its pods do.
UNDONE = "undone"


class Assessed(Protocol):
    """An `Assessment`, or what the reconciler keeps of one."""

    @property
    def outcomes(self) -> Mapping[str, Outcome]: ...
    @property
    def conflicts(self) -> Mapping[str, str]: ...
    @property
    def lags(self) -> Mapping[str, Outcome]: ...


class Entry(NamedTuple):
    """One line of a status."""

    overlay: str
    state: str
    reason: str
    message: str


def outcome_of(overlay: str, workload: Assessed, children: Iterable[Assessed] = ()) -> Outcome:
    """Returns its outcome on a workload, which is not applied while a child lags behind."""
    own = workload.outcomes[overlay]
    lags = (child.lags[overlay] for child in children if overlay in child.lags)
    return next(lags, own) if own.state is State.APPLIED else own


def entry_of(overlay: str, workload: Assessed, children: Iterable[Assessed] = ()) -> Entry:
    """Returns that outcome, or the overlay's conflicts if there is nothing else to say."""
    state, reason, message = outcome_of(overlay, workload, children)
    if not reason and (lost := workload.conflicts.get(overlay)):
        reason, message = CONFLICT, lost
    return Entry(overlay, state.value, reason, message)


def stuck_entry(overlay: str, own: Entry | None, pods: StuckPods) -> Entry:
    """Returns the line for its stuck pods. With no `own` entry, it is for a task or is undone."""
    state = own.state if own else State.HELD.value if pods.of_a_task else UNDONE
    return Entry(overlay, state, STUCK_PODS, pods.message)
