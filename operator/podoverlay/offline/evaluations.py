"""What each expression read and gave on one workload, as data. `explain` prints this."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import orjson

from podoverlay.engine.computing import Computation, ComputationFailed, Evaluation
from podoverlay.engine.context import Context
from podoverlay.engine.expression_inputs import with_todays_inputs
from podoverlay.engine.matching import is_skipped, selector_miss
from podoverlay.engine.merged import MergedWorkload
from podoverlay.errors import abridge, format_location
from podoverlay.expressions.reads import NAMESPACE, OBJECT, Read
from podoverlay.offline.folding import fold
from podoverlay.spec.content import OverlayVersion
from podoverlay.tree import Json, dig


def evaluations_by_role(merged: MergedWorkload, context: Context) -> list[Json]:
    """For the overlays that it carries, as it carries them, and for all others that select it."""
    found: dict[str, list[Json]] = {key: [] for key in merged.base.targets}
    for version in (_todays_versions(merged, context) | merged.versions).values():
        computation = Computation(version, context)
        for key, target in merged.base.targets.items() if version.content.expressions else ():
            with contextlib.suppress(ComputationFailed):  # the overlay's outcome says why
                computation.patches(target)
            found[key] += (_entry(version.id, *each) for each in computation.evaluations())
    return [{"roles": keys, "evaluations": some} for keys, some in fold(found.items()) if some]


def false_conditions(overlay: str, groups: list[Json]) -> str:
    """In words, from what `evaluations_by_role` gave. Empty if none was false."""
    roles: dict[str, list[str]] = {}
    for group in groups:
        for each in group["evaluations"]:
            is_condition = not each["name"].startswith("variables.")
            if each["overlay"] == overlay and is_condition and each.get("value") is False:
                roles.setdefault(each["name"], []).extend(group["roles"])
    return "; ".join(f"{name} is false on {abridge(keys)}" for name, keys in roles.items())


def changed_inputs(merged: MergedWorkload, context: Context) -> dict[str, str]:
    """By overlay, in words, the labels and annotations that differ today from its record."""
    found = {}
    for overlay, today in _todays_versions(merged, context).items():
        carried = merged.versions.get(overlay)
        if (
            carried
            and carried.content.json == today.content.json
            and carried.inputs != today.inputs
        ):
            then, now = (orjson.loads(it.inputs or b"{}") for it in (carried, today))
            found[overlay] = abridge(
                f"{format_location(read)} was {_shown(then, read)}, and is now {_shown(now, read)}"
                for read in _metadata_paths(then, now)
                if dig(then, *read) != dig(now, *read)
            )
    return found


def _todays_versions(merged: MergedWorkload, context: Context) -> dict[str, OverlayVersion]:
    selected, labels = merged.base.selector_input(context.owner), context.namespace_labels
    return {
        overlay.id: with_todays_inputs(overlay.version, selected, context)
        for overlay in sorted(context.index, key=lambda overlay: overlay.id)
        if not merged.base.parent
        and not selector_miss(overlay, selected, context.namespace, labels)
        and not is_skipped(overlay.version, selected)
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
    """An input that is not set is null."""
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
    """`'a' in LIST` looks like the read of a key, and reads the whole list."""
    for depth in range(1, len(read)):
        if not isinstance(value := dig(inputs, *read[:depth]), dict | None):
            return format_location(read[:depth]), value
    return format_location(read), dig(inputs, *read)
