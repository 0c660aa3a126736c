"""What the overlays would change, by workload and role, as data. `diff` prints this."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from podoverlay.engine import (
    ADJUSTED,
    DRY_RUN,
    IMMUTABLE,
    REPLACED,
    Outcome,
    OverlayIndex,
    recorded_field_names,
)
from podoverlay.errors import abridge
from podoverlay.kinds.field_targets import FieldScope
from podoverlay.kinds.hooks import Move, TargetChange, reaches_pods
from podoverlay.kinds.pods import roles_of
from podoverlay.kinds.workload import Workload
from podoverlay.merge.leaves import differing, leaves_of
from podoverlay.merge.target import Target
from podoverlay.plan.folding import fold
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.pending_pods import StuckOutlook, stuck_outlook
from podoverlay.plan.prediction import Prediction, predict, predict_tasks, task_warnings
from podoverlay.plan.template_diff import template_diff
from podoverlay.scheduling.references import data_references, pull_secrets
from podoverlay.schema.node import PodSchema
from podoverlay.spec.overlay import OverlayKey, key_of
from podoverlay.spec.paths import format_path
from podoverlay.tree import Json, dig

UNCHECKED_EXEMPTION = (
    "the operator could not be asked whether Volcano exempts it, as that takes the right to create "
    "overlays; Volcano Jobs are shown as held, as they are without the exemption"
)
_NO_NEWS = ("", ADJUSTED, REPLACED)


@dataclass(frozen=True)
class Difference:
    """A workload or a task's Job, before and after."""

    before: Workload
    after: Workload

    @cached_property
    def _targets(self) -> tuple[dict[str, Target], dict[str, Target]]:
        """Returns the targets before and after. Of the fields beside the templates, only those that
        an overlay names are compared."""
        sides = self.before, self.after
        names = {name for it in sides for name in recorded_field_names(it)}
        before, after = (
            {
                key: replace(it, value=_only_named(it.value, names)) if it.fields else it
                for key, it in side.with_fields(FieldScope({}) if names else None).targets.items()
            }
            for side in sides
        )
        return before, after

    def __bool__(self) -> bool:
        return any(self._pairs())

    def lines(self) -> list[tuple[list[str], list[str]]]:
        """Returns roles that change alike, and the lines of that change."""
        targets = self._targets[0] | self._targets[1]
        return fold((key, template_diff(old, new, targets[key])) for key, old, new in self._pairs())

    def fields(self, schema: PodSchema) -> list[Json]:
        def of_role(key: str, *values: Json) -> list[Json]:
            target = self._targets[1].get(key) or self._targets[0][key]
            old, new = (leaves_of(value, target, schema) for value in values)
            sides = {"before": old, "after": new}
            paths = [*differing(old, new), *(old.keys() ^ new.keys())]
            return [
                {"path": text} | {side: it[path][0] for side, it in sides.items() if path in it}
                for text, path in sorted({format_path(path): path for path in paths}.items())
            ]

        folded = fold((pair[0], of_role(*pair)) for pair in self._pairs())
        return [{"roles": keys, "fields": fields} for keys, fields in folded]

    def restart_cause(self, schema: PodSchema) -> str | None:
        """Returns why this change to a workload that exists would stop its pods."""
        workload, targets = self.before, self._targets[0]
        changes = [
            TargetChange(targets[k], old, new) for k, old, new in self._pairs() if k in targets
        ]
        changes = [it for it in changes if reaches_pods(workload.kind, it)]
        if not changes or workload.suspended or workload.finished:
            return None
        move = Move(
            changes, always=True, replaces_pods=False, with_a_container_change=False, schema=schema
        )
        return workload.hooks.restart_cause(workload, move)

    def _pairs(self) -> Iterator[tuple[str, Json, Json]]:
        before, after = self._targets
        for key in before | after:
            old, new = (side[key].value if key in side else {} for side in (before, after))
            if old != new:
                yield key, old, new


def _only_named(fields: Json, names: set[str]) -> Json:
    kept = {}
    for key in (key for key in fields if key in names):
        value = fields[key]
        inner = _only_named(value, names) if isinstance(value, dict) else value
        if inner != {} or value == {}:
            kept[key] = inner
    return kept


