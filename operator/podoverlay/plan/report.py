"""The diffs of many workloads as one report: a summary, and each thing that happens told once."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from podoverlay.engine import State
from podoverlay.errors import abridge, counted
from podoverlay.plan.difference import Difference
from podoverlay.plan.diffing import Preview, WorkloadDiff
from podoverlay.plan.findings import Effect, Finding
from podoverlay.plan.folding import roles_title
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.sources import Sources
from podoverlay.plan.template_diff import with_the_main_name
from podoverlay.spec.overlay import Overlay

_FATES = ("would be replaced", "would keep the old template")
_MOST_TITLES = 3

# A workload's kind, namespace and name.
_Key = tuple[str, str, str]


class SummaryRow(NamedTuple):
    """One effect of the overlays of one name."""

    overlay: str
    effect: Effect
    is_new: bool
    # By namespace, the number of workloads. A cluster overlay's own finding is in none.
    namespaces: Counter[str]

    @property
    def cells(self) -> list[str]:
        effect = self.effect.value if self.is_new else f"{self.effect} already"
        by_size = sorted(filter(None, self.namespaces), key=lambda it: (-self.namespaces[it], it))
        return [self.overlay, effect, str(self.namespaces.total() or ""), abridge(by_size)]


class Line(NamedTuple):
    """A line about some workloads."""

    text: str
    # `+` or `-` for a changed field, `!` for a remark, `@` for a heading, or else a space.
    mark: str = "!"


class Group(NamedTuple):
    """Workloads, and all that happens to just those."""

    title: str
    lines: list[Line]


@dataclass
class _Alike:
    """One remark or one hunk, and where it occurs."""

    workloads: dict[_Key, None] = field(default_factory=dict)
    # Its roles, or its pods.
    parts: dict[str, None] = field(default_factory=dict)
    # The main containers' names for a hunk, and the exact words for a remark.
    variants: dict[object, None] = field(default_factory=dict)


class _Folding:
    """Collects things that happen to workloads, and counts those as one that read the same."""

    def __init__(self) -> None:
        self.found: dict[Hashable, _Alike] = {}

    def add(
        self, what: Hashable, workload: _Key, variant: object = None, parts: Iterable[str] = ()
    ) -> None:
        alike = self.found.get(what) or self.found.setdefault(what, _Alike())
        alike.workloads[workload] = alike.variants[variant] = None
        alike.parts |= dict.fromkeys(parts)

    def add_remark(self, text: str, workload: _Key) -> None:
        """A cure may be a command with the workload's name in it."""
        kind, namespace, name = workload
        own = f" {kind.lower()}/{name} -n {namespace}"
        self.add(text.replace(own, " KIND/NAME -n NAMESPACE"), workload, text)

    def sentences(self) -> list[str]:
        return [f"{_title(it.workloads)}: {_lines(k, it)[0].text}" for k, it in self.found.items()]

    def groups(self) -> list[Group]:
        lines: dict[tuple[_Key, ...], list[Line]] = {}
        for what, alike in self.found.items():
            lines.setdefault(tuple(alike.workloads), []).extend(_lines(what, alike))
        return [Group(_title(keys), some) for keys, some in lines.items()]


class _Hunk(NamedTuple):
    """The lines that change, under a heading in which `{}` stands for the roles."""

    heading: str
    lines: tuple[str, ...]


class _Pods(NamedTuple):
    """What becomes of some Pending pods."""

    fate: str


