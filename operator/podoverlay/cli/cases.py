"""`test`: runs test files, with no cluster."""

import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from podoverlay.cases.coverage import Coverage
from podoverlay.cases.reading import read_cases
from podoverlay.cases.running import failures_of
from podoverlay.cases.subjects import admit_all
from podoverlay.cli.output import say, show, warn, write
from podoverlay.errors import counted
from podoverlay.files.writer import to_json

_MOST_SHOWN = 10
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class _Verdict(NamedTuple):
    """One case, once it has run."""

    file: str
    line: int
    name: str
    failures: list[str]


def run_cases(
    paths: Sequence[str], namespace: str | None, operator_namespace: str | None, form: str
) -> bool:
    """Returns whether any has failed."""
    cases, warnings = read_cases(paths, namespace, operator_namespace)
    warn(warnings)
    coverage, verdicts = Coverage(), []
    for case in cases:
        coverage.add(case.inputs, subjects := list(admit_all(case.inputs)))
        verdicts.append(_Verdict(case.file, case.line, case.name, [*failures_of(case, subjects)]))
    failed, unreached = [it for it in verdicts if it.failures], list(coverage.unreached())
    totals = {"passed": len(verdicts) - len(failed), "failed": len(failed)}
    if form == "json":
        found = {"cases": [it._asdict() for it in verdicts], "summary": totals}
        write(to_json(found | {"unreached": unreached, "warnings": warnings}))
    elif form == "junit":
        write(_as_junit(verdicts))
    else:
        _show(failed)
    warn(unreached)
    say(f"{counted(len(verdicts), 'case')}: {totals['passed']} passed, {len(failed)} failed")
    return bool(failed)


def _show(failed: list[_Verdict]) -> None:
    for verdict in failed:
        show(f"FAILED: {verdict.name}", "red", bold=True)
        for failure in verdict.failures[:_MOST_SHOWN]:
            show(textwrap.indent(failure, "  "))
        if rest := len(verdict.failures[_MOST_SHOWN:]):
            show(f"  and {rest} more, which -o json lists")
        show()


def _as_junit(verdicts: list[_Verdict]) -> str:
    root = ElementTree.Element("testsuites")
    for file in dict.fromkeys(it.file for it in verdicts):
        own = [it for it in verdicts if it.file == file]
        counts = {"tests": str(len(own)), "failures": str(sum(bool(it.failures) for it in own))}
        suite = ElementTree.SubElement(root, "testsuite", counts, name=file)
        for _, line, name, failures in own:
            place = {"classname": file, "file": file, "line": str(line)}
            case = ElementTree.SubElement(suite, "testcase", place, name=name)
            if failures:
                failure = ElementTree.SubElement(case, "failure", message=failures[0])
                failure.text = "\n".join(failures)
    ElementTree.indent(root)
    return _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, "unicode")) + "\n"
