"""Findings that are too costly for admission, which the reconciler and `explain` ask for."""

from collections.abc import Iterator

from podoverlay.errors import abridge
from podoverlay.merge.leaves import leaves_of
from podoverlay.merge.provenance import conflicts, field_changes, yielded_to_workload
from podoverlay.overlay.paths import format_path
from podoverlay.schema.equality import canonical, same
from podoverlay.schema.node import PodSchema
from podoverlay.step.composition import Composition
from podoverlay.tree import ABSENT
from podoverlay.workloads.workload import Workload


def lost_conflicts(composition: Composition, schema: PodSchema) -> dict[str, str]:
    """What each overlay loses, and to whom."""
    lost: dict[str, dict[str, None]] = {}
    for key in _unlike_roles(composition):
        role, reaches = composition.base.roles[key], composition.reaches[key]
        for conflict in conflicts(role, reaches, composition.template(key), schema):
            what = f"{format_path(conflict.path)} to overlay {conflict.winner}"
            lost.setdefault(conflict.loser, {})[what] = None
    return {overlay: f"loses {abridge(fields)}" for overlay, fields in lost.items()}


def yielded_fields(composition: Composition, schema: PodSchema) -> dict[str, str]:
    """What each Default leaves alone, because the workload has set it."""
    yielded: dict[str, dict[str, None]] = {}
    for key in _unlike_roles(composition):
        role, reaches = composition.base.roles[key], composition.reaches[key]
        for overlay, path in yielded_to_workload(role, reaches, schema):
            yielded.setdefault(overlay, {})[format_path(path)] = None
        for overlay, path, cause in composition.drafts[key].implied:
            yielded.setdefault(overlay, {})[f"{format_path(path)} (set through {cause})"] = None
    return {
        overlay: f"keeps the workload's own {abridge(paths)}" for overlay, paths in yielded.items()
    }


def pruned_fields(composition: Composition, stored: Workload, schema: PodSchema) -> dict[str, str]:
    """What each overlay set, and the stored workload lacks all the same."""
    pruned: dict[str, dict[str, None]] = {}
    for key in _unlike_roles(composition):
        role, merged = composition.base.roles[key], composition.template(key)
        if same(merged, stored.roles[key].template, schema.template):
            continue
        sent, kept = (
            leaves_of(merged, role, schema),
            leaves_of(stored.roles[key].template, role, schema),
        )
        for change in field_changes(role, composition.reaches[key], schema):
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


def _unlike_roles(composition: Composition) -> Iterator[str]:
    """One of each set of replicas, which get the same patches and the same edits."""
    seen: list[object] = []
    for key, reaches in composition.reaches.items():
        likeness = [patches for _, patches in reaches], composition.record.edits.get(key)
        if likeness not in seen[-20:]:
            seen.append(likeness)
            yield key
