"""The overlays, and the parts of them, that match none of a command's workloads."""

from collections.abc import Sequence

from podoverlay.engine import selector_input_of, selector_miss
from podoverlay.kinds.workload import Workload
from podoverlay.lint.idle_parts import IdleParts
from podoverlay.plan.explanation import why_not
from podoverlay.plan.inputs import Inputs
from podoverlay.spec.overlay import Overlay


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
