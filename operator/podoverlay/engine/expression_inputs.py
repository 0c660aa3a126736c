"""What expressions see. All of it is as the author wrote it, before any overlay."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from podoverlay.engine.context import Context
from podoverlay.expressions.reads import (
    CONTAINER,
    NAMESPACE,
    OBJECT,
    ROLE,
    TEMPLATE,
    ReadTree,
    only_what_is_read,
)
from podoverlay.kinds.workload import SelectorInput
from podoverlay.merge.target import Target
from podoverlay.names import GROUP, LAST_APPLIED
from podoverlay.schema.node import Node, PodSchema
from podoverlay.schema.spelling import standard_spelling
from podoverlay.sizes import exact_json
from podoverlay.spec.content import OverlayVersion
from podoverlay.tree import Json, annotations_of


def with_todays_inputs(
    version: OverlayVersion, selected: SelectorInput, context: Context
) -> OverlayVersion:
    """A live overlay's version, with the metadata that its expressions read here and now."""
    if not (reads := version.content.metadata_reads):
        return version
    metadata: Json = {}
    if OBJECT in reads:
        own = _metadata(selected.name, selected.labels, selected.annotations)
        metadata[OBJECT] = {
            "kind": selected.kind,
            "metadata": own | {"namespace": context.namespace},
        }
    if NAMESPACE in reads:
        maps = context.namespace_labels, context.namespace_annotations
        metadata[NAMESPACE] = {"metadata": _metadata(context.namespace, *maps)}
    return replace(version, inputs=exact_json(only_what_is_read(metadata, reads)))


def _metadata(name: str, labels: Mapping[str, str], annotations: Mapping[str, str]) -> Json:
    """kubectl's copy of the whole object would bring our record and the replica counts along."""
    authors = {
        key: value
        for key, value in annotations.items()
        if key != LAST_APPLIED and not key.startswith(f"{GROUP}/")
    }
    return {"name": name, "labels": dict(labels), "annotations": authors}


class RoleInputs:
    """`role`, `template` and `container` for one target. It respells each field once, and only if
    it is read."""

    def __init__(self, target: Target, schema: PodSchema) -> None:
        self._target, self._schema = target, schema
        self.template = target.as_pod(target.value)
        self._spelt: dict[tuple[int, str | None], Json] = {}

    def read(self, reads: ReadTree, container: Json) -> Json:
        """At least what `reads` asks for."""
        target, inputs = self._target, dict[str, Any]()
        if ROLE in reads:
            names = [target.task] if target.task else list(target.names)
            inputs[ROLE] = {"name": target.task or target.name, "names": names}
        if CONTAINER in reads:
            inputs[CONTAINER] = self._fields(container, self._schema.container, reads[CONTAINER])
        if TEMPLATE in reads:
            template, node = self.template, self._schema.template.fields["spec"]
            maps = {"labels": dict(target.pod_labels), "annotations": annotations_of(template)}
            inputs[TEMPLATE] = {"metadata": maps, "spec": {}}
            parts = reads[TEMPLATE] or {"spec": None}
            if "spec" in parts and template.get("spec"):
                inputs[TEMPLATE]["spec"] = self._fields(template["spec"], node, parts["spec"])
        return inputs

    def _fields(self, value: Json, node: Node, reads: ReadTree | None) -> Json:
        fields: Json = {}
        for key in reads or (None,):
            if (spelt := self._spelt.get((id(value), key))) is None:
                part = value if key is None else {key: value.get(key)}
                spelt = self._spelt[id(value), key] = standard_spelling(part, node)
            # Each part comes with the defaults of the others, which must not win.
            fields |= {name: item for name, item in spelt.items() if key in (None, name)}
        return fields
