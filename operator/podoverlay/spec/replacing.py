"""Puts a canary in the place of the overlay that its `replaces` names."""

from collections.abc import Iterable
from dataclasses import replace

from podoverlay.errors import Problem
from podoverlay.spec.overlay import Overlay

REPLACES = ("spec", "replaces")


def in_place_of(canary: Overlay, replaced: Overlay | None) -> Overlay:
    """It takes that one's priority and podSelector, so that it merges exactly as its patch will
    once that is promoted. `replaced` is None if there is no valid overlay of that name."""
    canary = canary.as_written
    if replaced is None:
        return canary
    if why := _mismatch(canary, replaced):
        return replace(canary, written=canary, mismatch=Problem(REPLACES, why))
    content = canary.version.content.in_place_of(replaced.version.content)
    # Its workloads' records hold this, so it outlasts the deletion of either overlay.
    rollout = strictest((canary.version.rollout, replaced.version.rollout))
    return replace(
        canary,
        written=canary,
        replaced=replaced,
        version=replace(canary.version, content=content, rollout=rollout),
        dry_run=canary.dry_run or replaced.dry_run,
        kinds=canary.kinds or replaced.kinds,
    )


def strictest(rollouts: Iterable[str]) -> str:
    return min(rollouts, key=lambda rollout: (rollout != "OnCreate", rollout == "Always"))


def _mismatch(canary: Overlay, replaced: Overlay) -> str:
    name, mode = replaced.version.name, replaced.version.content.body["mode"]
    if further := replaced.version.replaces:
        return f"{name} replaces {further} itself, and a chain is not allowed; name {further}"
    if mode != canary.version.content.body["mode"]:
        return f"{name} has mode {mode}; give this overlay the same"
    if replaced.required and not canary.required:
        return f"{name} is required, so only a required overlay can replace it; set `required`"
    return ""
