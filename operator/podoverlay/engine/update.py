"""An update of a workload. The webhook, the reconciler, `diff` and `explain` all run this.

Each stage returns a value that no later one changes. A later one may hold a corrected copy, as
`Replay` does of `Recovered`, and `Plan` of `Desired`.
"""

from dataclasses import replace

from podoverlay.engine.claims import passed_over, refused_in_a_child_or_copy, with_claims_judged
from podoverlay.engine.context import Context, Intent
from podoverlay.engine.create import admit_create
from podoverlay.engine.desired import Desired, find_desired
from podoverlay.engine.field_targets import both_with_field_targets
from podoverlay.engine.inline import refusals_of_an_edit, with_the_authors_edit
from podoverlay.engine.kueue.additions import is_kueues_update, record_of_admission
from podoverlay.engine.kueue.queue_label import queue_to_keep, resumed_only_by_kueue
from podoverlay.engine.merging.merger import WorkloadMerger
from podoverlay.engine.original.applies import owning_what_its_record_removed
from podoverlay.engine.original.recover import Recovered, recover_original
from podoverlay.engine.original.renames import with_todays_keys
from podoverlay.engine.record.codec import (
    NewerRecord,
    UnreadableRecord,
    annotated,
    our_annotations,
)
from podoverlay.engine.record.model import Record
from podoverlay.engine.record.read import read_record
from podoverlay.engine.report import kept_from_all, report_update
from podoverlay.engine.required import refusals_of_update
from podoverlay.engine.result import Result, held
from podoverlay.engine.rollout.changed_at import with_changed_text
from podoverlay.engine.rollout.child import follow_parent
from podoverlay.engine.rollout.planner import plan_rollout
from podoverlay.engine.rollout.policy import RolloutPolicy
from podoverlay.engine.rollout.replay import Replay, replay_record
from podoverlay.engine.rollout.write import with_record, write_update
from podoverlay.engine.select.match import names_in
from podoverlay.engine.task_patches import refusals_for_tasks
from podoverlay.kinds.hooks import Reason
from podoverlay.kinds.workload import Workload
from podoverlay.limits import ROLES
from podoverlay.merge.field_merger import with_queue
from podoverlay.merge.target import POD_TEMPLATE
from podoverlay.names import APPLIED, CHANGED, RECORD
from podoverlay.schema.equality import same
from podoverlay.tree import labels_of


def admit_update(incoming: Workload, stored: Workload, context: Context, intent: Intent) -> Result:
    """Returns the object to store in place of `stored`, and how it stands with each overlay.

    The author's changes are kept, and the recorded overlays are repeated on them. Then each overlay
    that was added, edited or deleted since moves, if its rollout allows that and this request may.
    To ask what the reconciler would do, pass the stored workload as both.
    """
    incoming, by_author = with_claims_judged(incoming, stored, context), intent is Intent.AUTHOR
    has_ended = stored.finished or bool(stored.metadata.get("deletionTimestamp"))
    may_be_refused = by_author and not has_ended
    is_a_strangers = may_be_refused and not context.requester.claims_are_trusted
    if is_a_strangers and (refused := refused_in_a_child_or_copy(incoming, stored, context)):
        return refused
    if incoming.parent:
        return Result(incoming.obj) if by_author else follow_parent(incoming, context)

    # Only the operator sets `changed`, so a former child's value is discarded.
    changed = None if stored.parent else stored.annotations.get(CHANGED)
    incoming = incoming.with_obj(with_changed_text(incoming.obj, changed))
    incoming, about_resuming = resumed_only_by_kueue(incoming, stored, context)
    queue, about_the_queue = queue_to_keep(incoming, stored, context)
    incoming, stored = both_with_field_targets(incoming, stored, queue, context)

    result = _admit(incoming, stored, context, intent, may_be_refused)
    warnings = dict.fromkeys((*about_the_queue, *about_resuming), "") | result.warnings
    return replace(
        result,
        obj=with_queue(result.obj, queue) if incoming.scope else result.obj,
        warnings=warnings,
    )


