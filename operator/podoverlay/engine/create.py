"""A new workload: undo any record that came along, then apply today's overlays."""

from dataclasses import replace

from podoverlay.engine.annotations import annotation_warnings
from podoverlay.engine.claims import passed_over, with_claims_judged
from podoverlay.engine.context import A_FILE, Context
from podoverlay.engine.desired import find_desired, merge_desired
from podoverlay.engine.field_targets import with_field_targets
from podoverlay.engine.inline import inline_refusals
from podoverlay.engine.kueue.queue_label import queue_of, with_the_queue_of_its_source
from podoverlay.engine.merging.merged import MergedWorkload
from podoverlay.engine.merging.merger import WorkloadMerger
from podoverlay.engine.obstacles import obstacles_brought
from podoverlay.engine.original.applies import owning_what_its_record_removed
from podoverlay.engine.original.built_in_admission import AdmittedPod, is_from_a_cluster
from podoverlay.engine.original.renames import with_roles_taken_out, with_todays_keys
from podoverlay.engine.original.undo import undo_own_record
from podoverlay.engine.record.codec import UnreadableRecord, annotated, annotations_for
from podoverlay.engine.record.model import Record
from podoverlay.engine.record.read import or_the_handed_down_record, read_record
from podoverlay.engine.report import report
from podoverlay.engine.required import refusals
from podoverlay.engine.result import Result
from podoverlay.engine.rollout.changed_at import with_changed_text
from podoverlay.engine.task_patches import refusals_for_tasks
from podoverlay.kinds.workload import Workload
from podoverlay.names import INLINE, RECORD, REFRESH
from podoverlay.tree import with_annotation


def admit_create(workload: Workload, context: Context) -> Result:
    """Returns the workload with every overlay that selects it and breaks none of its pods, and with
    the record of that. A record that it arrives with is undone first, and never kept. It is to be
    refused if a required overlay or its own patch is left out."""
    is_a_manifest = context.requester is A_FILE and not is_from_a_cluster(workload.obj)
    if is_a_manifest or not workload.kind.is_pod:
        return _admit_as_written(workload, context)
    pod = AdmittedPod(workload.obj, context.surroundings, context.namespace)
    result = _admit_as_written(workload.with_obj(pod.as_written), context)
    return replace(result, obj=pod.filled_in(result.obj))


def _admit_as_written(workload: Workload, context: Context) -> Result:
    workload = with_claims_judged(workload, None, context)
    if not workload.parent:
        # A new workload has no pod that could be behind, and nothing that is held.
        obj = with_annotation(with_changed_text(workload.obj, None), REFRESH, None)
        workload = workload.with_obj(obj)
    if result := passed_over(workload, context, may_be_refused=True):
        return result
    workload, warnings = with_field_targets(workload, context), list[str]()
    workload = owning_what_its_record_removed(workload, {}, context)
    earlier, undone = _without_earlier_overlays(workload, context, warnings)
    merger = WorkloadMerger(undone, context)
    desired = find_desired(merger, exported=earlier.versions)
    merged, desired = merge_desired(merger, desired)
    if undone is not workload and (
        kept := _keeping_what_it_needs(workload, merged, merger, warnings)
    ):
        merger = WorkloadMerger(kept, context)
        merged, desired = merge_desired(merger, desired)
    record = merged.record()
    if earlier.locations:
        earlier = with_todays_keys(earlier, workload, context, is_an_export=True)
        record = with_roles_taken_out(record, earlier, workload)
    obj = merger.original.with_targets(merged.values()).obj
    if undone.scope:
        if queue_of(undone.with_obj(obj)) != queue_of(undone):
            record = replace(record, queued_in=context.namespace)
        obj, about_the_queue = with_the_queue_of_its_source(obj, workload, undone, earlier, context)
        warnings += about_the_queue
    obj = annotated(obj, or_the_handed_down_record(annotations_for(record), workload, context))
    warnings += annotation_warnings(workload, context)
    warnings += map(str, obstacles_brought(merged, merged.targets, context))
    outcomes, said = report(merged, record, desired, merger, {}, warnings)
    left_out = {**desired.left_out, **merged.left_out}
    refused = refusals(workload, left_out, merged.versions, context)
    refused += inline_refusals(workload, left_out) or refusals_for_tasks(
        workload, None, obj, desired.inline, context
    )
    return Result(obj, outcomes, said, list(merged.versions), merged, refusals=refused)


def _without_earlier_overlays(
    workload: Workload, context: Context, warnings: list[str]
) -> tuple[Record, Workload]:
    if RECORD not in workload.annotations:
        return Record(), workload
    try:
        record = read_record(workload, context)
    except UnreadableRecord as error:
        warnings.append(str(error))
        return Record(), workload
    warnings += (
        f"this manifest was patched by overlay {it.id}, which is not known here, so that overlay's "
        "changes are undone; to keep them, render the manifest with --no-record"
        for it in record.versions
        if it.id != INLINE and not context.live(it.id)
    )
    return record, undo_own_record(workload, record, context, warnings)


def _keeping_what_it_needs(
    export: Workload, merged: MergedWorkload, merger: WorkloadMerger, warnings: list[str]
) -> Workload | None:
    """Returns the original with those old values that its pods would break without, or None if
    there are none. The author of an export may have come to rely on what an overlay added to
    the workload that it came from."""
    original, sent = merged.original, {key: target.value for key, target in export.targets.items()}
    undone = {
        k: merged.value(k) for k, target in original.targets.items() if target.value != sent[k]
    }
    if not (broken := dict(merger.faults_of_change(sent, undone))):
        return None
    warnings += (
        f"{key} keeps what earlier overlays added, as removing that would break it: {fault}"
        for key, fault in broken.items()
    )
    kept = {*broken, *(original.targets[key].rules.joins for key in broken)}
    return original.with_targets({key: sent[key] for key in undone if key in kept})
