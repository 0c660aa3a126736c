"""Repeats the recorded overlays on the author's object, before any of them moves."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from podoverlay.engine.first_release import under_todays_rules_where_alike
from podoverlay.engine.merged import MergedWorkload
from podoverlay.engine.merging import WorkloadMerger
from podoverlay.engine.record import Record
from podoverlay.engine.recovering import Authored
from podoverlay.spec.content import OverlayVersion
from podoverlay.spec.host_access import host_grants
from podoverlay.spec.overlay import allows_host_access


def replay(record: Record, authored: Authored, merger: WorkloadMerger) -> MergedWorkload:
    """An overlay that the author's change would break stays on the targets that did not change.
    Whether it leaves those too is then for its rollout to say."""
    standing = authored.unchanged()
    if authored.evicted:
        standing = {key: target.value for key, target in authored.stored.targets.items()}
    versions = under_todays_rules_where_alike(record.versions, standing, merger)
    versions = [_tried_afresh(version, authored, merger) for version in versions]
    if authored.added and not allows_host_access(merger.context.namespace_labels):
        # No new role gets host access from a record once its namespace has lost the label.
        existing = [key for key in authored.stored.targets if key not in authored.added]
        granting = [v.id for v in versions if not v.cluster_wide and _grants_host_access(v, merger)]
        versions = _confined(versions, granting, existing)
    replayed = merger.replay(versions, standing)
    if broken := replayed.left_out:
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
    is_allowed = version.cluster_wide or allows_host_access(merger.context.namespace_labels)
    return wider if is_allowed or not _grants_host_access(wider, merger) else version


def _grants_host_access(version: OverlayVersion, merger: WorkloadMerger) -> bool:
    computed = merger.reach(version).values() if version.content.variables else ()
    patches = {patch for some in computed for patch in some}
    fragments = [[patch.template, *patch.container_fragments()] for patch in patches]
    return version.content.grants_host_access or any(host_grants(fragments))


def _confined(
    versions: Iterable[OverlayVersion], overlays: Collection[str], keys: list[str]
) -> list[OverlayVersion]:
    def confined(version: OverlayVersion) -> OverlayVersion:
        allowed = set(keys if version.only_roles is None else version.only_roles)
        return replace(version, only_roles=tuple(key for key in keys if key in allowed))

    return [confined(version) if version.id in overlays else version for version in versions]
