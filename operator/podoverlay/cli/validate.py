"""`validate`: every problem at once."""

from podoverlay.cli.output import counted, show
from podoverlay.cli.sources import Sources, load
from podoverlay.offline.files.manifests import Manifest
from podoverlay.spec.overlay import STILL_IN_FORCE


def validate(sources: Sources) -> None:
    inputs = load(sources)
    for (namespace, _), overlay in inputs.cluster_overlays.items():
        inputs.checked(Manifest(overlay, source=namespace and f"namespace {namespace}"))
    for stored in inputs.index:
        if stored.faults:
            inputs.errors.append(f"overlay {stored.id} {STILL_IN_FORCE}")
    inputs.raise_errors()
    inputs.warn_if_no_overlay()
    overlays = counted(len(inputs.proposed) + len(inputs.cluster_overlays), "overlay")
    workloads = len(list(inputs.workloads()))
    checked = f"{overlays} and {counted(workloads, 'workload')}" if workloads else overlays
    show(f"{checked} checked: no problems")
