"""Builds JSON values from libyaml's events, with bounds on aliases and nesting."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from podoverlay.files.scalars import as_key, read_plain
from podoverlay.limits import ALIASED_VALUES, NESTING
from podoverlay.tree import Location

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# As a copy from a web page leaves it. YAML would read the whole line as one string.
_PASTED_SPACE = re.compile("^(apiVersion|kind|metadata|spec):\xa0", re.MULTILINE)
_NO_BREAK_SPACE = "holds a no-break space where YAML needs a plain one"
_EXPRESSION_KEYS = ("when", "expression")
_EXPRESSION = re.compile(r"\b(when|expression): ")
_QUOTE_IT = "put the expression in double quotes"
_TAG = "tag:yaml.org,2002:"


class SyntaxProblem(Exception):
    """Text that is no YAML or JSON, with the place."""

    def __init__(self, line: int, message: str) -> None:
        self.line, self.message = line, message


@dataclass(slots=True)
class Lines:
    """Where a value starts, and where its parts do."""

    line: int
    parts: dict[str | int, "Lines"] = field(default_factory=dict)

    def of(self, location: Location) -> int:
        return self.at(location).line

    def at(self, location: Location) -> "Lines":
        """Returns the nearest place that exists."""
        lines = self
        for step in location:
            if step not in lines.parts:
                break
            lines = lines.parts[step]
        return lines


@dataclass(slots=True)
class _Anchored:
    """A value that aliases may repeat."""

    value: Any
    size: int
    height: int


def read_yaml(text: str, most_aliased: int = ALIASED_VALUES) -> Iterator[tuple[Any, Lines]]:
    if pasted := _PASTED_SPACE.search(text):
        raise SyntaxProblem(text.count("\n", 0, pasted.start()) + 1, _NO_BREAK_SPACE)
    events = yaml.parse(text, Loader=_Loader)
    aliased = 0
    try:
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield (document := _Document(events, aliased, most_aliased)).read(
                    next(events), depth=0
                )
                aliased = document.aliased
    except yaml.MarkedYAMLError as error:
        raise _worded(error, text) from error
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise SyntaxProblem(line, "holds a control character, so this is not YAML") from error


def _worded(error: yaml.MarkedYAMLError, text: str) -> SyntaxProblem:
    number = error.problem_mark.line if error.problem_mark else 0
    line = "".join(text.split("\n")[number : number + 1])
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return SyntaxProblem(number + 1, "indented with a tab; YAML needs spaces")
    if line.startswith("```"):
        return SyntaxProblem(
            number + 1, "this line is a Markdown code fence; keep only the lines inside the fence"
        )
    if "\xa0" in line:
        return SyntaxProblem(number + 1, _NO_BREAK_SPACE)
    start = error.context_mark.line if error.context_mark else number
    context = f" ({error.context} from line {start + 1})" if start != number else ""
    cure = f"; {_QUOTE_IT}" if _EXPRESSION.search(line) else ""
    return SyntaxProblem(number + 1, f"not valid YAML: {error.problem}{context}{cure}")


class _Document:
    """Builds one document from the parser's events."""

    def __init__(self, events: Iterator[Any], aliased: int, most_aliased: int) -> None:
        self._events, self._most_aliased = events, most_aliased
        self._anchors: dict[str, _Anchored] = {}
        # In values, where a long string counts as many.
        self._size = self._deepest = 0
        # What aliases have added to the file so far.
        self.aliased = aliased

    def read(self, event: Any, depth: int) -> tuple[Any, Lines]:
        lines = Lines(event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor or "", depth, lines.line), lines
        if depth > NESTING:
            raise SyntaxProblem(lines.line, f"nested more than {NESTING} levels deep")
        size, deepest, self._deepest = self._size, self._deepest, depth
        self._size += 1
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event, lines.line)
            self._size += len(event.value) // 32
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(lines, depth)
        else:
            value = self._mapping(lines, depth)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(value, self._size - size, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value, lines

    def _alias(self, name: str, depth: int, line: int) -> Any:
        if (anchored := self._anchors.get(name)) is None:
            hint = "if this is a glob, put it in quotes"
            raise SyntaxProblem(
                line,
                f"YAML reads *{name} as an alias, but no anchor &{name} ends before it; {hint}",
            )
        self._size += anchored.size
        self.aliased += anchored.size
        self._deepest = max(self._deepest, depth + anchored.height)
        if self.aliased > self._most_aliased:
            raise SyntaxProblem(line, f"aliases expand to more than {self._most_aliased:,} values")
        if self._deepest > NESTING:
            raise SyntaxProblem(line, f"nested more than {NESTING} levels deep")
        return anchored.value

    def _sequence(self, lines: Lines, depth: int) -> list[Any]:
        entries: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            value, lines.parts[len(entries)] = self.read(event, depth + 1)
            entries.append(value)
        return entries

    def _mapping(self, lines: Lines, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key, place = self.read(event, depth + 1)
            value, inner = self.read(start := next(self._events), depth + 1)
            if key in _EXPRESSION_KEYS and (getattr(start, "tag", None) or "").startswith("!"):
                raise SyntaxProblem(place.line, f"YAML drops a leading ! as a tag; {_QUOTE_IT}")
            if key == "<<" and isinstance(event, yaml.ScalarEvent) and not event.style:
                # As in kubectl, a merge overwrites the keys that stand above it.
                for source in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise SyntaxProblem(place.line, "<< needs a map, or a list of maps")
                    mapping |= source
                continue
            if key is None or isinstance(key, dict | list):
                raise SyntaxProblem(
                    place.line, "a key must be a string; is this an unrendered {{ template }}?"
                )
            if (key := as_key(key)) in lines.parts:
                first = lines.parts[key].line
                raise SyntaxProblem(place.line, f'the key "{key}" is repeated from line {first}')
            mapping[key], lines.parts[key] = value, Lines(place.line, inner.parts)
        return mapping


def _scalar(event: yaml.ScalarEvent, line: int) -> Any:
    tag = (event.tag or "").removeprefix(_TAG)
    try:
        if tag == "binary":
            return base64.b64decode(event.value).decode(errors="replace")
        if tag in ("int", "float", "bool", "null") or not (event.style or event.tag):
            return read_plain(event.value)
    except ValueError as error:
        raise SyntaxProblem(line, str(error)) from error
    return event.value
