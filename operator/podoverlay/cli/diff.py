"""`diff`: what the overlays would change, by workload and role."""

from collections import Counter
from collections.abc import Iterator

from podoverlay.cli.loading import load
from podoverlay.cli.output import counted, say, show, warn, write
from podoverlay.cli.selection import all_workloads
from podoverlay.errors import abridge
from podoverlay.files.writer import to_json
from podoverlay.plan.diffing import Difference, WorkloadDiff, workload_diffs
from podoverlay.plan.folding import roles_title
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.reach import idle_warnings
from podoverlay.plan.sources import Sources
from podoverlay.tree import Json

_COLOURS = {"+": "green", "-": "red"}
_FATES = ("would be replaced", "would keep the old template")


def diff(sources: Sources, form: str) -> bool:
    """Returns whether anything would change."""
    inputs = load(sources, all_workloads, with_pods=True)
    inputs.raise_errors()
    warn(inputs.no_overlay_warning())
    totals: Counter[str] = Counter()
    diffs = []
    for found in workload_diffs(inputs):
        title = inputs.title(found.predicted.before)
        if form == "text":
            _show_workload(found, title)
        warn(f"{title}: {warning}" for warning in found.warnings)
        inputs.errors += (f"{title}: {refusal}" for refusal in found.predicted.refusals)
        diffs.append(found)
        totals.update({outcome.state.value for outcome in found.notes.values()})
        totals.update(changed=bool(found.changes), tasks=len(found.tasks))
        totals.update(lacking=bool(found.predicted.lacks_required))
    warnings = [*inputs.take_warnings(), *_idle(diffs, inputs, sources)]
    warn(warnings)
    if form == "json":
        summary = {key: int(totals[key]) for key in ("changed", "held", "skipped", "tasks")}
        workloads = [_as_json(found, inputs) for found in diffs]
        write(to_json({"workloads": workloads, "summary": summary, "warnings": warnings}))
    skipped = f", {totals['skipped']} skipped" if totals["skipped"] else ""
    tasks = (
        f"; {counted(totals['tasks'], 'auxiliary task')} would change" if totals["tasks"] else ""
    )
    seen = counted(len(diffs), "workload")
    say(f"{seen}: {totals['changed']:d} would change, {totals['held']} held{skipped}{tasks}")
    if lacking := int(totals["lacking"]):
        say(
            f"{counted(lacking, 'workload')} would lack a required overlay; where it does not fit, "
            "edits of templates and labels are refused"
        )
    inputs.raise_errors()
    return bool(totals["changed"] or totals["tasks"])


def _idle(diffs: list[WorkloadDiff], inputs: Inputs, sources: Sources) -> Iterator[str]:
    """Yields the warnings of the overlays in the files, or else of those whose workloads were
    read."""
    workloads = [found.predicted.after for found in diffs]
    reached = {key for found in diffs for key in found.reached_by}
    for overlay in inputs.index:
        is_in_view = not sources.files and (overlay.namespace or sources.all_namespaces)
        # A preset waits to be asked for.
        is_in_view = is_in_view and not overlay.opt_in
        if overlay.key in inputs.proposed or (is_in_view and not inputs.deleted):
            yield from idle_warnings(overlay, workloads, inputs, overlay.key in reached)


def _as_json(found: WorkloadDiff, inputs: Inputs) -> Json:
    workload, schema = found.predicted.before, inputs.schema
    return {
        "kind": workload.kind.name,
        "namespace": inputs.namespace_of(workload),
        "name": workload.name,
        "exists": found.predicted.exists,
        "changed": bool(found.changes),
        "overlays": [
            {"overlay": overlay, "state": state.value, "reason": reason, "message": message}
            for overlay, (state, reason, message) in sorted(found.predicted.outcomes.items())
        ],
        "roles": found.changes.fields(schema),
        "onceDryRunIsOff": found.once_live.fields(schema),
        "tasks": [
            {"task": task, "fields": group["fields"]}
            for task, difference in found.tasks.items()
            for group in difference.fields(schema)
        ],
        "stuckPods": found.stuck._asdict(),
        "refusals": found.predicted.refusals,
        "lacksRequired": found.predicted.lacks_required,
        "warnings": found.warnings,
    }


def _show_workload(found: WorkloadDiff, title: str) -> None:
    if found.changes or found.notes or found.tasks or found.stuck.replaced:
        show(title, bold=True)
        for overlay, (state, reason, message) in found.notes.items():
            show(f"  overlay {overlay} is {state} ({reason}): {message}", "yellow")
        _show_changes(found.changes, "{}")
        _show_changes(found.once_live, "{}, once dryRun is off")
        for task, difference in found.tasks.items():
            _show_changes(difference, f"task {task}, when its Job is next made")
        for fate, pods in zip(_FATES, found.stuck, strict=True):
            if pods:
                show(f"  {counted(len(pods), 'Pending pod')} {fate}: {abridge(pods)}", "yellow")
        show()


def _show_changes(difference: Difference, heading: str) -> None:
    for keys, lines in difference.lines():
        show(f"  {heading.format(roles_title(keys))}", "cyan")
        for line in lines:
            show(line[0] + "  " + line[1:], _COLOURS.get(line[0]))
