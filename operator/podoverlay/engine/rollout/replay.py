"""Repeats the recorded overlays on the original of an update, before any of them moves."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import orjson

from podoverlay.engine.compute.inputs import with_todays_inputs
from podoverlay.engine.context import Context
from podoverlay.engine.desired import Desired
from podoverlay.engine.merging.host_access import grants_host_access
from podoverlay.engine.merging.merged import MergedWorkload
from podoverlay.engine.merging.merger import WorkloadMerger
from podoverlay.engine.original.recover import Recovered
from podoverlay.engine.record.model import FORMAT, Record
from podoverlay.engine.record.peek import selector_input_of
from podoverlay.engine.rollout.drift import Drift, find_drift
from podoverlay.errors import format_location
from podoverlay.expressions.reads import ReadTree
from podoverlay.kinds.hooks import Reason
from podoverlay.merge.edits import EditFinder
from podoverlay.merge.undo import Undo
from podoverlay.schema.containers import same_containers
from podoverlay.schema.crd import fixed_locations
from podoverlay.schema.equality import same
from podoverlay.sizes import exact_json
from podoverlay.spec.version import OverlayVersion, alike_but_for_inputs
from podoverlay.tree import ABSENT, Json, Location, dig, with_value, with_values


@dataclass(frozen=True, slots=True)
class Replay:
    """What the workload is before any move is planned."""

    # With the original that `merger` is for. A field that can't change may have been put into it.
    recovered: Recovered
    merger: WorkloadMerger
    merged: MergedWorkload
    # The targets that keep a value of their own: the stored one, if the author left them alone.
    kept: Mapping[str, Json]
    drift: Sequence[Drift]
    # The recorded overlays that the author's changes leave out of a target.
    left_out: Mapping[str, Reason]
    warnings: Sequence[str]

    def value(self, key: str) -> Json:
        return self.kept[key] if key in self.kept else self.merged.value(key)


def replay_record(
    record: Record, recovered: Recovered, desired: Desired, merger: WorkloadMerger
) -> Replay:
    """Returns the recorded overlays merged into the new original, with the drift. A required one
    reaches new and changed roles in today's version, whatever its rollout. A field that can't
    change, but would, keeps its stored value, which then counts as the author's."""
    context, warnings = merger.context, []
    merged, left_out = _merge(record, recovered, desired, merger)
    if fixed := list(_fixed_fields_changed(recovered, merged)):
        original = recovered.original
        for key, location in fixed:
            target, value = (
                original.targets[key],
                dig(recovered.stored.targets[key].value, *location),
            )
            value = with_values(target.value, [(location, ABSENT if value is None else value)])
            original = original.with_targets({key: value})
            field = format_location((*map(str, target.root), *location))
            warnings.append(f"{field} can't change, so it keeps an overlay's value for good")
        recovered, merger = replace(recovered, original=original), WorkloadMerger(original, context)
        merged, left_out = _merge(record, recovered, desired, merger)
        if overridden := {key for key, _ in _fixed_fields_changed(recovered, merged)}:
            merged, left_out = _merge(record, recovered, desired, merger, spared=overridden)
    kept = recovered.unchanged() | dict(_outdated_values(record, recovered, merged, context))
    drift = list(find_drift(merged, kept, record, recovered.disturbed, context))
    warnings += (f"overlay {it} is left out: {why.message}" for it, why in left_out.items())
    merger = merger.on_top_of(merged.versions.values(), _unjudged(recovered))
    return Replay(recovered, merger, merged, kept, drift, left_out, warnings)


