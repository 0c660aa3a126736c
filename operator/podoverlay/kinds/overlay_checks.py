"""Checks an overlay against the kinds: the names in its selector, and its fields against CRDs."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from podoverlay.errors import Problem, abridge, nearest, suggest, type_of
from podoverlay.kinds.field_targets import (
    IS_A_TEMPLATE,
    OWN_TARGET,
    role_guard,
    workload_guard,
    workload_schema,
)
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.registry import KindRegistry, catalogue
from podoverlay.merge.target import Guard
from podoverlay.names import BATCH_JOB, DEFAULT_KINDS, EVERY_KIND, WORKLOAD_KIND
from podoverlay.schema.crd import (
    EACH,
    KNOWN_FIELDS,
    POD_TEMPLATE_KEY,
    UNKNOWN_FIELD,
    child_schema,
    field_names,
    schema_at,
    value_problems,
)
from podoverlay.spec.field_checks import is_a_reference
from podoverlay.spec.overlay import Overlay
from podoverlay.spec.paths import ROLE_SPEC, WORKLOAD
from podoverlay.tree import Json, Location, dig

_KINDS = ("spec", "selector", "kinds")
_HOLDS_TEMPLATES = "it is a list that holds pod templates; use `roles`, with `roleSpec`"


class KindFindings(NamedTuple):
    """The problems refuse an overlay that is being written. A stored one stays in force."""

    problems: list[Problem]
    warnings: list[Problem]


class _Place(NamedTuple):
    """Somewhere that a part of a patch may go."""

    kind: str
    guard: Guard
    schema: Json
    has_a_crd: bool


def check_against_kinds(
    overlay: Overlay, kinds: KindRegistry, named_before: Collection[str] = ()
) -> KindFindings:
    """Returns the findings. A kind that the overlay has `named_before` may have gone since."""
    found = KindFindings([], [])
    for index, name in enumerate(overlay.kinds or ()):
        at = (*_KINDS, index)
        if name in kinds.broken:
            found.warnings.append(Problem(at, f"{name} is not served: {kinds.broken[name]}"))
        elif kinds.get(name) or name == EVERY_KIND:
            continue
        elif name in catalogue():
            cure = "add it to the chart value `kinds`, or apply its file from the catalogue"
            found.warnings.append(Problem(at, f"{name} is not enabled in this cluster; {cure}"))
        elif name in named_before:
            found.warnings.append(Problem(at, f"no {WORKLOAD_KIND} declares {name} any more"))
        else:
            found.problems.append(Problem(at, _unknown_kind(name, kinds)))
    if overlay.version.content.field_names:
        _check_fields(overlay, kinds, found)
    return found


def kinds_meant(overlay: Overlay, kinds: KindRegistry) -> list[Kind]:
    """Returns the kinds that are on, and that one of its patches may reach."""
    has_tasks = any(patch.tasks for patch in overlay.version.content.patches)
    names = kinds.spelt_out([*(overlay.kinds or DEFAULT_KINDS), *[BATCH_JOB] * has_tasks])
    return list(filter(None, map(kinds.get, names)))


def is_misspelt(name: str, kinds: KindRegistry) -> bool:
    return name == "Job" or bool(nearest(name, _known_names(kinds), 0.8))


def _known_names(kinds: KindRegistry) -> list[str]:
    return list(dict.fromkeys([*(kind.name for kind in kinds), *kinds.broken, *catalogue()]))


def _unknown_kind(name: str, kinds: KindRegistry) -> str:
    if name == "Job":
        return '"Job" is ambiguous; write VolcanoJob or BatchJob'
    if is_misspelt(name, kinds):
        return f"unknown value; {suggest(name, _known_names(kinds))}"
    cure = f"declare it with a {WORKLOAD_KIND}, which on files must be in the input"
    return f"unknown value; it is not in the catalogue, so {cure}"


def _check_fields(overlay: Overlay, kinds: KindRegistry, found: KindFindings) -> None:
    content = overlay.version.content
    for location, patch in zip(content.locations, content.patches, strict=True):
        names = [BATCH_JOB] if patch.tasks else kinds.spelt_out(overlay.kinds or DEFAULT_KINDS)
        meant = list(filter(None, (kinds.get(name) or catalogue().get(name) for name in names)))
        # What is for the spec of other kinds passes a pod by.
        meant = [kind for kind in meant if not kind.is_pod] or meant
        for key, part in ((WORKLOAD, patch.workload), (ROLE_SPEC, patch.role_spec)):
            places = [place for kind in meant if part for place in _places(kind, key, kinds)]
            if places:
                _check_part(part, places, (*location, key), overlay, found)
                if kinds.is_offline:
                    found.warnings.extend(_unchecked(part, places, (*location, key)))
            elif part and meant:
                cure = "`template`" if meant[0].is_pod else f"`{WORKLOAD}`"
                cause = f"a role of a {meant[0].name} has no entry of its own; use {cure}"
                found.problems.append(Problem((*location, key), cause))


def _places(kind: Kind, part: str, kinds: KindRegistry) -> Iterator[_Place]:
    has_a_crd = kind.name in kinds.schemas
    schema = kinds.schemas[kind.name] if has_a_crd else kind.schema_without_a_crd
    entries = [source for source in kind.roles if source.has_entry]
    if part == ROLE_SPEC:
        for source in entries:
            yield _Place(
                kind.name, role_guard(source), schema_at(schema, source.entry_path) or {}, has_a_crd
            )
        return
    guard = workload_guard(kind)
    for source in entries:
        inner = {EACH: role_guard(source)} if source.is_list else role_guard(source)
        guard = _with_branch(guard, source.path, inner)
    yield _Place(kind.name, guard, workload_schema(schema), has_a_crd)


def _with_branch(guard: Guard, path: tuple[str, ...], branch: Guard) -> Guard:
    inner = guard[path[0]]
    if isinstance(inner, str):
        return {**guard, path[0]: branch if inner == OWN_TARGET else inner}
    return {**guard, path[0]: _with_branch(inner, path[1:], branch)}


def _check_part(
    part: Json, places: list[_Place], at: Location, overlay: Overlay, found: KindFindings
) -> None:
    if guarded := [it for place in places for it in _guarded(part, place.guard, place.schema, at)]:
        found.problems.extend(dict.fromkeys(guarded))
        return

    def is_unknown(value: object) -> bool:
        return bool(overlay.version.content.variables) and is_a_reference(value)

    checked = [
        (place, list(value_problems(part, place.schema, at, is_whole=False, is_unknown=is_unknown)))
        for place in places
    ]
    with_crds = [problems for place, problems in checked if place.has_a_crd]
    # The best hint for each place comes last.
    problems = sorted(
        (it for _, some in checked for it in some),
        key=lambda it: (not it.message.startswith(UNKNOWN_FIELD), "?" in it.message),
    )
    for problem in {it.location: it for it in problems}.values():
        if not problem.message.startswith(UNKNOWN_FIELD):
            found.problems.append(problem)
        elif all(_lacks(some, problem.location) for some in with_crds or [it for _, it in checked]):
            # A kind whose CRD is not at hand may have it, and so may one that is turned on later.
            is_sure = len(with_crds) == len(checked) and EVERY_KIND not in (overlay.kinds or ())
            is_a_slip = any(_is_a_slip(problem.location[len(at) :], it.schema) for it in places)
            is_had = not all(_lacks(some, problem.location) for _, some in checked)
            if is_sure or (with_crds and is_a_slip):
                found.problems.append(problem)
            elif not (is_had and any(_is_known(problem.location[len(at) :], it) for it in places)):
                names = abridge(
                    dict.fromkeys(it.kind for it, some in checked if _lacks(some, problem.location))
                )
                found.warnings.append(
                    Problem(problem.location, f"is not set, as no {names} has it")
                )


def _is_known(location: Location, place: _Place) -> bool:
    """Returns whether a kind is known to have a field, with or without its CRD."""
    *holder, key = map(str, location)
    return key in field_names(schema_at(place.schema, tuple(holder)) or {})


def _unchecked(part: Json, places: list[_Place], at: Location) -> Iterator[Problem]:
    """Yields the fields that are set on a kind which may not have them."""
    holder = ("spec",) if at[-1] == WORKLOAD else ()
    fields = dig(part, *holder)
    for key in fields if isinstance(fields, dict) else ():
        schemas = ((it, schema_at(it.schema, holder) or {}) for it in places if not it.has_a_crd)
        if names := [it.kind for it, schema in schemas if key not in schema.get(KNOWN_FIELDS, ())]:
            cause = f"cannot check that a {abridge(dict.fromkeys(names))} has this field"
            yield Problem((*at, *holder, key), f"{cause}, so it is set; put the CRD in the input")


def _is_a_slip(location: Location, schema: Json) -> bool:
    *holder, key = map(str, location)
    names = field_names(schema_at(schema, tuple(holder)) or {})
    return key not in names and bool(nearest(key, names, 0.8))


def _lacks(problems: list[Problem], location: Location) -> bool:
    return any(location[: len(it.location)] == it.location for it in problems)


def _guarded(part: Json, guard: Guard, schema: Json, at: Location) -> Iterator[Problem]:
    for key, value in part.items():
        inner, child = guard.get(key, guard.get(EACH)), child_schema(schema, key) or {}
        why = inner if isinstance(inner, str) else ""
        if not why and _holds_a_template(child):
            why = _HOLDS_TEMPLATES if "items" in child else IS_A_TEMPLATE
        elif isinstance(inner, dict) and EACH in inner and isinstance(value, list):
            why = _HOLDS_TEMPLATES
        if why:
            yield Problem((*at, key), f"an overlay can't set this; {why}")
        elif isinstance(value, dict):
            yield from _guarded(value, inner if isinstance(inner, dict) else {}, child, (*at, key))
        elif inner is not None and "metadata" not in at:
            got = "a variable can't stand for it" if is_a_reference(value) else type_of(value)
            yield Problem((*at, key), f"expected a map that is written out, got {got}")


def _holds_a_template(schema: Json, in_a_list: bool = False) -> bool:
    """Returns whether a field has one as its value, or anywhere in a list, which would be replaced
    whole."""
    inner = [schema["items"]] if "items" in schema else []
    if in_a_list:
        inner += filter(None, schema.get("properties", {}).values())
    return POD_TEMPLATE_KEY in schema or any(_holds_a_template(it, True) for it in inner)
