"""Says how a workload stands with each overlay. Creates and updates share this."""

from collections.abc import Iterator

from podoverlay.engine.apply.culprits import FEW
from podoverlay.engine.apply.merged import MergedWorkload
from podoverlay.engine.apply.merger import WorkloadMerger
from podoverlay.engine.apply.previews import Previews, changes_between
from podoverlay.engine.context import Context
from podoverlay.engine.desired import ResolvedOverlays, resolve_overlays
from podoverlay.engine.field_targets import with_field_targets
from podoverlay.engine.kueue.queue_label import quota_warnings
from podoverlay.engine.record.model import Record
from podoverlay.engine.result import APPLIED, REPLACED, Outcome, Result, State, skipped
from podoverlay.errors import abridge
from podoverlay.kinds.ray.hooks import NEXT_CLUSTER
from podoverlay.kinds.workload import Workload
from podoverlay.merge.leaves import leaves_of
from podoverlay.merge.provenance import Provenance
from podoverlay.names import SKIP
from podoverlay.spec.content import OverlayVersion
from podoverlay.spec.paths import format_path

# Applied, but with a part skipped or a neighbouring value moved.
ADJUSTED = "Adjusted"
DRY_RUN = "DryRun"
_NOTES = {NEXT_CLUSTER.name: Outcome(State.APPLIED, *NEXT_CLUSTER)}
_OPTED_OUT = Outcome(State.SKIPPED, "OptedOut", f"named in {SKIP}")


def report(
    result: Result, record: Record, resolved: ResolvedOverlays, merger: WorkloadMerger
) -> None:
    """Gives every overlay an outcome that has none yet, and adds the warnings."""
    outcomes, merged = result.outcomes, result.merged
    assert merged
    for key, each in merged.targets.items():
        for overlay, message in each.notes.warnings:
            outcomes.setdefault(overlay, Outcome(State.APPLIED, ADJUSTED, f"on {key}, {message}"))
    for version in record.versions:
        outcomes.setdefault(version.id, _NOTES.get(version.note, APPLIED))
    for overlay, cause in (merged.left_out | resolved.left_out).items():
        outcomes.setdefault(overlay, skipped(cause))
    for overlay, (state, reason, message) in outcomes.items():
        if state is State.HELD:
            result.warnings[f"overlay {overlay} is held ({reason}): {message}"] = overlay
        elif state is State.SKIPPED:
            required = "required " if merger.context.is_required(overlay) else ""
            result.warnings[f"{required}overlay {overlay} is left out: {message}"] = overlay
    for overlay in resolved.opted_out:
        outcomes.setdefault(overlay, _OPTED_OUT)
    for canary, line in resolved.next_in_line.items():
        replaced = Outcome(State.SKIPPED, REPLACED, f"overlay {canary} takes its place")
        for version in line:
            outcomes.setdefault(version.id, replaced)
    result.warn(*resolved.warnings, *merged.warnings(), *quota_warnings(merged, merger.context))
    crowded = resolved.dry_runs and len(merged.versions) > FEW
    previews = Previews(merger, merged.versions.values()) if crowded else None
    for version in resolved.dry_runs:
        if effect := _dry_run(version, merged, merger, previews):
            outcomes[version.id] = Outcome(State.HELD, DRY_RUN, effect)
            result.warnings[f"overlay {version.id} is a dry run: it {effect}"] = version.id
        else:
            outcomes.setdefault(version.id, Outcome(State.HELD, DRY_RUN, "would change nothing"))


def kept_from_all(workload: Workload, context: Context, outcome: Outcome) -> dict[str, Outcome]:
    """For a workload that is passed over, the same outcome for each overlay that it should have."""
    resolved = resolve_overlays(WorkloadMerger(with_field_targets(workload, context), context))
    return dict.fromkeys([*resolved.wanted, *resolved.left_out], outcome)


def lost_conflicts(merged: MergedWorkload, context: Context) -> dict[str, str]:
    """What each overlay loses, and to whom. Admission has no time for this."""
    lost: dict[str, dict[str, None]] = {}
    for _, provenance in unlike_targets(merged, context, least_overlays=2):
        for conflict in provenance.conflicts():
            what = f"{format_path(conflict.path)} to overlay {conflict.winner}"
            lost.setdefault(conflict.loser, {})[what] = None
    return {overlay: f"loses {abridge(fields)}" for overlay, fields in lost.items()}


def unlike_targets(
    merged: MergedWorkload, context: Context, least_overlays: int = 1
) -> Iterator[tuple[str, Provenance]]:
    """One of each set of replicas, which get the same patches and the same edits."""
    seen = set()
    for key, each in merged.targets.items():
        likeness = tuple(each.matches), each.result.edit_json
        if likeness not in seen and len(each.matches) >= least_overlays:
            seen.add(likeness)
            yield key, provenance_of(merged, key, context)


def provenance_of(merged: MergedWorkload, key: str, context: Context) -> Provenance:
    each = merged.targets[key]
    return Provenance(each.target, each.matches, each.value, context.schema, context.checkpoint)


def _dry_run(
    version: OverlayVersion,
    current: MergedWorkload,
    merger: WorkloadMerger,
    previews: Previews | None,
) -> str | None:
    quick = None if version.replaces else previews
    if (changes := quick.changes(version.id, version) if quick else None) is None:
        others = (it for it in current.versions.values() if it.place != version.place)
        versions = {it.id: it for it in (*others, version)}
        trial = merger.merge(versions.values(), start=current)
        if why := trial.left_out.get(version.id):
            live = merger.context.live(version.id)
            required = live and live.required and not (live.replaced and live.replaced.required)
            fate = "have the workload refused" if required else "be left out"
            return f"would {fate}: {why.message}"
        changes = changes_between(current, trial)
    if not changes:
        return None
    paths: dict[str, None] = {}
    for target, before, after in changes[:10]:
        old, new = (leaves_of(value, target, merger.context.schema) for value in (before, after))
        differing = (p for p in old | new if old.get(p, [None])[0] != new.get(p, [None])[0])
        paths |= dict.fromkeys(map(format_path, differing))
    return f"would change {abridge(paths)} on {abridge(change.target.key for change in changes)}"
