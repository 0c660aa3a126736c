"""Takes recorded edits out of a whole workload, in which roles may have been renamed, copied or
swapped. A role is known by its key or by its content, and never by its position."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from podoverlay.engine.context import Context
from podoverlay.engine.record.codec import UnreadableRecord
from podoverlay.engine.record.model import Record
from podoverlay.engine.record.read import read_record
from podoverlay.errors import abridge
from podoverlay.kinds.workload import Workload
from podoverlay.merge.edits import Edit, EditFinder
from podoverlay.merge.leaves import differ_at, differing, leaves_of
from podoverlay.merge.target import (
    POD_TEMPLATE,
    ROLE_SPEC_SUFFIX,
    Target,
    containers_of,
    is_fields_key,
)
from podoverlay.merge.undo import Undo, without_our_choices
from podoverlay.schema.equality import canonical, same
from podoverlay.sizes import exact_json
from podoverlay.tree import Json

# A role that was edited as it was renamed or copied is compared with this many others.
_CANDIDATES = 16
# The share of its fields that it must have in common with one of them.
_LIKENESS = 0.5


@dataclass(slots=True)
class KnownTarget:
    """A target that a record is about."""

    key: str
    edit: Edit | None
    # With our changes, and its value without them. Unknown for one that a copied manifest lacks.
    target: Target | None = None
    base: Json = field(default_factory=dict)
    # Whether all of the edit was found as it was made.
    intact: bool = True


class _Attempt(NamedTuple):
    """A target undone by one known role's edit."""

    known: KnownTarget
    undo: Undo
    base: Json


def known_targets(workload: Workload, record: Record, context: Context) -> dict[str, KnownTarget]:
    """Undoes each of a workload's targets by the edit that its own record has for that key."""
    known = {key: KnownTarget(key, result.edit) for key, result in record.targets.items()}
    for key, target in workload.targets.items():
        each = known.setdefault(key, KnownTarget(key, None))
        each.target, each.base = target, target.value
        if each.edit:
            context.checkpoint()
            undo, node = Undo(key, True, context.checkpoint), target.node(context.schema)
            each.base, each.intact = undo.run(target.value, each.edit, node) or {}, undo.intact
    return known


def undo_own_record(
    workload: Workload, record: Record, context: Context, warnings: list[str]
) -> Workload:
    """For a record that came along with the object, as in a copied manifest."""
    known = known_targets(workload, record, context)
    values = {key: known[key].base for key in workload.targets}
    for each in known.values():
        if each.target and each.edit and not each.intact:
            warnings += _unrecognised_containers(_attempt(each.target, each, context, True))
    roles = (it for it in workload.targets.values() if not it.fields)
    if strangers := [it for it in roles if it.key not in record.targets]:
        # In format 1 a key that is missing may just be a role that no overlay changed.
        copies = record.lists_every_target
        others = [
            it for key, it in known.items() if key in record.targets and (copies or not it.target)
        ]
        gone = {key for key, each in known.items() if not each.target}
        recogniser = _Recogniser(others, gone, context, warnings, lenient=True)
        values |= recogniser.undo(strangers)
        values |= _role_specs(workload, strangers, recogniser.origins, known, context)
    return workload.with_targets(values)


def as_authored(workload: Workload, context: Context) -> Workload:
    """For a look at a stored workload. One whose record is of no use is taken as it is."""
    with contextlib.suppress(UnreadableRecord):
        if (record := read_record(workload, context)).versions:
            return undo_own_record(workload, record, context, [])
    return workload


def undo_as_stored(
    incoming: Workload, known: Mapping[str, KnownTarget], context: Context, warnings: list[str]
) -> Workload:
    """For an update of the workload that `known` is about."""
    schema, values = context.schema, {}
    edited, reset_lists = [], set()
    for key, target in incoming.targets.items():
        own, node = known.get(key), target.node(schema)
        if own and own.target and same(target.value, own.target.value, node):
            values[key] = own.base
        elif target.fields:
            values[key] = (
                _attempt(target, own, context, lenient=False).base if own else target.value
            )
        elif own and own.target and same(target.value, own.base, node):
            reset_lists.add(_list_of(target))
        else:
            edited.append(target)
    if not edited:
        return incoming.with_targets(values)

    stored = [
        _as_kept(each, context) for each in known.values() if each.target and not each.target.fields
    ]
    displaced = {each.key for each in stored if each.key not in incoming.targets}
    recogniser = _Recogniser(stored, displaced, context, warnings, lenient=False)
    in_place = {each.key: each for each in stored}
    unsettled, strangers = displaced | {target.key for target in edited}, []
    for target in edited:
        context.checkpoint()
        if not (own := in_place.get(target.key)) or not own.target:
            strangers.append(target)
        elif (base := recogniser.as_swapped(target, own, unsettled)) is not None:
            values[target.key] = base
        else:
            attempt = _attempt(target, own, context, lenient=False)
            values[target.key] = attempt.base
            warnings += _unrecognised_containers(attempt)
            if attempt.undo.reverted and not attempt.undo.found:
                reset_lists.add(_list_of(target))
    # Beside a role that was reset to Git, a new one is from Git too, and holds nothing of ours.
    live = (it for it in strangers if _list_of(it) not in reset_lists or recogniser.is_renamed(it))
    values |= recogniser.undo(renamed := list(live))
    values |= _role_specs(incoming, renamed, recogniser.origins, known, context)
    return incoming.with_targets(values)