class Report:
    """All that `diff` has found."""

    def __init__(self, inputs: Inputs, sources: Sources) -> None:
        preview = Preview(inputs, bool(sources.files))
        self.diffs = list(preview.workloads())
        self._keys = [inputs.key_of(it.predicted.before) for it in self.diffs]
        # Each with the namespace of its overlay.
        self.own_findings = [
            (overlay.namespace, finding)
            for overlay in inputs.index
            if _is_in_view(overlay, inputs, sources)
            for finding in preview.overlay_findings(overlay, self.diffs)
        ] + [(key[0], Finding(Effect.DELETED, key[1])) for key in sorted(inputs.deleted)]
        self.totals = {
            "changed": sum(bool(it.changes) for it in self.diffs),
            "held": sum(State.HELD in it.states for it in self.diffs),
            "skipped": sum(State.SKIPPED in it.states for it in self.diffs),
            "tasks": sum(len(it.tasks) for it in self.diffs),
        }

    def _each(self) -> Iterator[tuple[_Key, WorkloadDiff]]:
        return zip(self._keys, self.diffs, strict=True)

    def tally(self) -> Iterator[str]:
        """Yields the totals in words."""
        changed, held, skipped, tasks = self.totals.values()
        text = f"{counted(len(self.diffs), 'workload')}: {changed} would change, {held} held"
        text += f", {skipped} skipped" * bool(skipped)
        yield text + f"; {counted(tasks, 'auxiliary task')} would change" * bool(tasks)
        if lacking := sum(bool(it.predicted.lacks_required) for it in self.diffs):
            yield (
                f"{counted(lacking, 'workload')} would lack the current version of a required "
                "overlay; where that version does not fit, new workloads like them are refused, "
                "and so are edits to their templates and labels"
            )

    def summary(self) -> list[SummaryRow]:
        rows: dict[tuple[str, Effect, bool], Counter[str]] = {}
        for namespace, it in self.own_findings:
            rows.setdefault((it.overlay, it.effect, it.is_new), Counter())[namespace] += 0
        for (_, namespace, _), found in self._each():
            for row in dict.fromkeys((it.overlay, it.effect, it.is_new) for it in found.findings):
                rows.setdefault(row, Counter())[namespace] += 1
        order = sorted(rows, key=lambda it: (not it[2], [*Effect].index(it[1]), it[0]))
        return [SummaryRow(*row, rows[row]) for row in order]

    def groups(self) -> list[Group]:
        folding = _Folding()
        for key, found in self._each():
            for finding in (it for it in found.findings if it.text):
                folding.add_remark(finding.text, key)
        for key, found in self._each():
            for heading, difference in _differences(found):
                for role, lines in difference.lines():
                    folding.add(_Hunk(heading, tuple(lines)), key, role.main, [role.key])
        for key, found in self._each():
            for fate, pods in zip(_FATES, found.stuck, strict=True):
                if pods:
                    folding.add(_Pods(fate), key, parts=(f"{key[1]}/{it}" for it in pods))
        return folding.groups()

    def warnings(self) -> list[str]:
        """Returns those about workloads that no group has."""
        folding = _Folding()
        for key, found in self._each():
            told = {it.text for it in found.findings}
            for text in (it for it in found.warnings if it not in told):
                folding.add_remark(text, key)
        return folding.sentences()

    def idle_warnings(self) -> list[str]:
        return [it.text for _, it in self.own_findings if it.effect is Effect.IDLE]

    def refusals(self) -> list[str]:
        folding = _Folding()
        for key, found in self._each():
            for text in found.predicted.refusals:
                folding.add_remark(text, key)
        return folding.sentences()

    def failures(self, effects: Sequence[str]) -> list[str]:
        """Returns in words each new finding with one of these effects."""
        folding, own = _Folding(), []
        for namespace, it in self.own_findings:
            if it.is_new and it.effect in effects:
                own.append(f"namespace {namespace}: {it.text}" if namespace else it.text)
        for key, found in self._each():
            for finding in (it for it in found.findings if it.is_new and it.effect in effects):
                folding.add_remark(finding.text, key)
        return [*folding.sentences(), *own]


def _is_in_view(overlay: Overlay, inputs: Inputs, sources: Sources) -> bool:
    """Returns whether it is in the files, or else whether its workloads were read. A preset waits
    to be asked for."""
    if sources.files or inputs.deleted:
        return overlay.key in inputs.proposed
    return bool(overlay.namespace or sources.all_namespaces) and not overlay.opt_in


def _differences(found: WorkloadDiff) -> Iterator[tuple[str, Difference]]:
    yield "{}", found.changes
    yield "{}, once dryRun is off", found.once_live
    yield "{}, in a new workload like this", found.in_a_new_one
    for task, difference in found.tasks.items():
        yield f"task {task}, when its Job is next made", difference


def _lines(what: Hashable, alike: _Alike) -> list[Line]:
    variant, *others = alike.variants
    if isinstance(what, _Hunk):
        lines = what.lines if others else with_the_main_name(what.lines, variant)
        heading = Line(what.heading.format(roles_title([*alike.parts])), "@")
        return [heading, *(Line(" " + it[1:], it[0]) for it in lines)]
    if isinstance(what, _Pods):
        names = abridge(it.partition("/")[2] for it in alike.parts)
        return [Line(f"{counted(len(alike.parts), 'Pending pod')} {what.fate}: {names}")]
    return [Line(str(what if others else variant))]


def _title(workloads: Iterable[_Key]) -> str:
    keys = list(workloads)
    titles = ["{} {}/{}".format(*key) for key in keys[:_MOST_TITLES]]
    if len(keys) <= _MOST_TITLES:
        return ", ".join(titles)
    namespaces = abridge(sorted({key[1] for key in keys}))
    return f"{len(keys)} workloads in {namespaces}, such as {titles[0]}"
