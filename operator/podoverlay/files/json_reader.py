"""Reads one or more JSON values, as kubectl does with a file that starts with a brace."""

import json
import re
from typing import Any

from podoverlay.files.yaml_reader import Lines, SyntaxProblem, read_yaml
from podoverlay.limits import NESTING
from podoverlay.tree import nests_deeper_than

_BETWEEN = re.compile(r"(?:\s|^---$)*", re.MULTILINE)


def read_json(text: str) -> list[tuple[Any, int, str]] | None:
    """Returns each value with its first line and its text. None if YAML should have a try."""
    decoder = json.JSONDecoder(
        object_pairs_hook=_without_repeats,
        parse_constant=_refuse,
        parse_int=_number,
        parse_float=_number,
    )
    values, position, line = [], 0, 1
    while (start := _BETWEEN.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
            # Half a surrogate pair is no text.
            if "\\ud" in text[start:position].lower():
                json.dumps(value, ensure_ascii=False).encode()
        except (ValueError, RecursionError):
            return None
        if isinstance(value, dict | list) and nests_deeper_than(value, NESTING):
            raise SyntaxProblem(line, f"nested more than {NESTING} levels deep")
        values.append((value, line, text[start:position]))
        line += text.count("\n", start, position)
    return values


def lines_in(text: str, first_line: int) -> Lines:
    """Returns the lines of a value. Found only when a message needs them, by reading the JSON as
    YAML."""
    try:
        return next(read_yaml("\n" * (first_line - 1) + text.replace("\t", " ")))[1]
    except SyntaxProblem:
        return Lines(first_line)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a repeated key")
    return mapping


def _number(text: str) -> int | float:
    if text.lstrip("-").isdigit() and len(text) <= 20 and -(2**63) <= int(text) < 2**64:
        return int(text)
    return real if abs(real := float(text)) != float("inf") else _refuse(text)


def _refuse(text: str) -> Any:
    raise ValueError(text)
