"""A new workload: undo any record that came along, then apply today's overlays."""

from podoverlay.engine.context import Context
from podoverlay.engine.merging import MergedWorkload, compose, new_flaws
from podoverlay.engine.outcomes import report
from podoverlay.engine.record import UnreadableRecord, annotated, read_record
from podoverlay.engine.resolving import ResolvedOverlays, resolve_overlays
from podoverlay.engine.result import Result
from podoverlay.engine.undoing import undo
from podoverlay.kinds.workload import Workload
from podoverlay.names import APPLIED, RECORD


def admit_create(workload: Workload, context: Context) -> Result:
    result = Result(workload.obj)
    if workload.left_alone:
        return result
    base, newer = workload, False
    if RECORD in workload.annotations:
        try:
            edits = read_record(workload.annotations).edits
            base = undo(workload, edits, context.schema, lenient=True).base
        except UnreadableRecord as error:
            result.warnings.append(str(error))
            newer = error.newer
    wanted, merged_workload = resolve_overlays(base, context), None
    if base is not workload:
        merged_workload = _compose_copy(base, workload, wanted, context, result.warnings)
        base = merged_workload.base
    if not wanted.versions and not wanted.dry_runs and not wanted.skipped:
        result.warnings += wanted.warnings
        if not newer and (RECORD in base.annotations or APPLIED in base.annotations):
            result.obj = annotated(base.obj, {})
        return result
    merged_workload = merged_workload or compose(base, wanted.versions.values(), context.schema)
    result.obj = merged_workload.merged
    result.moved = [version.id for version in merged_workload.record.versions]
    report(result, merged_workload, wanted, context.schema)
    return result


def _compose_copy(
    base: Workload, copy: Workload, wanted: ResolvedOverlays, context: Context, warnings: list[str]
) -> MergedWorkload:
    """The author of a copy may have come to rely on what an overlay added to the original."""
    schema = context.schema
    undone = [
        key for key, target in base.targets.items() if target.value != copy.targets[key].value
    ]
    today = compose(base, wanted.versions.values(), schema)
    broken = dict(new_flaws(compose(copy, (), schema), today, undone, schema))
    if not broken:
        return today
    warnings += (
        f"{key} keeps what earlier overlays added, or it would break: {flaw}"
        for key, flaw in broken.items()
    )
    kept = {*broken, *(base.targets[key].rules.joins for key in broken)}
    base = base.with_targets({key: copy.targets[key].value for key in undone if key in kept})
    return compose(base, wanted.versions.values(), schema)
