"""Findings that are too costly for admission, which the reconciler and `explain` ask for."""

from collections.abc import Iterator

from podoverlay.engine.merging import MergedWorkload
from podoverlay.errors import abridge
from podoverlay.kinds.workload import Workload
from podoverlay.merge.leaves import leaves_of
from podoverlay.merge.provenance import conflicts, field_changes, yielded_to_workload
from podoverlay.schema.equality import canonical, same
from podoverlay.schema.node import PodSchema
from podoverlay.spec.paths import format_path
from podoverlay.tree import ABSENT


def lost_conflicts(merged_workload: MergedWorkload, schema: PodSchema) -> dict[str, str]:
    """What each overlay loses, and to whom."""
    lost: dict[str, dict[str, None]] = {}
    for key in _unlike_roles(merged_workload):
        target, matches = merged_workload.base.targets[key], merged_workload.matches[key]
        for conflict in conflicts(target, matches, merged_workload.template(key), schema):
            what = f"{format_path(conflict.path)} to overlay {conflict.winner}"
            lost.setdefault(conflict.loser, {})[what] = None
    return {overlay: f"loses {abridge(fields)}" for overlay, fields in lost.items()}


def yielded_fields(merged_workload: MergedWorkload, schema: PodSchema) -> dict[str, str]:
    """What each Default leaves alone, because the workload has set it."""
    yielded: dict[str, dict[str, None]] = {}
    for key in _unlike_roles(merged_workload):
        target, matches = merged_workload.base.targets[key], merged_workload.matches[key]
        for overlay, path in yielded_to_workload(target, matches, schema):
            yielded.setdefault(overlay, {})[format_path(path)] = None
        for overlay, path, cause in merged_workload.drafts[key].implied:
            yielded.setdefault(overlay, {})[f"{format_path(path)} (set through {cause})"] = None
    return {
        overlay: f"keeps the workload's own {abridge(paths)}" for overlay, paths in yielded.items()
    }


def pruned_fields(
    merged_workload: MergedWorkload, stored: Workload, schema: PodSchema
) -> dict[str, str]:
    """What each overlay set, and the stored workload lacks all the same."""
    pruned: dict[str, dict[str, None]] = {}
    for key in _unlike_roles(merged_workload):
        target, merged = merged_workload.base.targets[key], merged_workload.template(key)
        if same(merged, stored.targets[key].value, schema.template):
            continue
        sent, kept = (
            leaves_of(merged, target, schema),
            leaves_of(stored.targets[key].value, target, schema),
        )
        for change in field_changes(target, merged_workload.matches[key], schema):
            if change.path in sent and canonical(*sent[change.path]) is not ABSENT:
                value = kept.get(change.path, [None])[0]
                if value is None or (
                    isinstance(value, dict) and not same(value, *sent[change.path])
                ):
                    pruned.setdefault(change.overlay, {})[format_path(change.path)] = None
    return {
        overlay: f"{abridge(paths)} did not stay; the workload's CRD may be too old to know it"
        for overlay, paths in pruned.items()
    }


def _unlike_roles(merged_workload: MergedWorkload) -> Iterator[str]:
    """One of each set of replicas, which get the same patches and the same edits."""
    seen: list[object] = []
    for key, matches in merged_workload.matches.items():
        likeness = [patches for _, patches in matches], merged_workload.record.edits.get(key)
        if likeness not in seen[-20:]:
            seen.append(likeness)
            yield key
