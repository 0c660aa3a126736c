"""What the step gives back."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from podoverlay.engine.merging import MergedWorkload
from podoverlay.tree import Json


class State(StrEnum):
    APPLIED = "applied"
    PENDING = "pending"
    HELD = "held"
    SKIPPED = "skipped"


class Outcome(NamedTuple):
    state: State
    # Empty unless the workload needs a look.
    reason: str = ""
    message: str = ""


APPLIED = Outcome(State.APPLIED)
PENDING = Outcome(State.PENDING)


@dataclass(slots=True)
class Result:
    # The workload to admit: the very same object if nothing changes.
    obj: Json
    # By overlay, for each that matches or is still carried.
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # The overlays whose entry in the record this step adds, changes or takes out.
    moved: list[str] = field(default_factory=list)
    merged_workload: MergedWorkload | None = None
    # Why the stored record was of no use.
    unreadable: str = ""