def _merge(
    record: Record,
    recovered: Recovered,
    desired: Desired,
    merger: WorkloadMerger,
    spared: Collection[str] = (),
) -> tuple[MergedWorkload, Mapping[str, Reason]]:
    """Returns the merge, and the overlays that the author's change would break. Those stay on the
    targets that did not change, and their rollout says whether they leave those too."""
    unchanged, keys = _unjudged(recovered), merger.original.targets
    versions = [_tried_afresh(_whole(it, merger), recovered, merger) for it in record.versions]
    if recovered.added and not merger.context.allows_host_access:
        # No new role gets host access from a record once its namespace has lost the label.
        existing = [key for key in recovered.stored.targets if key not in recovered.added]
        granting = [v.id for v in versions if not v.cluster_wide and _grants_host_access(v, merger)]
        versions = _confined(versions, granting, existing)
    if spared:
        reaching = [it.id for it in versions if not merger.reach(it).keys().isdisjoint(spared)]
        versions = _confined(versions, reaching, [key for key in keys if key not in spared])
    merged = merger.replay(versions, unchanged)

    if (renewed := _with_newer_versions(versions, merged, recovered, desired, merger)) != versions:
        versions, merged = renewed, merger.replay(renewed, unchanged)
    left_out = merged.left_out
    fitting = _confined(versions, left_out, list(unchanged))
    fitting += _replaced_overlays(fitting, record, recovered, desired, merger)
    return merged if fitting == versions else merger.replay(fitting, unchanged), left_out


def _unjudged(recovered: Recovered) -> dict[str, Json]:
    """Returns the stored values of the targets that keep their overlays whatever their faults."""
    if recovered.evicted:
        return {key: target.value for key, target in recovered.stored.targets.items()}
    return recovered.unchanged()


def _whole(version: OverlayVersion, merger: WorkloadMerger) -> OverlayVersion:
    """Returns a recorded excerpt with the rest of its overlay, if that is still the same."""
    context = merger.context
    if version.newer:
        version = replace(version, newer=tuple(_whole(it, merger) for it in version.newer))
    if not version.excerpt_of or not (live := context.live(version.id)):
        return version
    today = with_todays_inputs(live.version, selector_input_of(merger.original, context), context)
    if today.digest != version.excerpt_of:
        return version
    return replace(version, content=today.content, inputs=today.inputs, excerpt_of="")


def _version_for_touched_roles(
    version: OverlayVersion, desired: Desired, merger: WorkloadMerger
) -> OverlayVersion | None:
    """Returns what a new or changed role gets in place of a recorded version, if anything. An
    excerpt may lack the patch that is meant for that role."""
    context = merger.context
    if context.is_required(version.id) and (today := desired.versions.get(version.id)):
        return today if today.digest != version.digest else None
    live = context.live(version.id) if version.excerpt_of and version.only_roles is None else None
    if not live or not alike_but_for_inputs(live.version.digest, version.digest):
        return None
    # Only its inputs have changed, and those that are recorded still hold.
    today = with_todays_inputs(live.version, selector_input_of(merger.original, context), context)
    now, then = (orjson.loads(it.inputs or b"{}") for it in (today, version))
    return replace(today, inputs=exact_json(_with_reads(now, then, version.content.metadata_reads)))


def _with_reads(today: Json, recorded: Any, reads: ReadTree) -> Json:
    """Returns today's inputs, with the recorded ones at the paths that are read."""
    for key, inner in reads.items():
        value = (
            _with_reads(today.get(key) or {}, dig(recorded, key), inner)
            if inner
            else dig(recorded, key)
        )
        today = with_value(today, key, ABSENT if value is None else value)
    return today


def _with_newer_versions(
    versions: list[OverlayVersion],
    merged: MergedWorkload,
    recovered: Recovered,
    desired: Desired,
    merger: WorkloadMerger,
) -> list[OverlayVersion]:
    """Returns the versions with those for the roles that the author adds or visibly changes."""
    context, stored, targets = merger.context, recovered.stored.targets, merger.original.targets
    behind = {
        it: newer
        for it in (versions if recovered.touched and not recovered.evicted else ())
        if (newer := _version_for_touched_roles(it, desired, merger))
    }
    keys = [
        key
        for key, it in (targets.items() if behind else ())
        if key in recovered.added
        or (
            key in recovered.changed
            and not it.fields
            and not same(merged.value(key), stored[key].value, it.node(context.schema))
        )
    ]

    def renewed(version: OverlayVersion) -> OverlayVersion:
        today = behind[version]
        older = [it for it in version.newer if it.digest != today.digest]
        own = {*keys, *(k for it in version.newer if it not in older for k in it.only_roles or ())}
        rest = (it.only_on([key for key in targets if key not in own]) for it in older)
        today = replace(today, only_roles=tuple(key for key in targets if key in own), newer=())
        return replace(version, newer=(*(it for it in rest if it.only_roles), today))

    return [renewed(it) if keys and it in behind else it for it in versions]


