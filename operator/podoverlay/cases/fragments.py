"""What a role `has` and `lacks`: the check of those two as they are written, and on a role."""

import json
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from podoverlay.cases.model import Has
from podoverlay.engine import Context
from podoverlay.errors import Problem, abridge, nearest, suggest
from podoverlay.kinds.field_targets import workload_schema
from podoverlay.kinds.workload import Workload
from podoverlay.merge.leaves import step_to
from podoverlay.merge.removal import selects
from podoverlay.merge.target import POD_TEMPLATE, Target, container_path, main_container
from podoverlay.schema.containers import containers_in
from podoverlay.schema.crd import child_schema, field_names
from podoverlay.schema.equality import same
from podoverlay.schema.node import FREE, Node, PodSchema, shape_problems
from podoverlay.schema.rules import ListRule
from podoverlay.spec.paths import (
    ALL_CONTAINERS,
    FIELD_PARTS,
    MAIN_CONTAINER,
    ROLE_SPEC,
    WORKLOAD,
    BadPath,
    Path,
    Step,
    Where,
    check_removable,
    format_path,
    parse_path,
)
from podoverlay.tree import Json, Location, dig

_TEMPLATE = "template"
_EMPTY = "this expects nothing; to expect that a field is not set, name it in `lacks`"


class Mismatch(NamedTuple):
    """One place where a role is not as expected. None stands for no value."""

    path: Path
    expected: Any
    found: Any


class _Part(NamedTuple):
    """What a key of `has`, or the start of a path, stands for in a role."""

    path: Path
    value: Any
    node: Node


def has_problems(has: Has, schema: PodSchema) -> Iterator[Problem]:
    if not (parts := has.model_dump(by_alias=True, exclude_unset=True)):
        yield Problem(("has",), _EMPTY)
    for key, part in parts.items():
        node = (
            FREE
            if key in FIELD_PARTS
            else schema.template
            if key == _TEMPLATE
            else schema.container
        )
        place = "has", key
        yield from list(shape_problems(part, node, place)) or _word_problems(part, node, place)


def lacks_problems(paths: Sequence[str], schema: PodSchema) -> Iterator[Problem]:
    if not paths:
        yield Problem(("lacks",), "this expects nothing; give at least one path")
    for at, text in enumerate(paths):
        try:
            if (path := parse_path(text))[0] not in FIELD_PARTS:
                check_removable(path, schema)
            values = (v for it in path if isinstance(it, Where) for _, v in it.conditions)
            if any("*" in it for it in values):
                raise BadPath("a path has no globs; for every container, start with allContainers")
        except BadPath as error:
            yield Problem(("lacks", at), str(error))


def _word_problems(value: Any, node: Node, place: Location) -> Iterator[Problem]:
    """Yields unknown fields, and the empty values that any role would pass."""
    is_one_value = isinstance(value, list) and node.list_rule is ListRule.ONE_VALUE
    if value in (None, {}, []) and not (value == {} and node.meaningful_when_empty):
        yield Problem(place, _EMPTY)
    elif isinstance(value, dict):
        for key, item in value.items():
            if node.kind == "object" and key not in node.fields:
                yield Problem((*place, key), f"unknown field; {suggest(key, node.fields)}")
            else:
                yield from _word_problems(item, node.child(key), (*place, key))
    elif isinstance(value, list) and not (is_one_value and node.is_free):
        for at, entry in enumerate(value):
            yield from _word_problems(entry, node.item, (*place, at))


def mismatches(
    has: Has, lacks: Sequence[str], role: Target, workload: Workload, schema: PodSchema
) -> Iterator[Mismatch]:
    for key, fragment in has.model_dump(by_alias=True, exclude_unset=True).items():
        for part in _parts(key, role, workload, schema):
            yield from _missing(fragment, *part)
    for path in map(parse_path, lacks):
        key, steps = _split(path)
        for part in _parts(key, role, workload, schema):
            yield from _present(steps, *part)


def unknown_entries(
    lacks: Sequence[str], roles: Sequence[tuple[Target, Workload]], schema: PodSchema
) -> Iterator[str]:
    """Yields the paths that go through a list entry which none of these roles has, and so would
    always be lacking. A path may end at such an entry, as that expects the entry to be absent."""
    for path in map(parse_path, lacks):
        key, steps = _split(path)
        reached = [(it.value, it.node) for role in roles for it in _parts(key, *role, schema)]
        for end, step in enumerate(steps[:-1], start=len(path) - len(steps) + 1):
            inner = [it for value, node in reached for it in _follow(step, value, node)]
            if not (inner or isinstance(step, str)):
                names = _entry_names(step, reached)
                yield (
                    f"{format_path(path)} checks nothing: there is no {format_path(path[:end])} "
                    "before or after the overlays, and the list "
                    f"{f'has {abridge(names, 12)}' if names else 'is empty'}; correct the path, "
                    "or end it at the entry to expect that the entry is absent"
                )
                break
            reached = inner


