"""The update pipeline. The webhook, the reconciler, `diff` and `explain` all run this."""

from dataclasses import replace
from enum import Enum, auto

from podoverlay.engine.annotation_warnings import annotation_warnings
from podoverlay.engine.apply.merged import MergedWorkload
from podoverlay.engine.apply.merger import WorkloadMerger
from podoverlay.engine.claims import passed_over, refusals_of_an_edit, with_claims_judged
from podoverlay.engine.context import Context, UpdateChecks
from podoverlay.engine.create import admit_create
from podoverlay.engine.desired import ResolvedOverlays, resolve_overlays
from podoverlay.engine.field_targets import sides_of_an_update
from podoverlay.engine.kueue.additions import record_of_admission, spared_additions
from podoverlay.engine.kueue.queue_label import enforce_the_queue, keeping_its_queue
from podoverlay.engine.original.recover import Authored, recover_authored
from podoverlay.engine.record.codec import NewerRecord, UnreadableRecord
from podoverlay.engine.record.model import Record, annotated, our_annotations
from podoverlay.engine.record.read import read_record
from podoverlay.engine.report import ADJUSTED, report
from podoverlay.engine.required import edits_a_template, has_ended, refusals_of_update
from podoverlay.engine.result import PENDING, Outcome, Result, State
from podoverlay.engine.rollout.changed_at import (
    changes_made,
    read_changes,
    updated_changes,
    with_changed,
    with_changes,
)
from podoverlay.engine.rollout.child import follow_parent
from podoverlay.engine.rollout.drift import LostValues, find_lost_values, outdated
from podoverlay.engine.rollout.planner import AllowedChanges, RolloutPlanner, reaches_the_spec
from podoverlay.engine.rollout.replay import replay_around_fixed_fields
from podoverlay.engine.rollout.write import admitted_object, new_record
from podoverlay.engine.select.match import names_in
from podoverlay.engine.unreadable import hold_for_newer_release, is_removed, stand_in_record
from podoverlay.kinds.hooks import Reason, TargetChange
from podoverlay.kinds.kind import Changes
from podoverlay.kinds.workload import Workload
from podoverlay.limits import ROLES
from podoverlay.names import CHANGED, REFRESH, SKIP, USE
from podoverlay.schema.containers import same_containers
from podoverlay.spec.content import digest_of, with_inputs
from podoverlay.tree import Json, labels_of, with_annotation

IMMUTABLE = Reason("Immutable", "the cluster refuses changes to this workload's templates")
# Any other refusal, which comes with the cluster's own words.
REFUSED = "Refused"


class Intent(Enum):
    """Who sends an update, and what for."""

    AUTHOR = auto()
    RECONCILE = auto()
    # The reconciler, once the cluster has said that the templates may not change.
    RECORD_ONLY = auto()


