"""A new workload: undo any record that came along, then apply today's overlays."""

from podoverlay.names import APPLIED, RECORD
from podoverlay.step.composition import Composition, compose, new_flaws
from podoverlay.step.context import Context
from podoverlay.step.outcomes import report
from podoverlay.step.record import UnreadableRecord, annotated, read_record
from podoverlay.step.result import Result
from podoverlay.step.undoing import undo
from podoverlay.step.wanted import Wanted, find_wanted
from podoverlay.workloads.workload import Workload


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
    wanted, composition = find_wanted(base, context), None
    if base is not workload:
        composition = _compose_copy(base, workload, wanted, context, result.warnings)
        base = composition.base
    if not wanted.layers and not wanted.dry_runs and not wanted.skipped:
        result.warnings += wanted.warnings
        if not newer and (RECORD in base.annotations or APPLIED in base.annotations):
            result.obj = annotated(base.obj, {})
        return result
    composition = composition or compose(base, wanted.layers.values(), context.schema)
    result.obj = composition.merged
    result.moved = [layer.id for layer in composition.record.layers]
    report(result, composition, wanted, context.schema)
    return result


def _compose_copy(
    base: Workload, copy: Workload, wanted: Wanted, context: Context, warnings: list[str]
) -> Composition:
    """The author of a copy may have come to rely on what an overlay added to the original."""
    schema = context.schema
    undone = [key for key, role in base.roles.items() if role.template != copy.roles[key].template]
    today = compose(base, wanted.layers.values(), schema)
    broken = dict(new_flaws(compose(copy, (), schema), today, undone, schema))
    if not broken:
        return today
    warnings += (
        f"{key} keeps what earlier overlays added, or it would break: {flaw}"
        for key, flaw in broken.items()
    )
    kept = {*broken, *(base.roles[key].habits.joins for key in broken)}
    base = base.with_templates({key: copy.roles[key].template for key in undone if key in kept})
    return compose(base, wanted.layers.values(), schema)