def _admit(
    incoming: Workload, stored: Workload, context: Context, intent: Intent, may_be_refused: bool
) -> Result:
    """Returns the result of the seven stages, for a workload that has its overlays from us."""
    relabels = labels_of(incoming.obj) != labels_of(stored.obj)
    grows = incoming.role_count > stored.role_count
    if result := passed_over(incoming, context, may_be_refused and (relabels or grows)):
        return result
    if stored.role_count > ROLES:
        # It was passed over until now, so it has no overlay yet.
        return admit_create(incoming.with_fields(None), context)

    incoming = owning_what_its_record_removed(incoming, stored.obj, context)

    # 1. Read the record.
    try:
        record, damage = with_todays_keys(read_record(stored, context), stored, context), ""
    except UnreadableRecord as error:
        if isinstance(error, NewerRecord) and not _removes_the_record(incoming, stored):
            return _held_for_a_newer_release(incoming, stored, context, error)
        record, damage = Record(), str(error)
    if admission := record_of_admission(incoming, stored, record, context):
        return Result(with_record(incoming.obj, admission, record, incoming, stored, context))

    # 2. Recover the original.
    recovered = recover_original(incoming, stored, record, context)
    merger = WorkloadMerger(recovered.original, context)

    # 3. Find today's overlays.
    desired = find_desired(merger, record.versions)

    # 4. Replay the recorded ones, with the author's own patch as it is now.
    repeated, recovered = with_the_authors_edit(record, recovered, desired.inline, merger)
    if damage and recovered.touched:
        replay = _replay_with_no_record(stored, recovered, desired, merger)
    else:
        replay = replay_record(repeated, recovered, desired, merger)

    # 5. Plan the moves from the recorded overlays to today's.
    policy = RolloutPolicy(replay, record, desired, intent)
    plan = plan_rollout(replay, record, desired, policy)

    # 6. Write the targets, the record and the time of the change.
    written = write_update(incoming, stored, record, replay, plan, policy)

    # 7. Report.
    outcomes, warnings = report_update(replay, plan, written.record, policy.by_author, damage)
    is_checked = may_be_refused and _author_changes_labels_or_templates(
        incoming, stored, replay.recovered, context
    )
    refused = refusals_of_update(replay, plan) if is_checked else []
    if may_be_refused:
        refused += refusals_of_an_edit(
            replay.recovered, desired.inline, replay.left_out, replay.merged, replay.merger
        ) or refusals_for_tasks(incoming, stored, written.obj, desired.inline, context)
    return Result(
        obj=written.obj,
        outcomes=outcomes,
        warnings=warnings,
        moved=written.moved,
        merged=plan.merged,
        replayed=replay.merged,
        goal=policy.goal,
        refused_by_cluster=record.refused,
        unreadable=damage,
        lost={
            it.overlay
            for it in replay.drift
            if it.target in replay.recovered.disturbed or not it.outdated
        },
        refusals=refused,
    )


def _author_changes_labels_or_templates(
    incoming: Workload, stored: Workload, recovered: Recovered, context: Context
) -> bool:
    """Returns whether the author changes a label or a template. Other fields, such as the
    autoscaler's, change what is merged too, and so does Kueue."""
    relabels = labels_of(recovered.original.obj) != labels_of(recovered.stored_original.obj)
    if relabels or (recovered.repatched and not recovered.evicted):
        return True
    now, before = recovered.original.targets, recovered.stored_original.targets
    return any(
        key not in before or not same(now[key].value, before[key].value, context.schema.template)
        for key in recovered.touched
        if now[key].shape is POD_TEMPLATE
    ) and not is_kueues_update(incoming, stored, context)


def _removes_the_record(incoming: Workload, stored: Workload) -> bool:
    """Returns whether the update removes it on purpose, and not by a reset to Git, which would
    change the templates too."""
    return RECORD not in incoming.annotations and incoming.obj.get("spec") == stored.obj.get("spec")


def _held_for_a_newer_release(
    incoming: Workload, stored: Workload, context: Context, error: NewerRecord
) -> Result:
    """Returns the update as it is, but with the stored record, which is never overwritten."""
    why = f"{error}; upgrade podoverlay, or remove the annotation"
    outcomes = kept_from_all(incoming, context, held(Reason("UnreadableRecord", why)))
    obj = annotated(incoming.obj, our_annotations(stored.obj))
    return Result(obj, outcomes, {why: ""}, unreadable=why)


def _replay_with_no_record(
    stored: Workload, recovered: Recovered, desired: Desired, merger: WorkloadMerger
) -> Replay:
    """Returns the replay for a damaged record. The update may be a reset to Git, so all targets are
    merged anew, with today's version of the overlays that `podoverlay.dev/applied` names."""
    known = {version.id: version for version in desired.in_line()}
    named = tuple(known[it] for it in names_in(stored.annotations, APPLIED) if it in known)
    changed = frozenset(recovered.original.targets) - recovered.added
    return replay_record(Record(named), replace(recovered, changed=changed), desired, merger)
