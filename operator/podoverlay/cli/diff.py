"""`diff`: what the overlays would change, by workload and role."""

from collections.abc import Iterator, Sequence

from podoverlay.cli.loading import load
from podoverlay.cli.markdown import errors_as_markdown, report_as_markdown
from podoverlay.cli.output import say, show, warn, write
from podoverlay.cli.selection import all_workloads
from podoverlay.cli.tables import Row, show_table
from podoverlay.errors import UserError
from podoverlay.files.writer import to_json
from podoverlay.plan.diffing import WorkloadDiff
from podoverlay.plan.findings import Effect, Finding
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.report import Report
from podoverlay.plan.sources import Sources
from podoverlay.tree import Json

_COLOURS = {"+": "green", "-": "red", "!": "yellow", "@": "cyan"}


def diff(sources: Sources, form: str, fail_on: Sequence[str]) -> bool:
    """Returns whether it has found one of these effects or, with none given, any change."""
    try:
        inputs = load(sources, all_workloads, with_pods=True)
        inputs.raise_errors()
    except UserError as error:
        if form == "markdown":
            write(errors_as_markdown(error.messages))
        raise
    inputs.warnings += inputs.no_overlay_warning()
    report = Report(inputs, sources)
    inputs.warnings += report.idle_warnings()
    inputs.errors += (*report.refusals(), *_blind_spots(inputs, fail_on))
    failures, warnings = report.failures(fail_on), report.warnings()
    if form == "text":
        _show(report, has_pruned=sources.prune and bool(inputs.deleted))
    warn([*warnings, *inputs.take_warnings()])
    if form == "json":
        write(to_json(_as_json(report, failures, inputs)))
    elif form == "markdown":
        write(report_as_markdown(report, inputs.errors + failures, inputs.warned + warnings))
    for line in report.tally():
        say(line)
    for failure in failures:
        show(f"failed: {failure}", "red", err=True)
    inputs.raise_errors()
    return bool(failures if fail_on else report.totals["changed"] or report.totals["tasks"])


def _blind_spots(inputs: Inputs, fail_on: Sequence[str]) -> Iterator[str]:
    """A gate must not pass for what it could not see."""
    yield from (
        f"--fail-on needs every workload, but {it}" for it in inputs.unseen_workloads if fail_on
    )
    if Effect.OBSTACLE in fail_on and "nodes" in inputs.surroundings.unseen:
        yield "--fail-on obstacle needs the nodes, but you may not list them"


def _show(report: Report, has_pruned: bool) -> None:
    if has_pruned or sum(bool(it.findings) for it in report.diffs) > 1:
        rows = [Row(it.cells) for it in report.summary()]
        show_table(["OVERLAY", "EFFECT", "WORKLOADS", "NAMESPACES"], rows)
        show()
    for title, lines in report.groups():
        show(title, bold=True)
        for text, mark in lines:
            show(f"{' ' if mark in '!@' else mark} {text}", _COLOURS.get(mark))
        show()


def _as_json(report: Report, failures: list[str], inputs: Inputs) -> Json:
    effects = [
        {"overlay": overlay, "effect": effect, "isNew": is_new, "namespaces": namespaces}
        for overlay, effect, is_new, namespaces in report.summary()
    ]
    return {
        "workloads": [_workload_as_json(it, inputs) for it in report.diffs],
        "summary": report.totals,
        "effects": effects,
        "failures": failures,
        "warnings": inputs.warned,
    }


def _workload_as_json(found: WorkloadDiff, inputs: Inputs) -> Json:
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
        "findings": list(map(_finding_as_json, found.findings)),
        "roles": found.changes.fields(schema),
        "onceDryRunIsOff": found.once_live.fields(schema),
        "inANewOne": found.in_a_new_one.fields(schema),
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


def _finding_as_json(it: Finding) -> Json:
    return {"overlay": it.overlay, "effect": it.effect, "isNew": it.is_new, "message": it.text}
