"""An update: undo, repeat the recorded overlays, and bring in what rollout allows."""

from dataclasses import replace
from enum import Enum, auto

from podoverlay.engine.authoring import (
    Authored,
    find_authored,
    is_kueue_flip,
    same_containers,
    selection_changed,
)
from podoverlay.engine.context import Context
from podoverlay.engine.earlier_rules import replay
from podoverlay.engine.merging import MergedWorkload, compose
from podoverlay.engine.outcomes import report
from podoverlay.engine.record import (
    Record,
    UnreadableRecord,
    annotated,
    our_annotations,
    read_record,
)
from podoverlay.engine.resolving import resolve_overlays
from podoverlay.engine.result import Outcome, Result, State
from podoverlay.engine.rollout import AllowedChanges, Rollout
from podoverlay.errors import MALFORMED
from podoverlay.kinds.workload import Reason, Workload
from podoverlay.names import APPLIED
from podoverlay.schema.equality import same
from podoverlay.spec.content import OverlayVersion
from podoverlay.spec.overlay import allows_host_access, key_of
from podoverlay.tree import Json

IMMUTABLE = Reason("Immutable", "the cluster refuses changes to this workload's templates")


class Intent(Enum):
    AUTHOR = auto()
    RECONCILE = auto()
    # The reconciler, once the cluster has refused a change to the templates.
    RECORD_ONLY = auto()


def admit_update(incoming: Workload, stored: Workload, context: Context, intent: Intent) -> Result:
    if incoming.left_alone:
        return Result(incoming.obj)
    try:
        record = read_record(stored.annotations)
        authored = find_authored(incoming, stored, record, context.schema)
    except UnreadableRecord as error:
        return _without_record(incoming, stored, context, intent, error)
    if is_kueue_flip(incoming, stored, authored, context.schema):
        return Result(incoming.obj)
    try:
        return _Update(incoming, stored, record, authored, context, intent).run()
    except MALFORMED:
        # Recorded overlays are not checked again, since today's schema may differ from theirs.
        if not record.versions:
            raise
        return _without_record(incoming, stored, context, intent, UnreadableRecord("is damaged"))


def _without_record(
    incoming: Workload, stored: Workload, context: Context, intent: Intent, error: UnreadableRecord
) -> Result:
    """The templates count as the author's. Overlays that `applied` names are repeated as they are
    today, in case the update is a reset to Git."""
    authored = find_authored(incoming, stored, Record(), context.schema)
    wanted = resolve_overlays(authored.base, context).versions
    names = str(stored.annotations.get(APPLIED)).split(",")
    rewritten = authored.changed or authored.added
    versions = tuple(wanted[name] for name in names if name in wanted and rewritten)
    if error.newer or (intent is Intent.AUTHOR and not rewritten):
        # The release that wrote it may come back.
        merged = compose(authored.base, versions, context.schema).merged
        held = Outcome(State.HELD, "UnreadableRecord", str(error))
        result = Result(annotated(merged, our_annotations(stored.obj)), dict.fromkeys(wanted, held))
    else:
        if rewritten:
            # There are no stored edits that any role could keep.
            authored.changed = authored.base.targets.keys() - authored.added
        update = _Update(incoming, stored, Record(versions), authored, context, intent)
        result = update.run(fresh=True)
    result.warnings.append(str(error))
    result.unreadable = str(error)
    return result