def _follow(step: Step, value: Any, node: Node) -> list[tuple[Any, Node]]:
    if isinstance(value, list):
        return [(it, node.item) for it in value if selects(step, it, node.item)]
    return [(dig(value, step), node.child(step))] if isinstance(step, str) else []


def _entry_names(step: Step, lists: Sequence[tuple[Any, Node]]) -> list[str]:
    """Returns the entries of these lists, each named by the fields that the step asks about."""

    def step_like_it(entry: Any, node: Node) -> Step:
        fields = (name for name, _ in step.conditions) if isinstance(step, Where) else ()
        values = ((name, dig(entry, *name.split("."))) for name in fields)
        own = tuple(
            (name, it if isinstance(it, str) else json.dumps(it))
            for name, it in values
            if it is not None
        )
        return Where(own) if own else step_to(entry, node)

    steps = (
        step_like_it(it, node) for some, node in lists if isinstance(some, list) for it in some
    )
    return list(dict.fromkeys(format_path((it,)) for it in steps))


def _split(path: Path) -> tuple[str, Path]:
    """Returns the part of a role that a path starts in, and the steps from there."""
    if path[0] in (MAIN_CONTAINER, ALL_CONTAINERS, *FIELD_PARTS):
        return str(path[0]), path[1:]
    return _TEMPLATE, path


def unknown_fields(lacks: Sequence[str], workload: Workload, context: Context) -> Iterator[str]:
    """Yields the paths under `workload` that its kind can't have, and so would always lack."""
    for path in (it for it in map(parse_path, lacks) if it[0] == WORKLOAD):
        schema = workload_schema(context.field_schema(workload.kind))
        for step in map(str, takewhile(lambda it: isinstance(it, str), path[1:])):
            # With no CRD among the files, only some of a kind's fields are known.
            known, inner = field_names(schema), child_schema(schema, step)
            if inner is None or (step not in known and nearest(step, known, 0.9)):
                hint = suggest(step, known)
                yield f"{format_path(path)}: a {workload.kind.name} has no such field; {hint}"
                break
            schema = inner


def _parts(key: str, role: Target, workload: Workload, schema: PodSchema) -> list[_Part]:
    if key == WORKLOAD:
        return [_Part((WORKLOAD,), workload.obj, FREE)]
    if key == ROLE_SPEC:
        sources = (it for it in workload.kind.roles if it.has_entry)
        places = (
            it.template for it in sources if role.location[-len(it.template) :] == it.template
        )
        entry = next((dig(workload.obj, *role.location[: -len(it)]) for it in places), None)
        return [_Part((ROLE_SPEC,), entry, FREE)]
    pod: Json = role.value if role.shape is POD_TEMPLATE else role.as_pod(role.value)
    if key == _TEMPLATE:
        return [_Part((), pod, schema.template)]
    if key == MAIN_CONTAINER:
        return [_Part((MAIN_CONTAINER,), main_container(pod, role.main), schema.container)]
    return [
        _Part(container_path(role, str(at[0]), it.get("name")), it, schema.container)
        for at, it in containers_in(pod.get("spec") or {})
    ]


def _missing(expected: Any, path: Path, found: Any, node: Node) -> Iterator[Mismatch]:
    """A map or a list that merges may hold more than is expected. Any other value is one."""
    if isinstance(expected, dict) and (expected or isinstance(found, dict)):
        for key, item in expected.items():
            yield from _missing(item, (*path, key), dig(found, key), node.child(key))
    elif isinstance(expected, list) and node.list_rule is not ListRule.ONE_VALUE:
        for entry in expected:
            if all(any(_missing(entry, (), it, node.item)) for it in found or ()):
                key = node.keys[0] if node.keys else None
                twins = (it for it in found or () if key and it.get(key) == entry.get(key))
                if twin := next(twins, None):
                    yield from _missing(entry, (*path, step_to(twin, node)), twin, node.item)
                else:
                    yield Mismatch((*path, step_to(entry, node)), entry, None)
    elif not same(expected, found, node):
        yield Mismatch(path, expected, found)


def _present(steps: Path, path: Path, found: Any, node: Node) -> Iterator[Mismatch]:
    if same(found, None, node):
        return
    if not steps:
        yield Mismatch(path, None, found)
    elif isinstance(found, list):
        for entry in (it for it in found if selects(steps[0], it, node.item)):
            yield from _present(steps[1:], (*path, step_to(entry, node)), entry, node.item)
    elif isinstance(key := steps[0], str):
        yield from _present(steps[1:], (*path, key), dig(found, key), node.child(key))
