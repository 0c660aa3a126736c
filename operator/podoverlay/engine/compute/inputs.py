"""What expressions see: the author's metadata, and a pod as the author or overlays left it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from podoverlay.engine.context import Context
from podoverlay.engine.select.match import is_named, names_in
from podoverlay.expressions.reads import (
    CONTAINER,
    NAMESPACE,
    OBJECT,
    OWNER_FIELDS,
    ROLE,
    TEMPLATE,
    ReadTree,
    only_what_is_read,
)
from podoverlay.kinds.workload import SelectorInput
from podoverlay.merge.added import AddedContainers
from podoverlay.merge.target import Target, containers_of, main_container
from podoverlay.names import GROUP, LAST_APPLIED, USE
from podoverlay.schema.containers import containers_in
from podoverlay.schema.node import Node, PodSchema
from podoverlay.schema.spelling import defaults_of, is_set, standard_spelling
from podoverlay.sizes import exact_json
from podoverlay.spec.version import HOST_ACCESS, PRESETS, OverlayVersion
from podoverlay.tree import ABSENT, Json, annotations_of, labels_of


def with_todays_inputs(
    version: OverlayVersion, selected: SelectorInput, context: Context
) -> OverlayVersion:
    """Returns a live overlay's version, with the metadata that its expressions read here and
    now."""
    version = noting_host_access(version, context)
    presets = _named_only_by_roles(version, selected, context) if selected.role_presets else []
    if not version.content.expressions and not presets:
        return version
    reads = version.content.metadata_reads
    metadata: Json = {}
    if OBJECT in reads:
        own = _metadata(
            selected.name, selected.labels, selected.annotations, selected.annotations_written
        )
        owners = [
            {key: reference.get(key) or unset for key, unset in OWNER_FIELDS.items()}
            for reference in selected.owners
        ]
        metadata[OBJECT] = {
            "kind": selected.kind,
            "metadata": own | {"namespace": context.namespace, "ownerReferences": owners},
        }
    if NAMESPACE in reads:
        maps = context.namespace_labels, context.namespace_annotations
        metadata[NAMESPACE] = {"metadata": _metadata(context.namespace, *maps)}
    inputs = only_what_is_read(metadata, reads) | ({PRESETS: presets} if presets else {})
    is_guarded = version.content.variables and not version.cluster_wide
    if is_guarded and context.allows_host_access:
        inputs[HOST_ACCESS] = True
    return replace(version, inputs=exact_json(inputs)) if inputs else version


def _named_only_by_roles(
    version: OverlayVersion, selected: SelectorInput, context: Context
) -> list[str]:
    """Returns the overlay, and the one that it replaces, where those are presets that the workload
    itself does not name."""
    live, names = context.live(version.id), names_in(selected.annotations, USE)
    both = (live, live.replaced) if live else ()
    return [it.id for it in both if it and it.opt_in and not is_named(it.id, names)]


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
    return {"name": name, "labels": dict(labels), "annotations": _authors(annotations, hidden)}


def _authors(annotations: Mapping[str, str], hidden: tuple[str, ...] = ()) -> Json:
    return {
        key: value
        for key, value in annotations.items()
        if key != LAST_APPLIED and not key.startswith((f"{GROUP}/", *hidden))
    }


class RoleInputs:
    """`role`, `template`, `container` and `original` for one target."""

    def __init__(
        self,
        target: Target,
        schema: PodSchema,
        merged: Json | None = None,
        added: AddedContainers | None = None,
    ) -> None:
        """`merged` is the target as weaker overlays left it. Without that or `added`, all overlays
        can share the inputs."""
        self.target, self._schema, self._added = target, schema, added or {}
        self._original = target.as_pod(target.value)
        self.template = self._original if merged is None else target.as_pod(merged)
        self.main = main_container(self.template, target.main)
        self._authors: dict[Any, Json] | None = None
        # By the id of a value, and its field. Respelling is the costly part of a read.
        self._spelt: dict[tuple[int, Node], Any] = {}
        self._read: dict[tuple[int, str], Json] = {}

    def containers_for(self, version: OverlayVersion) -> Iterator[tuple[str, Json]]:
        """Yields those that an overlay's `allContainers` reaches, each with its list. One that is
        not in `template` is as it was added."""
        others = dict(self._added)
        for at, container in containers_in(self.template.get("spec") or {}):
            added = others.pop(name := container.get("name"), None)
            if not added or added.is_reached_by(version) or self._of_the_author(name):
                yield str(at[0]), container
        for added in others.values():
            is_to_come = self.template is self._original or added.outranks(version)
            if is_to_come and added.is_reached_by(version):
                yield added.container_list, added.as_added

    def read(self, name: str, reads: ReadTree | None, container: Json) -> Json:
        """Returns one input, with only what `reads` asks for."""
        if name == CONTAINER:
            # Many expressions read the same of a container.
            if (place := (id(container), str(reads))) not in self._read:
                self._read[place] = self._part(container, self._schema.container, reads) or {}
            return self._read[place]
        if name == TEMPLATE:
            return self._pod(self.template, reads)
        if name == ROLE:
            task, target = self.target.task, self.target
            role = {"name": task or target.name, "names": [task] if task else list(target.names)}
            return only_what_is_read(role, reads) if reads else role
        found, reads = {}, reads or dict.fromkeys((TEMPLATE, CONTAINER))
        if TEMPLATE in reads:
            found[TEMPLATE] = self._pod(self._original, reads[TEMPLATE])
        if CONTAINER in reads:
            added = self._added.get(own := container.get("name"))
            first = self._of_the_author(own) or (added.as_added if added else container)
            found[CONTAINER] = self.read(CONTAINER, reads[CONTAINER], first)
        return found

    def _of_the_author(self, name: Any) -> Json | None:
        if self._authors is None:
            self._authors = {it.get("name"): it for it in containers_of(self._original)}
        return self._authors.get(name)

    def _pod(self, template: Json, reads: ReadTree | None) -> Json:
        # A sidecar has the labels of the pod that it joins.
        labels = self.target.pod_labels if self.target.rules.joins else labels_of(template)
        maps = {"labels": dict(labels), "annotations": _authors(annotations_of(template))}
        found = only_what_is_read({"metadata": maps}, reads) if reads else {"metadata": maps}
        if not reads or "spec" in reads:
            spec, node = template.get("spec"), self._schema.template.fields["spec"]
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
