"""The inputs as the webhook would admit them."""

from podoverlay.engine import annotated
from podoverlay.errors import UserError
from podoverlay.files.manifests import Manifest
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.unknown_namespaces import undecided_rules
from podoverlay.spec.reading import is_overlay
from podoverlay.tree import Json, dig


def rendered(inputs: Inputs, keep_record: bool) -> list[Json]:
    """Returns every object but the overlays, in order. Warnings and refusals go to `inputs`."""
    if not inputs.objects:
        inputs.warnings.append("the input holds no workload, so there is nothing to print")
    inputs.errors += undecided_rules(inputs)
    objects = []
    for manifest in inputs.objects:
        obj = manifest.obj
        if workload := inputs.workload_in(manifest):
            result = inputs.create(workload)
            inputs.errors += (f"{inputs.title(workload)}: {it}" for it in result.refusals)
            warnings = () if result.refusals else result.warnings
            inputs.warnings += (f"{inputs.title(workload)}: {it}" for it in warnings)
            obj = result.obj if keep_record else annotated(result.obj, {})
        objects.append(obj)
    return objects


def unwrap_resource_list(request: Manifest) -> list[Manifest]:
    """Returns the manifests in it. A KRM function gets its objects, and maybe an overlay as its
    configuration, in one list."""
    items, config = request.obj.get("items") or [], request.obj.get("functionConfig")
    if not isinstance(items, list) or not all(
        dig(i, "kind") and dig(i, "apiVersion") for i in items
    ):
        raise UserError(
            f"{request.source}: each of a ResourceList's items needs apiVersion and kind"
        )
    manifests = [
        Manifest(obj, request.source, request.lines, ("items", at)) for at, obj in enumerate(items)
    ]
    if isinstance(config, dict) and is_overlay(config):
        manifests.append(Manifest(config, request.source, request.lines, ("functionConfig",)))
    return manifests


def asks_for_no_record(request: Manifest) -> bool:
    place = ("functionConfig", "metadata", "annotations", "podoverlay.dev/no-record")
    return dig(request.obj, *place) == "true"
