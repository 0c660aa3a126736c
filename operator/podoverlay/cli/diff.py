"""`diff`: what the overlays would change, by workload and role."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from podoverlay.cli.explanation import why_not
from podoverlay.cli.folding import fold, roles_title
from podoverlay.cli.inputs import Inputs
from podoverlay.cli.output import counted, say, show, warn
from podoverlay.cli.sources import Sources, load
from podoverlay.cli.standing import predict
from podoverlay.cli.template_diff import template_diff
from podoverlay.engine.outcomes import ADJUSTED
from podoverlay.engine.overlay_index import OverlayIndex
from podoverlay.engine.result import Outcome, Result
from podoverlay.kinds.registry import ADAPTERS
from podoverlay.kinds.workload import Workload
from podoverlay.spec.overlay import OverlayKey, key_of
from podoverlay.tree import Json

_COLOURS = {"+": "green", "-": "red"}
_IF_ALLOWED = "only where the cluster allows template changes; Volcano's stock webhook does not"

# Roles that change alike, and the lines of that change.
Changes = list[tuple[list[str], list[str]]]


def diff(sources: Sources) -> bool:
    """Whether anything would change."""
    inputs = load(sources, [adapter for adapter in ADAPTERS if adapter.reconciled])
    inputs.raise_errors()
    inputs.warn_if_no_overlay()
    workloads = list(_workloads(inputs))
    totals: Counter[str] = Counter()
    reached: set[OverlayKey] = set()
    for workload, exists in workloads:
        result = _run(workload, exists, inputs)
        reached.update(
            key_of(overlay, inputs.namespace_of(workload)) for overlay in result.outcomes
        )
        totals.update(_show_workload(workload, result, exists, inputs))
    for overlay in filter(None, map(inputs.index.get, inputs.proposed)):
        if overlay.key not in reached and workloads:
            first = workloads[0][0]
            why = f"on {inputs.title(first)}, {why_not(overlay, first, inputs)}"
            warn([f"overlay {overlay.id} reaches no workload; {why}"])
    skipped = f", {totals['skipped']} skipped" if totals["skipped"] else ""
    seen = counted(len(workloads), "workload")
    say(f"{seen}: {totals['changed']} would change, {totals['held']} held{skipped}")
    return bool(totals["changed"])


def _workloads(inputs: Inputs) -> Iterator[tuple[Workload, bool]]:
    """Each with whether it exists already."""
    from_files = list(inputs.workloads())
    yield from ((workload, False) for workload in from_files)
    titles = set(map(inputs.title, from_files))
    for workload in inputs.existing:
        if inputs.title(workload) not in titles and not workload.left_alone:
            yield workload, True


def _run(workload: Workload, exists: bool, inputs: Inputs) -> Result:
    return predict(workload, inputs) if exists else inputs.create(workload)


def _show_workload(workload: Workload, result: Result, exists: bool, inputs: Inputs) -> set[str]:
    changes, notes = _changes(workload, result.obj), _notes(workload, result, exists, inputs)
    if changes or notes:
        show(inputs.title(workload), bold=True)
        for overlay, (state, reason, message) in notes.items():
            show(f"  overlay {overlay} is {state} ({reason}): {message}", "yellow")
        if changes and exists and not workload.moves_with_author:
            show(f"  {_IF_ALLOWED}", "yellow")
        _show_changes(changes, "")
        if any(outcome.reason == "DryRun" for outcome in notes.values()):
            live = OverlayIndex(replace(overlay, dry_run=False) for overlay in inputs.index)
            later = _run(workload, exists, replace(inputs, index=live)).obj
            _show_changes(_changes(type(workload)(result.obj), later), ", once dryRun is off")
        show()
    if changes or not exists or result.moved:
        told = tuple(f"overlay {overlay} is " for overlay in notes)
        warn(f"{inputs.title(workload)}: {w}" for w in result.warnings if not w.startswith(told))
    return {outcome.state.value for outcome in notes.values()} | ({"changed"} if changes else set())


def _changes(workload: Workload, after: Json) -> Changes:
    roles = type(workload)(after).targets
    return fold(
        (key, template_diff(target.value, roles[key].value, target))
        for key, target in workload.targets.items()
        if target.value != roles[key].value
    )


def _notes(workload: Workload, result: Result, exists: bool, inputs: Inputs) -> dict[str, Outcome]:
    # A preview of some overlays is not the place for old news about others.
    only = inputs.proposed if exists else None
    return {
        overlay: outcome
        for overlay, outcome in result.outcomes.items()
        if outcome.reason not in ("", ADJUSTED)
        and (not only or key_of(overlay, inputs.namespace_of(workload)) in only)
    }


def _show_changes(changes: Changes, when: str) -> None:
    for keys, lines in changes:
        show(f"  {roles_title(keys)}{when}", "cyan")
        for line in lines:
            show(line[0] + "  " + line[1:], _COLOURS.get(line[0]))
