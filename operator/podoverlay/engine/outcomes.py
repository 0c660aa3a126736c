"""Outcomes that creates and updates share."""

from collections.abc import Iterable

from podoverlay.engine.merging import MergedWorkload, compose
from podoverlay.engine.resolving import ResolvedOverlays
from podoverlay.engine.result import APPLIED, Outcome, Result, State
from podoverlay.errors import abridge
from podoverlay.kinds.ray import NEXT_CLUSTER
from podoverlay.kinds.workload import TargetChange
from podoverlay.merge.leaves import leaves_of
from podoverlay.names import SKIP
from podoverlay.schema.node import PodSchema
from podoverlay.spec.content import OverlayVersion
from podoverlay.spec.paths import format_path

# Applied, but with a part skipped or a neighbouring value moved.
ADJUSTED = "Adjusted"
_NOTES = {NEXT_CLUSTER.name: Outcome(State.APPLIED, *NEXT_CLUSTER)}


def report(
    result: Result, merged_workload: MergedWorkload, wanted: ResolvedOverlays, schema: PodSchema
) -> None:
    """Fills in what is not yet in `result.outcomes`."""
    outcomes = result.outcomes
    for key, draft in merged_workload.drafts.items():
        for overlay, message in draft.warnings:
            outcomes.setdefault(overlay, Outcome(State.APPLIED, ADJUSTED, f"on {key}, {message}"))
    for version in merged_workload.record.versions:
        outcomes.setdefault(version.id, _NOTES.get(version.note, APPLIED))
    for overlay, why in merged_workload.left_out.items():
        outcomes.setdefault(overlay, left_out(why))
    for overlay in wanted.skipped:
        outcomes.setdefault(overlay, Outcome(State.SKIPPED, "OptedOut", f"named in {SKIP}"))
    result.merged_workload = merged_workload
    result.warnings += [*wanted.warnings, *merged_workload.warnings()]
    for version in wanted.dry_runs:
        if effect := _dry_run(version, merged_workload, schema):
            outcomes[version.id] = Outcome(State.HELD, "DryRun", effect)
            result.warnings.append(f"overlay {version.id} is a dry run: it {effect}")
        else:
            outcomes.setdefault(version.id, Outcome(State.HELD, "DryRun", "would change nothing"))


def left_out(why: str) -> Outcome:
    return Outcome(State.SKIPPED, "WouldBreak", why)


def changes_between(
    before: MergedWorkload, after: MergedWorkload, keys: Iterable[str]
) -> list[TargetChange]:
    changes = (
        TargetChange(before.base.targets[k], before.template(k), after.template(k)) for k in keys
    )
    return [change for change in changes if change.before != change.after]


def _dry_run(version: OverlayVersion, current: MergedWorkload, schema: PodSchema) -> str | None:
    others = [other for other in current.record.versions if other.id != version.id]
    trial = compose(current.base, [*others, version], schema)
    if version.id in trial.left_out:
        return f"would be left out: {trial.left_out[version.id]}"
    changes = changes_between(current, trial, current.base.targets)
    if not changes:
        return None
    paths: dict[str, None] = {}
    for target, before, after in changes[:10]:
        old, new = leaves_of(before, target, schema), leaves_of(after, target, schema)
        differing = (p for p in old | new if old.get(p, [None])[0] != new.get(p, [None])[0])
        paths |= dict.fromkeys(map(format_path, differing))
    return f"would change {abridge(paths)} on {abridge(change.target.key for change in changes)}"
