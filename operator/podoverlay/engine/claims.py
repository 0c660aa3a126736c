"""A child and a MultiKueue copy get overlays somewhere else. Anyone can write the owner reference
or the label that says so, so the claim is believed only from the controller that makes such."""

from collections.abc import Iterator

from podoverlay.engine.context import Context
from podoverlay.engine.desired import selecting
from podoverlay.engine.field_targets import both_with_field_targets
from podoverlay.engine.inline import inline_refusals
from podoverlay.engine.kueue.queue_label import queue_to_keep
from podoverlay.engine.record.codec import our_annotations
from podoverlay.engine.record.peek import selector_input_of
from podoverlay.engine.report import kept_from_all
from podoverlay.engine.required import refusals
from podoverlay.engine.result import Outcome, Result, State, skipped
from podoverlay.engine.select.match import names_in, patches_for
from podoverlay.kinds.hooks import WOULD_BREAK, Reason, TargetChange, reaches_pods
from podoverlay.kinds.workload import Workload
from podoverlay.limits import ROLES
from podoverlay.names import APPLIED, INLINE, STANDALONE
from podoverlay.schema.equality import same
from podoverlay.tree import with_annotation


def with_claims_judged(incoming: Workload, stored: Workload | None, context: Context) -> Workload:
    """Returns the workload, marked if its new claim is not believed. Only we set that mark, and it
    stays."""
    is_forged = not context.requester.claims_are_trusted and any(
        not stored or claim not in stored.claims for claim in incoming.claims
    )
    if is_forged or (not stored and incoming.is_standalone):
        mark: str | None = incoming.kind.name
    else:
        mark = stored.annotations.get(STANDALONE) if stored else None
    return incoming.with_obj(with_annotation(incoming.obj, STANDALONE, mark))


def refused_in_a_child_or_copy(
    incoming: Workload, stored: Workload, context: Context
) -> Result | None:
    """Returns the result for a stranger's update that is refused, or None. In a child or a copy,
    nothing would put back a required overlay that it got somewhere else. A declared kind's child
    needs `context.owner`."""
    overlays = _from_elsewhere(incoming, stored, context)
    required = dict.fromkeys(filter(context.is_required, overlays), Outcome(State.APPLIED))
    if not required or not _changes_a_target(incoming, stored, context):
        return None
    maker = incoming.maker
    source = f"{maker['kind']}/{maker.get('name')}" if maker else "MultiKueue's manager cluster"
    why = f"this workload has its templates from {source}; make the change there"
    causes = [f"overlay {overlay} is required, and {why}" for overlay in required]
    return Result(incoming.obj, required, refusals=causes)


def _from_elsewhere(incoming: Workload, stored: Workload, context: Context) -> Iterator[str]:
    """Yields the overlays that it has from its maker or the manager cluster, or would get there as
    it is now."""
    maker = incoming.maker
    if not (incoming.parent or incoming.is_a_copy):
        if maker and context.owner:
            yield from names_in(context.owner.annotations, APPLIED)
        return
    yield from names_in(stored.annotations, APPLIED)
    selected = selector_input_of(stored, context)
    if maker:
        selected = selected._replace(kind=maker["kind"], name=str(maker.get("name")))
    for live in filter(None, map(context.live, selecting(selected, context))):
        if any(patches_for(live.version, it, None) for it in incoming.targets.values()):
            yield live.id


def _changes_a_target(incoming: Workload, stored: Workload, context: Context) -> bool:
    """Returns whether the update changes a target. Its record counts, since that says what it
    carries."""
    sides = both_with_field_targets(
        incoming, stored, queue_to_keep(incoming, stored, context)[0], context
    )
    now, before = (it.targets for it in sides)
    if now.keys() != before.keys() or our_annotations(incoming.obj) != our_annotations(stored.obj):
        return True
    changes = (TargetChange(it, before[key].value, it.value) for key, it in now.items())
    return any(
        not same(it.before, it.after, it.target.node(context.schema))
        for it in changes
        if reaches_pods(incoming.kind, it)
    )


_COPY = Outcome(
    State.SKIPPED,
    "MultiKueue",
    "it is a copy from a manager cluster, and keeps the overlays that it got there",
)
_TOO_MANY_ROLES = Reason(WOULD_BREAK, f"the workload has more than {ROLES:,} roles")


def passed_over(workload: Workload, context: Context, may_be_refused: bool) -> Result | None:
    """Returns the result for a workload that is admitted as it comes, or None for one that is ours
    to patch."""
    if workload.parent:
        return Result(workload.obj)
    if workload.role_count > ROLES:
        overlays = selecting(selector_input_of(workload, context), context)
        overlays += [INLINE] * workload.has_a_patch
        outcomes = dict.fromkeys(overlays, skipped(_TOO_MANY_ROLES))
        warnings = {f"overlay {it} is left out: {_TOO_MANY_ROLES.message}": it for it in outcomes}
        causes = dict.fromkeys(overlays if may_be_refused else (), _TOO_MANY_ROLES)
        refused = refusals(workload, causes, (), context) + inline_refusals(workload, causes)
        return Result(workload.obj, outcomes, warnings, refusals=refused)
    # MultiKueue fails a job whose copy has other containers than its source.
    if workload.is_a_copy:
        return Result(workload.obj, kept_from_all(workload, context, _COPY))
    return None
