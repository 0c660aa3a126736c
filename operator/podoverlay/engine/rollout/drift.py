"""Finds where a stored target differs from what its recorded overlays give today."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from podoverlay.engine.context import Context
from podoverlay.engine.merging.host_access import SIDE_DOOR
from podoverlay.engine.merging.merged import MergedWorkload, provenance_of
from podoverlay.engine.merging.merger import WorkloadMerger
from podoverlay.engine.record.model import FORMAT, Record
from podoverlay.engine.result import Outcome, State
from podoverlay.errors import abridge
from podoverlay.kinds.hooks import Reason
from podoverlay.kinds.kind import Kind
from podoverlay.merge.leaves import Leaves, differing, leaves_of
from podoverlay.names import BY_THE_KIND_POD
from podoverlay.schema.crd import NO_METADATA, schema_at
from podoverlay.schema.equality import same, same_to_go
from podoverlay.spec.paths import Path, format_path
from podoverlay.tree import Json

OUTDATED = "Outdated"
_CURE = "upgrading podoverlay changes no template; edit the overlay or the role to apply this"
LEFT_OUT_EARLIER = Reason(
    OUTDATED, f"an earlier release left the overlay out, and this release would not; {_CURE}"
)


class DriftCause(Enum):
    """Why a target differs."""

    # An overlay asks for values that are not there.
    LOST = auto()
    # It has values of ours that no overlay asks for, as after an edit of its WorkloadKind.
    LEFT_OVER = auto()
    # An earlier release merged it by other rules. It stands until an overlay on it moves.
    OUTDATED = auto()


@dataclass(frozen=True, slots=True)
class Drift:
    """The fields of one target that differ for one overlay."""

    # Empty for values that no recorded overlay accounts for.
    overlay: str
    target: str
    paths: Sequence[Path]
    # Whether something else stands in the place of any of them.
    overwritten: bool
    cause: DriftCause

    @property
    def outdated(self) -> bool:
        return self.cause is DriftCause.OUTDATED


def find_drift(
    merged: MergedWorkload,
    kept: Mapping[str, Json],
    record: Record,
    disturbed: Collection[str],
    context: Context,
) -> Iterator[Drift]:
    """Yields the drift of the targets whose values are `kept`. All others are merged anew."""
    schema = context.schema
    for key, value in kept.items():
        target, recorded = merged.original.targets[key], record.target(key)
        if same(merged.value(key), value, target.node(schema)):
            continue
        has_another_edit = recorded.edit_json != merged.result(key).edit_json
        is_intact = has_another_edit and key not in disturbed
        outdated = recorded.format == 1 or (recorded.format < FORMAT and is_intact)
        asked, found = (leaves_of(it, target, schema) for it in (merged.value(key), value))
        provenance = provenance_of(merged, key, context)
        # A gap that a Default never filled is where Go has dropped the author's `false`.
        counts_defaults = outdated or key in disturbed or (target.key not in record.targets)
        paths: dict[tuple[str, DriftCause], list[Path]] = {}
        for path in differing(asked, found):
            if target.fields and same_to_go(*(it.get(path, [None])[0] for it in (asked, found))):
                continue
            if version := provenance.setter(path):
                owners = [version.id] if version.content.overrides or counts_defaults else []
            else:
                asking = [it.id for it in provenance.asking_for(path)]
                owners = (asking or [*merged.versions] or [""]) if has_another_edit else []
            cause = DriftCause.LOST if version else DriftCause.LEFT_OVER
            for overlay in owners:
                paths.setdefault((overlay, DriftCause.OUTDATED if outdated else cause), []).append(
                    path
                )
        for (overlay, cause), some in paths.items():
            overwritten = any(
                it in found and not _is_part_of(found[it][0], asked, it) for it in some
            )
            yield Drift(overlay, key, some, overwritten, cause)


def fields_of(drift: Iterable[Drift]) -> str:
    return abridge(dict.fromkeys(format_path(path) for each in drift for path in each.paths))


def would_not_stay(drift: Sequence[Drift], kind: Kind, context: Context) -> Reason:
    """Returns the reason for values that are missing right after we wrote them."""
    if any(each.overwritten for each in drift):
        cause = "something that runs after podoverlay, such as a webhook, keeps overwriting it"
        return Reason("Overwritten", f"{fields_of(drift)} did not stay; {cause}")
    cause = "the workload's CRD may be too old to know it, or another webhook takes it out"
    if all(path[0] == "metadata" for each in drift for path in each.paths):
        cause = why_pod_metadata_is_pruned(kind, context) or cause
    return Reason("Pruned", f"{fields_of(drift)} did not stay; {cause}")


def why_pod_metadata_is_pruned(kind: Kind, context: Context) -> str:
    """Returns nothing for a kind whose CRD keeps the labels and annotations of its templates."""
    paths = ((*it.entry_path, *it.template) for it in kind.roles if kind.is_declared)
    if not any(NO_METADATA in (schema_at(context.field_schema(kind), it) or ()) for it in paths):
        return ""
    return f"a {kind.name} has no room for its pods' labels and annotations; {BY_THE_KIND_POD}"


def outdated_outcomes(
    drift: Iterable[Drift], record: Record, disturbed: Collection[str]
) -> dict[str, Outcome]:
    """Returns an outcome for each overlay that stands as an earlier release merged it."""
    keys, recorded = dict[str, list[str]](), {it.id for it in record.versions}
    for each in (it for it in drift if it.outdated and it.overlay):
        keys.setdefault(each.overlay, []).append(each.target)
    return {
        overlay: Outcome(
            State.APPLIED
            if overlay in recorded and set(some).isdisjoint(disturbed)
            else State.HELD,
            OUTDATED,
            f"today's rules would change {abridge(some)}; {_CURE}",
        )
        for overlay, some in keys.items()
    }


def no_longer_allowed(
    merged: MergedWorkload, record: Record, merger: WorkloadMerger
) -> dict[str, Outcome]:
    """Returns an outcome for each overlay whose faults or host access an earlier release let in.
    Finding those takes a second merge, which only status has the time for."""
    has_first_rules = any(record.target(key).format == 1 for key in merged.targets)
    if not has_first_rules and not merger.has_a_side_door(merged):
        return {}
    today = WorkloadMerger(merger.original, merger.context).merge(merged.versions.values())
    words = "it would be left out today: {}; " + _CURE
    return {
        overlay: Outcome(State.APPLIED, OUTDATED, words.format(why.message))
        for overlay, why in today.left_out.items()
        if has_first_rules or why.name == SIDE_DOOR
    }


def _is_part_of(found: object, asked: Leaves, path: Path) -> bool:
    """Returns whether a value is what was asked for, less some fields. A list's entry that has only
    lost a field was pruned."""
    whole = asked[path][0] if path in asked else None
    return isinstance(found, dict) and isinstance(whole, dict) and found.keys() < whole.keys()
