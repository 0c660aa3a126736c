"""Today's overlays for one workload, before any thought of rollout."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from podoverlay.engine.context import Context
from podoverlay.engine.matching import is_skipped, patches_for, selector_miss
from podoverlay.kinds.workload import SelectorInput, Workload
from podoverlay.spec.content import OverlayVersion
from podoverlay.spec.overlay import Overlay, key_of


@dataclass(slots=True)
class ResolvedOverlays:
    versions: dict[str, OverlayVersion] = field(default_factory=dict)
    dry_runs: list[OverlayVersion] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def selecting_overlays(
    workload: Workload, selected: SelectorInput, context: Context
) -> list[Overlay]:
    """The overlays whose selector matches, and that are allowed in the namespace."""
    namespace, labels = context.namespace, context.namespace_labels
    candidates = context.index.candidates(selected, workload.targets.values(), namespace, labels)
    return [
        overlay
        for overlay in candidates
        if not selector_miss(overlay, selected, namespace, labels) and not overlay.forbidden(labels)
    ]


def resolve_overlays(
    base: Workload, context: Context, carried: Iterable[OverlayVersion] = ()
) -> ResolvedOverlays:
    wanted, selected, roles = (
        ResolvedOverlays(),
        base.selector_input(context.owner),
        base.targets.values(),
    )
    index, namespace, labels = context.index, context.namespace, context.namespace_labels
    for overlay in selecting_overlays(base, selected, context):
        version = overlay.version
        if not any(patches_for(version, target) for target in roles):
            if not is_skipped(version, selected):
                wanted.warnings += _missing_tasks(version, base)
        elif is_skipped(version, selected):
            wanted.skipped.append(version.id)
        elif overlay.dry_run:
            wanted.dry_runs.append(version)
        else:
            wanted.versions[version.id] = version
            wanted.warnings += _missing_tasks(version, base)
    for version in carried:
        key = key_of(version.id, namespace)
        live = index.get(key)
        frozen = index.is_invalid(key) or (live and live.dry_run and not live.forbidden(labels))
        if frozen and not is_skipped(version, selected):
            wanted.versions[version.id] = version
    return wanted


def _missing_tasks(version: OverlayVersion, base: Workload) -> list[str]:
    tasks = dict.fromkeys(task for patch in version.content.patches for task in patch.tasks)
    return [f"overlay {version.id}: {why}" for task in tasks if (why := base.missing_task(task))]
