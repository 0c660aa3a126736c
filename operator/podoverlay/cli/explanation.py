"""Why a workload looks as it does, as data. `explain -o json` prints this."""

from collections.abc import Iterator

from podoverlay.cli.folding import fold
from podoverlay.cli.inputs import Inputs
from podoverlay.cli.standing import predict
from podoverlay.merge.provenance import FieldChange, field_changes
from podoverlay.overlay.overlay import Overlay
from podoverlay.overlay.paths import format_path
from podoverlay.step.composition import Composition, compose
from podoverlay.step.earlier_rules import replay
from podoverlay.step.inspection import lost_conflicts, pruned_fields, yielded_fields
from podoverlay.step.matching import reach_miss, selector_miss
from podoverlay.step.record import UnreadableRecord, read_record
from podoverlay.step.result import PENDING, Outcome, Result, State
from podoverlay.step.undoing import undo
from podoverlay.tree import ABSENT, Json
from podoverlay.workloads.workload import Workload, controller_of

NOT_MATCHED = "unmatched"


def explanation(workload: Workload, exists: bool, inputs: Inputs) -> Json:
    if exists:
        result, composition = predict(workload, inputs), _as_recorded(workload, inputs)
        for overlay in result.moved:
            if overlay not in result.outcomes or result.outcomes[overlay].state is State.APPLIED:
                result.outcomes[overlay] = PENDING
        for overlay, message in pruned_fields(composition, workload, inputs.schema).items():
            if result.outcomes.get(overlay) == Outcome(State.APPLIED):
                result.outcomes[overlay] = Outcome(State.APPLIED, "Pruned", message)
    else:
        result = inputs.create(workload)
        composition = result.composition or compose(workload, (), inputs.schema)
    roles = fold(
        (key, list(map(_field, field_changes(composition.base.roles[key], reach, inputs.schema))))
        for key, reach in composition.reaches.items()
    )
    return {
        "kind": workload.kind,
        "namespace": inputs.namespace_of(workload),
        "name": workload.name,
        "overlays": sorted(_overlays(result, composition, inputs), key=_overlay_order),
        "roles": [{"roles": keys, "fields": fields} for keys, fields in roles if fields],
        "warnings": [result.unreadable] if result.unreadable else list(composition.warnings()),
    }


def _as_recorded(workload: Workload, inputs: Inputs) -> Composition:
    try:
        record = read_record(workload.annotations)
        base = undo(workload, record.edits, inputs.schema, lenient=True).base
    except UnreadableRecord:
        return compose(workload, (), inputs.schema)
    return replay(base, record.layers, workload, base.roles, inputs.schema)


def _field(change: FieldChange) -> Json:
    values = {
        key: value
        for key, value in (("value", change.new), ("replaced", change.old))
        if value is not ABSENT
    }
    return {
        "path": format_path(change.path),
        **values,
        "overlay": change.overlay,
        "losers": list(change.losers),
    }


def _overlays(result: Result, composition: Composition, inputs: Inputs) -> Iterator[Json]:
    base, lost = composition.base, lost_conflicts(composition, inputs.schema)
    namespace, yielded = inputs.namespace_of(base), yielded_fields(composition, inputs.schema)
    for overlay_id, (state, reason, message) in result.outcomes.items():
        if overlay_id in lost and not reason:
            reason, message = "Conflict", lost[overlay_id]
        if state is State.APPLIED:
            message = "; ".join(filter(None, (message, yielded.get(overlay_id))))
        yield {"overlay": overlay_id, "state": state.value, "reason": reason, "message": message}
    for overlay in inputs.catalog:
        nearby = overlay.namespace in ("", namespace)
        if (nearby and overlay.id not in result.outcomes) or (
            not nearby and overlay.key in inputs.proposed
        ):
            why = why_not(overlay, base, inputs)
            yield {"overlay": overlay.id, "state": NOT_MATCHED, "reason": "", "message": why}
    for key in inputs.cluster_overlays:
        if (
            inputs.catalog.is_invalid(key)
            and key[0] in ("", namespace)
            and key[1] not in result.outcomes
        ):
            why = "it is invalid; `podoverlay validate` says where"
            yield {"overlay": key[1], "state": NOT_MATCHED, "reason": "Invalid", "message": why}


def why_not(overlay: Overlay, base: Workload, inputs: Inputs) -> str:
    context = inputs.context(base)
    if not inputs.is_watched(base):
        return f"namespace {context.namespace} is never watched"
    if base.left_alone and (parent := controller_of(base.obj)):
        return f"overlays reach this workload through {parent['kind']}/{parent.get('name')}"
    subject, labels = base.subject(context.owner), context.namespace_labels
    if miss := selector_miss(overlay, subject, context.namespace, labels):
        return miss
    if forbidden := overlay.forbidden(labels):
        return str(forbidden[0])
    if base.metadata.get("deletionTimestamp"):
        return "the workload is being deleted"
    return reach_miss(overlay.layer, base.roles)


def _overlay_order(entry: Json) -> tuple[bool, str]:
    return entry["state"] == NOT_MATCHED, entry["overlay"]
