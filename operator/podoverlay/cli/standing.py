"""What the reconciler would do with a workload that exists."""

from podoverlay.cli.inputs import Inputs
from podoverlay.engine.result import Result
from podoverlay.engine.update import IMMUTABLE, Intent, admit_update
from podoverlay.kinds.workload import Workload
from podoverlay.tree import dig


def predict(workload: Workload, inputs: Inputs) -> Result:
    if not inputs.is_watched(workload):
        return Result(workload.obj)
    intent = Intent.RECORD_ONLY if _known_immutable(workload, inputs) else Intent.RECONCILE
    return admit_update(workload, workload, inputs.context(workload), intent)


def _known_immutable(workload: Workload, inputs: Inputs) -> bool:
    """Whether the operator has found that this cluster refuses template changes to the kind."""
    return not workload.moves_with_author and any(
        (listed.get("kind"), listed.get("reason")) == (workload.kind, IMMUTABLE.name)
        for overlay in inputs.cluster_overlays.values()
        for listed in dig(overlay, "status", "workloads") or ()
    )
