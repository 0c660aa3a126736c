"""What becomes of a workload once the files are applied, and the reconciler has come to rest."""

from dataclasses import dataclass, field, replace

import orjson

from podoverlay.engine import (
    Intent,
    MergedWorkload,
    Outcome,
    OverlayIndex,
    Result,
    State,
    admit_create,
    admit_update,
    lacking_overlays,
)
from podoverlay.kinds.server_defaults import as_the_server_has_it
from podoverlay.kinds.workload import Workload
from podoverlay.names import LAST_APPLIED, PATCH
from podoverlay.plan.applying import applied_over
from podoverlay.plan.inputs import Inputs
from podoverlay.schema.equality import spelt_like
from podoverlay.schema.node import PodSchema
from podoverlay.tree import ABSENT, Json, dig, with_annotation, with_values

# One patch may clear the way for another.
_MOST_PATCHES = 4
_REFUSED_BY_VOLCANO = (
    "the file changes the Job's templates, which Volcano refuses; delete and recreate the Job"
)


@dataclass(frozen=True)
class Prediction:
    """`before` is the workload in the cluster, or as its file has it if it is new."""

    before: Workload
    after: Workload
    exists: bool
    outcomes: dict[str, Outcome]
    # As in `Result`.
    warnings: dict[str, str]
    moved: list[str]
    # Why the webhook would refuse its file.
    refusals: list[str]
    # The overlays on it in the end.
    merged: MergedWorkload | None
    # The required overlays that an existing workload would go on without.
    lacks_required: list[str] = field(default_factory=list)


def predict(workload: Workload, inputs: Inputs) -> Prediction:
    """Returns what becomes of a workload. The overlays are taken to be applied before the
    workload."""
    if (live := inputs.live_of(workload)) is None:
        result = inputs.create(workload)
        after = workload.with_obj(result.obj)
        said = result.outcomes, result.warnings
        return Prediction(
            workload, after, False, *said, result.moved, result.refusals, result.merged
        )
    if not inputs.pods_of(live):
        # The time of a change takes long to note, and bears only on Pending pods.
        inputs = replace(inputs, now=None)
    current, results, refusals = live, [], list[str]()
    if workload is not live:
        update = _update(_as_applied(workload, live, inputs.schema), live, inputs)
        if not (refusals := update.refusals):
            current, results = _stored(update.obj, live), [update]
    for _ in range(_MOST_PATCHES):
        found = inputs.assess(current, exists=True)
        results.append(found.result)
        if not found.intent:
            break
        current = _stored(found.result.obj, current)
        if set(found.result.outcomes.values()) <= {Outcome(State.APPLIED)} and not found.lags:
            # Nothing is left that this patch could have cleared the way for.
            found = replace(found, outcomes=found.result.outcomes)
            break
    # Only the last run says how the overlays stand.
    warnings = {k: about for it in results for k, about in it.warnings.items() if not about}
    moved = list(dict.fromkeys(overlay for it in results for overlay in it.moved))
    said = found.outcomes, warnings | results[-1].warnings
    lacking = lacking_overlays(found.outcomes, found.result, inputs.context(live))
    return Prediction(live, current, True, *said, moved, refusals, found.result.merged, lacking)


def predict_tasks(
    workload: Workload, inputs: Inputs, index: OverlayIndex
) -> dict[str, tuple[Workload, Result]]:
    """Returns by auxiliary task, the Job that its controller will make, and what overlays do to
    it."""
    if not inputs.is_watched(workload):
        return {}
    context = replace(inputs.context(workload), index=index, owner=workload)
    jobs = context.task_jobs(workload)
    return {str(job.hooks.task(job)): (job, admit_create(job, context)) for job in jobs}


def task_warnings(task: str, result: Result) -> list[str]:
    refused = [f"task {task}: its Job would be refused, as {why}" for why in result.refusals]
    return refused or [f"task {task}: {warning}" for warning in result.warnings]


def _update(sent: Workload, live: Workload, inputs: Inputs) -> Result:
    if not inputs.is_watched(live):
        return Result(sent.obj)
    context = inputs.context(live)
    result = admit_update(sent, live, context, Intent.AUTHOR)
    is_checked = context.update_checks(live.kind, context.namespace_labels).digest
    if is_checked and _templates(live.with_obj(result.obj)) != _templates(live):
        return replace(result, warnings=result.warnings | {_REFUSED_BY_VOLCANO: ""})
    return result


def _templates(workload: Workload) -> list[Json]:
    return [target.value for target in workload.targets.values()]


def _stored(obj: Json, before: Workload) -> Workload:
    if obj.get("spec") != before.obj.get("spec"):
        generation = before.metadata.get("generation", 1) + 1
        obj = with_values(obj, [(("metadata", "generation"), generation)])
    return before.with_obj(obj)


def _as_applied(file: Workload, live: Workload, schema: PodSchema) -> Workload:
    """Returns the file's templates, and its other fields over the live ones."""
    places = ("metadata", "labels"), ("metadata", "annotations"), ("spec",)
    applied = applied_over(live.obj, file.obj)
    if LAST_APPLIED in live.annotations:
        applied = with_annotation(applied, LAST_APPLIED, orjson.dumps(file.obj).decode())
    elif PATCH not in file.annotations:
        # It is a part of the templates, which are the file's.
        applied = with_annotation(applied, PATCH, None)
    sent = live.with_obj(
        with_values(live.obj, ((it, dig(applied, *it) or ABSENT) for it in places))
    )
    own = {
        key: as_the_server_has_it(it.value) if it.rules.filled_in else it.value
        for key, it in file.targets.items()
        if key in sent.targets
    }
    # The server fills in defaults, and controllers respell what they rewrite.
    for key in own.keys() & live.targets.keys():
        target = live.targets[key]
        own[key] = spelt_like(own[key], target.value, target.node(schema))
    return sent.with_targets(own)
