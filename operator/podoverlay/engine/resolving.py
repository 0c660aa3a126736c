"""Today's overlays for one workload, before any thought of rollout."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from podoverlay.engine import costs
from podoverlay.engine.context import Context
from podoverlay.engine.expression_inputs import with_todays_inputs
from podoverlay.engine.matching import is_skipped, selector_miss
from podoverlay.engine.merging import WorkloadMerger
from podoverlay.kinds.workload import SelectorInput, Workload
from podoverlay.limits import PATCH_MATCHES
from podoverlay.spec.content import OverlayVersion
from podoverlay.spec.overlay import key_of


@dataclass(slots=True)
class ResolvedOverlays:
    """The overlays that select a workload and reach one of its targets."""

    # By id, those that it should have.
    wanted: dict[str, OverlayVersion] = field(default_factory=dict)
    dry_runs: list[OverlayVersion] = field(default_factory=list)
    opted_out: list[str] = field(default_factory=list)
    # Why, for those that were not even matched against its targets.
    left_out: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def resolve_overlays(
    merger: WorkloadMerger, carried: Iterable[OverlayVersion] = ()
) -> ResolvedOverlays:
    """A carried overlay that is now invalid or a dry run stays wanted, in the version carried."""
    base, context, resolved = merger.base, merger.context, ResolvedOverlays()
    index, namespace, labels = context.index, context.namespace, context.namespace_labels
    selected = base.selector_input(context.owner)
    matching = [
        overlay
        for overlay in index.candidates(selected, base.targets.values(), namespace, labels)
        if not selector_miss(overlay, selected, namespace, labels) and not overlay.forbidden(labels)
    ]
    pairs = {it.version: len(it.version.content.patches) * len(base.targets) for it in matching}
    too_many = dict.fromkeys(costs.beyond(PATCH_MATCHES, pairs), costs.TOO_MANY_MATCHES)
    too_many |= dict.fromkeys(costs.beyond_expression_limit(pairs), costs.TOO_MANY_EXPRESSIONS)
    for overlay in matching:
        version, skipped = overlay.version, is_skipped(overlay.version, selected)
        if version in too_many:
            resolved.left_out[version.id] = too_many[version]
            continue
        if not skipped and not overlay.dry_run:
            resolved.warnings += _missing_tasks(version, base)
        version = with_todays_inputs(version, selected, context)
        if not merger.reach(version) and not merger.failure(version):
            continue
        if skipped:
            resolved.opted_out.append(version.id)
        elif overlay.dry_run:
            resolved.dry_runs.append(version)
        else:
            resolved.wanted[version.id] = version
    for version in carried:
        live = index.get(key := key_of(version.id, namespace))
        frozen = index.is_invalid(key) or (live and live.dry_run and not live.forbidden(labels))
        if frozen and not is_skipped(version, selected):
            resolved.wanted[version.id] = version
    return resolved


def selecting(selected: SelectorInput, context: Context) -> list[str]:
    """The overlays whose selector matches, for a workload whose targets can't be looked at."""
    namespace, labels = context.namespace, context.namespace_labels
    return [it.id for it in context.index if not selector_miss(it, selected, namespace, labels)]


def _missing_tasks(version: OverlayVersion, base: Workload) -> list[str]:
    tasks = dict.fromkeys(task for patch in version.content.patches for task in patch.tasks)
    found = (base.hooks.missing_task(base, task) for task in tasks)
    return [f"overlay {version.id}: {why}" for why in found if why]
