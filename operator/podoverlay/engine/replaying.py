"""Repeats the recorded overlays on the author's object, before any of them moves."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from podoverlay.engine.first_release import under_todays_rules_where_alike
from podoverlay.engine.merged import MergedWorkload
from podoverlay.engine.merging import WorkloadMerger
from podoverlay.engine.record import Record
from podoverlay.engine.recovering import Authored
from podoverlay.engine.tenants import grants_host_access
from podoverlay.spec.content import OverlayVersion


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
