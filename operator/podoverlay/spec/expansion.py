"""Puts computed values into one part of a patch, and checks the result like a written one."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from itertools import count
from typing import Any, NamedTuple

import orjson

from podoverlay.errors import InvalidObject, Problem, type_of
from podoverlay.expressions.outcomes import ExpressionOutcome
from podoverlay.expressions.sizes import weight_of
from podoverlay.limits import COMPUTED_BYTES, KIB, MIB
from podoverlay.recent import RecentResults
from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.schema.node import FREE, Node, PodSchema
from podoverlay.schema.rules import ListRule
from podoverlay.sizes import go_size
from podoverlay.spec.fragments import FragmentReader
from podoverlay.spec.host_access import host_grants, loosenings
from podoverlay.spec.paths import FIELD_PARTS
from podoverlay.spec.references import is_whole, references_in
from podoverlay.tree import Json, Location, dig, with_values

_TOO_LARGE = f"its values would pass the limit of {COMPUTED_BYTES // KIB} KiB"


class Expanded(NamedTuple):
    """A fragment with no reference left in it."""

    fragment: Json
    added_bytes: int
    # By each text whose computed part holds `$`, the same with that part blanked out. So a merge
    # can tell a `$(NAME)` that was written from one that is data.
    written_parts: Mapping[str, str]
    # A place where it gives access to the host.
    host_grant: Location
    loosens: bool
    # No other has it.
    serial: int


# As for evaluations, the same values come again and again.
_RECENT = RecentResults[Expanded](room=MIB // 2)
_SERIALS = count()


class ComputedFragment:
    """A part of a patch that holds references."""

    def __init__(self, fragment: Json, location: Location) -> None:
        self._fragment, self._location = fragment, location
        # Not sorted, since values go to the references in the order that those are written in.
        self._json = orjson.dumps(fragment).decode()
        self.references = list(references_in(fragment))
        # Each use of a variable in turn, with the container in `template` that it stands in.
        self.uses = [
            (name, _container_around(fragment, place))
            for place, pieces in self.references
            for name in pieces[1::2]
        ]
        # Expanding copies what holds a reference, so what keeps its id was checked as written.
        self._checked = frozenset(map(id, _collections(fragment)))

    def expanded(
        self, outcomes: list[ExpressionOutcome], words: frozenset[str], schema: PodSchema
    ) -> Expanded:
        """Returns the fragment with its values in place. There is an outcome for each of `uses`,
        and `words` are those in their expressions. Raises InvalidObject."""
        texts = [outcome.as_json for outcome in outcomes]
        if known := _RECENT.get(key := (schema, self._location, self._json, words, *texts)):
            return known
        if sum(map(len, texts)) > COMPUTED_BYTES:
            raise InvalidObject([Problem(self._location, _TOO_LARGE)])
        part, values = self._location[-1], (it.value for it in outcomes)
        is_pod = part == "template"
        root = FREE if part in FIELD_PARTS else schema.template if is_pod else schema.container
        changes, written_parts = [], dict[str, str]()
        for location, pieces in self.references:
            if is_whole(pieces):
                value = _fitted(next(values), root.at(location), words, written_parts)
            else:
                value = _joined(pieces, values, (*self._location, *location), written_parts)
            changes.append((location, value))
        expanded_tree = with_values(self._fragment, changes)
        if any(value is None for _, value in changes):
            expanded_tree = _without_nulls(expanded_tree, root) or {}
        reader = FragmentReader(schema, checked=self._checked, is_computed=True)
        read = reader.template if is_pod else reader.container
        # Other fields are checked once they are merged, as only then is their kind known.
        fragment = expanded_tree if root is FREE else read(expanded_tree, self._location)
        if problems := reader.problems or reader.faults:
            place = self._without_computed_keys(problems[0].location, root)
            raise InvalidObject([Problem(place, problems[0].message)])
        # Text in any field that matters is found in what is written, as its reference.
        may_grant = any(not isinstance(value, str) for _, value in changes)
        grant = next(host_grants(fragment, self._location), ()) if may_grant else ()
        grant = self._without_computed_keys(grant, root)
        loosens = may_grant and any(loosenings(fragment))
        added = b"".join(texts)
        expanded = Expanded(fragment, go_size(added), written_parts, grant, loosens, next(_SERIALS))
        _RECENT.put(key, expanded, weight_of(self._json.encode() + added))
        return expanded

    def _without_computed_keys(self, place: Location, root: Node) -> Location:
        """Returns a place as far as it is written or the schema has it. Any other key may be an
        input's value."""
        start = len(self._location)
        for end, step in enumerate(place[start:], start):
            above = place[start:end]
            is_known = isinstance(step, int) or step in root.at(above).fields
            if not is_known and dig(self._fragment, *above, step) is None:
                return place[:end]
        return place


def _container_around(fragment: Json, place: Location) -> tuple[str, Any] | None:
    """Returns the list and the name of the container that a place is in."""
    if len(place) > 3 and place[0] == "spec" and place[1] in CONTAINER_LISTS:
        return str(place[1]), dig(fragment, *place[:3], "name")
    return None


def _collections(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from _collections(item)


def _fitted(value: Any, node: Node, words: frozenset[str], written_parts: dict[str, str]) -> Any:
    """Returns a value with numbers and booleans as text wherever the field is a string. Expressions
    see a pod with the API server's defaults, so such a field goes unless one of them names it."""
    if isinstance(value, dict):
        return {
            key: _fitted(item, node.child(key), words, written_parts)
            for key, item in value.items()
            if item is not None and (key in words or item != node.child(key).default)
        }
    if isinstance(value, list):
        return [_fitted(entry, node.item, words, written_parts) for entry in value]
    if isinstance(value, str) and "$" in value:
        written_parts[value] = " " * len(value)
    return as_text(value) if node.kind == "string" and value is not None else value


def _without_nulls(value: Any, node: Node) -> Any:
    """Returns a value without its nulls. A list's entry goes with its null, since half a toleration
    or an env variable with no value would mean something else. A container stays."""
    if isinstance(value, dict):
        fields = ((key, _without_nulls(item, node.child(key))) for key, item in value.items())
        kept = {key: item for key, item in fields if item is not None}
        # An empty selector or choice has a meaning of its own.
        return kept if kept or not value else None
    if not isinstance(value, list):
        return value
    if node.item.type_name == "Container":
        return [_without_nulls(entry, node.item) for entry in value if entry is not None]
    entries = [entry for entry in value if not _holds_a_null(entry)]
    return None if entries != value and node.list_rule is ListRule.ONE_VALUE else entries


def _holds_a_null(value: Any) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value is None or any(map(_holds_a_null, inner))


def _joined(
    pieces: list[str], values: Iterator[Any], place: Location, written_parts: dict[str, str]
) -> str:
    text = written = pieces[0]
    for name, after in zip(pieces[1::2], pieces[2::2], strict=True):
        if not isinstance(value := next(values), str | int | float):
            cause = f"variables.{name} is {type_of(value)}, which can't be part of a text"
            raise InvalidObject([Problem(place, cause)])
        value = as_text(value)
        text, written = text + value + after, written + " " * len(value) + after
    if "$" in text:
        written_parts[text] = written
    return text


def as_text(value: str | int | float) -> str:
    if isinstance(value, float):
        return format(Decimal(str(value)).normalize(), "f")
    return str(value).lower() if isinstance(value, bool) else str(value)
