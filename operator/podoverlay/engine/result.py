"""What the engine gives back."""

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from podoverlay.engine.merging.merged import MergedWorkload
from podoverlay.kinds.hooks import Reason
from podoverlay.tree import Json


class State(StrEnum):
    """How a workload stands with an overlay. Status counts these."""

    APPLIED = "applied"
    PENDING = "pending"
    HELD = "held"
    SKIPPED = "skipped"


class Outcome(NamedTuple):
    """One overlay on one workload."""

    state: State
    # Empty unless the workload needs a look.
    reason: str = ""
    message: str = ""


# The reason of an overlay that is skipped because a canary has its slot.
REPLACED = "Replaced"
NO_TEMPLATE = "NoTemplate"
PENDING = Outcome(State.PENDING)


def held(reason: Reason) -> Outcome:
    return Outcome(State.HELD, *reason)


def skipped(reason: Reason) -> Outcome:
    return Outcome(State.SKIPPED, *reason)


@dataclass(frozen=True, slots=True)
class Result:
    """The workload to admit, and all that there is to say about it."""

    # The very same object if nothing changes.
    obj: Json
    # By overlay, for each that matches or is still recorded.
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    # By its text, the overlay whose outcome says the same, or nothing.
    warnings: dict[str, str] = field(default_factory=dict)
    # The overlays that this run adds, changes, takes out or puts back.
    moved: list[str] = field(default_factory=list)
    # The overlays on the workload once it is admitted, and for an update, before any move.
    merged: MergedWorkload | None = None
    replayed: MergedWorkload | None = None
    # Stands for the overlays that it should have, so that a refusal of them can be remembered.
    goal: str = ""
    # The overlays whose move the stored record knows the cluster to refuse.
    refused_by_cluster: Collection[str] = ()
    # Why the stored record was of no use.
    unreadable: str = ""
    # The overlays that the stored templates have lost a value of.
    lost: Collection[str] = ()
    # Why the request must be refused. `obj` is then what it would be otherwise.
    refusals: list[str] = field(default_factory=list)