class _Update:
    def __init__(
        self,
        incoming: Workload,
        stored: Workload,
        record: Record,
        authored: Authored,
        context: Context,
        intent: Intent,
    ) -> None:
        self._incoming, self._stored, self._record = incoming, stored, record
        self._authored, self._context, self._intent = authored, context, intent

    def run(self, fresh: bool = False) -> Result:
        """`fresh` writes the annotations anew even if the record seems the same."""
        base, schema = self._authored.base, self._context.schema
        result = Result(self._incoming.obj, warnings=self._authored.warnings)
        wanted = resolve_overlays(base, self._context, self._record.versions)
        replayed = self._replay(result.warnings)
        leeway = self._leeway(replayed)
        if leeway.changes_record:
            versions = tuple(
                self._refreshed(version, leeway) for version in replayed.record.versions
            )
            replayed.record = replace(replayed.record, versions=versions)
        rollout = Rollout(replayed, self._context, leeway)
        if not self._incoming.metadata.get("deletionTimestamp"):
            rollout.approach(wanted.versions)
        result.warnings += rollout.warnings()
        result.outcomes = rollout.outcomes
        report(result, rollout.current, wanted, schema)
        before, after = _entries(self._record), _entries(rollout.current.record)
        result.moved = [key for key in before | after if before.get(key) != after.get(key)]
        result.obj = self._admitted(replayed, rollout.current, fresh)
        return result

    def _replay(self, warnings: list[str]) -> MergedWorkload:
        """An overlay that the author's change would break stays on the roles that did not change.
        Whether it leaves those too is then for its rollout to say."""
        authored, schema = self._authored, self._context.schema
        versions = [self._without_host_access(version) for version in self._record.versions]
        touched = authored.changed | authored.added
        untouched = [key for key in self._stored.targets if key not in touched]
        kept = [key for key in untouched if key in authored.base.targets]
        replayed = replay(authored.base, versions, self._stored, kept, schema)
        if not (broken := replayed.left_out) or not touched:
            return replayed
        warnings += (f"overlay {overlay} is left out: {why}" for overlay, why in broken.items())
        versions = [
            _confined(version, untouched) if version.id in broken else version
            for version in versions
        ]
        return replay(authored.base, versions, self._stored, kept, schema)

    def _leeway(self, replayed: MergedWorkload) -> AllowedChanges:
        authored, schema = self._authored, self._context.schema
        existing = [key for key in authored.base.targets if key not in authored.added]
        if self._intent is not Intent.AUTHOR:
            frozen = IMMUTABLE if self._intent is Intent.RECORD_ONLY else None
            return AllowedChanges(
                existing, changes_templates=True, changes_record=True, frozen=frozen
            )
        old = authored.stored_base.targets
        rolls = any(
            not same_containers(authored.base.targets[key].value, old[key].value, schema)
            and not same_containers(replayed.template(key), self._stored.targets[key].value, schema)
            for key in authored.changed
        )
        invited = rolls or selection_changed(self._incoming, self._stored)
        moves = invited and authored.base.moves_with_author
        return AllowedChanges(existing, moves, moves or bool(authored.added), rolls_anyway=rolls)

    def _without_host_access(self, version: OverlayVersion) -> OverlayVersion:
        """No new role gets host access from a record once its namespace has lost the label."""
        if (
            self._authored.added
            and not version.cluster_wide
            and not allows_host_access(self._context.namespace_labels)
            and version.content.grants_host_access
        ):
            return _confined(
                version, [k for k in self._stored.targets if k not in self._authored.added]
            )
        return version

    def _refreshed(self, version: OverlayVersion, leeway: AllowedChanges) -> OverlayVersion:
        rollout = self._context.index.rollout(key_of(version.id, self._context.namespace))
        note = "" if leeway.rolls_anyway else version.note
        return replace(version, rollout=rollout or version.rollout, note=note)

    def _admitted(
        self, replayed: MergedWorkload, merged_workload: MergedWorkload, fresh: bool
    ) -> Json:
        """The merged workload, in which all that did not change keeps its stored bytes."""
        record, templates, edits = merged_workload.record, {}, {}
        if not record.versions and not self._record.versions:
            base = self._authored.base if our_annotations(self._incoming.obj) else self._incoming
            return annotated(base.obj, {})
        replays_all = len(replayed.record.versions) == len(self._record.versions)
        for key in merged_workload.base.targets:
            template, edit = merged_workload.template(key), record.edits.get(key)
            stored = self._stored.targets.get(key)
            if stored and replays_all and template == replayed.template(key):
                if key not in self._authored.changed and key not in self._authored.added:
                    template, edit = stored.value, self._record.edits.get(key)
                elif same(template, stored.value, self._context.schema.template):
                    template = stored.value
            own = self._incoming.targets[key].value
            templates[key] = own if own == template else template
            if edit:
                edits[key] = edit
        record = Record(record.versions, edits)
        unchanged = (
            not fresh and edits == self._record.edits and _entries(record) == _entries(self._record)
        )
        ours = our_annotations(self._stored.obj) if unchanged else record.annotations()
        return annotated(self._incoming.with_targets(templates).obj, ours)


def _entries(record: Record) -> dict[str, object]:
    return {
        version.id: (version.content.json, version.rollout, version.only_roles, version.note)
        for version in record.versions
    }


def _confined(version: OverlayVersion, keys: list[str]) -> OverlayVersion:
    allowed = keys if version.only_roles is None else version.only_roles
    return replace(version, only_roles=tuple(key for key in keys if key in allowed))
