"""What the overlays would change, by workload and role, as data. `diff` prints this."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from podoverlay.engine.overlay_index import OverlayIndex
from podoverlay.engine.reporting import ADJUSTED, DRY_RUN
from podoverlay.engine.result import Outcome
from podoverlay.kinds.workload import Workload
from podoverlay.offline.explanation import why_not
from podoverlay.offline.folding import fold
from podoverlay.offline.inputs import Inputs
from podoverlay.offline.template_diff import template_diff
from podoverlay.spec.overlay import OverlayKey, key_of
from podoverlay.tree import Json

# Roles that change alike, and the lines of that change.
Changes = list[tuple[list[str], list[str]]]


@dataclass(frozen=True)
class WorkloadDiff:
    """One workload, from the files or from the cluster."""

    workload: Workload
    exists: bool
    changes: Changes
    # What would change beyond that if no overlay were a dry run.
    once_live: Changes
    # By overlay, the outcomes that need a look.
    notes: dict[str, Outcome]
    warnings: list[str]
    reached_by: set[OverlayKey]


def workload_diffs(inputs: Inputs) -> Iterator[WorkloadDiff]:
    from_files = list(inputs.workloads())
    yield from (_diff(workload, False, inputs) for workload in from_files)
    titles = set(map(inputs.title, from_files))
    for workload in inputs.existing:
        if inputs.title(workload) not in titles:
            found = _diff(workload, True, inputs)
            if found.notes or not workload.parent:
                yield found


def unreached(inputs: Inputs, first: Workload, reached: set[OverlayKey]) -> Iterator[str]:
    """A warning for each overlay from the files that reaches nothing."""
    for overlay in filter(None, map(inputs.index.get, inputs.proposed)):
        if overlay.key not in reached:
            why = f"on {inputs.title(first)}, {why_not(overlay, first, inputs)}"
            yield f"overlay {overlay.id} reaches no workload; {why}"


def _diff(workload: Workload, exists: bool, inputs: Inputs) -> WorkloadDiff:
    found, namespace = inputs.assess(workload, exists), inputs.namespace_of(workload)
    result = found.result
    # A preview of some overlays is not the place for old news about others.
    only = inputs.proposed if exists else None
    notes = {
        overlay: outcome
        for overlay, outcome in found.outcomes.items()
        if outcome.reason not in ("", ADJUSTED) and (not only or key_of(overlay, namespace) in only)
    }
    changes, once_live = _changes(workload, result.obj), []
    if any(outcome.reason == DRY_RUN for outcome in notes.values()):
        live = OverlayIndex(replace(overlay, dry_run=False) for overlay in inputs.index)
        later = replace(inputs, index=live).assess(workload, exists).result.obj
        once_live = _changes(workload.with_obj(result.obj), later)
    is_news = changes or not exists or result.moved
    warnings = [text for text, about in result.warnings.items() if is_news and about not in notes]
    reached_by = {key_of(overlay, namespace) for overlay in found.outcomes}
    return WorkloadDiff(workload, exists, changes, once_live, notes, warnings, reached_by)


def _changes(workload: Workload, after: Json) -> Changes:
    targets = workload.with_obj(after).targets
    return fold(
        (key, template_diff(target.value, targets[key].value, target))
        for key, target in workload.targets.items()
        if target.value != targets[key].value
    )