def admit_update(incoming: Workload, stored: Workload, context: Context, intent: Intent) -> Result:
    """Gives the object to store in place of `stored`, and how it stands with each overlay.

    The author's changes are kept, and the overlays that the workload carries are repeated on them.
    Then each overlay that was added, edited or deleted since moves, if its rollout allows that and
    this request may. To ask what the reconciler would do, pass the stored workload as both.
    """
    incoming, by_author = with_claims_judged(incoming, stored, context), intent is Intent.AUTHOR
    may_be_refused = by_author and not has_ended(stored)
    is_a_strangers = may_be_refused and not context.requester.is_controller
    if is_a_strangers and (refusals := refusals_of_an_edit(incoming, stored, context)):
        return Result(incoming.obj, refusals=refusals)
    if incoming.parent:
        return Result(incoming.obj) if by_author else follow_parent(incoming, context)
    # Only we say when a template changed, and we did not guard what it said as a child.
    changed = None if stored.parent else stored.annotations.get(CHANGED)
    incoming = incoming.with_obj(with_changed(incoming.obj, changed))
    incoming, about_the_queue = enforce_the_queue(incoming, stored, context)
    incoming, stored = sides_of_an_update(incoming, stored, context)
    relabels = labels_of(incoming.obj) != labels_of(stored.obj)
    grows = incoming.role_count > stored.role_count
    if result := passed_over(incoming, context, may_be_refused and (relabels or grows)):
        return result
    if stored.role_count > ROLES:
        return admit_create(incoming.with_fields(None), context)

    # 1. Read the record.
    damage = ""
    try:
        record = read_record(stored, context)
    except UnreadableRecord as error:
        if isinstance(error, NewerRecord) and not is_removed(incoming, stored):
            return hold_for_newer_release(incoming, stored, context, error)
        record, damage = Record(), str(error)
    if admission := record_of_admission(incoming, stored, record, context):
        as_it_was = admission.says_the_same_as(record)
        ours = our_annotations(stored.obj) if as_it_was else admission.annotations()
        return Result(annotated(incoming.obj, ours))

    # 2. Recover the author's object.
    authored = recover_authored(incoming, stored, record, context)
    merger = WorkloadMerger(authored.base, context)
    relabels = labels_of(authored.base.obj) != labels_of(authored.stored_base.obj)

    # 3. Resolve today's overlays, and repeat the recorded ones.
    resolved = resolve_overlays(merger, record.versions)
    carried = stand_in_record(stored, authored, resolved) if damage else record
    replayed, merger = replay_around_fixed_fields(carried, authored, merger)
    lost = list(find_lost_values(replayed, authored, context))

    # 4. Decide which of them move.
    checks = context.update_checks(incoming.kind, context.namespace_labels)
    goal = _goal(resolved, lost, checks)
    frozen = _frozen(goal, record, context, intent)
    if frozen == IMMUTABLE and incoming.kind.update_webhook:
        frozen = Reason(IMMUTABLE.name, f"{IMMUTABLE.message}; {_exemption_cure(checks)}")
    allowed = _allowed_changes(incoming, authored, replayed, context, intent, frozen)
    while True:
        plan = RolloutPlanner(merger, replayed, authored, record, allowed)
        if not incoming.metadata.get("deletionTimestamp"):
            plan.approach(resolved.wanted, lost)
        if not resolved.give_way(plan.misfits(resolved.next_in_line)):
            break

    # 5. Write the templates, the record and the time of the change.
    written = new_record(incoming, record, authored, plan, allowed, context)
    written = replace(written, immutable_for=_immutable_for(goal, record, plan, intent))
    obj = admitted_object(incoming, stored, (record, written), plan, context)
    obj = keeping_its_queue(obj, incoming)
    before, after = record.entries(), written.entries()
    moved = [overlay for overlay in before | after if before.get(overlay) != after.get(overlay)]
    moved = list(dict.fromkeys(moved + plan.restored_overlays()))
    if moved and (incoming.kind.pods or incoming.kind.pods_through_child):
        obj = _with_time_of_change(incoming.with_obj(obj), authored, replayed, plan, moved, context)
    if intent is not Intent.AUTHOR and PENDING not in plan.outcomes.values():
        obj = with_annotation(obj, REFRESH, None)

    # 6. Report.
    result = Result(obj, plan.outcomes, {}, moved, plan.current, replayed, goal, damage)
    result.lost = {each.overlay for each in lost}
    result.warn(*authored.warnings, *about_the_queue)
    if intent is Intent.AUTHOR:
        result.warn(*annotation_warnings(incoming, context))
    if may_be_refused and (relabels or edits_a_template(incoming, stored, authored, context)):
        result.refusals = refusals_of_update(authored, resolved, plan, context)
    for overlay, reason in outdated(plan.current, merger, intent is not Intent.AUTHOR):
        result.outcomes.setdefault(overlay, Outcome(State.APPLIED, *reason))
    for overlay, spared in spared_additions(plan.current, written, context.schema):
        result.outcomes.setdefault(overlay, Outcome(State.APPLIED, ADJUSTED, spared))
    report(result, written, resolved, merger)
    result.warn(*filter(None, [damage]))
    return result


