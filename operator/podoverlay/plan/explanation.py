"""Why a workload looks as it does, as data. `explain -o json` prints this."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from podoverlay.engine import (
    Assessment,
    Context,
    MergedWorkload,
    State,
    WorkloadMerger,
    annotation_warnings,
    as_written,
    is_opted_out,
    overlay_miss,
    provenance_of,
    quota_warnings,
    reach_miss,
    selector_input_of,
    unlike_targets,
    with_field_targets,
    with_todays_inputs,
)
from podoverlay.errors import abridge
from podoverlay.kinds.workload import Workload
from podoverlay.merge.provenance import FieldChange
from podoverlay.names import SKIP
from podoverlay.plan.evaluations import changed_inputs, evaluations_by_role, false_conditions
from podoverlay.plan.folding import fold
from podoverlay.plan.inputs import Inputs, patch_warnings
from podoverlay.plan.prediction import predict, predict_tasks, task_warnings
from podoverlay.spec.overlay import Overlay
from podoverlay.spec.paths import format_path
from podoverlay.status.workload import Entry
from podoverlay.tree import ABSENT, Json

NOT_MATCHED = "unmatched"


def explanation(workload: Workload, inputs: Inputs) -> Json:
    """Returns what `explain` shows of a workload. The fields are those of the overlays that it has
    now, or would get from the files."""
    (current, found), context = assessed(workload, inputs), inputs.context(workload)
    result = found.result
    merged = result.replayed or result.merged or MergedWorkload(workload)
    tasks = {} if workload.parent else predict_tasks(current, inputs, inputs.index)
    of_tasks = {overlay: task for task, (_, it) in tasks.items() for overlay in it.outcomes}
    left_out = [f"overlay {it} is left out: {why.message}" for it, why in merged.left_out.items()]
    cautions = [*left_out, *merged.warnings(context), *quota_warnings(merged, context)]
    warnings = [result.unreadable] if result.unreadable else cautions
    evaluations = evaluations_by_role(merged, found.outcomes, context) + [
        group
        for _, it in tasks.values()
        if it.merged
        for group in evaluations_by_role(it.merged, it.outcomes, replace(context, owner=current))
    ]
    return {
        "kind": workload.kind.name,
        "namespace": inputs.namespace_of(workload),
        "name": workload.name,
        "overlays": sorted(
            _overlays(inputs.entries(current, found), merged, of_tasks, inputs), key=_overlay_order
        ),
        "roles": _fields_by_role(merged, context),
        "tasks": [
            {"task": task, "fields": group["fields"]}
            for task, (_, it) in tasks.items()
            for group in (_fields_by_role(it.merged, context) if it.merged else ())
        ],
        "expressions": evaluations,
        "warnings": [
            *(f"it would be refused, as {why}" for why in result.refusals),
            *warnings,
            *patch_warnings(result),
            *annotation_warnings(current, context),
            *(text for task, (_, it) in tasks.items() for text in task_warnings(task, it)),
        ],
    }


def assessed(workload: Workload, inputs: Inputs) -> tuple[Workload, Assessment]:
    """Returns a workload and its assessment: as it is now, or once the files are applied."""
    if (live := inputs.live_of(workload)) is None:
        found = inputs.assess(workload, exists=False)
        return workload.with_obj(found.result.obj), found
    is_as_stored = workload is live and not inputs.proposed
    after = live if is_as_stored else predict(workload, inputs).after
    after = as_written(after, inputs.context(after))
    return after, inputs.assess(after, exists=True)


def _fields_by_role(merged: MergedWorkload, context: Context) -> list[Json]:
    roles = fold(
        (key, list(map(_field, provenance_of(merged, key, context).changes())))
        for key in merged.targets
    )
    return [{"roles": keys, "fields": fields} for keys, fields in roles if fields]


def _yielded_fields(merged: MergedWorkload, context: Context) -> dict[str, str]:
    """Returns what each Default leaves alone, because the workload has set it."""
    yielded: dict[str, dict[str, None]] = {}
    for key, provenance in unlike_targets(merged, context):
        for overlay, path in provenance.yielded():
            yielded.setdefault(overlay, {})[format_path(path)] = None
        for overlay, path, cause in merged.targets[key].notes.implied:
            yielded.setdefault(overlay, {})[f"{format_path(path)} (set through {cause})"] = None
    return {
        overlay: f"keeps the workload's own {abridge(paths)}" for overlay, paths in yielded.items()
    }


def _field(change: FieldChange) -> Json:
    bases = [{"overlay": overlay, "value": value} for overlay, value in change.built_on]
    values = {
        key: value
        for key, value in (("value", change.new), ("replaced", change.old))
        if value is not ABSENT
    }
    return {
        "path": format_path(change.path),
        **values,
        "overlay": change.overlay,
        "losers": list(change.losers),
    } | ({"builtOn": bases} if bases else {})


def _overlays(
    entries: Mapping[str, Entry], merged: MergedWorkload, of_tasks: dict[str, str], inputs: Inputs
) -> Iterator[Json]:
    original = merged.original
    namespace, context = inputs.namespace_of(original), inputs.context(original)
    yielded, changed = _yielded_fields(merged, context), changed_inputs(merged, context)
    for entry in entries.values():
        more = (yielded if entry.state == State.APPLIED else changed).get(entry.overlay)
        yield entry._asdict() | {"message": "; ".join(filter(None, (entry.message, more)))}
    for overlay in inputs.index:
        nearby = overlay.namespace in ("", namespace)
        if (nearby and overlay.id not in entries) or (
            not nearby and overlay.key in inputs.proposed
        ):
            task = nearby and of_tasks.get(overlay.id)
            why = (
                f"it patches only the workload's {task} task"
                if task
                else why_not(overlay, original, inputs, merged)
            )
            yield {"overlay": overlay.id, "state": NOT_MATCHED, "reason": "", "message": why}
    for key in inputs.cluster_overlays:
        if inputs.index.is_invalid(key) and key[0] in ("", namespace) and key[1] not in entries:
            why = "it is invalid; run `podoverlay validate` to see why"
            yield {"overlay": key[1], "state": NOT_MATCHED, "reason": "Invalid", "message": why}


def why_not(
    overlay: Overlay, original: Workload, inputs: Inputs, merged: MergedWorkload | None = None
) -> str:
    context = inputs.context(original)
    if not inputs.is_watched(original):
        return f"namespace {context.namespace} is excluded from all overlays"
    if parent := original.parent:
        return f"overlays reach this workload through {parent['kind']}/{parent.get('name')}"
    if above := context.above.through.get(overlay.version.slot):
        return f"it reaches this pod through {above}"
    original = with_field_targets(original, context)
    selected, labels = selector_input_of(original, context), context.namespace_labels
    if miss := overlay_miss(overlay, selected, context.namespace, labels):
        return miss
    if original.metadata.get("deletionTimestamp"):
        return "the workload is being deleted"
    if (replaced := overlay.replaced) and (why := _why_it_has_no_place(replaced, original, inputs)):
        return f"it replaces {replaced.id}, which does not reach this workload: {why}"
    unmet = list(false_conditions(overlay, merged or MergedWorkload(original), context))
    for job in context.task_jobs(original):
        unmet += false_conditions(overlay, MergedWorkload(job), replace(context, owner=original))
    return "; ".join(unmet) or reach_miss(overlay.version, original.targets)


def _why_it_has_no_place(replaced: Overlay, original: Workload, inputs: Inputs) -> str:
    context = inputs.context(original)
    selected = selector_input_of(original, context)
    if is_opted_out(replaced.version, selected, replaced.required):
        return f"it is named in {SKIP}"
    version = with_todays_inputs(replaced.version, selected, context)
    return (
        ""
        if WorkloadMerger(original, context).reach(version)
        else why_not(replaced, original, inputs)
    )


def _overlay_order(entry: Json) -> tuple[bool, str]:
    return entry["state"] == NOT_MATCHED, entry["overlay"]
