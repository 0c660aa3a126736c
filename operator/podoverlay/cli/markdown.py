"""A report as a pull request's comment. Users' text stands only in code, where it can't become a
link, a mention or markup."""

import re
from collections.abc import Iterable, Iterator, Sequence

from podoverlay.errors import counted
from podoverlay.plan.report import Group, Report

# GitHub takes 65,536 characters in a comment, which three of these blocks and the table stay under.
_BLOCK_CHARACTERS = 16_000
_MOST_ROWS, _MOST_FAILURES, _LONGEST_CELL, _LONGEST_LINE = 12, 10, 200, 1000


def report_as_markdown(report: Report, failures: Sequence[str], warnings: Sequence[str]) -> str:
    tally, *more = report.tally()
    parts = [f"### podoverlay: {tally}", *(f"{it}." for it in more)]
    if failures:
        parts += ["**This fails the check:**", _block(failures, _MOST_FAILURES)]
    if rows := report.summary():
        parts.append("\n".join(_table([it.cells for it in rows[:_MOST_ROWS]])))
        if rest := len(rows[_MOST_ROWS:]):
            parts.append(f"The table leaves out {counted(rest, 'row')}.")
    if groups := report.groups():
        lines = (line for group in groups for line in _diff_lines(group))
        parts.append(_collapsed("Details", _block(list(lines), language="diff")))
    if warnings:
        parts.append(_collapsed(counted(len(warnings), "warning"), _block(warnings)))
    return "\n\n".join(parts) + "\n"


def errors_as_markdown(errors: Sequence[str]) -> str:
    return f"### podoverlay: {counted(len(errors), 'error')}\n\n{_block(errors)}\n"


def _table(rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield "| Overlay | Effect | Workloads | Namespaces |\n|---|---|--:|---|"
    for overlay, effect, workloads, namespaces in rows:
        yield f"| {_code(overlay)} | {effect} | {workloads} | {_code(namespaces)} |"


def _diff_lines(group: Group) -> Iterator[str]:
    yield f"@@ {group.title} @@"
    for text, mark in group.lines:
        yield f"{'#' if mark == '@' else mark} {text}"


def _collapsed(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _block(lines: Sequence[str], most: int | None = None, language: str = "text") -> str:
    kept, room = [], _BLOCK_CHARACTERS
    for line in (_cut(it, _LONGEST_LINE) for it in lines[:most]):
        if (room := room - len(line) - 1) < 0:
            break
        kept.append(line)
    if rest := len(lines) - len(kept):
        kept.append(f"… and {counted(rest, 'more line')}, which `podoverlay diff` prints")
    text = "\n".join(kept)
    fence = _backticks(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def _code(text: str) -> str:
    text = _cut(" ".join(text.split()), _LONGEST_CELL).replace("|", "\\|")
    ticks, gap = _backticks(text, 1), " " * ("`" in text)
    return text and f"{ticks}{gap}{text}{gap}{ticks}"


def _backticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(it) + 1 for it in re.findall("`+", text))])


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
