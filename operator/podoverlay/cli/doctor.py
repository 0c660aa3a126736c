"""`doctor`: checks an install."""

from collections import Counter

from podoverlay.cli.connection import with_client
from podoverlay.cli.output import say, show, write
from podoverlay.cli.tables import Row, show_table, show_wrapped
from podoverlay.doctor.examination import examine
from podoverlay.doctor.findings import Finding, Verdict
from podoverlay.errors import counted
from podoverlay.files.writer import to_json
from podoverlay.plan.sources import Sources

_COLOURS = {Verdict.FAULT: "red", Verdict.WARNING: "yellow"}


def doctor(sources: Sources, form: str) -> bool:
    """Returns whether it found a fault."""
    findings = with_client(sources, lambda client: examine(client, sources.namespace))
    if form == "json":
        write(
            to_json({"findings": [it._asdict() | {"result": it.result.value} for it in findings]})
        )
    else:
        rows = [
            Row([it.check, it.result, it.message], "", _COLOURS.get(it.result)) for it in findings
        ]
        show_table(["CHECK", "RESULT", "FINDING"], rows)
        _show_cures(findings)
    totals = Counter(finding.result for finding in findings)
    counts = [counted(totals[it], it.value) for it in (Verdict.FAULT, Verdict.WARNING)]
    say(f"{', '.join(counts)}, {totals[Verdict.UNCHECKED]} not checked")
    return bool(totals[Verdict.FAULT])


def _show_cures(findings: list[Finding]) -> None:
    """Shows each cure once, under the checks that need it."""
    checks: dict[tuple[str, str], dict[str, None]] = {}
    for finding in (it for it in findings if it.cure):
        checks.setdefault((finding.cure, finding.command), {})[finding.check] = None
    for (cure, command), names in checks.items():
        show(f"\n{', '.join(names)}", bold=True)
        show_wrapped(cure)
        show_wrapped(command, "cyan")