def _with_time_of_change(
    admitted: Workload,
    authored: Authored,
    replayed: MergedWorkload,
    plan: RolloutPlanner,
    moved: list[str],
    context: Context,
) -> Json:
    """The author's own changes, and new roles, leave no pod behind."""
    changed = []
    for key, target in authored.base.targets.items() if not admitted.suspended else ():
        if key in plan.rewritten and key not in authored.added:
            stored = authored.stored.targets[key].value
            before = replayed.value(key) if key in authored.changed else stored
            if before != plan.values[key]:
                changed.append(TargetChange(target, before, plan.values[key]))
    changed = list(filter(reaches_the_spec, changed))
    if changed and not admitted.hooks.keeps_its_pods(admitted, changed, context.schema):
        return with_changed(admitted.obj, None)
    news = changes_made(changed, (replayed, plan.current), set(moved), context)
    versions = (replayed.versions | plan.current.versions).values()
    settings = {it.id: context.replaces_pods(it.id, it.replaces_pods) for it in versions}
    earlier = read_changes(admitted.annotations.get(CHANGED))
    return with_changes(admitted.obj, updated_changes(earlier, news, settings))


def _exemption_cure(checks: UpdateChecks) -> str:
    where = " and ".join(checks.in_the_way) or "the check that refuses them"
    return (
        f"it follows once an admin exempts podoverlay from {where}. `podoverlay doctor` prints the "
        "command; the patch for Volcano's own webhook is manifests/volcano-exemption.yaml"
    )


def _goal(resolved: ResolvedOverlays, lost: list[LostValues], checks: UpdateChecks) -> str:
    versions = sorted(resolved.in_line(), key=lambda version: version.id)
    wanted = [(it.id, it.content.digest, it.rollout) for it in versions]
    missing = sorted((each.overlay, each.target) for each in lost)
    goal = digest_of((repr((wanted, missing)) + checks.digest).encode())
    return with_inputs(goal, b"".join(version.inputs for version in versions))


def _frozen(goal: str, record: Record, context: Context, intent: Intent) -> Reason | None:
    """Why the cluster would refuse a change to the templates, if that is known."""
    if intent is Intent.RECORD_ONLY or record.immutable_for == goal:
        return IMMUTABLE
    refusal = context.refusal
    return refusal.reason if refusal and refusal.goal in (None, goal) else None


def _immutable_for(goal: str, record: Record, plan: RolloutPlanner, intent: Intent) -> str:
    """The record remembers a refusal, so that no later leader tries the same again."""
    if intent is Intent.AUTHOR or record.immutable_for == goal:
        return record.immutable_for
    refused = any(outcome.reason == IMMUTABLE.name for outcome in plan.outcomes.values())
    return goal if intent is Intent.RECORD_ONLY and refused else ""


def _allowed_changes(
    incoming: Workload,
    authored: Authored,
    replayed: MergedWorkload,
    context: Context,
    intent: Intent,
    frozen: Reason | None,
) -> AllowedChanges:
    """An author's update brings in newer overlays only with a change that invites them: one to a
    container, which rolls the pods anyway, or one to what selectors see."""
    if intent is not Intent.AUTHOR:
        # Some controllers run a finished workload again on any update.
        may_write = incoming.kind.changes is not Changes.NEVER or not incoming.kind.reconciled
        released = names_in(incoming.annotations, REFRESH)
        return AllowedChanges(may_write, may_write, frozen=frozen, released=released)
    stored, schema = authored.stored, context.schema

    def changes_a_container(key: str) -> bool:
        target = authored.base.targets[key]
        pairs = (
            (target.value, authored.stored_base.targets[key].value),
            (replayed.value(key), stored.targets[key].value),
        )
        return not any(
            same_containers(target.as_pod(a), target.as_pod(b), schema) for a, b in pairs
        )

    rolls = any(map(changes_a_container, authored.changed))
    selection = [
        (labels_of(it.obj), it.annotations.get(SKIP), it.annotations.get(USE))
        for it in (authored.base, authored.stored_base)
    ]
    moves = (rolls or selection[0] != selection[1]) and incoming.kind.moves_with_author
    return AllowedChanges(
        templates=moves,
        record=moves or bool(authored.added),
        by_author=True,
        rolls_anyway=rolls,
        frozen=frozen,
    )
