"""Adds the objects of a command's files to its inputs, with their errors and warnings."""

from dataclasses import replace

from podoverlay.errors import InvalidObject, Problem
from podoverlay.files.manifests import Manifest
from podoverlay.kinds.kind import misshapen
from podoverlay.kinds.workload import METADATA_SHAPE
from podoverlay.lint.canaries import replacing_warnings
from podoverlay.lint.obstacles import written_obstacles
from podoverlay.lint.overlay import check_overlay, merges_as_stored
from podoverlay.names import LAST_APPLIED
from podoverlay.plan.applying import applied_over
from podoverlay.plan.inputs import OFFLINE_HINT, Inputs
from podoverlay.plan.kinds import kinds_named_by, why_it_is_no_workload
from podoverlay.plan.scopes import is_a_namespace
from podoverlay.plan.unknown_namespaces import unmet_needs
from podoverlay.spec.overlay import Overlay, overlay_key
from podoverlay.spec.reading import is_overlay, is_same_spec, read_overlay
from podoverlay.tree import annotations_of


def add_files(inputs: Inputs, manifests: list[Manifest]) -> None:
    inputs.live_index = inputs.index.copy()
    inputs.live_namespaces = dict(inputs.namespaces), dict(inputs.namespace_annotations)
    overlays = [it for it in manifests if is_overlay(it.obj)]
    named = {name for it in overlays for name in kinds_named_by(it.obj)}
    named.update(*(overlay.kinds or () for overlay in inputs.index))
    inputs.named_kinds = set(inputs.kinds.spelt_out(named))
    for manifest in (it for it in manifests if not is_overlay(it.obj)):
        _add_object(inputs, manifest)
    applied = [_as_applied(inputs, it) for it in overlays]
    proposed = [(it, overlay) for it in applied if (overlay := _propose(inputs, it))]
    for manifest, overlay in proposed:
        _check(inputs, manifest, overlay)
    if not inputs.errors:
        inputs.warnings += (it.warning(inputs) for it in unmet_needs(inputs))
        _warn_of_stored_canaries(inputs)


def check_stored_overlay(inputs: Inputs, manifest: Manifest) -> None:
    """Notes why it would be refused if it were written today."""
    if overlay := _read(inputs, manifest):
        _check(inputs, manifest, overlay)


def _add_object(inputs: Inputs, manifest: Manifest) -> None:
    inputs.objects.append(manifest)
    if workload := inputs.kinds.workload(manifest.obj):
        if not (problems := workload.shape_problems(inputs.schema)):
            inputs.add_owner(workload)
            inputs.add_above_pods(manifest.obj)
        elif inputs.is_a_bystander(workload):
            inputs.unread.add(id(manifest.obj))
        else:
            inputs.errors += map(manifest.describe, problems)
        return
    if not misshapen(manifest.obj, METADATA_SHAPE.items()):
        inputs.add_above_pods(manifest.obj)
    if problem := why_it_is_no_workload(manifest.obj, inputs.kinds):
        inputs.warnings.append(manifest.describe(problem))
    elif is_a_namespace(manifest.obj):
        inputs.add_namespace(manifest.obj)


def _as_applied(inputs: Inputs, manifest: Manifest) -> Manifest:
    """Returns an overlay's manifest as it would be stored. Where `kubectl apply` manages an
    overlay, it keeps fields that were patched in."""
    live = inputs.cluster_overlays.get(overlay_key(manifest.obj, inputs.default_namespace))
    if not live or LAST_APPLIED not in annotations_of(live):
        return manifest
    return replace(
        manifest, obj=manifest.obj | {"spec": applied_over(live, manifest.obj).get("spec")}
    )


def _read(inputs: Inputs, manifest: Manifest) -> Overlay | None:
    try:
        return read_overlay(manifest.obj, inputs.schema, inputs.default_namespace)
    except InvalidObject as error:
        inputs.errors += map(manifest.describe, error.problems)
        return None


def _propose(inputs: Inputs, manifest: Manifest) -> Overlay | None:
    if not (overlay := _read(inputs, manifest)):
        return None
    twin = inputs.proposed.setdefault(overlay.key, manifest)
    if twin.obj["spec"] != manifest.obj["spec"]:
        message = f"{twin.source} has another overlay with this name"
        inputs.errors.append(manifest.describe(Problem(("metadata", "name"), message)))
    if not merges_as_stored(overlay, inputs.index.get(overlay.key)):
        inputs.index.left_out_earlier.discard(overlay.key)
    live = inputs.cluster_overlays.get(overlay.key)
    if not live or not is_same_spec(live.get("spec"), manifest.obj["spec"]):
        inputs.edited.add(overlay.key)
    inputs.index.put(overlay)
    return overlay


def _check(inputs: Inputs, manifest: Manifest, overlay: Overlay) -> None:
    context, stored = (
        inputs.namespace_context(overlay.namespace),
        inputs.live_index.get(overlay.key),
    )
    hint = "; if it exists, add it to the input files" if inputs.is_offline else ""
    found = check_overlay(overlay, stored, inputs.kinds, context, hint=hint, is_strict=True)
    unlabelled = () if overlay.namespace in inputs.namespaces else overlay.forbidden({})
    inputs.errors += (
        manifest.describe(it) + OFFLINE_HINT * (it in unlabelled) for it in found.problems
    )
    obstacles = written_obstacles(overlay, context, inputs.watched_namespaces())
    inputs.warnings += map(manifest.describe, (*found.on_writing, *found.lasting, *obstacles))


def _warn_of_stored_canaries(inputs: Inputs) -> None:
    """For those that replace an overlay from the files."""
    for canary in inputs.index:
        if canary.key not in inputs.proposed and canary.slot_key in inputs.proposed:
            warnings = replacing_warnings(canary, inputs.index, inputs.labels_of(canary.namespace))
            inputs.warnings += map(Manifest(inputs.cluster_overlays[canary.key]).describe, warnings)
