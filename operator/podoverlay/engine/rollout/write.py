"""Puts a plan into the incoming object. What did not change keeps its stored bytes."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from podoverlay.engine.compute.inputs import noting_host_access
from podoverlay.engine.context import Context
from podoverlay.engine.kueue.additions import (
    additions_that_stay,
    copy_is_renewed,
    stale_values,
    with_additions,
    within_bounds,
)
from podoverlay.engine.original.renames import with_roles_taken_out
from podoverlay.engine.record.codec import (
    annotated,
    annotations_for,
    our_annotations,
)
from podoverlay.engine.record.model import FORMAT, UNTOUCHED, Record, TargetRecord, locations_of
from podoverlay.engine.record.read import or_the_handed_down_record
from podoverlay.engine.result import PENDING
from podoverlay.engine.rollout.changed_at import (
    changes_made,
    read_changes,
    updated_changes,
    with_changed_text,
    with_changes,
)
from podoverlay.engine.rollout.planner import Plan
from podoverlay.engine.rollout.policy import RolloutPolicy
from podoverlay.engine.rollout.replay import Replay
from podoverlay.kinds.hooks import TargetChange, reaches_pods
from podoverlay.kinds.workload import Workload
from podoverlay.merge.edits import EditFinder
from podoverlay.merge.target import POD_TEMPLATE
from podoverlay.names import CHANGED, REFRESH
from podoverlay.schema.equality import same
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import Json, with_annotation


class Written(NamedTuple):
    """The object to store, and its record."""

    obj: Json
    record: Record
    # The overlays that are added, changed, taken out or put back.
    moved: list[str]


def write_update(
    incoming: Workload,
    stored: Workload,
    old: Record,
    replay: Replay,
    plan: Plan,
    policy: RolloutPolicy,
) -> Written:
    """Returns the incoming workload as it is planned. `old` is the stored record."""
    context, new = replay.merger.context, _new_record(incoming, old, replay, plan, policy)
    obj = _with_planned_targets(incoming, stored, old, new, plan, context)
    is_migrated = not policy.by_author and policy.may_change_the_record and old.is_worse_than(new)
    obj = with_record(obj, new, Record() if is_migrated else old, incoming, stored, context)
    before, after = old.entries(), new.entries()
    moved = [overlay for overlay in before | after if before.get(overlay) != after.get(overlay)]
    moved = list(dict.fromkeys(moved + [it.overlay for it in plan.put_back if it.overlay]))
    if moved and (incoming.kind.pods or incoming.kind.pods_through_child):
        obj = _with_time_of_change(incoming.with_obj(obj), replay, plan, moved)
    if not policy.by_author and PENDING not in plan.outcomes.values():
        obj = with_annotation(obj, REFRESH, None)
    return Written(obj, new, moved)


def _new_record(
    incoming: Workload, record: Record, replay: Replay, plan: Plan, policy: RolloutPolicy
) -> Record:
    """Returns the record of the workload as it is planned. `record` is the stored one."""
    context, recovered = replay.merger.context, replay.recovered

    def refreshed(version: OverlayVersion) -> OverlayVersion:
        """Returns the version with today's settings. A deleted overlay is judged by its recorded
        settings, so those are kept current."""
        version = noting_host_access(version, context)
        if not policy.may_change_the_record:
            return version
        rollout = context.rollout(version)
        note = plan.notes.get(version.id, "" if policy.with_a_container_change else version.note)
        replaces_pods = context.replaces_pods(version.id, version.replaces_pods)
        if (rollout, replaces_pods, note) == (version.rollout, version.replaces_pods, version.note):
            return version
        return replace(version, rollout=rollout, replaces_pods=replaces_pods, note=note)

    targets = dict(_target_records(incoming, record, replay, plan, policy.by_author))
    locations = locations_of(recovered.original, targets)
    merged = plan.merged.record()
    # The replay may show an overlay that an earlier release kept from the workload.
    on_it = {it.id for it in record.versions}.union(plan.notes)
    rewritten = filter(None, map(plan.merged.targets.get, plan.rewritten))
    on_it.update(match.version.id for each in rewritten for match in each.matches)
    versions = tuple(refreshed(it) for it in merged.versions if it.id in on_it)
    refusals = policy.refusals_to_record(plan.outcomes)
    new = Record(versions, targets, locations, *refusals, merged.kind, record.queued_in)
    return within_bounds(with_roles_taken_out(new, record, recovered.original, recovered.stored))


def _with_planned_targets(
    incoming: Workload, stored: Workload, old: Record, new: Record, plan: Plan, context: Context
) -> Json:
    """Returns the incoming object with the planned targets. `old` and `new` are its records."""
    schema, values = context.schema, {}
    for key, sent in incoming.targets.items():
        value = with_additions(plan.values[key], new.target(key).queue_added, schema)
        kept, node = stored.targets.get(key), sent.node(schema)
        # A `false` that an overlay adds or takes out is written, though it means "not set".
        spelt_anew = key in plan.rewritten and old.target(key) != new.target(key)
        if kept and not spelt_anew and same(value, kept.value, node):
            value = kept.value
        elif key not in plan.rewritten and same(value, sent.value, node):
            value = sent.value
        values[key] = sent.value if sent.value == value else value
    return incoming.with_targets(values).obj


def _with_time_of_change(
    admitted: Workload, replay: Replay, plan: Plan, moved: Collection[str]
) -> Json:
    """Returns the object with the time at which these overlays changed its roles. The author's own
    changes, and new roles, leave no pod behind."""
    context, recovered, changed = replay.merger.context, replay.recovered, []
    for key, target in recovered.original.targets.items() if not admitted.suspended else ():
        change = TargetChange(target, replay.value(key), plan.values[key])
        if key not in recovered.added and change.before != change.after:
            changed += [change] if reaches_pods(admitted.kind, change) else []
    if changed and not admitted.hooks.keeps_its_pods(admitted, changed, context.schema):
        return with_changed_text(admitted.obj, None)
    news = changes_made(changed, (replay.merged, plan.merged), moved, context)
    versions = (replay.merged.versions | plan.merged.versions).values()
    settings = {it.id: context.replaces_pods(it.id, it.replaces_pods) for it in versions}
    earlier = read_changes(admitted.annotations.get(CHANGED))
    return with_changes(admitted.obj, updated_changes(earlier, news, settings))


def _target_records(
    incoming: Workload, record: Record, replay: Replay, plan: Plan, by_author: bool
) -> Iterator[tuple[str, TargetRecord]]:
    context, recovered = replay.merger.context, replay.recovered
    schema, queued, put_back = context.schema, incoming.queued, {it.target for it in plan.put_back}
    keeps_stale = queued and not copy_is_renewed(recovered.stored, plan.values, schema)
    for key, target in recovered.original.targets.items():
        context.checkpoint()
        is_new, is_rewritten, value = (
            key in recovered.added,
            key in plan.rewritten,
            plan.values[key],
        )
        old = UNTOUCHED if is_new else record.target(key)
        added, shared, stale = UNTOUCHED.queue_added, UNTOUCHED.queue_shared, UNTOUCHED.queue_stale
        if queued and target.shape is POD_TEMPLATE:
            added, shared = additions_that_stay(old, incoming, key, value, schema)
            stale = old.queue_stale if keeps_stale else ()
            if keeps_stale and is_rewritten and not is_new:
                before = (
                    recovered.stored.targets[key].value,
                    recovered.stored_original.targets[key].value,
                )
                stale = stale_values(old, before, value, schema)
        edited = plan.merged.result(key) if is_rewritten else old
        if is_rewritten and key in replay.kept and value is replay.kept[key]:
            edited = TargetRecord.of(
                EditFinder().diff(target.value, value, target.node(schema), key)
            )
        # The mark goes once the values are seen to stay, or what displaced them has gone.
        was_tried = old.put_back and not is_rewritten and added == old.queue_added
        was_tried = key in put_back or (was_tried and (by_author or key in plan.drift))
        is_outdated = any(it.outdated for it in plan.drift.get(key, ()))
        number = old.format if is_outdated or (old.format == 1 and not is_rewritten) else FORMAT
        yield (
            key,
            TargetRecord(edited.edit, edited.edit_json, was_tried, added, shared, stale, number),
        )


def with_record(
    obj: Json, new: Record, old: Record, incoming: Workload, stored: Workload, context: Context
) -> Json:
    """Returns `obj` with a record. One that says nothing new keeps its text, and so its format."""
    is_as_it_was = not old.is_empty and new.says_the_same_as(old)
    ours = our_annotations(stored.obj) if is_as_it_was else annotations_for(new)
    return annotated(obj, or_the_handed_down_record(ours, incoming, context))
