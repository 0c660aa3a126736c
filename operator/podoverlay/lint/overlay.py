"""The check of one overlay that the webhook, status and the commands share. `spec/reading.py` has
checked what needs nothing but the overlay."""

from typing import NamedTuple

from podoverlay.engine import Context
from podoverlay.errors import Problem
from podoverlay.kinds.overlay_checks import check_against_kinds
from podoverlay.kinds.registry import KindRegistry
from podoverlay.lint.canaries import replacing_warnings
from podoverlay.names import NEEDS_CHART_VALUE
from podoverlay.spec.overlay import DRY_RUN_TURNED_ON, STILL_IN_FORCE, Overlay


class OverlayFindings(NamedTuple):
    """What there is to say of an overlay."""

    # Why it can't be written.
    problems: list[Problem]
    # Warnings for whoever writes it, and warnings that its status also has while they hold.
    on_writing: list[Problem]
    lasting: list[Problem]


def check_overlay(
    overlay: Overlay,
    stored: Overlay | None,
    kinds: KindRegistry,
    context: Context,
    may_replace_pods: bool = True,
    hint: str = "",
    is_strict: bool = False,
) -> OverlayFindings:
    """Returns the findings for an overlay that is to take the place of a `stored` one.

    New refusals apply only to new patches. So an overlay from before a rule may still be narrowed,
    paused or made a dry run, unless the check `is_strict`. `hint` is for a `replaces` that names
    nothing.
    """
    stands = not is_strict and merges_as_stored(overlay, stored)
    forbidden = overlay.forbidden(context.namespace_labels)
    faults = [*overlay.faults, *forbidden]
    is_refused = not stands or bool(overlay.host_grants and forbidden)
    misfits, doubts = check_against_kinds(overlay, kinds, (stored and stored.kinds) or ())
    fits_as_stored = stands and stored and stored.kinds == overlay.kinds
    found = OverlayFindings([], [], [])
    if faults and not is_refused:
        found.on_writing.append(Problem((), f"the overlay {STILL_IN_FORCE}"))
    (found.problems if is_refused else found.on_writing).extend(faults)
    found.on_writing.extend(overlay.warnings)
    if overlay.dry_run and stored and not stored.as_written.dry_run:
        found.on_writing.append(DRY_RUN_TURNED_ON)
    if overlay.version.replaces_pods and not may_replace_pods:
        found.lasting.append(Problem((), NEEDS_CHART_VALUE))
    (found.lasting if fits_as_stored else found.problems).extend(misfits)
    found.lasting.extend(doubts)
    placed = context.index.placed(overlay)
    found.lasting.extend(replacing_warnings(placed, context.index, context.namespace_labels, hint))
    return found


def merges_as_stored(overlay: Overlay, stored: Overlay | None) -> bool:
    if not stored or not set(overlay.faults) <= set(stored.faults):
        return False
    return overlay.as_written.version.content.json == stored.as_written.version.content.json
