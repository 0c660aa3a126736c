"""What the overlays would change, by workload and role, as data. `diff` prints this."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from podoverlay.engine import IMMUTABLE, Outcome, OverlayIndex, Result, State, names_in
from podoverlay.kinds.workload import Workload
from podoverlay.names import APPLIED
from podoverlay.plan.difference import Difference
from podoverlay.plan.findings import (
    Effect,
    Finding,
    admitted_anew,
    as_a_new_one,
    compared,
    differing,
    is_notable,
    lost_ways_to_start,
    task_findings,
    workload_findings,
)
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.own_findings import in_new_namespaces, own_findings
from podoverlay.plan.pending_pods import StuckOutlook, stuck_outlook
from podoverlay.plan.prediction import Prediction, predict, predict_tasks, task_warnings
from podoverlay.spec.overlay import Overlay, OverlayKey, key_of

UNCHECKED_EXEMPTION = (
    "cannot check whether Volcano's webhook lets the operator update existing Jobs, as that check "
    "needs permission to create overlays; Volcano Jobs are shown as held, which may be wrong"
)


@dataclass(frozen=True)
class WorkloadDiff:
    """One workload, from the files or from the cluster."""

    predicted: Prediction
    changes: Difference
    # What would change beyond that if no overlay were a dry run.
    once_live: Difference
    # What the files would change in the next one like it, where this one does not follow.
    in_a_new_one: Difference
    # By auxiliary task, how the next Job for it would differ.
    tasks: dict[str, Difference]
    stuck: StuckOutlook
    findings: list[Finding]
    warnings: list[str]
    reached_by: set[OverlayKey]

    @property
    def states(self) -> set[State]:
        """Returns those of the outcomes that it reports."""
        reported, outcomes = {it.overlay for it in self.findings}, self.predicted.outcomes
        return {it.state for key, it in outcomes.items() if key in reported and is_notable(it)}


class Preview:
    """Compares the cluster with what the files make of it. A preview of some overlays is not the
    place for old news about others, so that is left out."""

    def __init__(self, inputs: Inputs, has_files: bool) -> None:
        self._inputs = inputs
        # With no files, all that is wrong counts as new.
        self._today = inputs.without_the_files() if has_files or inputs.deleted else None
        self._previewed = inputs.edited | inputs.deleted or set(inputs.proposed)

    def workloads(self) -> Iterator[WorkloadDiff]:
        for workload in self._inputs.all_workloads():
            found = self._diff(workload)
            if found.findings or not (workload.parent and found.predicted.exists):
                yield found

    def overlay_findings(
        self, overlay: Overlay, diffs: Sequence[WorkloadDiff]
    ) -> Iterator[Finding]:
        """Yields those that are about no one workload."""
        inputs, today = self._inputs, self._today
        reaches_one = any(overlay.key in it.reached_by for it in diffs)
        workloads = [it.predicted.after for it in diffs]
        findings = list(own_findings(overlay, workloads, reaches_one, inputs))
        if today and (live := today.index.get(overlay.key)):
            if findings:
                findings = compared(findings, own_findings(live, workloads, reaches_one, today))
            findings += in_new_namespaces(overlay, live, inputs, today)
        return self._news(findings, overlay.namespace)

    def _news(self, findings: Iterable[Finding], namespace: str) -> Iterator[Finding]:
        previewed = self._previewed
        return (it for it in findings if it.is_new or key_of(it.overlay, namespace) in previewed)

    def _diff(self, workload: Workload) -> WorkloadDiff:
        inputs = self._inputs
        predicted, namespace = predict(workload, inputs), inputs.namespace_of(workload)
        before, after = predicted.before, predicted.after
        note_if_unchecked(workload, predicted.outcomes, inputs)
        changes = Difference(before, before if workload.parent else after)
        findings, in_a_new_one = self._beside_today(predicted, changes)
        findings += () if workload.parent else _moves(predicted, changes)
        tasks, warnings, reached = {}, list[str](), set(predicted.outcomes)
        for task, job, was, result in self._tasks(predicted):
            reached.update(result.outcomes)
            if difference := Difference(job.with_obj(was.obj), job.with_obj(result.obj)):
                tasks[task] = difference
                findings += _moves_on_a_task(was, result)
            context = replace(inputs.context(after), owner=after)
            findings += task_findings(task, difference, was, result, context)
            warnings += (
                it for it in task_warnings(task, result) if it not in task_warnings(task, was)
            )
        findings = list(self._news(findings, namespace))
        is_dry = any(it.effect is Effect.DRY_RUN for it in findings)
        return WorkloadDiff(
            predicted,
            changes,
            Difference(after, predict(workload, self._with_no_dry_run).after if is_dry else after),
            in_a_new_one,
            tasks,
            stuck_outlook(before, after, inputs) if predicted.exists else StuckOutlook([], []),
            findings,
            [*_warnings(predicted, changes, findings, inputs), *warnings],
            {key_of(overlay, namespace) for overlay in reached},
        )

    def _beside_today(
        self, predicted: Prediction, changes: Difference
    ) -> tuple[list[Finding], Difference]:
        """Returns its findings, and what changes in a new one like it if `changes` is not that."""
        inputs, today, before = self._inputs, self._today, predicted.before
        anew, nothing = as_a_new_one(predicted, inputs), Difference(before, before)
        findings = workload_findings(predicted, anew, inputs)
        if not (predicted.exists and today):
            return findings, nothing
        old, change, overlays = None, changes, predicted.moved
        if findings:
            old = as_a_new_one(was := predict(before, today), today)
            findings = compared(findings, workload_findings(was, old, today))
        if anew:
            old = old or admitted_anew(before, today)
            change = Difference(before.with_obj(old.obj), before.with_obj(anew.obj))
            overlays = differing(old, anew)
        findings += lost_ways_to_start(change, overlays, findings, inputs.context(before))
        return findings, change if anew and not change.reads_like(changes) else nothing

    def _tasks(self, predicted: Prediction) -> Iterator[tuple[str, Workload, Result, Result]]:
        """Yields each auxiliary task with its Job, and what that gets today and would get then."""
        inputs, after = self._inputs, predicted.after
        if not after.parent and (then := predict_tasks(after, inputs, inputs.index)):
            index = inputs.live_index if predicted.exists else OverlayIndex()
            today = predict_tasks(after, self._today or inputs, index)
            for task, (job, result) in then.items():
                yield task, job, today[task][1], result

    @cached_property
    def _with_no_dry_run(self) -> Inputs:
        index = self._inputs.index.copy()
        for overlay in self._inputs.index:
            index.put(replace(overlay.as_written, dry_run=False))
        return replace(self._inputs, index=index)


def note_if_unchecked(workload: Workload, outcomes: dict[str, Outcome], inputs: Inputs) -> None:
    is_held = any(outcome.reason == IMMUTABLE.name for outcome in outcomes.values())
    if (
        is_held
        and inputs.is_taken_for_immutable(workload)
        and UNCHECKED_EXEMPTION not in inputs.warnings
    ):
        inputs.warnings.append(UNCHECKED_EXEMPTION)


def _moves(predicted: Prediction, changes: Difference) -> Iterator[Finding]:
    """An edit counts only where it changes something. Coming and going always do."""
    had, has = (names_in(it.annotations, APPLIED) for it in (predicted.before, predicted.after))
    moved = (it for it in predicted.moved if it in has and (it not in had or changes))
    yield from (Finding(Effect.APPLIED, it) for it in moved)
    yield from (Finding(Effect.UNDONE, it) for it in had if it not in has)


def _moves_on_a_task(was: Result, result: Result) -> Iterator[Finding]:
    has = result.merged.versions if result.merged else {}
    for overlay in differing(was, result):
        yield Finding(Effect.APPLIED if overlay in has else Effect.UNDONE, overlay)


def _warnings(
    predicted: Prediction, changes: Difference, findings: Sequence[Finding], inputs: Inputs
) -> Iterator[str]:
    if not (changes or predicted.moved or not predicted.exists):
        return
    noted = {overlay for overlay, it in predicted.outcomes.items() if is_notable(it)}
    obstacles = (it.text for it in findings if it.effect is Effect.OBSTACLE and it.is_new)
    own = (text for text, about in predicted.warnings.items() if about not in noted)
    yield from dict.fromkeys((*own, *obstacles))
    if predicted.exists and predicted.moved and (cause := changes.restart_cause(inputs.schema)):
        yield f"this change disturbs running pods: {cause}"
