"""The overlay resource's status."""

from pydantic import Field

from podoverlay.spec.model import Model

LISTED_WORKLOADS = 20


class Condition(Model):
    type: str = Field(description="Ready: in force for new workloads. Stalled: needs mending.")
    status: str = Field(description="True or False.")
    reason: str = Field(description="Why, in one word.")
    message: str = Field(description="Why, for people.")
    observed_generation: int = Field(description="The generation that this is about.")
    last_transition_time: str = Field(description="When the status last flipped.")


class ListedWorkload(Model):
    kind: str = Field(description="The workload's kind.")
    namespace: str = Field(description="The workload's namespace.")
    name: str = Field(description="The workload's name.")
    state: str = Field(description="applied, pending, held or skipped.")
    reason: str = Field(description="Why it needs a look, in one word.")
    message: str = Field(description="Why it needs a look, for people.")


class OverlayStatus(Model):
    observed_generation: int = Field(-1, description="The generation that this status is about.")
    conditions: list[Condition] = Field([], description="Ready and Stalled, as kstatus reads them.")
    matched: int | None = Field(None, description="Workloads that it selects or is still part of.")
    applied: int | None = Field(None, description="Workloads that carry this version.")
    pending: int | None = Field(None, description="Workloads that are about to follow.")
    held: int | None = Field(
        None, description="Workloads that rollout or dryRun keeps as they are."
    )
    skipped: int | None = Field(None, description="Workloads that opt out, or that it would break.")
    conflicts: int | None = Field(None, description="Workloads where it loses to another overlay.")
    workloads: list[ListedWorkload] = Field(
        [], max_length=LISTED_WORKLOADS, description="Some workloads that need a look."
    )
