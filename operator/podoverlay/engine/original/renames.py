"""Recognises a role that was renamed, copied or swapped by its content, never by its position."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice

from podoverlay.engine.context import Context
from podoverlay.engine.original.targets import KnownTarget, attempt_undo
from podoverlay.engine.record.model import FORMAT, Record
from podoverlay.errors import abridge, format_location
from podoverlay.kinds.workload import Workload
from podoverlay.merge.leaves import differ_at, differing, leaves_of
from podoverlay.merge.target import (
    POD_TEMPLATE,
    ROLE_SPEC_SUFFIX,
    Target,
    is_fields_key,
)
from podoverlay.schema.equality import canonical
from podoverlay.sizes import exact_json
from podoverlay.tree import Json, Location, dig

# A role that was edited as it was renamed or copied is compared with this many others.
_CANDIDATES = 16
# The share of its fields that it must have in common with one of them.
_LIKENESS = 0.5


def undo_role_specs(
    workload: Workload,
    unknown: list[Target],
    origins: Mapping[str, str],
    known: Mapping[str, KnownTarget],
    context: Context,
) -> dict[str, Json]:
    """Returns the originals of the entries of renamed roles. A role's entry is undone as that of
    the role which its template was recognised as. One whose template tells nothing may still hold
    the values of just one entry that has gone."""
    values = {}
    gone = [it for key, it in known.items() if is_fields_key(key) and key not in workload.targets]
    for key in dict.fromkeys([*origins, *(it.key for it in unknown)]):
        if not (target := workload.targets.get(key + ROLE_SPEC_SUFFIX)):
            continue
        context.checkpoint()
        if key in origins:
            own = known.get(origins[key] + ROLE_SPEC_SUFFIX)
            values[target.key] = (
                attempt_undo(target, own, context, False).original if own else target.value
            )
            continue
        attempts = (attempt_undo(target, it, context, False) for it in gone[:_CANDIDATES])
        originals = [it.original for it in attempts if it.undo.found and it.undo.intact]
        if originals and all(original == originals[0] for original in originals):
            values[target.key] = originals[0]
    return values


class RoleRecogniser:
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
        """Returns the target undone as another role whose own key no longer holds it, if it is more
        like that one than like the role that had this key."""
        if len(unsettled) < 2 or target.shape is not POD_TEMPLATE:
            return None
        if twin := _only(each for each in self._twins(target) if each.key in unsettled):
            self.origins[target.key] = twin.key
            return twin.original
        original, best = None, self._likeness(target, own, renamed=False)
        others = (it for it in self._known if it.key in unsettled and it.edit != own.edit)
        for other in islice(others, _CANDIDATES) if best < 1 else ():
            if (likeness := self._likeness(target, other, renamed=False)) > best:
                attempt = attempt_undo(target, other, self._context, self._lenient)
                if attempt.undo.intact and attempt.undo.found:
                    original, best, self.origins[target.key] = attempt.original, likeness, other.key
        return original

    def is_renamed(self, target: Target) -> bool:
        """Returns whether it is, unedited, a role whose key is gone."""
        return any(each.key in self._gone for each in self._twins(target))

    def undo(self, unknown: Iterable[Target]) -> dict[str, Json]:
        values = {}
        for target in unknown:
            self._context.checkpoint()
            if target.shape is POD_TEMPLATE and (original := self._original_of(target)) is not None:
                values[target.key] = original
        return values

    def _original_of(self, target: Target) -> Json | None:
        twins = self._twins(target)
        renamed = [each for each in twins if each.key in self._gone]
        # A role that an export lacks may have been a twin too.
        if renamed or (twins and all(each.target for each in self._known)):
            if not (twin := _only(renamed or twins)):
                self._warn(target, twins)
                return None
            self.origins[target.key] = twin.key
            return twin.original
        distinct = {id(each.edit): each for each in reversed(self._known) if each.edit}
        order = sorted(distinct.values(), key=lambda each: each.key not in self._gone)
        attempts = [
            attempt_undo(target, each, self._context, self._lenient)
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
        if likeliest and all(each.original == likeliest[0].original for each in likeliest):
            if not any(each.known.target for each in likeliest):
                guess = f"{target.key} is assumed to be {likeliest[0].known.key}, renamed"
                self._warnings.append(f"{guess}, so it keeps that role's original values")
            self.origins[target.key] = likeliest[0].known.key
            return likeliest[0].original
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
        """Returns the share of its fields that a target has in common with a known one. A copy must
        be like its original in the fields that no overlay changed, since a new role may well have
        the values that an overlay gives another."""
        schema = self._context.schema
        self._context.checkpoint()
        if not known.target:
            return 1
        here = leaves_of(target.value, target, schema)
        there = leaves_of(known.target.value, known.target, schema)
        paths = here.keys() | there.keys()
        if not renamed:
            paths -= set(differing(there, leaves_of(known.original, known.target, schema)))
        return sum(not differ_at(here, there, path) for path in paths) / max(len(paths), 1)

    def _warn(self, target: Target, suspects: list[KnownTarget]) -> None:
        if keys := [each.key for each in suspects if each.edit]:
            self._warnings.append(
                f"{target.key} can't be recognised as {abridge(keys)} under a new name, so any "
                "values that overlays gave it now count as its own, and can no longer be undone"
            )


def _is_a_template(known: KnownTarget) -> bool:
    return known.target.shape is POD_TEMPLATE if known.target else not is_fields_key(known.key)


def _only(twins: Iterable[KnownTarget]) -> KnownTarget | None:
    """Returns the first twin, if all have the same original. Roles that were stored alike may have
    been written differently, and then none is meant."""
    found = list(twins)
    return found[0] if found and all(each.original == found[0].original for each in found) else None


def with_todays_keys(
    record: Record, workload: Workload, context: Context, is_an_export: bool = False
) -> Record:
    """Returns a workload's record with each role under the key that its WorkloadKind gives it
    today. A role that the kind no longer has keeps its entry, under a key that no other has."""
    if not workload.kind.is_declared:
        return record
    if record.locations:
        keys = dict(_keys_by_location(record, workload, context, is_an_export))
    else:
        keys = {} if is_an_export else _keys_by_content(record, workload, context)
    if not keys:
        return record
    targets = {key: it for key, it in record.targets.items() if key not in keys}
    targets |= {new: record.targets[old] for old, new in keys.items() if old in record.targets}
    locations = {keys.get(key, key): location for key, location in record.locations.items()}
    return replace(record, targets=targets, locations=locations)


def with_roles_taken_out(new: Record, old: Record, *workloads: Workload) -> Record:
    """Returns `new` with the entries that `old` has for roles which the WorkloadKind no longer has,
    so that they are undone once it does. The first workload is the one that `new` is for."""
    if not (workload := workloads[0]).kind.is_declared:
        return new
    served = {it.location for it in workload.targets.values() if it.location}
    targets = {
        key: replace(it, format=FORMAT)
        for key, it in old.targets.items()
        if it.edit and not any(key in each.targets for each in workloads)
        if (at := old.locations.get(key, ())) not in served and dig(workload.obj, *at) is not None
    }
    locations = {key: old.locations[key] for key in targets if key in old.locations}
    return replace(
        new, targets={**new.targets, **targets}, locations={**new.locations, **locations}
    )


def _keys_by_location(
    record: Record, workload: Workload, context: Context, is_an_export: bool
) -> Iterator[tuple[str, str]]:
    """Yields the old and new key of each role that has another. The author of an export may have
    reordered its lists, so there a position counts only where the edit is found."""

    def holds_the_edit(target: Target | None, key: str) -> bool:
        known = KnownTarget(key, record.target(key).edit, record.extends)
        undo = target and attempt_undo(target, known, context, True).undo
        return bool(undo and undo.intact and undo.found)

    found = {it.location: it for it in workload.targets.values()}
    for key, location in record.locations.items():
        there, namesake = found.get(location), workload.targets.get(key)
        if there is namesake:
            moves = False
        elif namesake and list_of(namesake.location) == list_of(location):
            moves = not (is_an_export or holds_the_edit(namesake, key)) and holds_the_edit(
                there, key
            )
        elif there and is_an_export and list_of(location) != location:
            moves = there.key not in record.targets and holds_the_edit(there, key)
        else:
            moves = True
        if moves and (there or namesake):
            yield key, there.key if there else f"{format_location(location)}: {key}"


def _keys_by_content(record: Record, stored: Workload, context: Context) -> dict[str, str]:
    """Returns the new key of each renamed role, for the formats that have no locations."""
    if not (gone := {k for k, it in record.targets.items() if it.edit and k not in stored.targets}):
        return {}
    known = [KnownTarget(key, record.targets[key].edit, record.extends) for key in sorted(gone)]
    keys: dict[str, str] = {}
    for target in (it for key, it in stored.targets.items() if key not in record.targets):
        recogniser = RoleRecogniser(
            [it for it in known if it.key not in keys], gone, context, [], True
        )
        if recogniser.undo([target]):
            old = recogniser.origins[target.key]
            keys |= {old: target.key, old + ROLE_SPEC_SUFFIX: target.key + ROLE_SPEC_SUFFIX}
    return keys


def list_of(location: Location) -> Location:
    """Returns a target's location without positions, which is the same for a whole list of
    roles."""
    return tuple(step for step in location if isinstance(step, str))
