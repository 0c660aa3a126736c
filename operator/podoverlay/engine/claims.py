"""A child and a MultiKueue copy get overlays somewhere else. Anyone can write the owner reference
or the label that says so, so the claim is believed only from the controller that makes such."""

from podoverlay.engine.context import Context
from podoverlay.engine.matching import names_in
from podoverlay.engine.resolving import selecting
from podoverlay.kinds.workload import Workload
from podoverlay.names import APPLIED, STANDALONE
from podoverlay.tree import with_annotation


def with_claims_judged(incoming: Workload, stored: Workload | None, context: Context) -> Workload:
    """Marks a workload whose new claim is not believed. Only we set that mark, and it stays."""
    earlier = stored.claims if stored else ()
    is_forged = not context.requester.is_controller and not set(incoming.claims) <= set(earlier)
    if is_forged or (not stored and incoming.is_standalone):
        mark: str | None = incoming.kind.name
    else:
        mark = stored.annotations.get(STANDALONE) if stored else None
    return incoming.with_obj(with_annotation(incoming.obj, STANDALONE, mark))


def refusals_of_an_edit(stored: Workload, context: Context) -> list[str]:
    """For a change to the templates of a child or a copy, by anyone but a controller. Nothing would
    put back a required overlay that it got somewhere else."""
    selected, maker = context.selected(stored), stored.maker
    source = "the original in MultiKueue's manager cluster"
    if maker:
        source = f"{maker['kind']}/{maker.get('name')}"
        selected = selected._replace(
            kind=maker["kind"], name=str(maker.get("name")), opt_in=False, controller_kind=""
        )
    overlays = selecting(selected, context)
    if stored.parent or stored.is_a_copy:
        overlays += names_in(stored.annotations, APPLIED)
    return [
        f"overlay {overlay} is required, and this workload has its templates from {source}; "
        "change that one"
        for overlay in filter(context.is_required, dict.fromkeys(overlays))
    ]
