"""What a reviewer must know of each overlay, beside the fields that it changes."""

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from podoverlay.engine import (
    ADJUSTED,
    DRY_RUN,
    FINISHED,
    OPTED_OUT,
    REPLACED,
    Context,
    MergedWorkload,
    Outcome,
    Result,
    State,
    added_obstacles,
    annotated,
    blamed,
    conflicts_in,
    obstacles_brought,
    original_of,
    with_field_targets,
)
from podoverlay.errors import abridge
from podoverlay.kinds.workload import Workload
from podoverlay.merge.target import POD_TEMPLATE
from podoverlay.names import KUEUE_QUEUE
from podoverlay.plan.difference import Difference
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.prediction import Prediction
from podoverlay.scheduling.obstacles import UNKNOWN_SURROUNDINGS, Obstacle
from podoverlay.scheduling.references import data_references, pull_secrets
from podoverlay.spec.version import differing_overlays
from podoverlay.tree import labels_of


class Effect(StrEnum):
    """What becomes of an overlay, the gravest first. `--fail-on` takes the first five."""

    LEFT_OUT = "left-out"
    OBSTACLE = "obstacle"
    CONFLICT = "conflict"
    HELD = "held"
    IDLE = "idle"
    DELETED = "deleted"
    SUSPENDS = "suspends"
    APPLIED = "applied"
    UNDONE = "undone"
    YIELDS = "yields"
    DRY_RUN = "dry-run"
    OPTED_OUT = "opted-out"
    FINISHED = "finished"


# These outcomes are as someone wants them, and so never count as held or left out.
_INTENDED = {
    DRY_RUN: Effect.DRY_RUN,
    OPTED_OUT.reason: Effect.OPTED_OUT,
    FINISHED.name: Effect.FINISHED,
}
_BY_STATE = {State.HELD: Effect.HELD, State.SKIPPED: Effect.LEFT_OUT}
_NO_NEWS = ("", ADJUSTED, REPLACED)


class Finding(NamedTuple):
    """One effect of one overlay."""

    effect: Effect
    overlay: str
    # Empty if the effect says it all.
    text: str = ""
    # Two findings of an effect and an overlay are the same unless this differs.
    about: str = ""
    # False if it is so in the cluster today.
    is_new: bool = True

    @property
    def identity(self) -> tuple[Effect, str, str]:
        return self.effect, self.overlay, self.about


def compared(findings: Iterable[Finding], today: Iterable[Finding]) -> list[Finding]:
    known = {it.identity for it in today}
    return [it._replace(is_new=it.identity not in known) for it in findings]


def is_notable(outcome: Outcome) -> bool:
    return outcome.reason not in _NO_NEWS


def is_left_out(outcome: Outcome) -> bool:
    return is_notable(outcome) and _effect(outcome) is Effect.LEFT_OUT


def as_a_new_one(predicted: Prediction, inputs: Inputs) -> Result | None:
    """Returns a workload as it would be admitted anew, where that may differ from what becomes of
    it: it may lag behind its overlays, or keep a queue or a dry run's last version. Its team's next
    job will be like the new one."""
    after, context = predicted.after, inputs.context(predicted.after)
    keeps = after.has_a_queue or any(
        it and it.dry_run for it in map(context.live, predicted.outcomes)
    )
    lags = any(it.reason and it.state is not State.SKIPPED for it in predicted.outcomes.values())
    is_asked = predicted.exists and not after.parent and (lags or keeps)
    return admitted_anew(after, inputs) if is_asked else None


def admitted_anew(stored: Workload, inputs: Inputs) -> Result:
    context = inputs.context(stored)
    original = original_of(with_field_targets(stored, context), context).with_fields(None)
    return inputs.create(original.with_obj(annotated(original.obj, {})))


def workload_findings(predicted: Prediction, anew: Result | None, inputs: Inputs) -> list[Finding]:
    after, merged = predicted.after, predicted.merged
    context, findings = inputs.context(after), list(_noted(predicted.outcomes))
    if anew:
        after, merged = after.with_obj(anew.obj), anew.merged
        known = {it.overlay for it in findings if it.effect is Effect.LEFT_OUT}
        for overlay, outcome in anew.outcomes.items():
            if is_left_out(outcome) and overlay not in known:
                text = f"overlay {overlay} would be left out of a new workload like this"
                findings.append(Finding(Effect.LEFT_OUT, overlay, f"{text}: {outcome.message}"))
    if merged:
        findings += (*_troubles(merged, context), *_suspension(predicted, after, merged))
    return findings


