"""Repeats the recorded overlays on the author's object, before any of them moves."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from podoverlay.engine.apply.host_access import grants_host_access
from podoverlay.engine.apply.merged import MergedWorkload
from podoverlay.engine.apply.merger import WorkloadMerger
from podoverlay.engine.first_release import under_todays_rules_where_alike
from podoverlay.engine.original.recover import Authored
from podoverlay.engine.record.model import Record
from podoverlay.errors import format_location
from podoverlay.schema.crd import fixed_places
from podoverlay.spec.content import OverlayVersion
from podoverlay.tree import ABSENT, Location, dig, with_values


def replay(
    record: Record, authored: Authored, merger: WorkloadMerger, spared: Collection[str] = ()
) -> MergedWorkload:
    """An overlay that the author's change would break stays on the targets that did not change.
    Whether it leaves those too is then for its rollout to say. None reaches a `spared` target."""
    standing = authored.unchanged()
    if authored.evicted:
        standing = {key: target.value for key, target in authored.stored.targets.items()}
    versions = under_todays_rules_where_alike(record.versions, standing, merger)
    versions = [_tried_afresh(version, authored, merger) for version in versions]
    if authored.added and not merger.context.allows_host_access:
        # No new role gets host access from a record once its namespace has lost the label.
        existing = [key for key in authored.stored.targets if key not in authored.added]
        granting = [v.id for v in versions if not v.cluster_wide and _grants_host_access(v, merger)]
        versions = _confined(versions, granting, existing)
    if spared:
        reaching = [it.id for it in versions if not merger.reach(it).keys().isdisjoint(spared)]
        versions = _confined(
            versions, reaching, [k for k in merger.base.targets if k not in spared]
        )
    replayed = merger.replay(versions, standing)
    if broken := replayed.left_out:
        authored.left_out = broken
        authored.warnings += (
            f"overlay {it} is left out: {why.message}" for it, why in broken.items()
        )
        replayed = merger.replay(_confined(versions, broken, list(standing)), standing)
    return replayed


def _tried_afresh(
    version: OverlayVersion, authored: Authored, merger: WorkloadMerger
) -> OverlayVersion:
    """An expression that failed on a role may not fail on its next edit, or on a new role."""
    touched = authored.changed | authored.added
    if version.only_roles is None or not version.content.expressions or not touched:
        return version
    allowed = touched.union(version.only_roles)
    keys = tuple(key for key in merger.base.targets if key in allowed)
    wider = replace(version, only_roles=keys if len(keys) < len(merger.base.targets) else None)
    is_allowed = version.cluster_wide or merger.context.allows_host_access
    return wider if is_allowed or not _grants_host_access(wider, merger) else version


def _grants_host_access(version: OverlayVersion, merger: WorkloadMerger) -> bool:
    return grants_host_access(
        version, {it for some in merger.reach(version).values() for it in some}
    )


def _confined(
    versions: Iterable[OverlayVersion], overlays: Collection[str], keys: list[str]
) -> list[OverlayVersion]:
    def confined(version: OverlayVersion) -> OverlayVersion:
        allowed = set(keys if version.only_roles is None else version.only_roles)
        return replace(version, only_roles=tuple(key for key in keys if key in allowed))

    return [confined(version) if version.id in overlays else version for version in versions]


def replay_around_fixed_fields(
    record: Record, authored: Authored, merger: WorkloadMerger
) -> tuple[MergedWorkload, WorkloadMerger]:
    """Such a field keeps its stored value, which then counts as the author's."""
    warned = len(authored.warnings)
    replayed = replay(record, authored, merger)
    if not (disturbed := list(_disturbed(authored, replayed))):
        return replayed, merger
    del authored.warnings[warned:]
    for key, place in disturbed:
        target, kept = authored.base.targets[key], dig(authored.stored.targets[key].value, *place)
        value = with_values(target.value, [(place, ABSENT if kept is None else kept)])
        authored.base = authored.base.with_targets({key: value})
        field = format_location((*map(str, target.root), *place))
        authored.warnings.append(f"{field} can't change, so it keeps an overlay's value for good")
    merger = WorkloadMerger(authored.base, merger.context)
    replayed = replay(record, authored, merger)
    if overridden := {key for key, _ in _disturbed(authored, replayed)}:
        replayed = replay(record, authored, merger, spared=overridden)
    return replayed, merger


def _disturbed(authored: Authored, replayed: MergedWorkload) -> Iterator[tuple[str, Location]]:
    """A change that the author makes to such a field is the API server's to refuse."""
    for key in sorted(authored.changed):
        if fields := (now := authored.base.targets[key]).fields:
            stored, before = (
                it.targets[key].value for it in (authored.stored, authored.stored_base)
            )
            for place in fixed_places(stored, replayed.value(key), fields.schema):
                if dig(now.value, *place) in (dig(before, *place), dig(stored, *place)):
                    yield key, place
