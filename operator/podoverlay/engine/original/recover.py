"""Works out what the author of an update wrote, whatever became of our changes on the way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from podoverlay.engine.context import Context
from podoverlay.engine.kueue.additions import is_eviction, without_additions, without_stale_values
from podoverlay.engine.original.applies import original_of_an_apply
from podoverlay.engine.original.targets import KnownTarget, known_targets
from podoverlay.engine.original.undo import undo_as_stored, undo_own_record
from podoverlay.engine.record.codec import UnreadableRecord
from podoverlay.engine.record.model import Record
from podoverlay.engine.record.read import has_a_handed_down_record, read_record
from podoverlay.kinds.workload import Workload
from podoverlay.merge.target import Target, main_container
from podoverlay.names import RECORD
from podoverlay.schema.equality import same
from podoverlay.tree import Json, dig


@dataclass(frozen=True, slots=True)
class Recovered:
    """Both sides of an update without what Kueue added, and without what overlays did."""

    original: Workload
    # The original of the stored workload.
    stored_original: Workload
    # The stored workload with the overlays, but not Kueue's additions.
    stored: Workload
    # The stored targets whose edits are not all there any more.
    disturbed: frozenset[str]
    # Existing targets that the author changed, and targets that are new.
    changed: frozenset[str] = frozenset()
    added: frozenset[str] = frozenset()
    # What changed is only what Kueue restored.
    evicted: bool = False
    warnings: Sequence[str] = ()
    # Those of the changed targets whose inline patch the author edited.
    repatched: frozenset[str] = frozenset()

    @property
    def touched(self) -> frozenset[str]:
        return self.changed | self.added

    def with_repatched(self, keys: set[str]) -> "Recovered":
        keys = keys - self.added
        fields = _fields_of_changed_roles(self.original, self.stored_original, keys | self.touched)
        return replace(self, changed=self.changed.union(keys, fields), repatched=frozenset(keys))

    def with_new_images(self) -> frozenset[str]:
        """Returns the existing targets whose main image the author changed."""

        def image(target: Target) -> Any:
            return main_container(target.value, target.main).get("image")

        now, before = self.original.targets, self.stored_original.targets
        return frozenset(key for key in self.changed if image(now[key]) != image(before[key]))

    def unchanged(self) -> dict[str, Json]:
        """Returns the stored values of the targets that the author left alone."""
        touched, stored = self.touched, self.stored.targets
        return {key: stored[key].value for key in self.original.targets if key not in touched}


def recover_original(
    incoming: Workload, stored: Workload, record: Record, context: Context
) -> Recovered:
    """Returns the original of an update, and how it differs from that of the stored workload."""
    without_kueues = without_additions(stored, record, context.schema)
    known = known_targets(without_kueues, record, context)
    stored_original = without_kueues.with_targets(
        {key: known[key].original for key in without_kueues.targets}
    )
    disturbed = frozenset(key for key in known if not known[key].intact)
    # A server-side apply that changes nothing may still adopt our values.
    if incoming.obj == stored.obj and not context.requester.field_manager:
        return Recovered(stored_original, stored_original, without_kueues, disturbed)
    sent, warnings = without_additions(incoming, record, context.schema), list[str]()
    if evicted := is_eviction(incoming, stored, context):
        sent = without_stale_values(sent, without_kueues, stored_original, record, context.schema)
    now = _undone(sent, without_kueues, known, context, warnings)

    if _but_for_managers(now) == _but_for_managers(stored_original):
        return Recovered(now, now, without_kueues, disturbed, evicted=evicted, warnings=warnings)
    changed, added, unchanged = set(), set(), {}
    for key, target in now.targets.items():
        old = stored_original.targets.get(key)
        if old is None or (target.runs and not old.runs):
            added.add(key)
        elif _is_edited(target, old, without_kueues.targets[key].value, incoming, context):
            changed.add(key)
        elif target.value != old.value:
            unchanged[key] = old.value
    original = now.with_targets(unchanged)
    changed.update(_fields_of_changed_roles(original, stored_original, changed | added))
    keys = frozenset(changed), frozenset(added)
    return Recovered(original, stored_original, without_kueues, disturbed, *keys, evicted, warnings)


def _but_for_managers(workload: Workload) -> Json:
    return workload.obj | {"metadata": workload.metadata | {"managedFields": None}}


def _undone(
    sent: Workload,
    stored: Workload,
    known: Mapping[str, KnownTarget],
    context: Context,
    warnings: list[str],
) -> Workload:
    """Returns the update without our values. How those are found depends on how it was sent."""
    requester, text = context.requester, sent.annotations.get(RECORD)
    own = None
    if text not in (None, stored.annotations.get(RECORD)) and not has_a_handed_down_record(
        sent, context
    ):
        try:
            own = read_record(sent, context)
            sent = without_additions(sent, own, context.schema)
        except UnreadableRecord as error:
            warnings.append(f"{error}; the stored record is used instead")

    # Our own answer, and a manifest that replaces the workload, hold only what their record lists.
    is_whole = requester.is_second_call or requester.field_manager == "kubectl-replace"
    if not is_whole and (applied := original_of_an_apply(sent, stored, known, context, warnings)):
        return applied
    is_whole = is_whole or ("uid" in stored.metadata and "uid" not in sent.metadata)
    if own:
        sent = undo_own_record(sent, own, context, warnings)
    if is_whole and (own or text is None):
        return sent
    # An edit, a reset to Git, or half of each. An older record, as `kubectl rollout undo` brings
    # one back, lacks what overlays have added since.
    return undo_as_stored(sent, known, context, [] if own else warnings)


def _fields_of_changed_roles(
    original: Workload, stored_original: Workload, touched: set[str]
) -> list[str]:
    """Returns the field targets that must be merged anew. Which overlays reach fields, and with
    which values, depends on the templates beside them."""
    return [
        key
        for key, target in original.targets.items()
        if target.fields and key not in touched and (old := stored_original.targets[key].fields)
        if (keys := [it.key for it in target.fields.pods]) != [it.key for it in old.pods]
        or not touched.isdisjoint(keys)
    ]


def _is_edited(target: Target, old: Target, stored: Json, of: Workload, context: Context) -> bool:
    if (target.rules, target.runs) != (old.rules, old.runs):
        return True
    # A sidecar is selected by the labels of its pod.
    if target.pod_labels != old.pod_labels and target.rules.joins:
        return True
    if target.value == old.value:
        return False
    if not same(target.value, old.value, target.node(context.schema)):
        return True
    return of.kind.moves_with_author and _resists(target.value, old.value, stored)


def _resists(recovered: Any, before: Any, stored: Any) -> bool:
    """Returns whether the author now spells out `false` or another implied value, where a default
    had filled in."""
    if isinstance(recovered, dict) and isinstance(stored, dict):
        return any(_resists(v, dig(before, key), stored.get(key)) for key, v in recovered.items())
    if isinstance(recovered, list) and isinstance(stored, list):
        return any(map(_resists, recovered, before or (), stored))
    return before is None and recovered is not None and stored not in (None, recovered)
