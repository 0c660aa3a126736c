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
from podoverlay.merge.target import Target, main_container
from podoverlay.names import GROUP, LAST_APPLIED
from podoverlay.schema.node import Node, PodSchema
from podoverlay.schema.spelling import defaults_of, is_set, standard_spelling
from podoverlay.sizes import exact_json
from podoverlay.spec.version import HOST_ACCESS, OverlayVersion
from podoverlay.tree import ABSENT, Json, annotations_of


def with_todays_inputs(
    version: OverlayVersion, selected: SelectorInput, context: Context
) -> OverlayVersion:
    """Returns a live overlay's version, with the metadata that its expressions read here and
    now."""
    version = noting_host_access(version, context)
    if not version.content.expressions:
        return version
    reads, metadata = version.content.metadata_reads, dict[str, Any]()
    if OBJECT in reads:
        own = _metadata(
            selected.name, selected.labels, selected.annotations, selected.annotations_written
        )
        metadata[OBJECT] = {
            "kind": selected.kind,
            "metadata": own | {"namespace": context.namespace},
        }
    if NAMESPACE in reads:
        maps = context.namespace_labels, context.namespace_annotations
        metadata[NAMESPACE] = {"metadata": _metadata(context.namespace, *maps)}
    inputs = only_what_is_read(metadata, reads)
    is_guarded = version.content.variables and not version.cluster_wide
    if is_guarded and context.allows_host_access:
        inputs[HOST_ACCESS] = True
    return replace(version, inputs=exact_json(inputs)) if inputs else version


def noting_host_access(version: OverlayVersion, context: Context) -> OverlayVersion:
    is_guarded = not version.cluster_wide and version.content.may_open_a_side_door
    is_news = is_guarded and context.allows_host_access and not version.had_host_access
    return replace(version, had_host_access=True) if is_news else version


def _metadata(
    name: str,
    labels: Mapping[str, str],
    annotations: Mapping[str, str],
    hidden: tuple[str, ...] = (),
) -> Json:
    """Returns it without the annotations that follow from our writes, on which an overlay would
    feed itself: ours, kubectl's copy of the manifest, and those with a `hidden` prefix."""
    authors = {
        key: value
        for key, value in annotations.items()
        if key != LAST_APPLIED and not key.startswith((f"{GROUP}/", *hidden))
    }
    return {"name": name, "labels": dict(labels), "annotations": authors}


class RoleInputs:
    """`role`, `template` and `container` for one target. All overlays share them."""

    def __init__(self, target: Target, schema: PodSchema) -> None:
        self.target, self._schema = target, schema
        self.template = target.as_pod(target.value)
        self.main = main_container(self.template, target.main)
        # By the id of a value, and its field. Respelling is the costly part of a read.
        self._spelt: dict[tuple[int, Node], Any] = {}

    def read(self, name: str, reads: ReadTree | None, container: Json) -> Json:
        """Returns one input, with only what `reads` asks for."""
        if name == CONTAINER:
            return self._part(container, self._schema.container, reads) or {}
        target = self.target
        if name == ROLE:
            names = [target.task] if target.task else list(target.names)
            whole: Json = {"name": target.task or target.name, "names": names}
        else:
            maps = {"labels": dict(target.pod_labels), "annotations": annotations_of(self.template)}
            whole = {"metadata": maps}
        found = only_what_is_read(whole, reads) if reads else whole
        if name == TEMPLATE and (not reads or "spec" in reads):
            spec, node = self.template.get("spec"), self._schema.template.fields["spec"]
            found["spec"] = self._part(spec, node, reads and reads["spec"]) or {}
        return found

    def _part(self, value: Any, node: Node, reads: ReadTree | None) -> Any:
        """Returns the part of a value that is read, or ABSENT if it is not set."""
        if not reads or type(value) is not dict:
            if value is None:
                return ABSENT
            if (place := (id(value), node)) not in self._spelt:
                self._spelt[place] = standard_spelling(value, node)
            return self._spelt[place]
        fields = {}
        for key, inner in reads.items():
            if (item := self._part(value.get(key), node.child(key), inner)) is not ABSENT:
                fields[key] = item
        if not fields and not is_set(value, node):
            return ABSENT
        if defaults := defaults_of(node):
            return {key: it for key, it in defaults.items() if key in reads} | fields
        return fields
