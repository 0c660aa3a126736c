"""Lets roles that are alike share one merge, with its checks and its edit.

A launcher makes its roles from one pattern. They differ in images, commands, sizes, labels and the
values of variables. Where no patch names one of those, it changes neither the merge nor the faults
that the merge adds. `_own_places` lists them, so a rule that relates one of them to another field
must be known there.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from podoverlay.engine.merging.merged import MergedTarget
from podoverlay.merge.added import MatchedPatches
from podoverlay.merge.target import POD_TEMPLATE, Target, containers_of
from podoverlay.schema.containers import containers_in
from podoverlay.schema.validity.relations import has_profile_annotations
from podoverlay.tree import Json, Location, labels_of, with_values

_OWN_FIELDS = frozenset({"image", "command", "args", "resources"})
# A family keeps this many shapes. It is given up once it has had this many more misses than hits.
_SHAPES = 16


class _Unnamed(NamedTuple):
    """What some patches leave to each role."""

    container_fields: frozenset[str]
    # Any but these.
    named_variables: set[Any]
    named_labels: set[str]
    main_name: bool


@dataclass(slots=True)
class _Family:
    """The sound merges of one list of patches, under one platform's rules."""

    # Most families have one role, so a shape is worked out only once a second role comes.
    latest: MergedTarget | None = None
    by_shape: dict[object, MergedTarget] = field(default_factory=dict)
    unnamed: _Unnamed | None = None
    patience: int = _SHAPES


class RoleCache:
    """Serves one pass over a workload's targets, so it keeps no merge that has been given up."""

    def __init__(self) -> None:
        self._families: dict[tuple[object, ...], _Family] = {}

    def remember(self, merged: MergedTarget, checked: bool) -> None:
        """For a template that shares its pod with no sidecar, and to which no fault was added."""
        if merged.target.shape is POD_TEMPLATE:
            key = id(merged.target.rules), checked, *merged.matches
            self._families.setdefault(key, _Family()).latest = merged

    def merged_like(
        self, target: Target, matches: list[MatchedPatches], checked: bool
    ) -> MergedTarget | None:
        """Returns the merge of a role like this one, with this one's own values in it."""
        family = self._families.get((id(target.rules), checked, *matches))
        if not family or not family.patience:
            return None
        if not (unnamed := family.unnamed or _unnamed_by(matches)):
            family.patience = 0
            return None
        family.unnamed = unnamed
        if earlier := family.latest:
            family.latest = None
            if len(family.by_shape) == _SHAPES:
                family.by_shape.clear()
            if _keeps_its_variables_in_place(earlier):
                shape = _shape(earlier.target, dict(_own_places(earlier.target, unnamed)))
                family.by_shape[shape] = earlier
        own = dict(_own_places(target, unnamed))
        if not (shape := _shape(target, own)) or not (twin := family.by_shape.get(shape)):
            family.patience -= 1
            return None
        family.patience += 1
        value = with_values(twin.value, own.items()) if twin.result.edit else target.value
        return MergedTarget(target, matches, value, twin.result, twin.notes)


def _unnamed_by(matches: Sequence[MatchedPatches]) -> _Unnamed | None:
    """Returns what the patches leave to each role, or None if they could move that or merge by a
    role's key."""
    fields, variables, labels, main_name = _OWN_FIELDS, set[Any](), set[str](), True
    for _, patches in matches:
        for patch in patches:
            if patch.remove or patch.resets or patch.init_containers_first:
                return None
            template = patch.template
            named = list(containers_of(template))
            main_name = main_name and not named
            if "metadata" in template:
                main_name = main_name and not has_profile_annotations(template)
                labels.update(labels_of(template))
            for part in filter(None, (template.get("spec"), *named, *patch.container_fragments())):
                fields = fields.difference(part)
                if "env" in part:
                    variables.update(entry.get("name") for entry in part["env"])
    return _Unnamed(fields, variables, labels, main_name)


def _own_places(target: Target, unnamed: _Unnamed) -> Iterator[tuple[Location, Any]]:
    template, fields = target.value, unnamed.container_fields
    spec = template.get("spec") or {}
    if spec.get("resources"):
        # The containers' sizes count toward the pod's.
        fields -= {"resources"}
    for key, value in target.pod_labels.items():
        if key not in unnamed.named_labels:
            yield ("metadata", "labels", key), value
    # TorchX names each container like its task, and an edit has one key for any such container.
    is_replica = target.main == target.key and unnamed.main_name
    is_replica = is_replica and not has_profile_annotations(template)
    for (kind, at), container in containers_in(spec):
        for key, value in container.items():
            if key in fields:
                yield ("spec", kind, at, key), value
        for index, variable in enumerate(container.get("env") or ()):
            value = variable.get("value")
            is_plain = type(value) is str and "$(" not in value
            if is_plain and variable.get("name") not in unnamed.named_variables:
                yield ("spec", kind, at, "env", index, "value"), value
        if is_replica and kind == "containers" and container.get("name") == target.key:
            yield ("spec", kind, at, "name"), target.key


def _shape(target: Target, own: dict[Location, Any]) -> object:
    """Returns the cache key: the template without its per-role values. None if that holds an entry
    named like the role, whose edit would differ."""
    rest = orjson.dumps(with_values(target.value, dict.fromkeys(own).items()))
    if orjson.dumps({"name": target.key})[1:-1] in rest:
        return None
    return rest, None if target.main == target.key else target.main, *own


def _keeps_its_variables_in_place(merged: MergedTarget) -> bool:
    """Returns whether the author's variables keep their positions. A new variable goes before its
    first use."""

    def names(container: Json) -> list[Any]:
        return [variable.get("name") for variable in container.get("env") or ()]

    now = dict(containers_in(merged.value.get("spec") or {}))
    for at, container in containers_in(merged.target.value.get("spec") or {}):
        if (before := names(container)) != names(now[at])[: len(before)]:
            return False
    return True
