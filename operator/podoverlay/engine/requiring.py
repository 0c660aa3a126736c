"""Refuses workloads that a required overlay would be left out of, and finds those that lack one."""

from collections.abc import Iterable, Mapping

from podoverlay.engine.context import Context
from podoverlay.engine.result import REPLACED, Outcome, Result, State
from podoverlay.kinds.hooks import Reason
from podoverlay.kinds.workload import Workload
from podoverlay.spec.content import OverlayVersion

_CURE = "change the workload so that the overlay fits, or ask the overlay's owner to change that"


def refusals(
    workload: Workload,
    left_out: Mapping[str, Reason],
    carried: Iterable[OverlayVersion],
    context: Context,
) -> list[str]:
    """`carried` are the overlays that it would have. A required canary and the required overlay
    that it replaces each make up for the other."""
    if not left_out or workload.hooks.fails_open(workload):
        return []
    met = _places((it.id for it in carried if it.id not in left_out), context)
    return [
        f"overlay {overlay} is required, and would be left out: {why.message}; {_CURE}"
        for overlay, why in left_out.items()
        if _places([overlay], context) - met
    ]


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
    return sorted(
        overlay
        for overlay, outcome in outcomes.items()
        if outcome.reason != REPLACED and _places([overlay], context) - met
    )


def _places(overlays: Iterable[str], context: Context) -> set[str]:
    """Of those that are required."""
    found = map(context.live, filter(context.is_required, overlays))
    return {live.version.place for live in found if live}
