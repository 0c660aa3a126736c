"""An overlay, checked and compiled."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from podoverlay.errors import Problem
from podoverlay.names import CLUSTER_KIND, EVERY_KIND, HOST_ACCESS_LABEL, OPT_IN_LABELS
from podoverlay.spec.host_access import BREACHES_BASELINE
from podoverlay.spec.selectors import Globs, LabelMatcher
from podoverlay.spec.version import CLUSTER_PREFIX, OverlayVersion
from podoverlay.tree import Json, Location, dig

# The namespace, empty for a cluster overlay, and the id.
OverlayKey = tuple[str, str]
OVERLAY_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")

STILL_IN_FORCE = "stays in force as stored, and is left out of each workload that it would break"
DRY_RUN_TURNED_ON = Problem(
    ("spec", "dryRun"),
    "the overlay is in force, and with dryRun on, new workloads will not get it at all; to "
    "preview an edit, write a second overlay with `replaces` and `dryRun`",
)


@dataclass(frozen=True, slots=True, eq=False)
class Overlay:
    """Which workloads it selects, and the version that it gives them."""

    namespace: str
    version: OverlayVersion
    dry_run: bool
    kinds: tuple[str, ...] | None
    names: Globs | None
    labels: LabelMatcher
    namespaces: LabelMatcher
    # As `spec/host_access.py` finds them.
    host_grants: tuple[Location, ...]
    loosenings: tuple[Location, ...]
    warnings: tuple[Problem, ...]
    # Why it would be refused if it were written today.
    faults: tuple[Problem, ...] = ()
    description: str = ""
    required: bool = False
    opt_in: bool = False
    percent: int | None = None
    # For a canary, `in_place_of` fills these in: the overlay whose slot it has taken, or why
    # it can't take it, and itself as it was before that.
    replaced: "Overlay | None" = None
    mismatch: Problem | None = None
    written: "Overlay | None" = None

    @property
    def id(self) -> str:
        return self.version.id

    @property
    def key(self) -> OverlayKey:
        return self.namespace, self.id

    @property
    def slot_key(self) -> OverlayKey:
        """Returns the key of the overlay which it replaces, or else its own."""
        return self.namespace, self.version.slot

    @property
    def as_written(self) -> "Overlay":
        return self.written or self

    @property
    def needs_host_access(self) -> bool:
        return bool(self.namespace and (self.host_grants or self.loosenings))

    def names_kind(self, kind: str) -> bool:
        """Returns whether `selector.kinds` has a kind, by its name or by a star."""
        kinds = self.kinds or ()
        return kind in kinds or (EVERY_KIND in kinds and kind not in ("", *OPT_IN_LABELS))

    def reaches_namespace(self, name: str, labels: Mapping[str, str]) -> bool:
        return self.namespace in ("", name) and not self.namespaces.miss(labels)

    def forbidden(self, namespace_labels: Mapping[str, str]) -> list[Problem]:
        """Returns why it can't be written in a namespace with these labels."""
        if not self.needs_host_access or allows_host_access(namespace_labels):
            return []
        cure = (
            f"which needs the label {HOST_ACCESS_LABEL}=allowed "
            f"on namespace {self.namespace}, or a {CLUSTER_KIND}"
        )
        return [
            *(Problem(it, f"gives access to the host, {cure}") for it in self.host_grants),
            *(Problem(it, f"{BREACHES_BASELINE}, {cure}") for it in self.loosenings),
        ]

    def stall(self, namespace_labels: Mapping[str, str]) -> tuple[str, list[Problem]] | None:
        """Returns why it counts as deleted: the reason in its status, and the causes."""
        if self.host_grants and (problems := self.forbidden(namespace_labels)):
            return "Forbidden", problems
        return ("CannotReplace", [self.mismatch]) if self.mismatch else None


def allows_host_access(namespace_labels: Mapping[str, str]) -> bool:
    return namespace_labels.get(HOST_ACCESS_LABEL) == "allowed"


def overlay_key(obj: Json, default_namespace: str = "default") -> OverlayKey:
    name = str(dig(obj, "metadata", "name") or dig(obj, "metadata", "generateName") or "")
    if obj.get("kind") == CLUSTER_KIND:
        return "", CLUSTER_PREFIX + name
    return str(dig(obj, "metadata", "namespace") or default_namespace), name


def key_of(overlay_id: str, workload_namespace: str) -> OverlayKey:
    return "" if overlay_id.startswith(CLUSTER_PREFIX) else workload_namespace, overlay_id


REPLACES = ("spec", "replaces")


def in_place_of(canary: Overlay, replaced: Overlay | None) -> Overlay:
    """Returns a canary as it merges. It takes that one's priority and podSelector, so that it
    merges exactly as its patch will once that is promoted. `replaced` is None if there is no valid
    overlay of that name."""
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
        return f"{name} has mode {mode}; set `mode: {mode}` in this overlay too"
    if replaced.required and not canary.required:
        return f"{name} is required, so only a required overlay can replace it; set `required`"
    return ""
