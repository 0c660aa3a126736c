"""Each overlay reaches a pod once: through the workload above it, or else the pod itself."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from podoverlay.engine.compute.inputs import with_todays_inputs
from podoverlay.engine.context import Above, Context
from podoverlay.engine.desired import find_desired
from podoverlay.engine.field_targets import with_field_targets
from podoverlay.engine.merging.merger import WorkloadMerger
from podoverlay.engine.original.built_in_admission import AdmittedPod, is_from_a_cluster
from podoverlay.engine.original.undo import original_of
from podoverlay.engine.record.peek import selector_input_of
from podoverlay.engine.select.match import names_in, overlay_miss
from podoverlay.kinds.workload import Workload
from podoverlay.merge.target import containers_of
from podoverlay.names import APPLIED, BATCH_JOB, BATCH_JOBS_LABEL, INLINE, POD
from podoverlay.spec.version import OverlayVersion


def depends_on_its_owners(pod: Workload, context: Context) -> bool:
    """Returns whether any patch may reach both this pod and a workload."""
    return pod.has_a_patch or may_reach_pods_twice(context)


def may_reach_pods_twice(context: Context) -> bool:
    """Returns whether any overlay may reach both a pod and a workload in this namespace."""
    nearby = (it for it in context.index if it.namespace in ("", context.namespace))
    return any(it.names_kind(POD) and set(it.kinds or ()) - {POD} for it in nearby)


def as_written(workload: Workload, context: Context) -> Workload:
    """Returns a cluster's pod as overlays were merged into it, and any other workload as it is."""
    if not (workload.kind.is_pod and is_from_a_cluster(workload.obj)):
        return workload
    return workload.with_obj(
        AdmittedPod(workload.obj, context.surroundings, context.namespace).as_written
    )


def found_above(owners: Sequence[Workload], context: Context) -> Above:
    """Returns what overlays do to a pod's owners of served kinds, the nearest of which is first."""
    through, lines, containers = dict[str, str](), list[tuple[OverlayVersion, ...]](), set[str]()
    for stored, next_up in zip_longest(owners, owners[1:]):
        if not stored.has_a_template:
            continue
        own = replace(context, owner=next_up if stored.selected_through else None)
        overlays = _applied_to(stored, own)
        if not stored.parent:
            original = original_of(with_field_targets(stored, own), own)
            desired = find_desired(merger := WorkloadMerger(original, own))
            overlays += _with_a_share(merger)
            overlays += (*desired.lines, *desired.opted_out, *(it.id for it in desired.dry_runs))
            for target in stored.targets.values():
                containers.update(str(it.get("name")) for it in containers_of(target.value))
            for line in desired.lines.values():
                lines.append(tuple(it for it in line if _names(it.id, POD, context)))
        slots = (live.version.slot if (live := context.live(it)) else it for it in overlays)
        through |= dict.fromkeys(slots, f"{stored.kind.name}/{stored.name}")
    return Above(through, tuple(filter(None, lines)), frozenset(containers))


def _with_a_share(merger: WorkloadMerger) -> Iterator[str]:
    """Yields the overlays whose `percent` is judged on this workload, and not on its pods."""
    context = merger.context
    selected, labels = selector_input_of(merger.original, context), context.namespace_labels
    for it in context.index:
        if (
            it.percent is not None
            and not it.replaced
            and not overlay_miss(replace(it, percent=None), selected, context.namespace, labels)
            and merger.reach(with_todays_inputs(it.version, selected, context))
        ):
            yield it.id


def _applied_to(stored: Workload, context: Context) -> list[str]:
    """Returns what its templates hold, be it selected today or not. Only the webhook's word counts,
    and that does not see every Job."""
    if stored.kind.name == BATCH_JOB:
        is_seen = context.namespace_labels.get(BATCH_JOBS_LABEL) == "enabled"
        return [INLINE] * (stored.has_a_patch and (is_seen or bool(stored.hooks.task(stored))))
    kind = stored.parent["kind"] if stored.parent else stored.kind.name
    named = [it for it in names_in(stored.annotations, APPLIED) if _names(it, kind, context)]
    return named + [INLINE] * stored.has_a_patch


def _names(overlay: str, kind: str, context: Context) -> bool:
    return bool((live := context.live(overlay)) and live.names_kind(kind))
