"""Merges a set of overlays into a whole workload, leaving out those that would break it."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import orjson

from podoverlay.errors import abridge
from podoverlay.limits import ANNOTATION_BYTES, OBJECT_BYTES
from podoverlay.merge.draft import Draft
from podoverlay.merge.edits import diff
from podoverlay.merge.faults import Flaw, FlawFinder, Version
from podoverlay.merge.layers import Reach, merge_role, merging_order
from podoverlay.merge.role import Role, containers_of
from podoverlay.merge.walker import OverLimit
from podoverlay.overlay.content import Layer
from podoverlay.schema.node import PodSchema
from podoverlay.step.blame import place_in_overlay
from podoverlay.step.matching import patches_for
from podoverlay.step.record import Record, RecordTooLarge, annotated
from podoverlay.tree import ABSENT, Json, annotations_of, with_value
from podoverlay.workloads.workload import Workload

_ANNOTATIONS_TOO_LARGE = "annotations would pass the API server's limit of 256 KiB"
_OBJECT_TOO_LARGE = "the object would pass the API server's limit of 1.5 MiB"


@dataclass(slots=True)
class Composition:
    base: Workload
    record: Record
    # By role, for the roles that an overlay reaches.
    drafts: dict[str, Draft]
    reaches: dict[str, list[Reach]]
    # The workload with its templates merged and our annotations set.
    merged: Json
    # Why, by overlay.
    left_out: dict[str, str] = field(default_factory=dict)

    def template(self, key: str) -> Json:
        return self.drafts[key].template if key in self.drafts else self.base.roles[key].template

    def version(self, key: str) -> Version:
        host = self.base.host_of(self.base.roles[key])
        return Version(self.template(key), (host, self.template(host.key)) if host else None)

    def warnings(self) -> Iterator[str]:
        for overlay, why in self.left_out.items():
            yield f"overlay {overlay} is left out: {why}"
        roles: dict[tuple[str, str], list[str]] = {}
        for key, draft in self.drafts.items():
            for overlay, message in draft.warnings:
                roles.setdefault((f"overlay {overlay} on", message), []).append(key)
            for message in self.base.cautions(draft.role, draft.template):
                roles.setdefault(("overlays on", message), []).append(key)
        for (about, message), keys in roles.items():
            yield f"{about} {abridge(dict.fromkeys(keys))}: {message}"


class _Broken(Exception):
    def __init__(self, layer: Layer, why: str) -> None:
        self.layer, self.why = layer, why


def compose(base: Workload, layers: Iterable[Layer], schema: PodSchema) -> Composition:
    remaining, left_out, dropped = merging_order(list(layers)), {}, []
    while True:
        try:
            composition = _Composer(base, schema).compose(remaining)
        except _Broken as broken:
            left_out[broken.layer.id] = broken.why
            remaining.remove(broken.layer)
            dropped.append(broken.layer)
        else:
            break
    # One may have been left out for a clash with another that went later.
    for layer in sorted(dropped[:-1], key=lambda layer: layer.strength, reverse=True):
        with contextlib.suppress(_Broken):
            composition = _Composer(base, schema).compose(merging_order([*remaining, layer]))
            remaining.append(layer)
            del left_out[layer.id]
    composition.left_out = left_out
    return composition


def new_flaws(
    before: Composition, after: Composition, changed: Collection[str], schema: PodSchema
) -> Iterator[tuple[str, Flaw]]:
    """The roles that a change to some templates breaks, each with one fault."""
    finder = FlawFinder(schema)
    for role in roles_reached(after.base, changed):
        if flaws := finder.added(role, after.version(role.key), before.version(role.key)):
            yield role.key, min(flaws)


def roles_reached(workload: Workload, changed: Collection[str]) -> Iterator[Role]:
    """The changed roles, and those that run in their pods."""
    keys = set(changed)
    return (
        r for r in workload.roles.values() if r.key in keys or (r.runs and r.habits.joins in keys)
    )


class _Composer:
    def __init__(self, base: Workload, schema: PodSchema) -> None:
        self._base, self._schema = base, schema
        self._finder = FlawFinder(schema)

    def compose(self, layers: Sequence[Layer]) -> Composition:
        drafts, reaches, edits = {}, {}, {}
        for key, role in self._base.roles.items():
            reach = reaches_of(role, layers)
            # A task that joins another pod can break when that pod loses a volume.
            if not reach and not (role.habits.joins and _mounts_anything(role)):
                continue
            draft, flaws = self._merge(role, reach, layers)
            if draft is None or flaws:
                raise self._blame(role, layers, min(flaws))
            if reach:
                drafts[key], reaches[key] = draft, reach
                if edit := diff(role.template, draft.template, self._schema.template, key):
                    edits[key] = edit
        record = Record(tuple(sorted(layers, key=lambda layer: layer.strength)), edits)
        merged = self._base.with_templates({key: drafts[key].template for key in edits}).obj
        try:
            merged = annotated(merged, record.annotations())
            excess = layers and _excess(merged, self._base.obj)
        except RecordTooLarge:
            excess = _OBJECT_TOO_LARGE
        if excess:
            raise _Broken(_largest(layers, reaches), excess)
        return Composition(self._base, record, drafts, reaches, merged)

    def _merge(
        self, role: Role, reach: list[Reach], layers: Sequence[Layer]
    ) -> tuple[Draft | None, set[Flaw]]:
        """The merged role, and the faults that it did not have before."""
        draft, flaws = self._merge_strictly(role, reach, layers)
        if flaws and (standing := [layer for layer in layers if layer.stored_flaws]):
            # What an earlier release let in stays, for as long as the same overlays cause it.
            _, theirs = self._merge_strictly(role, reaches_of(role, standing), standing)
            flaws -= theirs.intersection((standing[0].stored_flaws or {}).get(role.key, ()))
        return draft, flaws

    def _merge_strictly(
        self, role: Role, reach: list[Reach], layers: Sequence[Layer]
    ) -> tuple[Draft | None, set[Flaw]]:
        host = self._base.host_of(role)
        try:
            draft = merge_role(role, reach, self._schema)
            joined = None
            if host:
                joined = host, merge_role(host, reaches_of(host, layers), self._schema).template
        except OverLimit as error:
            return None, {Flaw("", str(error))}
        if draft.template is role.template and not host:
            return draft, set()
        before = self._base.version_of(role)
        flaws = self._finder.added(role, Version(draft.template, joined), before)
        grew = draft.template.get("metadata") is not role.template.get("metadata")
        if grew and _annotation_bytes(draft.template) > ANNOTATION_BYTES:
            flaws.add(Flaw("", _ANNOTATIONS_TOO_LARGE))
        return draft, flaws

    def _blame(self, role: Role, layers: Sequence[Layer], flaw: Flaw) -> _Broken:
        """The weakest overlay that the fault depends on, or else the first to cause it."""

        def has_flaw(some: Sequence[Layer]) -> bool:
            draft, flaws = self._merge(role, reaches_of(role, some), some)
            return draft is None or flaw in flaws

        def merely_adds_the_container(layer: Layer) -> bool:
            patches = patches_for(layer, role)
            adds = any(c.get("image") for patch in patches for c in containers_of(patch.template))
            return adds and not flaw.about_a_name

        for culprit in sorted(layers, key=lambda it: (merely_adds_the_container(it), it.strength)):
            if not has_flaw([other for other in layers if other is not culprit]):
                break
        else:
            end = next(end for end in range(1, len(layers) + 1) if has_flaw(layers[:end]))
            culprit, layers = layers[end - 1], layers[:end]

        def breaks(smaller: Layer) -> bool:
            return has_flaw([smaller if layer is culprit else layer for layer in layers])

        place = place_in_overlay(culprit, self._schema, breaks)
        return _Broken(
            culprit, f"on {role.key}, {flaw}" + (f" (from its {place})" if place else "")
        )


def reaches_of(role: Role, layers: Sequence[Layer]) -> list[Reach]:
    return [(layer, patches) for layer in layers if (patches := patches_for(layer, role))]


def _mounts_anything(role: Role) -> bool:
    return any(container.get("volumeMounts") for container in containers_of(role.template))


def _annotation_bytes(obj: Json) -> int:
    return sum(len(key) + len(str(text).encode()) for key, text in annotations_of(obj).items())


def _object_bytes(obj: Json) -> int:
    # The API server drops managedFields before it gives up on a large object.
    metadata = with_value(obj.get("metadata") or {}, "managedFields", ABSENT)
    return len(orjson.dumps({**obj, "metadata": metadata}))


def _excess(merged: Json, base: Json) -> str | None:
    if _annotation_bytes(merged) > ANNOTATION_BYTES >= _annotation_bytes(annotated(base, {})):
        return _ANNOTATIONS_TOO_LARGE
    if _object_bytes(merged) > OBJECT_BYTES >= _object_bytes(annotated(base, {})):
        return _OBJECT_TOO_LARGE
    return None


def _largest(layers: Sequence[Layer], reaches: dict[str, list[Reach]]) -> Layer:
    copies = [layer.id for reach in reaches.values() for layer, _ in reach]
    return max(layers, key=lambda layer: len(layer.content.json) * (1 + copies.count(layer.id)))
