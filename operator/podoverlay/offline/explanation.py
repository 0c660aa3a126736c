"""Why a workload looks as it does, as data. `explain -o json` prints this."""

from collections.abc import Iterator

from podoverlay.engine.assessing import Assessment
from podoverlay.engine.context import Context
from podoverlay.engine.matching import reach_miss, selector_miss
from podoverlay.engine.merged import MergedWorkload
from podoverlay.engine.reporting import provenance_of, unlike_targets
from podoverlay.engine.result import State
from podoverlay.errors import abridge
from podoverlay.kinds.workload import Workload
from podoverlay.merge.provenance import FieldChange
from podoverlay.offline.folding import fold
from podoverlay.offline.inputs import Inputs
from podoverlay.spec.overlay import Overlay
from podoverlay.spec.paths import format_path
from podoverlay.tree import ABSENT, Json

NOT_MATCHED = "unmatched"


def explanation(workload: Workload, exists: bool, inputs: Inputs) -> Json:
    """The fields are those of the overlays that it has now, or would get if it is new."""
    found, context = inputs.assess(workload, exists), inputs.context(workload)
    result = found.result
    merged = result.replayed or result.merged or MergedWorkload(workload)
    roles = fold(
        (key, list(map(_field, provenance_of(merged, key, context).changes())))
        for key in merged.targets
    )
    left_out = [f"overlay {it} is left out: {why}" for it, why in merged.left_out.items()]
    return {
        "kind": workload.kind.name,
        "namespace": inputs.namespace_of(workload),
        "name": workload.name,
        "overlays": sorted(_overlays(found, merged, inputs), key=_overlay_order),
        "roles": [{"roles": keys, "fields": fields} for keys, fields in roles if fields],
        "warnings": [result.unreadable] if result.unreadable else [*left_out, *merged.warnings()],
    }


def _yielded_fields(merged: MergedWorkload, context: Context) -> dict[str, str]:
    """What each Default leaves alone, because the workload has set it."""
    yielded: dict[str, dict[str, None]] = {}
    for key, provenance in unlike_targets(merged, context):
        for overlay, path in provenance.yielded():
            yielded.setdefault(overlay, {})[format_path(path)] = None
        for overlay, path, cause in merged.targets[key].notes.implied:
            yielded.setdefault(overlay, {})[f"{format_path(path)} (set through {cause})"] = None
    return {
        overlay: f"keeps the workload's own {abridge(paths)}" for overlay, paths in yielded.items()
    }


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


def _overlays(found: Assessment, merged: MergedWorkload, inputs: Inputs) -> Iterator[Json]:
    base, lost = merged.base, found.conflicts
    namespace, yielded = inputs.namespace_of(base), _yielded_fields(merged, inputs.context(base))
    for overlay_id, (state, reason, message) in found.outcomes.items():
        if overlay_id in lost and not reason:
            reason, message = "Conflict", lost[overlay_id]
        if state is State.APPLIED:
            message = "; ".join(filter(None, (message, yielded.get(overlay_id))))
        yield {"overlay": overlay_id, "state": state.value, "reason": reason, "message": message}
    for overlay in inputs.index:
        nearby = overlay.namespace in ("", namespace)
        if (nearby and overlay.id not in found.outcomes) or (
            not nearby and overlay.key in inputs.proposed
        ):
            why = why_not(overlay, base, inputs)
            yield {"overlay": overlay.id, "state": NOT_MATCHED, "reason": "", "message": why}
    for key in inputs.cluster_overlays:
        if (
            inputs.index.is_invalid(key)
            and key[0] in ("", namespace)
            and key[1] not in found.outcomes
        ):
            why = "it is invalid; `podoverlay validate` says where"
            yield {"overlay": key[1], "state": NOT_MATCHED, "reason": "Invalid", "message": why}


def why_not(overlay: Overlay, base: Workload, inputs: Inputs) -> str:
    context = inputs.context(base)
    if not inputs.is_watched(base):
        return f"namespace {context.namespace} is never watched"
    if parent := base.parent:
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
