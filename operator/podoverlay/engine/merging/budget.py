"""Estimates what overlays will cost on a workload before any of it is spent, and says which of them
must be left out to stay within the limits."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import orjson

from podoverlay.engine.compute.composer import ALL_READS, seeing_others, sees
from podoverlay.engine.merging.merged import MergedWorkload
from podoverlay.engine.record.codec import annotated, annotations_for, record_json
from podoverlay.kinds.workload import Workload
from podoverlay.limits import (
    ANNOTATION_BYTES,
    LARGEST_OBJECT_BYTES,
    MIB,
    OBJECT_BYTES,
    PATCH_BYTES,
    PATCH_MATCHES,
    RECORD_BYTES,
    RECORD_VALUES,
    WORKLOAD_EXPRESSIONS,
)
from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.sizes import go_size, holds_more_values
from podoverlay.spec.patch import Patch
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import ABSENT, Json, annotations_of, dig, with_value

ANNOTATIONS_TOO_LARGE = "annotations would pass the API server's limit of 256 KiB"
OBJECT_TOO_LARGE = "the object would pass the API server's limit of 1.5 MiB"
NO_ROOM = (ANNOTATIONS_TOO_LARGE, OBJECT_TOO_LARGE)
TOO_MANY_MATCHES = (
    "the number of roles, multiplied by the number of patches in the workload's overlays, "
    f"would pass the limit of {PATCH_MATCHES:,}"
)
TOO_MANY_BYTES = (
    f"the patches for this workload's roles and containers would pass the limit of "
    f"{PATCH_BYTES // MIB} MiB"
)
TOO_MANY_EXPRESSIONS = (
    f"the expressions of this workload's overlays would pass the limit of "
    f"{WORKLOAD_EXPRESSIONS:,} characters"
)
# Edits are no smaller than what they add, so merging stops once they are larger than this.
EDIT_BYTES = RECORD_BYTES // 2

# Looking through a template takes this much less time than merging as much into it.
_SEARCH_DISCOUNT = 16
# What a record spends on an overlay or a target, beside its id or key and its content.
_ENTRY_BYTES = 128


class Excess(NamedTuple):
    """A limit that a merged workload passes, and the share of the growth that must go."""

    why: str
    share: float


def rank(version: OverlayVersion) -> tuple[object, ...]:
    """Returns the order in which overlays get room: any cluster overlay before a tenant's, and then
    the stronger."""
    return version.cluster_wide, version.strength, version.id


def beyond(limit: int, costs: Mapping[OverlayVersion, int]) -> list[OverlayVersion]:
    """Returns the overlays that don't fit into what those of higher rank have left of a limit."""
    if sum(costs.values()) <= limit:
        return []
    left_out = []
    for version in sorted(costs, key=rank, reverse=True):
        if costs[version] <= limit:
            limit -= costs[version]
        else:
            left_out.append(version)
    return left_out


def beyond_expression_limit(versions: Iterable[OverlayVersion]) -> list[OverlayVersion]:
    lengths = {
        it: sum(each.content.expressions_length for each in (it, *it.newer))
        for it in versions
        if it.content.expressions or it.newer
    }
    return beyond(WORKLOAD_EXPRESSIONS, lengths)


def first_to_yield(costs: Mapping[OverlayVersion, int], share: float) -> list[OverlayVersion]:
    """Returns the overlays of lowest rank that together stay within this share of the cost, and at
    least one. Costs are only estimates, so no cluster overlay is among them while a tenant's is."""
    first, *others = sorted(costs, key=rank)
    chosen, missing = [first], share * sum(costs.values()) - costs[first]
    for version in others:
        if (missing := missing - costs[version]) < 0 or version.cluster_wide > first.cluster_wide:
            break
        chosen.append(version)
    return chosen