def undo_fields_as_stored(
    workload: Workload, known: Mapping[str, KnownTarget], context: Context
) -> Workload:
    fields = (it for it in workload.targets.values() if it.fields and it.key in known)
    return workload.with_targets(
        {it.key: _attempt(it, known[it.key], context, lenient=False).base for it in fields}
    )


def _role_specs(
    workload: Workload,
    strangers: list[Target],
    origins: Mapping[str, str],
    known: Mapping[str, KnownTarget],
    context: Context,
) -> dict[str, Json]:
    """A role's entry is undone as that of the role which its template was recognised as. One whose
    template tells nothing may still hold the values of just one entry that has gone."""
    values = {}
    gone = [it for key, it in known.items() if is_fields_key(key) and key not in workload.targets]
    for key in dict.fromkeys([*origins, *(it.key for it in strangers)]):
        if not (target := workload.targets.get(key + ROLE_SPEC_SUFFIX)):
            continue
        context.checkpoint()
        if key in origins:
            own = known.get(origins[key] + ROLE_SPEC_SUFFIX)
            values[target.key] = _attempt(target, own, context, False).base if own else target.value
            continue
        attempts = (_attempt(target, it, context, False) for it in gone[:_CANDIDATES])
        bases = [it.base for it in attempts if it.undo.found and it.undo.intact]
        if bases and all(base == bases[0] for base in bases):
            values[target.key] = bases[0]
    return values


