"""`import`: prints overlays that do what the PodDefaults in the input do."""

from podoverlay.cli.output import warn, write
from podoverlay.files.manifests import BadInput, read_manifests
from podoverlay.files.writer import as_list, to_json, to_yaml
from podoverlay.plan.pod_defaults import import_pod_defaults
from podoverlay.plan.sources import Sources


def import_overlays(sources: Sources, form: str) -> None:
    manifests, errors = read_manifests(sources.files, sources.recursive)
    if errors:
        raise BadInput(errors)
    imported = import_pod_defaults(manifests, sources.namespace)
    if imported.errors:
        raise BadInput(imported.errors)
    warn(imported.warnings)
    write(to_json(as_list(imported.overlays)) if form == "json" else to_yaml(imported.overlays))
