"""Which of the values that tell like workloads apart may bear on what overlays do to one. The
engine only copies the others, and compares them with each other."""

from collections.abc import Collection
from typing import NamedTuple

import orjson

from podoverlay.engine.context import Context
from podoverlay.engine.record.peek import selector_input_of
from podoverlay.engine.result import Result
from podoverlay.expressions.reads import OBJECT, ORIGINAL, TEMPLATE
from podoverlay.kinds.workload import Workload
from podoverlay.spec.content import OverlayContent
from podoverlay.spec.footprint import ANY_FIELD, Footprint, fields_read
from podoverlay.spec.selectors import Globs

_NAME = (OBJECT, "metadata", "name")


class SeenValues(NamedTuple):
    """It errs on the side of seeing."""

    # Any name, or else only one that these globs match.
    name: bool
    names: tuple[Globs, ...]
    # Of containers. With `env`, the value of any variable.
    fields: Footprint
    # It holds the names of the other variables that are seen.
    text: bytes

    def has_field(self, field: str) -> bool:
        return field in self.fields or ANY_FIELD in self.fields

    def has_variable(self, name: object) -> bool:
        return self.has_field("env") or orjson.dumps(name) in self.text


def seen_values(workload: Workload, result: Result, context: Context) -> SeenValues:
    """Returns what is seen in a workload, and in any that differs from it only in such values.
    `result` is that of admitting it."""
    original, namespace = result.merged.original if result.merged else workload, context.namespace
    labels = selector_input_of(original, context).labels
    # Whether they select it may turn on its name.
    overlays = [
        it
        for it in context.index
        if it.reaches_namespace(namespace, context.namespace_labels) and not it.labels.miss(labels)
    ]
    recorded = result.merged.versions.values() if result.merged else ()
    versions = (*(it.version for it in overlays), *(e for it in recorded for e in (it, *it.newer)))
    contents = {it.content for it in versions}
    reads = (read for it in contents for each in it.expressions for read in each.program.reads)
    name = any(it.percent is not None for it in overlays) or any(
        read == _NAME[: len(read)] for read in reads
    )
    names = tuple(it.names for it in overlays if it.names)
    if workload.has_a_patch:
        return SeenValues(name, names, frozenset([ANY_FIELD]), b"")
    texts = orjson.dumps(workload.hooks.variables_read), *(it.json for it in contents)
    return SeenValues(name, names, _fields_seen(contents), b"".join(texts))


def _fields_seen(contents: Collection[OverlayContent]) -> Footprint:
    fields = set[str]()
    for content in contents:
        reads = (read for each in content.expressions for read in each.program.reads)
        fields |= fields_read((it[1:] or (TEMPLATE,)) if it[0] == ORIGINAL else it for it in reads)
        # A variable is named in the overlay's text, unless a reference may stand for its name.
        parts = (part for patch in content.patches for part in patch.computed.values())
        places = (place for part in parts for place, _ in part.references)
        has_any_name = any("env" in place and place[-1] != "value" for place in places)
        fields |= content.writes if has_any_name else content.writes - {"env"}
        # What a search costs, toward a limit, depends on the size of the whole template.
        if any(patch.searches for patch in content.patches):
            fields.add(ANY_FIELD)
    return frozenset(fields)
