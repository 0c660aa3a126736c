"""`render`: prints the inputs as the webhook would admit them."""

from podoverlay.cli.output import warn, write
from podoverlay.files.manifests import read_manifests
from podoverlay.files.writer import as_list, to_json, to_yaml
from podoverlay.plan.rendering import asks_for_no_record, rendered, unwrap_resource_list
from podoverlay.plan.sources import Sources, from_files


def render(sources: Sources, form: str, keep_record: bool) -> None:
    manifests, errors = read_manifests(sources.files, sources.recursive)
    request = next((m for m in manifests if m.obj["kind"] == "ResourceList"), None)
    if request:
        manifests = [m for m in manifests if m is not request] + unwrap_resource_list(request)
        keep_record &= not asks_for_no_record(request)
    inputs = from_files(manifests, sources.namespace, errors, sources.operator_namespace)
    warn(inputs.take_warnings())
    inputs.raise_errors()
    objects = rendered(inputs, keep_record)
    warn(inputs.take_warnings())
    inputs.raise_errors()
    if request:
        answer = {"apiVersion": request.obj["apiVersion"], "kind": "ResourceList", "items": objects}
        write(to_json(answer) if form == "json" else to_yaml([answer]))
    else:
        write(to_json(as_list(objects)) if form == "json" else to_yaml(objects))
