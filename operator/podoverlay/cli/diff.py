"""`diff`: what the overlays would change, by workload and role."""

from collections import Counter

from podoverlay.cli.loading import load
from podoverlay.cli.output import counted, say, show, warn
from podoverlay.kinds.registry import builtin_kinds
from podoverlay.offline.diffing import Changes, WorkloadDiff, unreached, workload_diffs
from podoverlay.offline.folding import roles_title
from podoverlay.offline.sources import Sources
from podoverlay.spec.overlay import OverlayKey

_COLOURS = {"+": "green", "-": "red"}
_IF_ALLOWED = "only where the cluster allows template changes; Volcano's stock webhook does not"


def diff(sources: Sources) -> bool:
    """Whether anything would change."""
    kinds = builtin_kinds()
    inputs = load(sources, kinds, kinds.reconciled)
    inputs.raise_errors()
    warn(inputs.no_overlay_warning())
    totals: Counter[str] = Counter()
    reached: set[OverlayKey] = set()
    workloads = []
    for found in workload_diffs(inputs):
        _show_workload(found, inputs.title(found.workload))
        workloads.append(found.workload)
        reached |= found.reached_by
        totals.update({outcome.state.value for outcome in found.notes.values()})
        totals["changed"] += bool(found.changes)
    if workloads:
        warn(unreached(inputs, workloads[0], reached))
    skipped = f", {totals['skipped']} skipped" if totals["skipped"] else ""
    seen = counted(len(workloads), "workload")
    say(f"{seen}: {totals['changed']} would change, {totals['held']} held{skipped}")
    return bool(totals["changed"])


def _show_workload(found: WorkloadDiff, title: str) -> None:
    if found.changes or found.notes:
        show(title, bold=True)
        for overlay, (state, reason, message) in found.notes.items():
            show(f"  overlay {overlay} is {state} ({reason}): {message}", "yellow")
        if found.changes and found.exists and not found.workload.kind.moves_with_author:
            show(f"  {_IF_ALLOWED}", "yellow")
        _show_changes(found.changes, "")
        _show_changes(found.once_live, ", once dryRun is off")
        show()
    warn(f"{title}: {warning}" for warning in found.warnings)


def _show_changes(changes: Changes, when: str) -> None:
    for keys, lines in changes:
        show(f"  {roles_title(keys)}{when}", "cyan")
        for line in lines:
            show(line[0] + "  " + line[1:], _COLOURS.get(line[0]))