@dataclass(frozen=True)
class WorkloadDiff:
    """One workload, from the files or from the cluster."""

    predicted: Prediction
    changes: Difference
    # What would change beyond that if no overlay were a dry run.
    once_live: Difference
    # By auxiliary task, how the next Job for it would differ.
    tasks: dict[str, Difference]
    stuck: StuckOutlook
    # By overlay, the outcomes that need a look.
    notes: dict[str, Outcome]
    warnings: list[str]
    reached_by: set[OverlayKey]


def workload_diffs(inputs: Inputs) -> Iterator[WorkloadDiff]:
    for workload in inputs.all_workloads():
        found = _diff(workload, inputs)
        if found.notes or not (workload.parent and found.predicted.exists):
            yield found


def note_if_unchecked(workload: Workload, outcomes: dict[str, Outcome], inputs: Inputs) -> None:
    is_held = any(outcome.reason == IMMUTABLE.name for outcome in outcomes.values())
    if (
        is_held
        and inputs.is_taken_for_immutable(workload)
        and UNCHECKED_EXEMPTION not in inputs.warnings
    ):
        inputs.warnings.append(UNCHECKED_EXEMPTION)


def _diff(workload: Workload, inputs: Inputs) -> WorkloadDiff:
    predicted, namespace = predict(workload, inputs), inputs.namespace_of(workload)
    before, after = predicted.before, predicted.after
    note_if_unchecked(workload, predicted.outcomes, inputs)
    notes, later, index = _news(predicted, inputs), after, inputs.index
    changes = Difference(before, before if workload.parent else after)
    if any(outcome.reason == DRY_RUN for outcome in notes.values()):
        live = index.copy()
        for overlay in index:
            live.put(replace(overlay.as_written, dry_run=False))
        later = predict(workload, replace(inputs, index=live)).after
    is_news = changes or predicted.moved
    warnings = [
        text for text, about in predicted.warnings.items() if is_news and about not in notes
    ]
    if predicted.exists and predicted.moved and (cause := changes.restart_cause(inputs.schema)):
        warnings.append(f"this change disturbs running pods: {cause}")
    warnings += _missing_data(changes, inputs)
    reached, tasks = set(predicted.outcomes), {}
    if not workload.parent:
        today = predict_tasks(
            after, inputs, inputs.live_index if predicted.exists else OverlayIndex()
        )
        for task, (job, result) in predict_tasks(after, inputs, index).items():
            reached.update(result.outcomes)
            _, was = today[task]
            if difference := Difference(job.with_obj(was.obj), job.with_obj(result.obj)):
                tasks[task] = difference
            warnings += (
                it for it in task_warnings(task, result) if it not in task_warnings(task, was)
            )
    reached_by = {key_of(overlay, namespace) for overlay in reached}
    once_live = Difference(after, later)
    stuck = stuck_outlook(before, after, inputs) if predicted.exists else StuckOutlook([], [])
    return WorkloadDiff(predicted, changes, once_live, tasks, stuck, notes, warnings, reached_by)


def _missing_data(changes: Difference, inputs: Inputs) -> Iterator[str]:
    """Yields the Secrets and the like that a change names in vain. The operator can't see those."""
    site = inputs.context(changes.before).site
    roles: dict[str, list[str]] = {}
    for role in roles_of(changes.after) if changes else ():
        spec, old = role.value.get("spec") or {}, changes.before.targets.get(role.key)
        had = dig(old.value, "spec") or {} if old else {}
        news = {*data_references(spec), *pull_secrets(spec)} - {
            *data_references(had),
            *pull_secrets(had),
        }
        for obstacle in site.missing(sorted(news, key=lambda it: it[:2])):
            roles.setdefault(str(obstacle), []).append(role.key)
    return (f"on {abridge(keys)}, {obstacle}" for obstacle, keys in roles.items())


def _news(predicted: Prediction, inputs: Inputs) -> dict[str, Outcome]:
    """Returns the outcomes that need a look. A preview of some overlays is not the place for old
    news about others."""
    notes = {k: it for k, it in predicted.outcomes.items() if it.reason not in _NO_NEWS}
    previewed, namespace = (
        {*inputs.proposed, *inputs.deleted},
        inputs.namespace_of(predicted.before),
    )
    others = [overlay for overlay in notes if key_of(overlay, namespace) not in previewed]
    if predicted.exists and previewed and others:
        today = replace(inputs, index=inputs.live_index).assess(predicted.before, True).outcomes
        return {k: it for k, it in notes.items() if k not in others or it != today.get(k)}
    return notes
