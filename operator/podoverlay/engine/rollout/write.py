"""Puts a decided update into the incoming object. What did not change keeps its stored bytes."""

from dataclasses import replace

from podoverlay.engine.compute.inputs import noting_host_access
from podoverlay.engine.context import Context
from podoverlay.engine.kueue.additions import (
    additions_that_stay,
    copy_is_renewed,
    stale_values,
    with_additions,
    within_bounds,
)
from podoverlay.engine.original.recover import Authored
from podoverlay.engine.record.model import (
    QueueValue,
    Record,
    TargetResult,
    annotated,
    our_annotations,
)
from podoverlay.engine.record.read import or_the_copied_record
from podoverlay.engine.rollout.planner import AllowedChanges, RolloutPlanner
from podoverlay.kinds.workload import Workload
from podoverlay.merge.target import POD_TEMPLATE
from podoverlay.schema.equality import same
from podoverlay.spec.content import OverlayVersion
from podoverlay.tree import Json


def new_record(
    incoming: Workload,
    record: Record,
    authored: Authored,
    plan: RolloutPlanner,
    allowed: AllowedChanges,
    context: Context,
) -> Record:
    def refreshed(version: OverlayVersion) -> OverlayVersion:
        """A deleted overlay is judged by its recorded settings, so those are kept current."""
        version = noting_host_access(version, context)
        if not allowed.record:
            return version
        rollout = context.rollout(version)
        note = plan.notes.get(version.id, "" if allowed.rolls_anyway else version.note)
        replaces_pods = context.replaces_pods(version.id, version.replaces_pods)
        return replace(version, rollout=rollout, replaces_pods=replaces_pods, note=note)

    schema, results = context.schema, {}
    keeps_stale = incoming.queued and not copy_is_renewed(authored.stored, plan.values, schema)
    for key, target in authored.base.targets.items():
        old = record.result(key) if key not in authored.added else TargetResult()
        added: tuple[QueueValue, ...] = ()
        shared = added
        stale: tuple[str, ...] = ()
        context.checkpoint()
        if incoming.queued and target.shape is POD_TEMPLATE:
            added, shared = additions_that_stay(old, incoming, key, plan.values[key], schema)
            stale = old.queue_stale if keeps_stale else ()
            if keeps_stale and key in plan.rewritten and key not in authored.added:
                before = authored.stored.targets[key].value, authored.stored_base.targets[key].value
                stale = stale_values(old, before, plan.values[key], schema)
        # The mark goes once the values are seen to stay, or what displaced them has gone.
        tried = old.put_back and key not in plan.rewritten and added == old.queue_added
        tried = tried and (allowed.by_author or plan.still_lacks_values(key))
        edited = plan.current.result(key) if key in plan.rewritten else old
        results[key] = TargetResult(
            edited.edit, edited.edit_json, tried or key in plan.put_back, added, shared, stale
        )
    merged = plan.current.record()
    versions = tuple(map(refreshed, merged.versions))
    return within_bounds(replace(merged, versions=versions, targets=results))


def admitted_object(
    incoming: Workload,
    stored: Workload,
    records: tuple[Record, Record],
    plan: RolloutPlanner,
    context: Context,
) -> Json:
    """`records` are the stored one and the new one."""
    (old, new), schema, values = records, context.schema, {}
    for key, sent in incoming.targets.items():
        value = with_additions(plan.values[key], new.result(key).queue_added, schema)
        kept, node = stored.targets.get(key), sent.node(schema)
        # A `false` that an overlay adds or takes out is written, though it means "not set".
        spelt_anew = key in plan.rewritten and old.result(key) != new.result(key)
        if kept and not spelt_anew and same(value, kept.value, node):
            value = kept.value
        elif key not in plan.rewritten and same(value, sent.value, node):
            value = sent.value
        values[key] = sent.value if sent.value == value else value
    as_it_was = new.says_the_same_as(old) and not old.is_empty
    ours = our_annotations(stored.obj) if as_it_was else new.annotations()
    ours = or_the_copied_record(ours, incoming, context)
    return annotated(incoming.with_targets(values).obj, ours)
