"""The overlay resource's status."""

import orjson
from pydantic import Field

from podoverlay.spec.model import Model
from podoverlay.tree import Json, dig

LISTED_WORKLOADS = 20
EARLIER_RULES, _RULES_BEFORE_COMPOSING, TODAYS_RULES = 1, 2, 3


class Condition(Model):
    """One condition of the overlay."""

    type: str = Field(
        description="Ready: in force for new workloads. Stalled: needs mending. "
        "Degraded: keeps pods from starting."
    )
    status: str = Field(description="True or False.")
    reason: str = Field(description="Why, in one word.")
    message: str = Field(description="Why, for people.")
    observed_generation: int = Field(description="The generation that this is about.")
    last_transition_time: str = Field(description="When the status last flipped.")


class ListedWorkload(Model):
    """A workload that needs a look."""

    kind: str = Field(description="The workload's kind.")
    namespace: str = Field(description="The workload's namespace.")
    name: str = Field(description="The workload's name.")
    state: str = Field(description="applied, pending, held, skipped or undone.")
    reason: str = Field(description="Why it needs a look, in one word.")
    message: str = Field(description="Why it needs a look, for people.")


class OverlayStatus(Model):
    """How the workloads stand with an overlay."""

    observed_generation: int = Field(-1, description="The generation that this status is about.")
    conditions: list[Condition] = Field(
        [], description="Ready and Stalled, as kstatus reads them, and Degraded while it is true."
    )
    matched: int | None = Field(None, description="Workloads that it selects or is still part of.")
    applied: int | None = Field(
        None, description="Workloads whose templates hold what it asks for."
    )
    pending: int | None = Field(None, description="Workloads that are about to follow.")
    held: int | None = Field(
        None, description="Workloads that can't follow now, or where a value won't stay."
    )
    skipped: int | None = Field(
        None, description="Workloads that opt out, that it would break, or where it is replaced."
    )
    split: dict[str, int] = Field(
        {}, description="For an overlay and those that replace it, the workloads that have each."
    )
    conflicts: int | None = Field(None, description="Workloads where it loses to another overlay.")
    stuck_pods: int | None = Field(
        None, description="Pods that were made before its last change, and have never started."
    )
    failing_pods: int | None = Field(
        None, description="Pods that can't start for a value that it set."
    )
    failing_namespaces: list[str] = Field(
        [], description="Where pods fail for this version, which moves no running workload there."
    )
    warnings: list[str] = Field([], description="Parts of it that have no effect, and why.")
    rules_version: int | None = Field(
        None, description="1 while an earlier release has left it out of a workload, and else 3."
    )
    workloads: list[ListedWorkload] = Field(
        [], max_length=LISTED_WORKLOADS, description="Some workloads that need a look."
    )


def may_have_been_left_out(overlay: Json) -> bool:
    """Returns whether an earlier release may have kept this generation from a workload that today's
    rules give it to. No record says so, so status carries the fact while one is held."""
    status = overlay.get("status") or {}
    if status.get("observedGeneration") != dig(overlay, "metadata", "generation"):
        return False
    rules, spec = status.get("rulesVersion"), overlay.get("spec")
    if rules == _RULES_BEFORE_COMPOSING and not status.get("pending"):
        # Conditions saw no other overlay then, and a template picked no preset.
        has_a_condition = b'"when":' in orjson.dumps(spec)
        return bool(status.get("skipped") or has_a_condition or dig(spec, "optIn"))
    return rules is None or (rules == EARLIER_RULES and bool(status.get("held")))


def failing_namespaces(overlay: Json) -> frozenset[str] | None:
    """Returns where pods fail for a stored overlay, or None if its status is of an earlier edit."""
    status = overlay.get("status") or {}
    is_current = status.get("observedGeneration") == dig(overlay, "metadata", "generation")
    return frozenset(status.get("failingNamespaces", ())) if is_current else None


def stall_of(overlay: Json) -> str:
    """Returns why a stored overlay is not in force, by its status. Empty if it is."""
    for condition in dig(overlay, "status", "conditions") or ():
        if (condition["type"], condition["status"]) == ("Stalled", "True"):
            return f"{condition['reason']}: {condition['message']}"
    return ""
