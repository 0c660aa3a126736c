"""What each expression read and gave on one workload, as data. `explain` prints this."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import orjson

from podoverlay.engine import (
    PENDING,
    Computation,
    ComputationFailed,
    Context,
    Evaluation,
    MergedWorkload,
    Outcome,
    RoleInputs,
    Scopes,
    State,
    inputs_beside,
    is_opted_out,
    overlay_miss,
    selector_input_of,
    with_todays_inputs,
)
from podoverlay.errors import abridge
from podoverlay.expressions.reads import NAMESPACE, OBJECT, Read, as_written
from podoverlay.kinds.workload import Workload
from podoverlay.merge.target import Target
from podoverlay.plan.folding import fold
from podoverlay.spec.overlay import Overlay
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import Json, dig


def evaluations_by_role(
    merged: MergedWorkload, outcomes: Mapping[str, Outcome], context: Context
) -> list[Json]:
    """Returns the evaluations of the overlays that select a workload. One that it is behind with is
    shown as it is recorded."""
    behind = {
        overlay: version
        for overlay, version in merged.versions.items()
        if outcomes.get(overlay, PENDING).state is not State.APPLIED
        or version.slot in context.above.through
    }
    found: dict[str, list[Json]] = {key: [] for key in merged.original.targets}
    for version in (_todays_versions(merged.original, context.index, context) | behind).values():
        for target, container, evaluation in _evaluations(version, merged, context):
            is_main = container in (None, target.main)
            found[target.key].append(_entry(version.id, None if is_main else container, evaluation))
    return [{"roles": keys, "evaluations": some} for keys, some in fold(found.items()) if some]


def false_conditions(overlay: Overlay, merged: MergedWorkload, context: Context) -> Iterator[str]:
    """Yields them in words, for an overlay that reaches none of a workload's targets."""
    roles: dict[str, list[str]] = {}
    for version in _todays_versions(merged.original, [overlay], context).values():
        for target, _, (expression, _, outcome) in _evaluations(version, merged, context):
            if outcome.value is False and expression not in version.content.variables.values():
                roles.setdefault(expression.title, []).append(target.key)
    return (f"{title} is false on {abridge(keys)}" for title, keys in roles.items())


def _evaluations(
    version: OverlayVersion, merged: MergedWorkload, context: Context
) -> Iterator[tuple[Target, Any, Evaluation]]:
    def inputs_of(pod: Target) -> RoleInputs:
        matches = merged.targets[pod.key].matches if pod.key in merged.targets else ()
        return inputs_beside(version, pod, matches, context)

    computation = Computation(version, context)
    for target in merged.original.targets.values() if version.content.expressions else ():
        seen: list[Scopes] = []
        with contextlib.suppress(ComputationFailed):  # the overlay's outcome says why
            computation.patches(target, inputs_of, seen)
        yield from ((target, *each) for scopes in seen for each in scopes.evaluations())


def changed_inputs(merged: MergedWorkload, context: Context) -> dict[str, str]:
    """Returns by overlay, in words, the labels and annotations that differ today from its
    record."""
    found = {}
    for overlay, today in _todays_versions(merged.original, context.index, context).items():
        carried = merged.versions.get(overlay)
        if (
            carried
            and carried.content.json == today.content.json
            and carried.inputs != today.inputs
        ):
            then, now = (orjson.loads(it.inputs or b"{}") for it in (carried, today))
            found[overlay] = abridge(
                f"{as_written(read)} was {_shown(then, read)}, and is now {_shown(now, read)}"
                for read in _metadata_paths(then, now)
                if dig(then, *read) != dig(now, *read)
            )
    return found


def _todays_versions(
    workload: Workload, overlays: Iterable[Overlay], context: Context
) -> dict[str, OverlayVersion]:
    selected, labels = selector_input_of(workload, context), context.namespace_labels
    return {
        overlay.id: with_todays_inputs(overlay.version, selected, context)
        for overlay in sorted(overlays, key=lambda overlay: overlay.id)
        if overlay.version.content.expressions
        and not (workload.parent or overlay.version.slot in context.above.through)
        and not overlay_miss(overlay, selected, context.namespace, labels)
        and not is_opted_out(overlay.version, selected, overlay.required)
    }


def _metadata_paths(*sides: Json) -> Iterator[Read]:
    for root in (OBJECT, NAMESPACE):
        for place in ((root, "metadata", "labels"), (root, "metadata", "annotations")):
            keys = {key for side in sides for key in _as_map(dig(side, *place))}
            yield from ((*place, key) for key in sorted(keys))


def _as_map(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _shown(inputs: Json, read: Read) -> str:
    return "not set" if (value := dig(inputs, *read)) is None else json.dumps(str(value)[:100])


def _entry(overlay: str, container: Any, evaluation: Evaluation) -> Json:
    """Returns one evaluation as JSON. An input that is not set is null."""
    expression, inputs, outcome = evaluation
    return {
        "overlay": overlay,
        "name": expression.title,
        **({} if container is None else {"container": container}),
        "expression": expression.program.text,
        "inputs": dict(_as_read(inputs, read) for read in expression.program.reads),
        **({"failure": outcome.failure} if outcome.failure else {"value": outcome.value}),
    }


def _as_read(inputs: Json, read: Read) -> tuple[str, Any]:
    """Returns a read in CEL, and its value. `'a' in LIST` looks like the read of a key, and reads
    the whole list."""
    for depth in range(1, len(read)):
        if not isinstance(value := dig(inputs, *read[:depth]), dict | None):
            return as_written(read[:depth]), value
    return as_written(read), dig(inputs, *read)
