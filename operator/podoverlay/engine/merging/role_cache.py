"""Lets roles that are alike share one merge, with its checks and its edit, within one workload and
across requests.

A launcher makes its roles from one pattern. They differ in images, commands, sizes, labels and the
values of variables. Where no patch names one of those, it changes neither the merge nor the faults
that the merge adds. `_with_own_values` has them, so a rule that relates one of them to another
field must be known there.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from podoverlay.engine.merging.merged import MergedTarget
from podoverlay.engine.record.model import TargetRecord
from podoverlay.limits import MIB
from podoverlay.merge.added import MatchedPatches
from podoverlay.merge.draft import KEPT_CONFLICTS, MergeNotes
from podoverlay.merge.target import POD_TEMPLATE, PlatformRules, Target, containers_of
from podoverlay.recent import RecentResults
from podoverlay.schema.containers import CONTAINER_LISTS, containers_in
from podoverlay.schema.validity.relations import has_profile_annotations
from podoverlay.sizes import parsed_size
from podoverlay.tree import Json, labels_of

_OWN_FIELDS = frozenset({"image", "command", "args", "resources"})
# It stands for a role's own value in a key. No parsed JSON gives this text.
_BLANK = orjson.Fragment(b"_")
# In one pass, a family is given up once it has had this many more misses than hits.
_PATIENCE = 16
# About the memory that each overlay takes in a key, and each entry in a merge's notes.
_ENTRY_BYTES = 500


class _Unnamed(NamedTuple):
    """What some patches leave to each role."""

    container_fields: frozenset[str]
    # Any but these.
    named_variables: set[Any]
    named_labels: set[str]
    main_name: bool


class _Model(NamedTuple):
    """The merge of the first role that had some shape."""

    value: Json
    result: TargetRecord
    notes: MergeNotes


@dataclass(slots=True)
class _Family:
    """The roles that get one list of patches, under one platform's rules."""

    key: Hashable
    size: int
    # Computed values give most families only one role, which is not worth a shape.
    recurs: bool
    unnamed: _Unnamed | None = None
    patience: int = _PATIENCE
    # This pass's own merges, for which `_MODELS` may have no room.
    models: dict[tuple[bytes, str | None], _Model] = field(default_factory=dict)


_MODELS = RecentResults[_Model](room=16 * MIB)
# The hashes of the keys of families.
_MET = RecentResults[bool](room=4096)


class RoleCache:
    """Serves one pass over a workload's targets."""

    def __init__(self, circumstances: Hashable) -> None:
        """`circumstances` stands for all that a merge depends on, beside a role and its patches."""
        self._circumstances = circumstances
        self._families: dict[tuple[object, ...], _Family] = {}
        self._rules: dict[int, tuple[bytes, Hashable]] = {}
        # The role that was last looked for in vain, with its family, shape and main container.
        self._missed: tuple[Target, _Family, bytes, str | None] | None = None

    def merged_like(
        self, target: Target, matches: list[MatchedPatches], checked: bool
    ) -> MergedTarget | None:
        """Returns the merge of a role like this one, with this one's own values in it."""
        self._missed = None
        if target.shape is not POD_TEMPLATE:
            return None
        family = self._family(target, matches, checked)
        if not family.recurs or not family.patience:
            family.recurs = True
            return None
        if not (unnamed := family.unnamed or _unnamed_by(matches)):
            family.patience = 0
            return None
        family.unnamed = unnamed
        rest = orjson.dumps(_with_own_values(target.value, target, unnamed, blank=True))
        main = None if target.main == target.key else target.main
        # An entry that is named like the role would have another edit.
        if orjson.dumps({"name": target.key})[1:-1] not in rest:
            if model := family.models.get((rest, main)) or _MODELS.get((rest, main, family.key)):
                family.patience += 1
                value = target.value
                if model.result.edit:
                    value = _with_own_values(model.value, target, unnamed)
                return MergedTarget(target, matches, value, model.result, model.notes)
            self._missed = target, family, rest, main
        family.patience -= 1
        return None

    def remember(self, merged: MergedTarget) -> None:
        """For the template that `merged_like` was last asked about, if no fault was added to it."""
        if self._missed and self._missed[0] is merged.target and _keeps_its_variables(merged):
            _, family, rest, main = self._missed
            size = parsed_size(orjson.dumps(merged.value) + merged.result.edit_json) + len(rest)
            # A copy, since orjson leaves spare room in what it returns.
            rest = bytes(memoryview(rest))
            model = family.models[rest, main] = _Model(merged.value, merged.result, merged.notes)
            _MODELS.put((rest, main, family.key), model, family.size + size + _size_of(model.notes))

    def _family(self, target: Target, matches: list[MatchedPatches], checked: bool) -> _Family:
        if family := self._families.get(place := (id(target.rules), checked, *matches)):
            return family
        if not (rules := self._rules.get(id(target.rules))):
            rules = self._rules[id(target.rules)] = _likeness(target.rules)
        # It holds no patch, so that it keeps no deleted overlay in memory.
        overlays = [
            (version.id, version.strength, *[it.likeness for it in patches])
            for version, patches in matches
        ]
        key = self._circumstances, rules, target.task, checked, *overlays
        if not (recurs := bool(_MET.get(digest := hash(key)))):
            _MET.put(digest, True, 1)
        size = len(rules[0]) + _ENTRY_BYTES * len(matches)
        family = self._families[place] = _Family(key, size, recurs)
        return family


