"""`validate`: every problem at once."""

from podoverlay.cli.loading import load
from podoverlay.cli.output import show, warn
from podoverlay.errors import counted
from podoverlay.lint.shadowing import shadowed_fields
from podoverlay.plan.inputs import patch_warnings
from podoverlay.plan.intake import check_stored_overlay
from podoverlay.plan.sources import Sources
from podoverlay.spec.overlay import STILL_IN_FORCE


def validate(sources: Sources) -> None:
    inputs = load(sources)
    for key in inputs.cluster_overlays:
        check_stored_overlay(inputs, inputs.manifest_of(key))
    for stored in inputs.index:
        is_forbidden = stored.forbidden(inputs.labels_of(stored.namespace))
        is_stored = stored.key not in inputs.proposed
        if stored.faults or (is_stored and is_forbidden and not stored.host_grants):
            inputs.errors.append(f"overlay {stored.id} {STILL_IN_FORCE}")
    for weak, problem in shadowed_fields(inputs.index, inputs.schema, inputs.namespaces):
        inputs.warnings.append(inputs.manifest_of(weak.key).describe(problem))
    is_any_required = any(overlay.required for overlay in inputs.index)
    for workload in () if inputs.errors else inputs.workloads():
        if is_any_required or workload.has_a_patch:
            result, title = inputs.create(workload), inputs.title(workload)
            inputs.errors += (f"{title}: {it}" for it in result.refusals)
            inputs.warnings += (f"{title}: {it}" for it in patch_warnings(result))
    warn(inputs.take_warnings())
    inputs.raise_errors()
    warn(inputs.no_overlay_warning())
    overlays = counted(len(inputs.proposed) + len(inputs.cluster_overlays), "overlay")
    workloads = len(list(inputs.workloads()))
    checked = f"{overlays} and {counted(workloads, 'workload')}" if workloads else overlays
    show(f"{checked} checked: no problems")