class _Recogniser:
    """Finds out which known role a target under another key is, or is a copy of."""

    def __init__(
        self,
        known: list[KnownTarget],
        gone: set[str],
        context: Context,
        warnings: list[str],
        lenient: bool,
    ) -> None:
        # Those whose key is gone come first, as a role is renamed more often than it is copied.
        self._known = sorted(
            filter(_is_a_template, known),
            key=lambda each: each.key not in gone,
        )
        self._gone, self._context, self._warnings, self._lenient = gone, context, warnings, lenient
        self._by_content: dict[bytes, list[KnownTarget]] | None = None
        # By the key of each target that was recognised, that of the role which it was.
        self.origins: dict[str, str] = {}

    def as_swapped(self, target: Target, own: KnownTarget, unsettled: set[str]) -> Json | None:
        """The target undone as another role whose own key no longer holds it, if it is more like
        that one than like the role that had this key."""
        if len(unsettled) < 2 or target.shape is not POD_TEMPLATE:
            return None
        if twin := _only(each for each in self._twins(target) if each.key in unsettled):
            self.origins[target.key] = twin.key
            return twin.base
        base, best = None, self._likeness(target, own, renamed=False)
        others = (it for it in self._known if it.key in unsettled and it.edit != own.edit)
        for other in islice(others, _CANDIDATES) if best < 1 else ():
            if (likeness := self._likeness(target, other, renamed=False)) > best:
                attempt = _attempt(target, other, self._context, self._lenient)
                if attempt.undo.intact and attempt.undo.found:
                    base, best, self.origins[target.key] = attempt.base, likeness, other.key
        return base

    def is_renamed(self, target: Target) -> bool:
        """Whether it is, unedited, a role whose key is gone."""
        return any(each.key in self._gone for each in self._twins(target))

    def undo(self, strangers: Iterable[Target]) -> dict[str, Json]:
        values = {}
        for target in strangers:
            self._context.checkpoint()
            if target.shape is POD_TEMPLATE and (base := self._base_of(target)) is not None:
                values[target.key] = base
        return values

    def _base_of(self, target: Target) -> Json | None:
        twins = self._twins(target)
        renamed = [each for each in twins if each.key in self._gone]
        # A role that a copied manifest lacks may have been a twin too.
        if renamed or (twins and all(each.target for each in self._known)):
            if not (twin := _only(renamed or twins)):
                self._warn(target, twins)
                return None
            self.origins[target.key] = twin.key
            return twin.base
        distinct = {id(each.edit): each for each in reversed(self._known) if each.edit}
        order = sorted(distinct.values(), key=lambda each: each.key not in self._gone)
        attempts = [
            _attempt(target, each, self._context, self._lenient)
            for each in islice(order, _CANDIDATES)
        ]
        marked = [attempt for attempt in attempts if attempt.undo.found]
        scored = [
            (self._likeness(target, it.known, it.known.key in self._gone), it)
            for it in marked
            if it.undo.intact
        ]
        best = max([_LIKENESS, *(score for score, _ in scored)])
        likeliest = [attempt for score, attempt in scored if score == best]
        if likeliest and all(each.base == likeliest[0].base for each in likeliest):
            if not any(each.known.target for each in likeliest):
                guess = f"{target.key} is taken for {likeliest[0].known.key} under a new name"
                self._warnings.append(f"{guess}, and gets back what overlays replaced in that")
            self.origins[target.key] = likeliest[0].known.key
            return likeliest[0].base
        self._warn(target, [it.known for it in marked if likeliest or it.known.key in self._gone])
        return None

    def _twins(self, target: Target) -> list[KnownTarget]:
        if self._by_content is None:
            self._by_content = {}
            for each in self._known:
                self._context.checkpoint()
                if each.target:
                    self._by_content.setdefault(self._content(each.target), []).append(each)
        return self._by_content.get(self._content(target), [])

    def _content(self, target: Target) -> bytes:
        return exact_json(canonical(target.value, self._context.schema.template) or {})

    def _likeness(self, target: Target, known: KnownTarget, renamed: bool) -> float:
        """A copy must be like its original in the fields that no overlay changed, since a new role
        may well have the values that an overlay gives another."""
        schema = self._context.schema
        self._context.checkpoint()
        if not known.target:
            return 1
        here = leaves_of(target.value, target, schema)
        there = leaves_of(known.target.value, known.target, schema)
        paths = here.keys() | there.keys()
        if not renamed:
            paths -= set(differing(there, leaves_of(known.base, known.target, schema)))
        return sum(not differ_at(here, there, path) for path in paths) / max(len(paths), 1)

    def _warn(self, target: Target, suspects: list[KnownTarget]) -> None:
        if keys := [each.key for each in suspects if each.edit]:
            self._warnings.append(
                f"{target.key} can't be recognised as {abridge(keys)} under a new name, so any "
                "values that overlays gave it now count as its own, and can no longer be undone"
            )


def _is_a_template(known: KnownTarget) -> bool:
    return known.target.shape is POD_TEMPLATE if known.target else not is_fields_key(known.key)


def _attempt(target: Target, known: KnownTarget, context: Context, lenient: bool) -> _Attempt:
    value, node, former = target.value, target.node(context.schema), None
    if known.target and known.target is not target and not target.fields:
        value = without_our_choices(value, known.target.value, known.base, node)
        former = {each.get("name"): each for each in containers_of(known.target.value)}
    undo = Undo(known.key, lenient, context.checkpoint, former)
    return _Attempt(known, undo, undo.run(value, known.edit, node) or {} if known.edit else value)


def _as_kept(known: KnownTarget, context: Context) -> KnownTarget:
    """With the edit as the API server kept it, after pruning and defaulting."""
    if known.intact or not known.target:
        return known
    node = known.target.node(context.schema)
    edit = EditFinder().diff(known.base, known.target.value, node, known.key)
    return KnownTarget(known.key, edit, known.target, known.base)


def _only(twins: Iterable[KnownTarget]) -> KnownTarget | None:
    """Roles that were stored alike may have been written differently, and then none is meant."""
    found = list(twins)
    return found[0] if found and all(each.base == found[0].base for each in found) else None


def _list_of(target: Target) -> object:
    """Tells apart the lists of roles, each of which a server-side apply replaces whole."""
    return tuple(step for step in target.location if isinstance(step, str))


def _unrecognised_containers(attempt: _Attempt) -> list[str]:
    return [
        f"the container {name} of {attempt.known.key} can't be recognised under a new name, so "
        "the values that overlays gave it now count as its own, and can no longer be undone"
        for name in attempt.undo.unrecognised
    ]
