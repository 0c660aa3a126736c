"""A new workload: undo any record that came along, then apply today's overlays."""

from collections.abc import Sequence

from podoverlay.engine.annotation_warnings import annotation_warnings
from podoverlay.engine.apply.merged import MergedWorkload
from podoverlay.engine.apply.merger import WorkloadMerger
from podoverlay.engine.claims import passed_over, with_claims_judged
from podoverlay.engine.context import Context
from podoverlay.engine.desired import merge_wanted, resolve_overlays
from podoverlay.engine.field_targets import with_field_targets
from podoverlay.engine.kueue.queue_label import queued
from podoverlay.engine.original.undo import undo_own_record
from podoverlay.engine.record.codec import UnreadableRecord
from podoverlay.engine.record.model import annotated
from podoverlay.engine.record.read import or_the_copied_record, read_record
from podoverlay.engine.report import report
from podoverlay.engine.required import refusals
from podoverlay.engine.result import Result
from podoverlay.engine.rollout.changed_at import with_changed
from podoverlay.kinds.workload import Workload
from podoverlay.names import RECORD, REFRESH
from podoverlay.spec.content import OverlayVersion
from podoverlay.tree import with_annotation


def admit_create(workload: Workload, context: Context) -> Result:
    """Gives the workload with every overlay that selects it and breaks none of its pods, and with
    the record of that. A record that it arrives with is undone first, and never kept. It is to
    be refused if a required overlay is left out."""
    workload = with_claims_judged(workload, None, context)
    if not workload.parent:
        # A new workload has no pod that could be behind, and nothing that is held.
        obj = with_annotation(with_changed(workload.obj, None), REFRESH, None)
        workload = workload.with_obj(obj)
    if result := passed_over(workload, context, may_be_refused=True):
        return result
    workload, warnings = with_field_targets(workload, context), list[str]()
    earlier, undone = _without_earlier_overlays(workload, context, warnings)
    merger = WorkloadMerger(undone, context)
    resolved = resolve_overlays(merger, copied=earlier)
    merged = merge_wanted(merger, resolved)
    if merger.base is not workload and (
        base := _keeping_what_it_needs(workload, merged, merger, warnings)
    ):
        merger = WorkloadMerger(base, context)
        merged = merge_wanted(merger, resolved)
    record = merged.record()
    obj = merger.base.with_targets(merged.values()).obj
    obj, about_the_queue = queued(obj, workload, merger.base, context)
    ours = or_the_copied_record(record.annotations(), workload, context)
    result = Result(annotated(obj, ours), moved=list(merged.versions), merged=merged)
    result.refusals = refusals(
        workload, resolved.left_out | merged.left_out, merged.versions, context
    )
    result.warn(*warnings, *about_the_queue, *annotation_warnings(workload, context))
    report(result, record, resolved, merger)
    return result


def _without_earlier_overlays(
    workload: Workload, context: Context, warnings: list[str]
) -> tuple[Sequence[OverlayVersion], Workload]:
    if RECORD not in workload.annotations:
        return (), workload
    try:
        record = read_record(workload, context)
    except UnreadableRecord as error:
        warnings.append(str(error))
        return (), workload
    return record.versions, undo_own_record(workload, record, context, warnings)


def _keeping_what_it_needs(
    copy: Workload, merged: MergedWorkload, merger: WorkloadMerger, warnings: list[str]
) -> Workload | None:
    """The author of a copy may have come to rely on what an overlay added to the original."""
    base, sent = merged.base, {key: target.value for key, target in copy.targets.items()}
    undone = {k: merged.value(k) for k, target in base.targets.items() if target.value != sent[k]}
    if not (broken := dict(merger.faults_of_change(sent, undone))):
        return None
    warnings += (
        f"{key} keeps what earlier overlays added, or it would break: {fault}"
        for key, fault in broken.items()
    )
    kept = {*broken, *(base.targets[key].rules.joins for key in broken)}
    return base.with_targets({key: sent[key] for key in undone if key in kept})
