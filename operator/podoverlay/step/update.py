"""An update: undo, repeat the recorded overlays, and bring in what rollout allows."""

from dataclasses import replace
from enum import Enum, auto

from podoverlay.errors import MALFORMED
from podoverlay.names import APPLIED
from podoverlay.overlay.content import Layer
from podoverlay.overlay.overlay import allows_host_access, key_of
from podoverlay.schema.equality import same
from podoverlay.step.authoring import (
    Authored,
    find_authored,
    is_kueue_flip,
    same_containers,
    selection_changed,
)
from podoverlay.step.composition import Composition, compose
from podoverlay.step.context import Context
from podoverlay.step.earlier_rules import replay
from podoverlay.step.outcomes import report
from podoverlay.step.record import Record, UnreadableRecord, annotated, our_annotations, read_record
from podoverlay.step.result import Outcome, Result, State
from podoverlay.step.rollout import Leeway, Rollout
from podoverlay.step.wanted import find_wanted
from podoverlay.tree import Json
from podoverlay.workloads.workload import Reason, Workload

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
        if not record.layers:
            raise
        return _without_record(incoming, stored, context, intent, UnreadableRecord("is damaged"))


def _without_record(
    incoming: Workload, stored: Workload, context: Context, intent: Intent, error: UnreadableRecord
) -> Result:
    """The templates count as the author's. Overlays that `applied` names are repeated as they are
    today, in case the update is a reset to Git."""
    authored = find_authored(incoming, stored, Record(), context.schema)
    wanted = find_wanted(authored.base, context).layers
    names = str(stored.annotations.get(APPLIED)).split(",")
    rewritten = authored.changed or authored.added
    layers = tuple(wanted[name] for name in names if name in wanted and rewritten)
    if error.newer or (intent is Intent.AUTHOR and not rewritten):
        # The release that wrote it may come back.
        merged = compose(authored.base, layers, context.schema).merged
        held = Outcome(State.HELD, "UnreadableRecord", str(error))
        result = Result(annotated(merged, our_annotations(stored.obj)), dict.fromkeys(wanted, held))
    else:
        if rewritten:
            # There are no stored edits that any role could keep.
            authored.changed = authored.base.roles.keys() - authored.added
        update = _Update(incoming, stored, Record(layers), authored, context, intent)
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
        wanted = find_wanted(base, self._context, self._record.layers)
        replayed = self._replay(result.warnings)
        leeway = self._leeway(replayed)
        if leeway.changes_record:
            layers = tuple(self._refreshed(layer, leeway) for layer in replayed.record.layers)
            replayed.record = replace(replayed.record, layers=layers)
        rollout = Rollout(replayed, self._context, leeway)
        if not self._incoming.metadata.get("deletionTimestamp"):
            rollout.approach(wanted.layers)
        result.warnings += rollout.warnings()
        result.outcomes = rollout.outcomes
        report(result, rollout.current, wanted, schema)
        before, after = _entries(self._record), _entries(rollout.current.record)
        result.moved = [key for key in before | after if before.get(key) != after.get(key)]
        result.obj = self._admitted(replayed, rollout.current, fresh)
        return result

    def _replay(self, warnings: list[str]) -> Composition:
        """An overlay that the author's change would break stays on the roles that did not change.
        Whether it leaves those too is then for its rollout to say."""
        authored, schema = self._authored, self._context.schema
        layers = [self._without_host_access(layer) for layer in self._record.layers]
        touched = authored.changed | authored.added
        untouched = [key for key in self._stored.roles if key not in touched]
        kept = [key for key in untouched if key in authored.base.roles]
        replayed = replay(authored.base, layers, self._stored, kept, schema)
        if not (broken := replayed.left_out) or not touched:
            return replayed
        warnings += (f"overlay {overlay} is left out: {why}" for overlay, why in broken.items())
        layers = [_confined(layer, untouched) if layer.id in broken else layer for layer in layers]
        return replay(authored.base, layers, self._stored, kept, schema)

    def _leeway(self, replayed: Composition) -> Leeway:
        authored, schema = self._authored, self._context.schema
        existing = [key for key in authored.base.roles if key not in authored.added]
        if self._intent is not Intent.AUTHOR:
            frozen = IMMUTABLE if self._intent is Intent.RECORD_ONLY else None
            return Leeway(existing, changes_templates=True, changes_record=True, frozen=frozen)
        old = authored.stored_base.roles
        rolls = any(
            not same_containers(authored.base.roles[key].template, old[key].template, schema)
            and not same_containers(
                replayed.template(key), self._stored.roles[key].template, schema
            )
            for key in authored.changed
        )
        invited = rolls or selection_changed(self._incoming, self._stored)
        moves = invited and authored.base.moves_with_author
        return Leeway(existing, moves, moves or bool(authored.added), rolls_anyway=rolls)

    def _without_host_access(self, layer: Layer) -> Layer:
        """No new role gets host access from a record once its namespace has lost the label."""
        if (
            self._authored.added
            and not layer.cluster_wide
            and not allows_host_access(self._context.namespace_labels)
            and layer.content.grants_host_access
        ):
            return _confined(
                layer, [k for k in self._stored.roles if k not in self._authored.added]
            )
        return layer

    def _refreshed(self, layer: Layer, leeway: Leeway) -> Layer:
        rollout = self._context.catalog.rollout(key_of(layer.id, self._context.namespace))
        note = "" if leeway.rolls_anyway else layer.note
        return replace(layer, rollout=rollout or layer.rollout, note=note)

    def _admitted(self, replayed: Composition, composition: Composition, fresh: bool) -> Json:
        """The merged workload, in which all that did not change keeps its stored bytes."""
        record, templates, edits = composition.record, {}, {}
        if not record.layers and not self._record.layers:
            base = self._authored.base if our_annotations(self._incoming.obj) else self._incoming
            return annotated(base.obj, {})
        replays_all = len(replayed.record.layers) == len(self._record.layers)
        for key in composition.base.roles:
            template, edit = composition.template(key), record.edits.get(key)
            stored = self._stored.roles.get(key)
            if stored and replays_all and template == replayed.template(key):
                if key not in self._authored.changed and key not in self._authored.added:
                    template, edit = stored.template, self._record.edits.get(key)
                elif same(template, stored.template, self._context.schema.template):
                    template = stored.template
            own = self._incoming.roles[key].template
            templates[key] = own if own == template else template
            if edit:
                edits[key] = edit
        record = Record(record.layers, edits)
        unchanged = (
            not fresh and edits == self._record.edits and _entries(record) == _entries(self._record)
        )
        ours = our_annotations(self._stored.obj) if unchanged else record.annotations()
        return annotated(self._incoming.with_templates(templates).obj, ours)


def _entries(record: Record) -> dict[str, object]:
    return {
        layer.id: (layer.content.json, layer.rollout, layer.only_roles, layer.note)
        for layer in record.layers
    }


def _confined(layer: Layer, keys: list[str]) -> Layer:
    allowed = keys if layer.only_roles is None else layer.only_roles
    return replace(layer, only_roles=tuple(key for key in keys if key in allowed))