def _size_of(notes: MergeNotes) -> int:
    texts = [text for _, text in notes.warnings + notes.pod_warnings]
    entries = len(texts) + len(notes.implied) + len(notes.repeated_bytes) + KEPT_CONFLICTS
    return _ENTRY_BYTES * entries + sum(map(len, texts))


def _likeness(rules: PlatformRules) -> tuple[bytes, Hashable]:
    """Returns what is equal for equal rules. Most kinds build theirs anew for each workload."""
    text = orjson.dumps(rules, lambda it: None if callable(it) else sorted(map(str, it)))
    return text, (rules.checks, rules.from_top_level)


def _unnamed_by(matches: Sequence[MatchedPatches]) -> _Unnamed | None:
    """Returns what the patches leave to each role, or None if they could move that or merge by a
    role's key."""
    fields, main_name = _OWN_FIELDS, True
    variables: set[Any] = set()
    labels: set[str] = set()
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


def _with_own_values(
    template: Json, target: Target, unnamed: _Unnamed, blank: bool = False
) -> Json:
    """Returns a template with the values that are the target's own, or with `_BLANK` for each."""
    own, fields = target.value.get("spec") or {}, unnamed.container_fields
    if own.get("resources"):
        # The containers' sizes count toward the pod's.
        fields -= {"resources"}
    template = template.copy()
    if keys := target.pod_labels and target.pod_labels.keys() - unnamed.named_labels:
        labels = {key: _BLANK if blank else target.pod_labels[key] for key in keys}
        template["metadata"] = template["metadata"] | {"labels": labels_of(template) | labels}
    # TorchX names each container like its task, and an edit has one key for any such container.
    is_replica = target.main == target.key and unnamed.main_name
    is_replica = is_replica and not has_profile_annotations(target.value)
    for kind in filter(own.get, CONTAINER_LISTS):
        spec = template["spec"] = template["spec"].copy()
        containers = spec[kind] = spec[kind].copy()
        for at, source in enumerate(own[kind]):
            container = containers[at] = containers[at].copy()
            for key in fields.intersection(source):
                container[key] = _BLANK if blank else source[key]
            if variables := source.get("env"):
                env = container["env"] = container["env"].copy()
                for index, variable in enumerate(variables):
                    value = variable.get("value")
                    is_plain = type(value) is str and "$(" not in value
                    if is_plain and variable.get("name") not in unnamed.named_variables:
                        env[index] = variable | {"value": _BLANK} if blank else variable
            if is_replica and kind == "containers" and source.get("name") == target.key:
                container["name"] = _BLANK if blank else target.key
    return template


def _keeps_its_variables(merged: MergedTarget) -> bool:
    """Returns whether the author's variables keep their positions. A new variable goes before its
    first use."""

    def names(container: Json) -> list[Any]:
        return [variable.get("name") for variable in container.get("env") or ()]

    now = dict(containers_in(merged.value.get("spec") or {}))
    for at, container in containers_in(merged.target.value.get("spec") or {}):
        if (before := names(container)) != names(now[at])[: len(before)]:
            return False
    return True