def task_findings(
    task: str, change: Difference, was: Result, result: Result, context: Context
) -> list[Finding]:
    """Returns them for the Job of a task, which gets `was` today, and would get `result`."""

    def found(it: Result) -> Iterator[Finding]:
        for text, overlay in it.warnings.items():
            if overlay and is_left_out(it.outcomes[overlay]):
                yield Finding(Effect.LEFT_OUT, overlay, text)
        yield from _troubles(it.merged, context) if it.merged else ()

    findings = compared(found(result), found(was))
    findings += lost_ways_to_start(change, differing(was, result), findings, context)
    return [it._replace(text=f"task {task}: {it.text}") for it in findings]


def differing(one: Result, other: Result) -> list[str]:
    """Returns the overlays that only one has, or that the two have in other versions."""
    return differing_overlays(
        *(it.merged.versions.values() if it.merged else () for it in (one, other))
    )


def lost_ways_to_start(
    change: Difference, overlays: list[str], known: Sequence[Finding], context: Context
) -> list[Finding]:
    """Returns the further obstacles that come as these overlays change. Taking out a toleration
    brings one that no overlay has set."""
    values = {key: it.value for key, it in change.after.targets.items()}
    keys = [k for k, it in change.before.targets.items() if it.value != values.get(k, it.value)]
    told, roles = {it.about for it in known if it.effect is Effect.OBSTACLE}, dict[str, list[str]]()
    for role, it in added_obstacles(change.before, {}, {k: values[k] for k in keys}, keys, context):
        roles.setdefault(str(it), []).append(role)
    cause = f"the change to overlay {abridge(overlays)} keeps the pods of"
    return [
        Finding(Effect.OBSTACLE, overlay, f"{cause} {abridge(some)} from starting: {what}", what)
        for what, some in roles.items()
        if what not in told
        for overlay in overlays
    ]


def _effect(outcome: Outcome) -> Effect:
    return _INTENDED.get(outcome.reason) or _BY_STATE.get(outcome.state, Effect.APPLIED)


def _noted(outcomes: dict[str, Outcome]) -> Iterator[Finding]:
    for overlay, outcome in outcomes.items():
        if is_notable(outcome):
            text = f"overlay {overlay} is {outcome.state} ({outcome.reason}): {outcome.message}"
            effect = _effect(outcome)
            yield Finding(effect, overlay, text, outcome.reason * (effect is Effect.APPLIED))


def _troubles(merged: MergedWorkload, context: Context) -> Iterator[Finding]:
    for conflict in dict.fromkeys(conflicts_in(merged, context)):
        loser, winner = merged.versions[conflict.loser], merged.versions[conflict.winner]
        # A cluster's default is there for teams to refine.
        is_refined = loser.cluster_wide and not (loser.content.overrides or winner.cluster_wide)
        effect = Effect.YIELDS if is_refined else Effect.CONFLICT
        yield Finding(effect, loser.id, f"overlay {loser.id} loses {conflict.loss}", conflict.loss)
    if context.surroundings is UNKNOWN_SURROUNDINGS:
        return
    for it in obstacles_brought(merged, merged.targets, context):
        yield from _of_each(it.overlays, str(it), it.obstacle)
    for it in blamed(merged, _missing_data(merged, context), context):
        yield from _of_each(it.overlays, f"{it.place}, {it.obstacle}", it.obstacle)


def _of_each(overlays: Sequence[str], text: str, obstacle: Obstacle) -> Iterator[Finding]:
    return (Finding(Effect.OBSTACLE, it, text, str(obstacle)) for it in overlays or [""])


def _missing_data(merged: MergedWorkload, context: Context) -> Iterator[tuple[str, Obstacle]]:
    """Yields the Secrets and the like that overlays name in vain. The operator can't see those."""
    for key, each in merged.targets.items():
        if each.target.shape is POD_TEMPLATE:
            specs = (it.get("spec") or {} for it in (each.target.value, each.value))
            had, has = ({*data_references(it), *pull_secrets(it)} for it in specs)
            added = sorted(has - had, key=lambda it: it[:2])
            yield from ((key, it) for it in context.site.missing(added))


def _suspension(predicted: Prediction, new: Workload, merged: MergedWorkload) -> Iterator[Finding]:
    """Yields what Kueue's webhook does about the queue that an overlay gives a new workload."""
    had, queue = (labels_of(it.obj).get(KUEUE_QUEUE) for it in (predicted.before, new))
    setters = [it for it in merged.versions.values() if KUEUE_QUEUE in it.content.field_names]
    if queue and queue != had and setters:
        overlay = max(setters, key=lambda it: it.strength).id
        field = ".".join(map(str, new.kind.suspend_field))
        how = f"suspends it ({field}: true)" if field else "holds its pods back"
        which = "a new workload like this" if predicted.exists else "this workload"
        text = f"overlay {overlay} gives {which} the queue {queue}, so Kueue {how} at first"
        yield Finding(Effect.SUSPENDS, overlay, text, queue)
