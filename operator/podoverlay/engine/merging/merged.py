"""A workload with a set of overlays merged into it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from podoverlay.engine.context import Context
from podoverlay.engine.record.model import UNTOUCHED, Record, TargetRecord, locations_of
from podoverlay.errors import abridge
from podoverlay.kinds.hooks import Reason, TargetChange
from podoverlay.kinds.workload import Workload
from podoverlay.merge.added import MatchedPatches
from podoverlay.merge.draft import KEPT_CONFLICTS, FieldConflict, MergeNotes
from podoverlay.merge.faults import PodState
from podoverlay.merge.provenance import Provenance
from podoverlay.merge.target import Target
from podoverlay.schema.crd import child_schema
from podoverlay.spec.patch import Patch
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import Json


@dataclass(slots=True)
class MergedTarget:
    """One target, the patches that reach it, and what came of them."""

    target: Target
    matches: list[MatchedPatches]
    value: Json
    result: TargetRecord
    notes: MergeNotes


@dataclass(slots=True)
class MergedWorkload:
    """Targets that no overlay reaches are not listed, and keep the value that `original` has."""

    original: Workload
    # By id, in merging order.
    versions: dict[str, OverlayVersion] = field(default_factory=dict)
    targets: dict[str, MergedTarget] = field(default_factory=dict)
    # Why, by overlay.
    left_out: dict[str, Reason] = field(default_factory=dict)

    def value(self, key: str) -> Json:
        return self.targets[key].value if key in self.targets else self.original.targets[key].value

    def values(self) -> dict[str, Json]:
        return {key: each.value for key, each in self.targets.items() if each.result.edit}

    def result(self, key: str) -> TargetRecord:
        return self.targets[key].result if key in self.targets else UNTOUCHED

    def record(self) -> Record:
        """Returns its record, which holds only those parts of the overlays that reached it."""
        used: dict[OverlayVersion, set[Patch]] = {}
        for version, patches in {it for each in self.targets.values() for it in each.matches}:
            used.setdefault(version, set()).update(patches)
        versions = sorted(self.versions.values(), key=lambda it: (it.strength, it.replaces))
        workload = self.original
        targets = {key: self.result(key) for key in workload.targets}
        return Record(
            versions=tuple([version.excerpt(used) for version in versions]),
            targets=targets,
            locations=locations_of(workload, targets),
            kind=workload.kind.name if workload.controller or workload.kind.is_pod else "",
        )

    def adjustments(self, context: Context) -> Iterator[tuple[str, str, str]]:
        """Yields each target and overlay where a patch did not apply as written, with the words."""
        for key, each in self.targets.items():
            yield from ((key, *note) for note in each.notes.warnings)
            for overlay, message in each.notes.pod_warnings:
                if not context.reaches_pods_of(self.original, overlay):
                    yield key, overlay, message
        if self.original.scope:
            yield from self._role_fields_set_nowhere()

    def _role_fields_set_nowhere(self) -> Iterator[tuple[str, str, str]]:
        """Yields the `roleSpec` fields that none of the roles which they reach has. One that is for
        another kind is passed over, if the overlay sets some field of a role here."""
        entries = {
            k: it.fields for k, it in self.original.targets.items() if it.fields and it.fields.entry
        }
        lacked, had = dict[tuple[str, str], str](), set[tuple[str, str]]()
        for key in (key for key in self.targets if key in entries):
            for version, patches in self.targets[key].matches:
                for name in (name for patch in patches for name in patch.role_spec):
                    if child_schema(entries[key].schema, name) is None:
                        lacked.setdefault((version.id, name), key)
                    else:
                        had.add((version.id, name))
        for (overlay, name), key in lacked.items():
            is_of_this_kind = any(
                child_schema(it.schema, name) is not None for it in entries.values()
            )
            if (overlay, name) not in had and (
                is_of_this_kind or all(it != overlay for it, _ in had)
            ):
                yield key, overlay, f"{name} is not set; this role has no such field"

    def warnings(self, context: Context) -> Iterator[str]:
        """Yields warnings about patches that did not apply as written, or probably not as meant."""
        keys: dict[tuple[str, str], list[str]] = {}
        for key, overlay, message in self.adjustments(context):
            keys.setdefault((f"overlay {overlay} on", message), []).append(key)
        for key, each in self.targets.items():
            target, original = each.target, self.original
            for message in (
                () if target.fields else original.hooks.cautions(original, target, each.value)
            ):
                keys.setdefault(("overlays on", message), []).append(key)
        for (about, message), some in keys.items():
            yield f"{about} {abridge(dict.fromkeys(some))}: {message}"


def pod_state(workload: Workload, target: Target, value_of: Callable[[str], Json]) -> PodState:
    """Returns a target as the rules for pods see it, when the workload's targets have these
    values."""
    host = workload.targets.get(target.rules.joins) if target.rules.joins else None
    joined = (host, value_of(host.key)) if host else None
    return PodState(target.as_pod(value_of(target.key)), joined)


def changes_between(before: MergedWorkload, after: MergedWorkload) -> list[TargetChange]:
    targets = before.original.targets
    changes = (
        TargetChange(targets[key], before.value(key), after.value(key))
        for key in before.targets | after.targets
    )
    return [change for change in changes if change.before != change.after]


def lost_conflicts(merged: MergedWorkload, context: Context) -> dict[str, str]:
    """Returns what each overlay loses, and to whom. Admission has no time for this."""
    lost: dict[str, dict[str, None]] = {}
    for conflict in conflicts_in(merged, context):
        lost.setdefault(conflict.loser, {})[conflict.loss] = None
    return {overlay: f"loses {abridge(fields)}" for overlay, fields in lost.items()}


def conflicts_in(merged: MergedWorkload, context: Context) -> Iterator[FieldConflict]:
    for key, each in _unlike(merged):
        if (found := each.notes.conflicts) is None and len(each.matches) > 1:
            found = list(provenance_of(merged, key, context).conflicts())
            each.notes.conflicts = found if len(found) <= KEPT_CONFLICTS else None
        yield from found or ()


def unlike_targets(merged: MergedWorkload, context: Context) -> Iterator[tuple[str, Provenance]]:
    return ((key, provenance_of(merged, key, context)) for key, _ in _unlike(merged))


def _unlike(merged: MergedWorkload) -> Iterator[tuple[str, MergedTarget]]:
    """Yields one of each set of replicas, which get the same patches and the same edits."""
    seen = set()
    for key, each in merged.targets.items():
        if (likeness := (tuple(each.matches), each.result.edit_json)) not in seen:
            seen.add(likeness)
            yield key, each


def provenance_of(merged: MergedWorkload, key: str, context: Context) -> Provenance:
    matches = merged.targets[key].matches if key in merged.targets else []
    target, value = merged.original.targets[key], merged.value(key)
    return Provenance(target, matches, value, context.schema, context.checkpoint)