def _replaced_overlays(
    versions: list[OverlayVersion],
    record: Record,
    recovered: Recovered,
    desired: Desired,
    merger: WorkloadMerger,
) -> Iterator[OverlayVersion]:
    """Yields the overlay that a recorded canary replaces, for a role that would have neither.
    Before format 6 a canary had every role, so there it shows as outdated."""
    for canary in (it for it in versions if it.replaces):
        line = desired.lines.get(canary.slot, [canary])
        if line[-1].replaces or any(it.id == canary.slot for it in versions):
            continue
        keys, replaced = merger.original.targets, line[-1]
        is_open = [k for k in keys if k in recovered.touched or record.target(k).format < FORMAT]
        here, elsewhere = (replaced.only_on(it) for it in (is_open, [*keys.keys() - is_open]))
        if merger.keeps_a_role(here, canary):
            yield here if merger.keeps_a_role(elsewhere, canary) else replaced


def _outdated_values(
    record: Record, recovered: Recovered, merged: MergedWorkload, context: Context
) -> Iterator[tuple[str, Json]]:
    """Yields the changed roles that an earlier release merged otherwise, with that difference kept.
    Today's rules come in only with a change to the role's containers."""
    schema, now, before = (
        context.schema,
        recovered.original.targets,
        recovered.stored_original.targets,
    )
    renewed = {
        k for it in merged.versions.values() for new in it.newer for k in new.only_roles or ()
    }
    keys = [
        key
        for key in sorted(recovered.changed - recovered.disturbed - recovered.repatched - renewed)
        if record.target(key).format < FORMAT
        and not now[key].fields
        and same_containers(
            now[key].as_pod(now[key].value), now[key].as_pod(before[key].value), schema
        )
    ]
    if not keys:
        return
    stored = {key: target.value for key, target in recovered.stored.targets.items()}
    today = WorkloadMerger(recovered.stored_original, context).replay(
        [*merged.versions.values()], stored
    )
    for key in keys:
        node = now[key].node(schema)
        if today.result(key).edit_json != record.target(key).edit_json and (
            edit := EditFinder().diff(stored[key], today.value(key), node, key)
        ):
            yield key, Undo(key, False, context.checkpoint).run(merged.value(key), edit, node) or {}


def _tried_afresh(
    version: OverlayVersion, recovered: Recovered, merger: WorkloadMerger
) -> OverlayVersion:
    """Returns a confined version that also reaches the touched roles. An expression that failed on
    a role may not fail on its next edit, or on a new role."""
    if version.only_roles is None or not version.content.expressions or not recovered.touched:
        return version
    allowed, targets = recovered.touched.union(version.only_roles), merger.original.targets
    keys = tuple(key for key in targets if key in allowed)
    wider = replace(version, only_roles=keys if len(keys) < len(targets) else None)
    is_allowed = version.cluster_wide or merger.context.allows_host_access
    return wider if is_allowed or not _grants_host_access(wider, merger) else version


def _grants_host_access(version: OverlayVersion, merger: WorkloadMerger) -> bool:
    patches = {it for some in merger.reach(version).values() for it in some}
    return any(grants_host_access(it, patches) for it in (version, *version.newer))


def _confined(
    versions: Iterable[OverlayVersion], overlays: Collection[str], keys: list[str]
) -> list[OverlayVersion]:
    """Returns the versions, of which those of `overlays` reach no target but these."""
    return [it.only_on(keys) if it.id in overlays else it for it in versions]


def _fixed_fields_changed(
    recovered: Recovered, merged: MergedWorkload
) -> Iterator[tuple[str, Location]]:
    """Yields the fields that can't change, and that the merge would. A change that the author makes
    to such a field is the API server's to refuse."""
    for key in sorted(recovered.changed):
        if fields := (now := recovered.original.targets[key]).fields:
            stored, before = (
                it.targets[key].value for it in (recovered.stored, recovered.stored_original)
            )
            for location in fixed_locations(stored, merged.value(key), fields.schema):
                if dig(now.value, *location) in (dig(before, *location), dig(stored, *location)):
                    yield key, location
