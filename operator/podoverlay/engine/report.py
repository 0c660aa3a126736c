"""Says how a workload stands with each overlay. Creates and updates share this."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from podoverlay.engine.annotations import annotation_warnings
from podoverlay.engine.context import Context
from podoverlay.engine.desired import Desired, find_desired, without_a_template
from podoverlay.engine.field_targets import with_field_targets
from podoverlay.engine.kueue.additions import with_additions
from podoverlay.engine.merging.culprits import FEW
from podoverlay.engine.merging.merged import MergedWorkload, changes_between
from podoverlay.engine.merging.merger import WorkloadMerger
from podoverlay.engine.obstacles import obstacles_brought
from podoverlay.engine.record.model import Record
from podoverlay.engine.result import NO_TEMPLATE, REPLACED, Outcome, State, skipped
from podoverlay.engine.rollout.drift import (
    no_longer_allowed,
    outdated_outcomes,
    why_pod_metadata_is_pruned,
)
from podoverlay.engine.rollout.planner import Plan
from podoverlay.engine.rollout.previews import Previews
from podoverlay.engine.rollout.replay import Replay
from podoverlay.errors import abridge
from podoverlay.kinds.hooks import TargetChange
from podoverlay.kinds.workload import Workload
from podoverlay.merge.leaves import leaves_of
from podoverlay.merge.removal import remove
from podoverlay.merge.target import POD_TEMPLATE, containers_of
from podoverlay.names import BY_THE_KIND_POD, SKIP
from podoverlay.schema.node import PodSchema
from podoverlay.spec.paths import format_path
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import Json, dig

# Applied, but with a part skipped or a neighbouring value moved.
ADJUSTED = "Adjusted"
DRY_RUN = "DryRun"
OPTED_OUT = Outcome(State.SKIPPED, "OptedOut", f"named in {SKIP}")
_HAS_NO_TEMPLATE = f"the workload has no pod template; {BY_THE_KIND_POD}"


def report(
    merged: MergedWorkload,
    record: Record,
    desired: Desired,
    merger: WorkloadMerger,
    decided: Mapping[str, Outcome],
    earlier_warnings: Iterable[str],
) -> tuple[dict[str, Outcome], dict[str, str]]:
    """Returns the outcome of every overlay that is not `decided` already, along with those, and all
    warnings as `Result` holds them."""
    context, outcomes, warnings = merger.context, dict(decided), dict.fromkeys(earlier_warnings, "")
    for overlay in without_a_template(merged.original, context):
        state = State.APPLIED if overlay in merged.versions else State.SKIPPED
        outcomes.setdefault(overlay, Outcome(state, NO_TEMPLATE, _HAS_NO_TEMPLATE))
        if state is State.APPLIED:
            warnings[f"overlay {overlay} sets only fields: {_HAS_NO_TEMPLATE}"] = overlay
    if no_room := why_pod_metadata_is_pruned(merged.original.kind, context):
        for overlay in _setting_pod_metadata(merged):
            outcomes.setdefault(overlay, Outcome(State.APPLIED, ADJUSTED, no_room))
            warnings[f"overlay {overlay}: {no_room}"] = overlay
    adjusted = merged.adjustments(context)
    for key, overlay, message in (*spared_additions(merged, record, context.schema), *adjusted):
        outcomes.setdefault(overlay, Outcome(State.APPLIED, ADJUSTED, f"on {key}, {message}"))
    notes = merged.original.hooks.notes
    for version in record.versions:
        outcomes.setdefault(version.id, Outcome(State.APPLIED, *notes.get(version.note, ())))
    for overlay, cause in {**merged.left_out, **desired.left_out}.items():
        outcomes.setdefault(overlay, skipped(cause))
    for overlay, (state, reason, message) in outcomes.items():
        if state is State.HELD:
            warnings[f"overlay {overlay} is held ({reason}): {message}"] = overlay
        elif state is State.SKIPPED:
            required = "required " if context.is_required(overlay) else ""
            warnings[f"{required}overlay {overlay} is left out: {message}"] = overlay
    for overlay in desired.opted_out:
        outcomes.setdefault(overlay, OPTED_OUT)
    for canary, *others in desired.lines.values():
        for version in others:
            replaced = Outcome(State.SKIPPED, REPLACED, f"overlay {canary.id} takes its place")
            outcomes.setdefault(version.id, replaced)
    others_said = *desired.warnings, *merged.warnings(context), *quota_warnings(merged, context)
    warnings |= dict.fromkeys(others_said, "")
    for version, effect in _dry_runs(desired.dry_runs, merged, merger):
        if effect:
            outcomes[version.id] = Outcome(State.HELD, DRY_RUN, effect)
            warnings[f"overlay {version.id} is a dry run: it {effect}"] = version.id
        else:
            outcomes.setdefault(version.id, Outcome(State.HELD, DRY_RUN, "would change nothing"))
    return outcomes, warnings


def _setting_pod_metadata(merged: MergedWorkload) -> Iterator[str]:
    for each in merged.targets.values():
        for version, patches in each.matches if each.target.shape is POD_TEMPLATE else ():
            yield from [version.id] * any("metadata" in it.template for it in patches)


def report_update(
    replay: Replay, plan: Plan, record: Record, by_author: bool, damage: str
) -> tuple[dict[str, Outcome], dict[str, str]]:
    """Returns the outcomes and warnings of an update. `damage` says why the stored record was of no
    use."""
    merger, recovered = replay.merger, replay.recovered
    drift = (each for some in plan.drift.values() for each in some)
    decided = outdated_outcomes(drift, record, recovered.disturbed) | dict(plan.outcomes)
    warnings = [*recovered.warnings, *replay.warnings, *filter(None, [damage])]
    if by_author:
        warnings += map(str, obstacles_brought(plan.merged, plan.rewritten, merger.context))
        warnings += annotation_warnings(recovered.original, merger.context)
    else:
        decided = no_longer_allowed(plan.merged, record, merger) | decided
    if keys := [
        key for key in sorted(recovered.touched) if not recovered.original.targets[key].fields
    ]:
        warnings += (
            f"{abridge(keys)} gets only those patches of overlay {it.id} that this workload has "
            "had so far, since the overlay has changed or gone"
            for it in plan.merged.versions.values()
            if it.excerpt_of and not it.newer and not recovered.evicted
        )
    return report(plan.merged, record, plan.desired, merger, decided, warnings)


def kept_from_all(workload: Workload, context: Context, outcome: Outcome) -> dict[str, Outcome]:
    """Returns the same outcome for each overlay that a workload should have, and does not get."""
    desired = find_desired(WorkloadMerger(with_field_targets(workload, context), context))
    return dict.fromkeys([*desired.versions, *desired.left_out], outcome)


def _dry_runs(
    versions: Sequence[OverlayVersion], current: MergedWorkload, merger: WorkloadMerger
) -> Iterator[tuple[OverlayVersion, str]]:
    """Yields in words what each would do if it went live. Among many overlays, one trial with all
    dry runs clears those that clash with nothing, which are then tried only among their
    neighbours."""
    previews, doubtful = None, set[str]()
    if len(versions) > 1 and len(current.versions) > FEW:
        together = current.versions | {it.id: it for it in versions}
        doubtful = set(merger.merge(together.values(), start=current).left_out)
        is_clear = doubtful <= {it.id for it in versions}
        previews = Previews(merger, current.versions.values()) if is_clear else None
    for version in versions:
        live = merger.context.live(version.id)
        is_required = live and live.required and not (live.replaced and live.replaced.required)
        is_plain = not (is_required or version.replaces or version.id in doubtful)
        changes = previews.changes(version.id, version) if previews and is_plain else None
        if changes is None:
            others = (
                it for it in current.versions.values() if not it.replaces or it.slot != version.slot
            )
            trial = merger.merge({it.id: it for it in (*others, version)}.values(), start=current)
            if why := trial.left_out.get(version.id):
                fate = "have the workload refused" if is_required else "be left out"
                yield version, f"would {fate}: {why.message}"
                continue
            changes = changes_between(current, trial)
        yield version, _in_words(changes, merger.context.schema) if changes else ""


def _in_words(changes: Sequence[TargetChange], schema: PodSchema) -> str:
    paths: dict[str, None] = {}
    for target, before, after in changes[:10]:
        old, new = (leaves_of(value, target, schema) for value in (before, after))
        differing = (p for p in old | new if old.get(p, [None])[0] != new.get(p, [None])[0])
        paths |= dict.fromkeys(map(format_path, differing))
    return f"would change {abridge(paths)} on {abridge(change.target.key for change in changes)}"


def spared_additions(
    merged: MergedWorkload, record: Record, schema: PodSchema
) -> Iterator[tuple[str, str, str]]:
    """Yields the overlays that would remove one of Kueue's additions, each with the words for
    that."""
    for key, each in merged.targets.items() if merged.original.queued else ():
        if added := with_additions({}, record.target(key).queue_added, schema):
            for version, patches in each.matches:
                for path in (path for patch in patches for path in patch.remove):
                    if remove(added, path, schema.template) is not added:
                        what = format_path(path)
                        yield key, version.id, f"removing {what} does not take out what Kueue added"


def quota_warnings(merged: MergedWorkload, context: Context) -> Iterator[str]:
    if not (above := merged.original.hooks.quota_counted_by(merged.original, context.owner)):
        return
    for key, each in merged.targets.items():
        if each.target.shape is POD_TEMPLATE and _asked(each.value) != _asked(each.target.value):
            yield (
                f"overlays change the resources of {key}, whose quota Kueue counts from its {above}"
            )


def _asked(template: Json) -> list[object]:
    holders = (template.get("spec"), *containers_of(template))
    return [resources for it in holders if (resources := dig(it, "resources"))]
