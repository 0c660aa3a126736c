"""A new workload: undo any record that came along, then apply today's overlays."""

from podoverlay.engine.changes import with_changed
from podoverlay.engine.context import Context
from podoverlay.engine.fields import queued, with_field_targets
from podoverlay.engine.merged import MergedWorkload
from podoverlay.engine.merging import WorkloadMerger
from podoverlay.engine.passing_over import passed_over
from podoverlay.engine.presets import annotation_warnings
from podoverlay.engine.record import annotated
from podoverlay.engine.record_reading import read_record
from podoverlay.engine.record_text import UnreadableRecord, has_a_copied_record
from podoverlay.engine.reporting import report
from podoverlay.engine.requiring import refusals
from podoverlay.engine.resolving import merge_wanted, resolve_overlays
from podoverlay.engine.result import Result
from podoverlay.engine.undoing import undo_own_record
from podoverlay.kinds.workload import Workload
from podoverlay.names import BATCH_JOB, RECORD, REFRESH
from podoverlay.tree import with_annotation


def admit_create(workload: Workload, context: Context) -> Result:
    """Gives the workload with every overlay that selects it and breaks none of its pods, and with
    the record of that. A record that it arrives with is undone first, and never kept. It is to
    be refused if a required overlay is left out."""
    if not workload.parent:
        # A new workload has no pod that could be behind, and nothing that is held.
        obj = with_annotation(with_changed(workload.obj, None), REFRESH, None)
        workload = workload.with_obj(obj)
    if result := passed_over(workload, context, may_be_refused=True):
        return result
    workload, warnings = with_field_targets(workload, context), list[str]()
    merger = WorkloadMerger(_without_earlier_overlays(workload, context, warnings), context)
    resolved = resolve_overlays(merger)
    merged = merge_wanted(merger, resolved)
    if merger.base is not workload and (
        base := _keeping_what_it_needs(workload, merged, merger, warnings)
    ):
        merger = WorkloadMerger(base, context)
        merged = merge_wanted(merger, resolved)
    record = merged.record()
    obj = merger.base.with_targets(merged.values()).obj
    obj, about_the_queue = queued(obj, workload, merger.base, context)
    result = Result(
        annotated(obj, record.annotations()), moved=list(merged.versions), merged=merged
    )
    result.refusals = refusals(
        workload, resolved.left_out | merged.left_out, merged.versions, context
    )
    result.warn(*warnings, *about_the_queue, *annotation_warnings(workload, context))
    report(result, record, resolved, merger)
    return result


def _without_earlier_overlays(
    workload: Workload, context: Context, warnings: list[str]
) -> Workload:
    if RECORD not in workload.annotations:
        return workload
    if workload.kind.name == BATCH_JOB and has_a_copied_record(workload):
        return workload
    try:
        return undo_own_record(workload, read_record(workload, context), context, warnings)
    except UnreadableRecord as error:
        warnings.append(str(error))
        return workload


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
