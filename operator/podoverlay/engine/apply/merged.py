"""A workload with a set of overlays merged into it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from podoverlay.engine.record.model import UNTOUCHED, Record, TargetResult
from podoverlay.errors import abridge
from podoverlay.kinds.hooks import Reason
from podoverlay.kinds.workload import Workload
from podoverlay.merge.draft import MergeNotes
from podoverlay.merge.faults import PodState
from podoverlay.merge.patching import MatchedPatches
from podoverlay.merge.target import Target
from podoverlay.spec.content import OverlayVersion
from podoverlay.tree import Json


@dataclass(slots=True)
class MergedTarget:
    """One target, the patches that reach it, and what came of them."""

    target: Target
    matches: list[MatchedPatches]
    value: Json
    result: TargetResult
    notes: MergeNotes


@dataclass(slots=True)
class MergedWorkload:
    """Targets that no overlay reaches are not listed, and keep the value that `base` has."""

    base: Workload
    # By id, in merging order.
    versions: dict[str, OverlayVersion] = field(default_factory=dict)
    targets: dict[str, MergedTarget] = field(default_factory=dict)
    # Why, by overlay.
    left_out: dict[str, Reason] = field(default_factory=dict)

    def value(self, key: str) -> Json:
        return self.targets[key].value if key in self.targets else self.base.targets[key].value

    def values(self) -> dict[str, Json]:
        return {key: each.value for key, each in self.targets.items() if each.result.edit}

    def result(self, key: str) -> TargetResult:
        return self.targets[key].result if key in self.targets else UNTOUCHED

    def record(self) -> Record:
        versions = sorted(self.versions.values(), key=lambda version: version.strength)
        results = {key: self.result(key) for key in self.base.targets}
        kind = self.base.kind.name if self.base.controller else ""
        return Record(tuple(versions), results, kind=kind)

    def warnings(self) -> Iterator[str]:
        """Of patches that did not apply as written, or probably not as meant."""
        keys: dict[tuple[str, str], list[str]] = {}
        for key, each in self.targets.items():
            for overlay, message in each.notes.warnings:
                keys.setdefault((f"overlay {overlay} on", message), []).append(key)
            target, base = each.target, self.base
            for message in () if target.fields else base.hooks.cautions(base, target, each.value):
                keys.setdefault(("overlays on", message), []).append(key)
        for (about, message), some in keys.items():
            yield f"{about} {abridge(dict.fromkeys(some))}: {message}"


def pod_state(workload: Workload, target: Target, value_of: Callable[[str], Json]) -> PodState:
    """A target as the rules for pods see it, when the workload's targets have these values."""
    host = workload.targets.get(target.rules.joins) if target.rules.joins else None
    joined = (host, value_of(host.key)) if host else None
    return PodState(target.as_pod(value_of(target.key)), joined)
