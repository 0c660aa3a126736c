"""Whom one overlay reaches, and which of its parts match none of a command's workloads."""

from collections.abc import Sequence

from podoverlay.engine import (
    Assessment,
    Context,
    WorkloadMerger,
    selector_input_of,
    selector_miss,
    with_todays_inputs,
)
from podoverlay.errors import UserError
from podoverlay.kinds.workload import Workload
from podoverlay.lint.idle_parts import IdleParts
from podoverlay.merge.target import ROLE_SPEC_SUFFIX
from podoverlay.names import CLUSTER_KIND, NAMESPACED_KIND
from podoverlay.plan.explanation import assessed, why_not
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.prediction import predict_tasks
from podoverlay.spec.overlay import Overlay, OverlayKey
from podoverlay.status.workload import Entry
from podoverlay.tree import Json


def reach_of(key: OverlayKey, inputs: Inputs) -> Json:
    overlay = _find(key, inputs)
    workloads = [it for it in inputs.all_workloads() if key[0] in ("", inputs.namespace_of(it))]
    reached = [entry for it in workloads if (entry := _entry(overlay, it, inputs))]
    return {
        "kind": NAMESPACED_KIND if key[0] else CLUSTER_KIND,
        "namespace": key[0],
        "name": overlay.version.name,
        "workloads": reached,
        "warnings": idle_warnings(overlay, workloads, inputs, bool(reached)),
    }


def _find(key: OverlayKey, inputs: Inputs) -> Overlay:
    if overlay := inputs.index.get(key):
        return overlay
    if key in inputs.cluster_overlays:
        raise UserError(f"overlay {key[1]} is invalid; run `podoverlay validate` to see why")
    raise inputs.no_such_overlay(key)


def _entry(overlay: Overlay, workload: Workload, inputs: Inputs) -> Json | None:
    current, found = assessed(workload, inputs)
    tasks = {} if workload.parent else predict_tasks(current, inputs, inputs.index)
    reached = [task for task, (_, result) in tasks.items() if overlay.id in result.outcomes]
    entry = inputs.entries(current, found).get(overlay.id)
    if not entry and not reached:
        return None
    # An auxiliary task gets its overlays only when its Job is made.
    _, state, reason, message = entry or Entry(overlay.id, "", "", "")
    return {
        "kind": workload.kind.name,
        "namespace": inputs.namespace_of(workload),
        "name": workload.name,
        "state": state,
        "reason": reason,
        "message": message,
        "roles": _roles(overlay, found, inputs.context(current)) if entry else [],
        "tasks": reached,
    }


def _roles(overlay: Overlay, found: Assessment, context: Context) -> list[str]:
    if not (merged := found.result.merged):
        return []
    version = with_todays_inputs(
        overlay.version, selector_input_of(merged.original, context), context
    )
    keys = [
        key
        for key, it in merged.targets.items()
        if any(m.version.id == overlay.id for m in it.matches)
    ]
    if not keys or merged.versions[overlay.id].digest != version.digest:
        keys = list(WorkloadMerger(merged.original, context).reach(version))
    return list(dict.fromkeys(key.removesuffix(ROLE_SPEC_SUFFIX) for key in keys))


def idle_warnings(
    overlay: Overlay, workloads: Sequence[Workload], inputs: Inputs, reaches_one: bool
) -> list[str]:
    parts = IdleParts(overlay)
    ordinary = [it for it in workloads if not it.parent and inputs.is_watched(it)]
    for workload in ordinary:
        if parts.settled:
            break
        context = inputs.context(workload)
        selected = selector_input_of(workload, context)
        if parts.selects(selected, context.namespace, context.namespace_labels):
            parts.look_at(workload, context)
    namespaces = {*inputs.namespaces, *map(inputs.namespace_of, ordinary)}
    idle = [str(problem) for problem in parts.warnings(map(inputs.labels_of, sorted(namespaces)))]
    if reaches_one:
        return [f"overlay {overlay.id}: {text}" for text in idle]
    # In files, a workload elsewhere is most likely the one that was meant.
    near = [
        it
        for it in workloads
        if not inputs.live_of(it) or overlay.namespace in ("", inputs.namespace_of(it))
    ]
    if near and not (idle and parts.saw_a_workload):
        meant = next((it for it in near if _selects(overlay, it, inputs)), near[0])
        idle = [f"on {inputs.title(meant)}, {why_not(overlay, meant, inputs)}"]
    return [f"overlay {overlay.id} reaches no workload; {text}" for text in idle]


def _selects(overlay: Overlay, workload: Workload, inputs: Inputs) -> bool:
    context = inputs.context(workload)
    selected = selector_input_of(workload, context)
    return not selector_miss(overlay, selected, context.namespace, context.namespace_labels)
