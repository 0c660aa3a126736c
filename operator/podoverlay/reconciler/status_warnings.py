"""The warnings in an overlay's status."""

import contextlib
from collections.abc import Callable

from podoverlay.cpu_sharing import CpuSharing, OutOfTime
from podoverlay.errors import Problem, abridge
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.limits import KIB
from podoverlay.lint.idle_parts import IdleParts
from podoverlay.lint.overlay import check_overlay
from podoverlay.names import WORKLOAD_KIND
from podoverlay.reconciler.snapshot import Snapshot
from podoverlay.reconciler.workload_index import WorkloadIndex
from podoverlay.spec.overlay import Overlay
from podoverlay.spec.status import LISTED_WORKLOADS

# The assessments say what is idle. Workloads are unpacked only to suggest names, and only so many.
_SAMPLE_BYTES = 64 * KIB


async def warnings_of(
    overlay: Overlay,
    view: ClusterView,
    workloads: WorkloadIndex,
    cpu: CpuSharing,
    unseen: list[str],
) -> list[str]:
    """Returns the warnings for an overlay's status. `unseen` are the kinds that it names, and whose
    workloads can't be listed."""
    parts = IdleParts(overlay)
    samples = _narrow_down(parts, overlay, view, workloads)

    def look_at_samples(checkpoint: Callable[[], None]) -> None:
        for snapshot in samples:
            context = view.context(snapshot.key.namespace, checkpoint=checkpoint)
            parts.look_at(snapshot.unpack(), context)

    idle = []
    with contextlib.suppress(OutOfTime):
        await cpu.run(overlay.namespace, sum(it.size for it in samples), look_at_samples)
        idle = parts.warnings(view.namespaces.labels.values())[:LISTED_WORKLOADS]
    if unseen:
        cause = f"no {abridge(unseen)} that exists is followed; its {WORKLOAD_KIND} says why"
        idle = [Problem(("spec", "selector", "kinds"), cause)]
    context, kinds = view.context(overlay.namespace), view.kind_store.kinds
    found = check_overlay(overlay, overlay, kinds, context, view.rules.allow_replacing_pods)
    if overlay.version.replaces and not overlay.replaced:
        idle = []
    return [str(problem) for problem in (*found.lasting, *idle)][:LISTED_WORKLOADS]


def _narrow_down(
    parts: IdleParts, overlay: Overlay, view: ClusterView, workloads: WorkloadIndex
) -> list[Snapshot]:
    """Tells `parts` what the assessments found. Returns the workloads that it should look at."""

    def selects(snapshot: Snapshot) -> bool:
        namespace = snapshot.key.namespace
        labels = view.namespaces.labels.get(namespace, {})
        return parts.selects(snapshot.selector_input, namespace, labels)

    for entry in map(workloads.get, workloads.concerning(overlay.key)):
        if parts.settled:
            break
        # A held workload may still carry an overlay that no longer selects it.
        if entry and entry.summary and selects(entry.snapshot):
            parts.note_reached(entry.summary.unmatched.get(overlay.id, ()))
    samples, room = [], _SAMPLE_BYTES
    for snapshot in (entry.snapshot for entry in workloads.entries(overlay.namespace)):
        if parts.settled or room <= 0:
            break
        if snapshot.packed and not snapshot.parent and selects(snapshot):
            samples.append(snapshot)
            room -= snapshot.size
    return samples
