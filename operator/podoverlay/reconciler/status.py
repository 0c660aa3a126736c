"""An overlay's status and its warnings, worked out from the index of workloads."""

import contextlib
import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from podoverlay.cpu_sharing import CpuSharing, OutOfTime
from podoverlay.engine import LEFT_OUT_EARLIER, REPLACED, State
from podoverlay.errors import Problem, abridge
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.overlay_store import StoredOverlay
from podoverlay.limits import KIB
from podoverlay.lint.canaries import why_it_replaces_nothing
from podoverlay.lint.idle_parts import IdleParts
from podoverlay.lint.overlay import check_overlay
from podoverlay.names import WORKLOAD_KIND
from podoverlay.reconciler.pods.failure_index import Failure
from podoverlay.reconciler.pods.stuck_index import StuckIndex
from podoverlay.reconciler.snapshot import Snapshot, WorkloadKey
from podoverlay.reconciler.workload_index import WorkloadIndex
from podoverlay.spec.overlay import Overlay, OverlayKey
from podoverlay.spec.status import EARLIER_RULES, LISTED_WORKLOADS, TODAYS_RULES
from podoverlay.spec.version import alike_but_for_inputs
from podoverlay.status.failures import DEGRADED, FAILING_PODS
from podoverlay.status.pods import STUCK_PODS
from podoverlay.status.workload import Entry, entry_of, stuck_entry
from podoverlay.timestamps import timestamp
from podoverlay.tree import Json

_LONGEST_MESSAGE = 1000
# The order of the list: pods that need help come first, and what nobody can act on last.
_RANKS = {FAILING_PODS: -2, STUCK_PODS: -1, "Finished": 1, "OptedOut": 1}


def stall(key: OverlayKey, view: ClusterView) -> tuple[str, Sequence[Problem]] | None:
    """Returns why an overlay is not in force."""
    if (overlay := view.overlays.index.get(key)) is None:
        return "Invalid", view.overlays.stored[key].problems
    return overlay.stall(view.namespaces.labels.get(key[0], {}))


def status_of(
    key: OverlayKey,
    view: ClusterView,
    workloads: WorkloadIndex,
    stuck: StuckIndex,
    failures: Sequence[Failure],
    warnings: list[str],
) -> Json:
    stored, overlay_id = view.overlays.stored[key], key[1]
    is_older = key in view.overlays.index.left_out_earlier
    entries: dict[WorkloadKey, Entry] = {}
    conflicts = 0
    for workload in workloads.concerning(key):
        indexed = workloads.get(workload)
        assert indexed and indexed.summary
        children = workloads.children_of(indexed.snapshot) if indexed.snapshot.changed else ()
        entries[workload] = entry_of(
            overlay_id, indexed.summary, filter(None, (it.summary for it in children))
        )
        conflicts += overlay_id in indexed.summary.conflicts
    states, stuck_pods = Counter(it.state for it in entries.values()), list(stuck.of_overlay(key))
    listed = [(at, it) for at, it in entries.items() if it.reason not in ("", REPLACED)]
    listed += ((at, stuck_entry(overlay_id, entries.get(at), pods)) for at, pods in stuck_pods)
    listed += _failing_entries(failures, entries).items()
    is_left_out = any((it.reason, it.message) == LEFT_OUT_EARLIER for _, it in listed)
    return {
        "observedGeneration": stored.generation,
        "conditions": _conditions(key, view) + _degraded(failures, stored),
        "matched": states.total(),
        **{state.value: states[state] for state in State},
        **_split(key, view, workloads),
        "conflicts": conflicts,
        "stuckPods": sum(pods.number for _, pods in stuck_pods),
        **_failing(failures, view.overlays.index.get(key)),
        **({"warnings": [text[:_LONGEST_MESSAGE] for text in warnings]} if warnings else {}),
        "rulesVersion": EARLIER_RULES if is_older and is_left_out else TODAYS_RULES,
        "workloads": [
            workload._asdict()
            | {"state": state, "reason": reason, "message": text[:_LONGEST_MESSAGE]}
            for workload, (_, state, reason, text) in heapq.nsmallest(
                LISTED_WORKLOADS, listed, _rank
            )
        ],
    }


def _failing_entries(
    failures: Iterable[Failure], entries: Mapping[WorkloadKey, Entry]
) -> dict[WorkloadKey, Entry]:
    found: dict[WorkloadKey, Entry] = {}
    for it in failures:
        state = entries[it.workload].state if it.workload in entries else State.APPLIED.value
        found.setdefault(it.workload, Entry(it.overlay, state, FAILING_PODS, it.message))
    return found


def _failing(failures: Sequence[Failure], overlay: Overlay | None) -> Json:
    digest = overlay.version.digest if overlay else ""
    present = {it.workload.namespace for it in failures if alike_but_for_inputs(it.digest, digest)}
    fields: Json = {"failingPods": sum(it.pods for it in failures)}
    return fields | ({"failingNamespaces": sorted(present)} if present else {})


def _degraded(failures: Sequence[Failure], stored: StoredOverlay) -> list[Json]:
    if not (first := next((it for it in failures if it.is_lasting), None)):
        return []
    kind, namespace, name = first.workload
    message = f"pods of {kind} {namespace}/{name} can't start: {first.message}"
    return conditions({DEGRADED: True}, FAILING_PODS, message, stored.generation, stored.status)


def _rank(listed: tuple[WorkloadKey, Entry]) -> tuple[object, ...]:
    return _RANKS.get(listed[1].reason, 0), *listed


def _split(key: OverlayKey, view: ClusterView, workloads: WorkloadIndex) -> Json:
    def carriers(overlay: OverlayKey) -> int:
        entries = map(workloads.get, workloads.concerning(overlay))
        return sum(overlay[1] in it.summary.recorded for it in entries if it and it.summary)

    family = view.overlays.index.family(key)
    return {"split": {it[1]: carriers(it) for it in family}} if len(family) > 1 else {}


def _conditions(key: OverlayKey, view: ClusterView) -> list[Json]:
    stored, overlay = view.overlays.stored[key], view.overlays.index.get(key)
    labels = view.namespaces.labels.get(key[0], {})
    if stalled := stall(key, view):
        reason, message = stalled[0], abridge(map(str, stalled[1]))
    elif overlay and (nothing := why_it_replaces_nothing(overlay, view.overlays.index, labels)):
        reason, message = "NothingToReplace", str(nothing)
    elif overlay and overlay.dry_run:
        reason, message = "DryRun", "reports what it would change, and changes nothing"
    else:
        reason, message = "InForce", "in force for new workloads"
    holds = {"Ready": not stalled, "Stalled": bool(stalled)}
    return conditions(holds, reason, message, stored.generation, stored.status)


def conditions(
    holds: dict[str, bool], reason: str, message: str, generation: int, earlier: Json
) -> list[Json]:
    """Returns conditions as kstatus reads them. `earlier` is the stored status."""
    since = {
        (old.get("type"), old.get("status")): old.get("lastTransitionTime")
        for old in earlier.get("conditions") or ()
    }
    return [
        {
            "type": kind,
            "status": str(value),
            "reason": reason,
            "message": message[:_LONGEST_MESSAGE],
            "observedGeneration": generation,
            "lastTransitionTime": since.get((kind, str(value))) or timestamp(),
        }
        for kind, value in holds.items()
    ]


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
        cause = f"the operator updates no existing {abridge(unseen)}; its {WORKLOAD_KIND} says why"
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
