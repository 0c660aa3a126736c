"""Refuses workloads that a required overlay would be left out of, and finds those that lack one."""

from collections.abc import Iterable, Mapping

from podoverlay.engine.context import Context
from podoverlay.engine.result import NO_TEMPLATE, REPLACED, Outcome, Result, State
from podoverlay.engine.rollout.planner import Plan
from podoverlay.engine.rollout.replay import Replay
from podoverlay.kinds.hooks import Reason
from podoverlay.kinds.workload import Workload

_CURE = "change the workload so that the overlay fits, or ask the overlay's owner to change that"


def refusals(
    workload: Workload, left_out: Mapping[str, Reason], fitting: Iterable[str], context: Context
) -> list[str]:
    """Returns why a workload is refused: each required overlay that is left out. A required canary
    and the required overlay that it replaces each make up for the other."""
    if not left_out or workload.hooks.fails_open(workload):
        return []
    # What the workload above a pod lacks is reported there, and must not keep it from running.
    met = _slots((it for it in fitting if it not in left_out), context).union(context.above.through)
    return [
        f"overlay {overlay} is required, and would be left out: {why.message}; {_CURE}"
        for overlay, why in left_out.items()
        if _slots([overlay], context) - met
    ]


def refusals_of_update(replay: Replay, plan: Plan) -> list[str]:
    """Returns why an update is refused. It must fit today's version and the one it is held at."""
    context, recorded, pushed_out = replay.merger.context, plan.merged.versions, {}
    for overlay, why in replay.left_out.items():
        if (version := recorded.get(overlay)) and version.only_roles is not None:
            # A canary that is frozen or deleted still stands for the overlay that it replaced.
            pushed_out[overlay if context.is_required(overlay) else version.slot] = why
    required = [it for it in plan.desired.versions.values() if context.is_required(it.id)]
    causes = {**pushed_out, **plan.desired.left_out}
    causes |= plan.causes_to_leave_out((it.id for it in required), replay.merger)
    emptied = _slots(pushed_out, context)
    whole = (it for it in recorded.values() if it.only_roles is None)
    fitting = (it.id for it in (*whole, *required) if it.slot not in emptied)
    return refusals(replay.recovered.original, causes, fitting, context)


def lacking_overlays(
    outcomes: Mapping[str, Outcome], result: Result, context: Context
) -> list[str]:
    """Returns the required overlays that an assessed workload's templates do not hold as they are
    today."""
    whole = [overlay for overlay, outcome in outcomes.items() if outcome.state is State.APPLIED]
    # One that waits for a swap is held, and is there all the same.
    for version in result.replayed.versions.values() if result.replayed else ():
        live = context.live(version.id)
        is_todays = live and version.merges_like(live.version, but_for_inputs=True)
        if is_todays and version.id not in result.lost:
            whole.append(version.id)
    bare = {overlay for overlay, outcome in outcomes.items() if outcome.reason == NO_TEMPLATE}
    met = _slots(set(whole) - bare, context)
    # A canary is listed for the overlay that it replaces, unless it is frozen.
    answered = met | _slots((it for it in outcomes if outcomes[it].reason != REPLACED), context)
    return sorted(
        overlay
        for overlay, outcome in outcomes.items()
        if _slots([overlay], context) - (answered if outcome.reason == REPLACED else met)
    )


def _slots(overlays: Iterable[str], context: Context) -> set[str]:
    """Returns the slots that the required ones among these overlays have."""
    found = map(context.live, filter(context.is_required, overlays))
    return {live.version.slot for live in found if live}
