"""The paths that `remove` takes and `explain` prints."""

import json
import re
from dataclasses import dataclass

from podoverlay.errors import format_key, suggest
from podoverlay.schema.node import Node, PodSchema

MAIN_CONTAINER, ALL_CONTAINERS = "mainContainer", "allContainers"
WORKLOAD, ROLE_SPEC = "workload", "roleSpec"
# The parts of a patch: for a pod, and for the fields beside its template.
FRAGMENTS = ("template", ALL_CONTAINERS, MAIN_CONTAINER)
FIELD_PARTS = (WORKLOAD, ROLE_SPEC)

_FIELD = re.compile(r"\.([\w$-]+)")
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_CONDITION = re.compile(rf'\s*([\w.]+)\s*=\s*({_QUOTED}|[^,\]"]*?)\s*([,\]])')
_PLAIN_VALUE = re.compile(r"[\w./:@-]+")
_LONGEST = 2048


class BadPath(ValueError):
    """A path that can't be parsed, or that no pod has."""


@dataclass(frozen=True)
class Where:
    """The entries of a list whose fields have these values. A field may be dotted."""

    conditions: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Exactly:
    """The entries of a list that equal this JSON."""

    text: str


Step = str | Where | Exactly
Path = tuple[Step, ...]


def parse_path(text: str) -> Path:
    if len(text) > _LONGEST:
        raise BadPath(f"longer than {_LONGEST} characters")
    steps: list[Step] = []
    rest = "." + text.strip()
    while rest:
        if field := _FIELD.match(rest):
            steps.append(field[1])
            rest = rest[field.end() :]
        elif rest.startswith("[") and steps:
            step, rest = _parse_brackets(rest[1:])
            steps.append(step)
        else:
            raise BadPath('expected a path such as spec.affinity or spec.nodeSelector["a.io/b"]')
    return tuple(steps)


def _parse_brackets(rest: str) -> tuple[Step, str]:
    conditions = []
    try:
        while found := _CONDITION.match(rest):
            name, value, end = found.groups()
            conditions.append((name, json.loads(value) if value.startswith('"') else value))
            rest = rest[found.end() :]
            if end == "]":
                return Where(tuple(conditions)), rest
        value, end = json.JSONDecoder().raw_decode(rest)
        if not conditions and rest[end:].startswith("]"):
            return value if isinstance(value, str) else Exactly(rest[:end]), rest[end + 1 :]
    except (ValueError, RecursionError):
        pass
    raise BadPath('expected ["key"] or [field=value] in the brackets')


def format_path(path: Path) -> str:
    return "".join(map(_format_step, path)).removeprefix(".")


def _format_step(step: Step) -> str:
    if isinstance(step, str):
        return format_key(step)
    if isinstance(step, Exactly):
        return f"[{step.text}]"
    conditions = (
        f"{name}={value if _PLAIN_VALUE.fullmatch(value) else json.dumps(value)}"
        for name, value in step.conditions
    )
    return f"[{','.join(conditions)}]"


def removes_a_container_whole(path: Path) -> bool:
    """Returns whether it would take the main container along, in any pod."""
    return path in ((MAIN_CONTAINER,), (ALL_CONTAINERS,), ("spec",), ("spec", "containers"))


def check_removable(path: Path, schema: PodSchema) -> None:
    if removes_a_container_whole(path):
        raise BadPath("the main container can't be removed")
    if path[0] in FIELD_PARTS:
        raise BadPath("only a part of a pod can be removed")
    roots = {**schema.template.fields, MAIN_CONTAINER: schema.container}
    parent = node = Node("object", fields={**roots, ALL_CONTAINERS: schema.container})
    for depth, step in enumerate(path):
        parent, node = node, _follow(node, step, format_path(path[:depth]))
    if parent.type_name == "Container" and path[-1] == "name":
        raise BadPath("a container's name can't be removed")


def _follow(node: Node, step: Step, so_far: str) -> Node:
    if node.kind == "list":
        if isinstance(step, Where):
            for name, _ in step.conditions:
                inner = node.item
                for part in name.split("."):
                    inner = _follow(inner, part, so_far)
        elif node.item.kind == "object" and not (isinstance(step, Exactly) and step.text[0] == "{"):
            key = (node.keys or node.item.required or tuple(node.item.fields))[0]
            raise BadPath(f"{so_far} is a list; choose entries like this: {so_far}[{key}=...]")
        return node.item
    if node.kind == "any":
        return node
    if node.kind not in ("object", "map"):
        raise BadPath(f'{so_far} has nothing inside it; write a key with dots as ["a.io/b"]')
    if not isinstance(step, str):
        raise BadPath(f'{so_far} is a map, not a list; write {so_far}["key"]')
    if node.kind == "object" and step not in node.fields:
        raise BadPath(f'{so_far or "a patch"} has no "{step}"; {suggest(step, node.fields)}')
    return node.child(step)
