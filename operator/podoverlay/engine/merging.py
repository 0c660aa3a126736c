"""Merges a set of overlays into a whole workload, leaving out those that would break it."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import orjson

from podoverlay.engine.blame import place_in_overlay
from podoverlay.engine.matching import patches_for
from podoverlay.engine.record import Record, RecordTooLarge, annotated
from podoverlay.errors import abridge
from podoverlay.kinds.workload import Workload
from podoverlay.limits import ANNOTATION_BYTES, OBJECT_BYTES
from podoverlay.merge.applying import MatchedPatches, merge_target, merging_order
from podoverlay.merge.draft import Draft
from podoverlay.merge.edits import diff
from podoverlay.merge.faults import FaultFinder, PodState, TemplateFault
from podoverlay.merge.target import Target, containers_of
from podoverlay.merge.walker import OverLimit
from podoverlay.schema.node import PodSchema
from podoverlay.spec.content import OverlayVersion
from podoverlay.tree import ABSENT, Json, annotations_of, with_value

_ANNOTATIONS_TOO_LARGE = "annotations would pass the API server's limit of 256 KiB"
_OBJECT_TOO_LARGE = "the object would pass the API server's limit of 1.5 MiB"


@dataclass(slots=True)
class MergedWorkload:
    base: Workload
    record: Record
    # By role, for the roles that an overlay reaches.
    drafts: dict[str, Draft]
    matches: dict[str, list[MatchedPatches]]
    # The workload with its templates merged and our annotations set.
    merged: Json
    # Why, by overlay.
    left_out: dict[str, str] = field(default_factory=dict)

    def template(self, key: str) -> Json:
        return self.drafts[key].template if key in self.drafts else self.base.targets[key].value

    def pod(self, key: str) -> PodState:
        host = self.base.host_of(self.base.targets[key])
        return PodState(self.template(key), (host, self.template(host.key)) if host else None)

    def warnings(self) -> Iterator[str]:
        for overlay, why in self.left_out.items():
            yield f"overlay {overlay} is left out: {why}"
        roles: dict[tuple[str, str], list[str]] = {}
        for key, draft in self.drafts.items():
            for overlay, message in draft.warnings:
                roles.setdefault((f"overlay {overlay} on", message), []).append(key)
            for message in self.base.cautions(draft.target, draft.template):
                roles.setdefault(("overlays on", message), []).append(key)
        for (about, message), keys in roles.items():
            yield f"{about} {abridge(dict.fromkeys(keys))}: {message}"


class _Broken(Exception):
    def __init__(self, version: OverlayVersion, why: str) -> None:
        self.version, self.why = version, why


def compose(
    base: Workload, versions: Iterable[OverlayVersion], schema: PodSchema
) -> MergedWorkload:
    remaining, left_out, dropped = merging_order(list(versions)), {}, []
    while True:
        try:
            merged_workload = _Composer(base, schema).compose(remaining)
        except _Broken as broken:
            left_out[broken.version.id] = broken.why
            remaining.remove(broken.version)
            dropped.append(broken.version)
        else:
            break
    # One may have been left out for a clash with another that went later.
    for version in sorted(dropped[:-1], key=lambda version: version.strength, reverse=True):
        with contextlib.suppress(_Broken):
            merged_workload = _Composer(base, schema).compose(merging_order([*remaining, version]))
            remaining.append(version)
            del left_out[version.id]
    merged_workload.left_out = left_out
    return merged_workload


def new_flaws(
    before: MergedWorkload, after: MergedWorkload, changed: Collection[str], schema: PodSchema
) -> Iterator[tuple[str, TemplateFault]]:
    """The roles that a change to some templates breaks, each with one fault."""
    finder = FaultFinder(schema)
    for target in roles_reached(after.base, changed):
        if flaws := finder.added(target, after.pod(target.key), before.pod(target.key)):
            yield target.key, min(flaws)


def roles_reached(workload: Workload, changed: Collection[str]) -> Iterator[Target]:
    """The changed roles, and those that run in their pods."""
    keys = set(changed)
    return (
        r for r in workload.targets.values() if r.key in keys or (r.runs and r.rules.joins in keys)
    )


class _Composer:
    def __init__(self, base: Workload, schema: PodSchema) -> None:
        self._base, self._schema = base, schema
        self._finder = FaultFinder(schema)

    def compose(self, versions: Sequence[OverlayVersion]) -> MergedWorkload:
        drafts, matches, edits = {}, {}, {}
        for key, target in self._base.targets.items():
            reach = reaches_of(target, versions)
            # A task that joins another pod can break when that pod loses a volume.
            if not reach and not (target.rules.joins and _mounts_anything(target)):
                continue
            draft, flaws = self._merge(target, reach, versions)
            if draft is None or flaws:
                raise self._blame(target, versions, min(flaws))
            if reach:
                drafts[key], matches[key] = draft, reach
                if edit := diff(target.value, draft.template, self._schema.template, key):
                    edits[key] = edit
        record = Record(tuple(sorted(versions, key=lambda version: version.strength)), edits)
        merged = self._base.with_targets({key: drafts[key].template for key in edits}).obj
        try:
            merged = annotated(merged, record.annotations())
            excess = versions and _excess(merged, self._base.obj)
        except RecordTooLarge:
            excess = _OBJECT_TOO_LARGE
        if excess:
            raise _Broken(_largest(versions, matches), excess)
        return MergedWorkload(self._base, record, drafts, matches, merged)

    def _merge(
        self, target: Target, reach: list[MatchedPatches], versions: Sequence[OverlayVersion]
    ) -> tuple[Draft | None, set[TemplateFault]]:
        """The merged role, and the faults that it did not have before."""
        draft, flaws = self._merge_strictly(target, reach, versions)
        if flaws and (standing := [version for version in versions if version.stored_flaws]):
            # What an earlier release let in stays, for as long as the same overlays cause it.
            _, theirs = self._merge_strictly(target, reaches_of(target, standing), standing)
            flaws -= theirs.intersection((standing[0].stored_flaws or {}).get(target.key, ()))
        return draft, flaws

    def _merge_strictly(
        self, target: Target, reach: list[MatchedPatches], versions: Sequence[OverlayVersion]
    ) -> tuple[Draft | None, set[TemplateFault]]:
        host = self._base.host_of(target)
        try:
            draft = merge_target(target, reach, self._schema)
            joined = None
            if host:
                joined = host, merge_target(host, reaches_of(host, versions), self._schema).template
        except OverLimit as error:
            return None, {TemplateFault("", str(error))}
        if draft.template is target.value and not host:
            return draft, set()
        before = self._base.pod_of(target)
        flaws = self._finder.added(target, PodState(draft.template, joined), before)
        grew = draft.template.get("metadata") is not target.value.get("metadata")
        if grew and _annotation_bytes(draft.template) > ANNOTATION_BYTES:
            flaws.add(TemplateFault("", _ANNOTATIONS_TOO_LARGE))
        return draft, flaws

    def _blame(
        self, target: Target, versions: Sequence[OverlayVersion], flaw: TemplateFault
    ) -> _Broken:
        """The weakest overlay that the fault depends on, or else the first to cause it."""

        def has_flaw(some: Sequence[OverlayVersion]) -> bool:
            draft, flaws = self._merge(target, reaches_of(target, some), some)
            return draft is None or flaw in flaws

        def merely_adds_the_container(version: OverlayVersion) -> bool:
            patches = patches_for(version, target)
            adds = any(c.get("image") for patch in patches for c in containers_of(patch.template))
            return adds and not flaw.about_a_name

        for culprit in sorted(
            versions, key=lambda it: (merely_adds_the_container(it), it.strength)
        ):
            if not has_flaw([other for other in versions if other is not culprit]):
                break
        else:
            end = next(end for end in range(1, len(versions) + 1) if has_flaw(versions[:end]))
            culprit, versions = versions[end - 1], versions[:end]

        def breaks(smaller: OverlayVersion) -> bool:
            return has_flaw([smaller if version is culprit else version for version in versions])

        place = place_in_overlay(culprit, self._schema, breaks)
        return _Broken(
            culprit, f"on {target.key}, {flaw}" + (f" (from its {place})" if place else "")
        )


def reaches_of(target: Target, versions: Sequence[OverlayVersion]) -> list[MatchedPatches]:
    return [(version, patches) for version in versions if (patches := patches_for(version, target))]


def _mounts_anything(target: Target) -> bool:
    return any(container.get("volumeMounts") for container in containers_of(target.value))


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


def _largest(
    versions: Sequence[OverlayVersion], matches: dict[str, list[MatchedPatches]]
) -> OverlayVersion:
    copies = [version.id for reach in matches.values() for version, _ in reach]
    return max(
        versions, key=lambda version: len(version.content.json) * (1 + copies.count(version.id))
    )
