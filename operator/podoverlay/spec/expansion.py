"""Puts computed values into one part of a patch, and checks the result like a written one."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import orjson

from podoverlay.errors import InvalidObject, Problem, type_of
from podoverlay.limits import COMPUTED_BYTES, KIB
from podoverlay.schema.node import Node, PodSchema
from podoverlay.sizes import go_size
from podoverlay.spec.fragments import FragmentReader
from podoverlay.spec.references import is_whole, references_in
from podoverlay.tree import Json, Location, with_values

_TOO_LARGE = f"the values for this part would pass the limit of {COMPUTED_BYTES // KIB} KiB"


class Expanded(NamedTuple):
    """A fragment with no reference left in it."""

    fragment: Json
    added_bytes: int
    # By each text whose computed part holds `$`, the same with that part blanked out. So a merge
    # can tell a `$(NAME)` that was written from one that is data.
    written_parts: Mapping[str, str]


class ComputedFragment:
    """A `template`, `allContainers` or `mainContainer` that holds references."""

    def __init__(self, fragment: Json, location: Location) -> None:
        self.fragment, self.location = fragment, location
        self.references = list(references_in(fragment))
        # Expanding copies what holds a reference, so what keeps its id was checked as written.
        self._checked = frozenset(map(id, _collections(fragment)))

    def expanded(self, values: list[list[Any]], schema: PodSchema) -> Expanded:
        """`values` has those of the variables in each of `references`. Raises InvalidObject."""
        is_pod = self.location[-1] == "template"
        root = schema.template if is_pod else schema.container
        changes, size, written_parts = [], 0, dict[str, str]()
        for (location, pieces), some in zip(self.references, values, strict=True):
            place = (*self.location, *location)
            for value in some:
                if (size := size + go_size(orjson.dumps(value))) > COMPUTED_BYTES:
                    raise InvalidObject([Problem(place, _TOO_LARGE)])
            if is_whole(pieces):
                value = _fitted(some[0], _node_at(root, location), written_parts)
            else:
                value = _joined(pieces, some, place, written_parts)
            changes.append((location, value))
        reader = FragmentReader(schema, checked=self._checked)
        read = reader.template if is_pod else reader.container
        fragment = read(with_values(self.fragment, changes), self.location)
        if problems := reader.problems or reader.faults:
            raise InvalidObject(problems)
        return Expanded(fragment, size, written_parts)


def _collections(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from _collections(item)


def _node_at(node: Node, location: Location) -> Node:
    for step in location:
        node = node.child(step) if isinstance(step, str) else node.item
    return node


def _fitted(value: Any, node: Node, written_parts: dict[str, str]) -> Any:
    """With numbers and booleans as text wherever the field is a string."""
    if isinstance(value, dict):
        return {key: _fitted(it, node.child(key), written_parts) for key, it in value.items()}
    if isinstance(value, list):
        return [_fitted(entry, node.item, written_parts) for entry in value]
    if isinstance(value, str) and "$" in value:
        written_parts[value] = " " * len(value)
    return _as_text(value) if node.kind == "string" and value is not None else value


def _joined(
    pieces: list[str], values: list[Any], place: Location, written_parts: dict[str, str]
) -> str:
    text = written = pieces[0]
    for name, value, after in zip(pieces[1::2], values, pieces[2::2], strict=True):
        if not isinstance(value, str | int | float):
            cause = f"variables.{name} is {type_of(value)}, which can't be part of a text"
            raise InvalidObject([Problem(place, cause)])
        value = _as_text(value)
        text, written = text + value + after, written + " " * len(value) + after
    if "$" in text:
        written_parts[text] = written
    return text


def _as_text(value: str | int | float) -> str:
    if isinstance(value, float):
        return format(Decimal(str(value)).normalize(), "f")
    return str(value).lower() if isinstance(value, bool) else str(value)