def patch_costs(
    workload: Workload, reaches: Mapping[OverlayVersion, Mapping[str, tuple[Patch, ...]]]
) -> dict[OverlayVersion, int]:
    """Returns by overlay, the bytes of its patches, once for each place that they go into. The
    work that it causes others counts as its own: on the containers that it adds, and for each
    stronger overlay that has it merged once more to read the result."""
    costs, searching, adding = dict.fromkeys(reaches, 0), [], []
    growth, per_container = (dict.fromkeys(workload.targets, 0) for _ in range(2))
    for version, reach in reaches.items():
        for key, patches in reach.items():
            for patch in patches:
                cost = patch.target_bytes
                if patch.container_bytes:
                    cost += patch.container_bytes * _container_count(workload.targets[key].value)
                    per_container[key] += patch.container_bytes
                costs[version] += cost
                growth[key] += cost
                if patch.searches:
                    searching.append((version, key, patch.searches))
                if patch.adds:
                    adding.append((version, key, len(patch.adds)))
    for version, key, count in adding:
        costs[version] += count * per_container[key]
    if readers := list(seeing_others(reaches, ALL_READS)):
        for version in costs:
            costs[version] *= 1 + sum(sees(reader, version) for reader in readers)
    searched = {key for _, key, _ in searching}
    sizes = {key: growth[key] + len(orjson.dumps(workload.targets[key].value)) for key in searched}
    for version, key, searches in searching:
        costs[version] += searches * sizes[key] // _SEARCH_DISCOUNT
    return costs


class Room:
    """What one workload can still take before the API server, or a later read, would refuse it."""

    def __init__(self, original: Workload) -> None:
        self._original = original
        bare = annotated(original.obj, {})
        self._object, self._annotations = _object_bytes(bare), annotation_bytes(bare)
        # An object that is over etcd's usual limit already is on a cluster that allows more.
        self._limit = OBJECT_BYTES if self._object <= OBJECT_BYTES else LARGEST_OBJECT_BYTES

    def excess(self, overlaid: MergedWorkload) -> Excess | None:
        """Returns the limit that a merge passes, if any. The record is compressed, and the object
        measured, only if a bound comes close."""
        growth, most = _bounds(overlaid)
        packed = most * 3 // 2
        if (
            most < RECORD_VALUES
            and self._annotations + packed <= ANNOTATION_BYTES
            and self._object + growth + packed <= self._limit
        ):
            return None
        record = overlaid.record()
        text = record_json(record)
        if len(text) > EDIT_BYTES or holds_more_values(text, RECORD_VALUES):
            return Excess(ANNOTATIONS_TOO_LARGE, 1 - min(EDIT_BYTES / len(text), 0.9))
        merged = annotated(
            self._original.with_targets(overlaid.values()).obj, annotations_for(record)
        )
        if (size := annotation_bytes(merged)) > ANNOTATION_BYTES >= self._annotations:
            share = (size - ANNOTATION_BYTES) / (size - self._annotations)
            return Excess(ANNOTATIONS_TOO_LARGE, share)
        if (size := _object_bytes(merged)) > self._limit:
            return Excess(OBJECT_TOO_LARGE, (size - self._limit) / max(size - self._object, 1))
        return None


def annotation_bytes(obj: Json) -> int:
    return sum(len(key) + len(str(text).encode()) for key, text in annotations_of(obj).items())


def _container_count(value: Json) -> int:
    return sum(len(dig(value, "spec", key) or ()) for key in CONTAINER_LISTS) or 1


def _bounds(merged: MergedWorkload) -> tuple[int, int]:
    """Returns the most that the targets grow by, and the most that the record holds before
    compression."""
    growth, sizes, keys = 0, dict[bytes, int](), merged.original.targets
    record = sum(map(len, keys)) + 3 * len(keys) + _ENTRY_BYTES
    for each in merged.targets.values():
        if (text := each.result.edit_json) not in sizes:
            sizes[text] = go_size(text)
            record += len(text) + _ENTRY_BYTES
        growth += sizes[text]
        # An annotation that it adds shares the room with the record.
        record += len(text) if each.target.fields else 0
    if merged.original.kind.is_declared:
        record += sum(len(key) + len(str(keys[key].location)) for key in merged.targets)
    for version in (it for each in merged.versions.values() for it in (each, *each.newer)):
        record += (
            len(version.content.json) + len(version.inputs) + 2 * len(version.id) + _ENTRY_BYTES
        )
        record += sum(2 * len(name) + 2 for name in version.content.field_names)
    return growth, record


def _object_bytes(obj: Json) -> int:
    # The API server drops managedFields before it gives up on a large object.
    metadata = with_value(obj.get("metadata") or {}, "managedFields", ABSENT)
    return go_size(orjson.dumps({**obj, "metadata": metadata}))
