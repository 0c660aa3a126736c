"""`render`: prints the inputs as the webhook would admit them."""

from podoverlay.cli.inputs import Inputs
from podoverlay.cli.output import warn, write
from podoverlay.cli.sources import Sources, offline
from podoverlay.engine.record import annotated
from podoverlay.errors import UserError
from podoverlay.kinds.registry import as_workload
from podoverlay.offline.files.manifests import Manifest, read_manifests
from podoverlay.offline.files.writer import as_list, to_json, to_yaml
from podoverlay.spec.reading import is_overlay
from podoverlay.tree import Json, dig


def render(sources: Sources, form: str, keep_record: bool) -> None:
    manifests, errors = read_manifests(sources.files, sources.recursive)
    request = next((m for m in manifests if m.obj["kind"] == "ResourceList"), None)
    if request:
        manifests = [m for m in manifests if m is not request] + _unwrap(request)
        keep_record &= not _asks_for_no_record(request.obj.get("functionConfig"))
    inputs = offline(manifests, sources.namespace, errors)
    inputs.raise_errors()
    if not inputs.objects:
        warn(["the input holds no workload, so there is nothing to print"])
    objects = [_rendered(manifest.obj, inputs, keep_record) for manifest in inputs.objects]
    if request:
        answer = {"apiVersion": request.obj["apiVersion"], "kind": "ResourceList", "items": objects}
        write(to_json(answer) if form == "json" else to_yaml([answer]))
    else:
        write(to_json(as_list(objects)) if form == "json" else to_yaml(objects))


def _rendered(obj: Json, inputs: Inputs, keep_record: bool) -> Json:
    if (workload := as_workload(obj)) is None:
        return obj
    result = inputs.create(workload)
    warn(f"{inputs.title(workload)}: {warning}" for warning in result.warnings)
    return result.obj if keep_record else annotated(result.obj, {})


def _unwrap(request: Manifest) -> list[Manifest]:
    """A KRM function gets its objects, and maybe an overlay as its configuration, in one list."""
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


def _asks_for_no_record(config: object) -> bool:
    return dig(config, "metadata", "annotations", "podoverlay.dev/no-record") == "true"
