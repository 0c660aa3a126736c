"""Why a workload looks as it does, as data. `explain -o json` prints this."""

from collections.abc import Iterator

from podoverlay.cli.folding import fold
from podoverlay.cli.inputs import Inputs
from podoverlay.cli.standing import predict
from podoverlay.engine.earlier_rules import replay
from podoverlay.engine.inspection import lost_conflicts, pruned_fields, yielded_fields
from podoverlay.engine.matching import reach_miss, selector_miss
from podoverlay.engine.merging import MergedWorkload, compose
from podoverlay.engine.record import UnreadableRecord, read_record
from podoverlay.engine.result import PENDING, Outcome, Result, State
from podoverlay.engine.undoing import undo
from podoverlay.kinds.workload import Workload, controller_of
from podoverlay.merge.provenance import FieldChange, field_changes
from podoverlay.spec.overlay import Overlay
from podoverlay.spec.paths import format_path
from podoverlay.tree import ABSENT, Json

NOT_MATCHED = "unmatched"


def explanation(workload: Workload, exists: bool, inputs: Inputs) -> Json:
    if exists:
        result, merged_workload = predict(workload, inputs), _as_recorded(workload, inputs)
        for overlay in result.moved:
            if overlay not in result.outcomes or result.outcomes[overlay].state is State.APPLIED:
                result.outcomes[overlay] = PENDING
        for overlay, message in pruned_fields(merged_workload, workload, inputs.schema).items():
            if result.outcomes.get(overlay) == Outcome(State.APPLIED):
                result.outcomes[overlay] = Outcome(State.APPLIED, "Pruned", message)
    else:
        result = inputs.create(workload)
        merged_workload = result.merged_workload or compose(workload, (), inputs.schema)
    roles = fold(
        (
            key,
            list(
                map(_field, field_changes(merged_workload.base.targets[key], reach, inputs.schema))
            ),
        )
        for key, reach in merged_workload.matches.items()
    )
    return {
        "kind": workload.kind,
        "namespace": inputs.namespace_of(workload),
        "name": workload.name,
        "overlays": sorted(_overlays(result, merged_workload, inputs), key=_overlay_order),
        "roles": [{"roles": keys, "fields": fields} for keys, fields in roles if fields],
        "warnings": [result.unreadable] if result.unreadable else list(merged_workload.warnings()),
    }


def _as_recorded(workload: Workload, inputs: Inputs) -> MergedWorkload:
    try:
        record = read_record(workload.annotations)
        base = undo(workload, record.edits, inputs.schema, lenient=True).base
    except UnreadableRecord:
        return compose(workload, (), inputs.schema)
    return replay(base, record.versions, workload, base.targets, inputs.schema)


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


def _overlays(result: Result, merged_workload: MergedWorkload, inputs: Inputs) -> Iterator[Json]:
    base, lost = merged_workload.base, lost_conflicts(merged_workload, inputs.schema)
    namespace, yielded = inputs.namespace_of(base), yielded_fields(merged_workload, inputs.schema)
    for overlay_id, (state, reason, message) in result.outcomes.items():
        if overlay_id in lost and not reason:
            reason, message = "Conflict", lost[overlay_id]
        if state is State.APPLIED:
            message = "; ".join(filter(None, (message, yielded.get(overlay_id))))
        yield {"overlay": overlay_id, "state": state.value, "reason": reason, "message": message}
    for overlay in inputs.index:
        nearby = overlay.namespace in ("", namespace)
        if (nearby and overlay.id not in result.outcomes) or (
            not nearby and overlay.key in inputs.proposed
        ):
            why = why_not(overlay, base, inputs)
            yield {"overlay": overlay.id, "state": NOT_MATCHED, "reason": "", "message": why}
    for key in inputs.cluster_overlays:
        if (
            inputs.index.is_invalid(key)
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
    selected, labels = base.selector_input(context.owner), context.namespace_labels
    if miss := selector_miss(overlay, selected, context.namespace, labels):
        return miss
    if forbidden := overlay.forbidden(labels):
        return str(forbidden[0])
    if base.metadata.get("deletionTimestamp"):
        return "the workload is being deleted"
    return reach_miss(overlay.version, base.targets)


def _overlay_order(entry: Json) -> tuple[bool, str]:
    return entry["state"] == NOT_MATCHED, entry["overlay"]
