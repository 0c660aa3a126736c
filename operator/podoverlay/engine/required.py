"""Refuses workloads that a required overlay would be left out of, and finds those that lack one."""

from collections.abc import Iterable, Mapping

from podoverlay.engine.context import Context
from podoverlay.engine.desired import ResolvedOverlays
from podoverlay.engine.kueue.additions import is_its_update
from podoverlay.engine.original.recover import Authored
from podoverlay.engine.result import REPLACED, Outcome, Result, State
from podoverlay.engine.rollout.planner import RolloutPlanner
from podoverlay.kinds.hooks import Reason
from podoverlay.kinds.workload import Workload
from podoverlay.merge.target import POD_TEMPLATE
from podoverlay.schema.equality import same

_CURE = "change the workload so that the overlay fits, or ask the overlay's owner to change that"


def refusals(
    workload: Workload, left_out: Mapping[str, Reason], fitting: Iterable[str], context: Context
) -> list[str]:
    """A required canary and the required overlay that it replaces each make up for the other."""
    if not left_out or workload.hooks.fails_open(workload):
        return []
    met = _places((it for it in fitting if it not in left_out), context)
    return [
        f"overlay {overlay} is required, and would be left out: {why.message}; {_CURE}"
        for overlay, why in left_out.items()
        if _places([overlay], context) - met
    ]


def refusals_of_update(
    authored: Authored, resolved: ResolvedOverlays, plan: RolloutPlanner, context: Context
) -> list[str]:
    """The update must fit today's version, and the one that the workload is held at."""
    carried, pushed_out = plan.current.versions, {}
    for overlay, why in authored.left_out.items():
        if (version := carried.get(overlay)) and version.only_roles is not None:
            # A canary that is frozen or deleted still stands for the overlay that it replaced.
            pushed_out[overlay if context.is_required(overlay) else version.place] = why
    required = [it for it in resolved.wanted.values() if context.is_required(it.id)]
    causes = pushed_out | resolved.left_out | plan.misfits(it.id for it in required)
    emptied = _places(pushed_out, context)
    whole = (it for it in carried.values() if it.only_roles is None)
    fitting = (it.id for it in (*whole, *required) if it.place not in emptied)
    return refusals(authored.base, causes, fitting, context)


def has_ended(workload: Workload) -> bool:
    """One that is finished or on its way out gets no overlay anyway."""
    return workload.finished or bool(workload.metadata.get("deletionTimestamp"))


def edits_a_template(
    incoming: Workload, stored: Workload, authored: Authored, context: Context
) -> bool:
    """Other fields, such as the autoscaler's, change what is merged too, and so does Kueue."""
    now, before = authored.base.targets, authored.stored_base.targets
    return any(
        key not in before or not same(now[key].value, before[key].value, context.schema.template)
        for key in authored.changed | authored.added
        if now[key].shape is POD_TEMPLATE
    ) and not is_its_update(incoming, stored, context)


def lacking_overlays(
    outcomes: Mapping[str, Outcome], result: Result, context: Context
) -> list[str]:
    """The required overlays that an assessed workload's templates do not hold as they are today."""
    whole = [overlay for overlay, outcome in outcomes.items() if outcome.state is State.APPLIED]
    # One that waits for a swap is held, and is there all the same.
    for version in result.replayed.versions.values() if result.replayed else ():
        live = context.live(version.id)
        is_todays = live and version.merges_like(live.version, but_for_inputs=True)
        if is_todays and version.id not in result.lost:
            whole.append(version.id)
    met = _places(whole, context)
    # A canary is listed for the overlay that it replaces, unless it is frozen.
    answered = met | _places((it for it in outcomes if outcomes[it].reason != REPLACED), context)
    return sorted(
        overlay
        for overlay, outcome in outcomes.items()
        if _places([overlay], context) - (answered if outcome.reason == REPLACED else met)
    )


def _places(overlays: Iterable[str], context: Context) -> set[str]:
    """Of those that are required."""
    found = map(context.live, filter(context.is_required, overlays))
    return {live.version.place for live in found if live}
