"""Errors that reach a person as a message, never as a traceback."""

import difflib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from podoverlay.tree import Location

Expected = TypeVar("Expected")

_PLAIN_KEY = re.compile(r"[A-Za-z_$][\w-]*")


class UserError(Exception):
    """Bad input or a broken environment. The message names the place and the cause."""

    @property
    def messages(self) -> list[str]:
        return [str(self)]


@dataclass(frozen=True)
class Problem:
    """What is wrong at one place in an object."""

    location: Location
    message: str

    def __str__(self) -> str:
        return f"{format_location(self.location)}: {self.message}".removeprefix(": ")


class InvalidObject(UserError):
    """An object with all of its problems."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__("; ".join(map(str, self.problems)))


class BadShape(Exception):
    """Stored JSON is not of the form that we write."""


def expect(value: Any, expected: type[Expected]) -> Expected:
    if type(value) is not expected:
        raise BadShape
    return value


def expect_texts(value: Any) -> tuple[str, ...]:
    return tuple([expect(text, str) for text in expect(value, list)])


def format_key(key: str) -> str:
    return f".{key}" if _PLAIN_KEY.fullmatch(key) else f"[{json.dumps(key)}]"


def format_location(location: Location) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else format_key(step) for step in location)
    return "".join(steps).removeprefix(".")


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word[:100].lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[close[0]] if close else None


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns the nearest right name, or else some of the right names."""
    names = list(known)
    if close := nearest(word, names):
        return f'did you mean "{close}"?'
    return f"expected one of {abridge(names, 12)}"


def abridge(words: Iterable[str], most: int = 3) -> str:
    items = list(words)
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def type_of(value: object) -> str:
    """Returns a value's type in YAML's words. Messages give this, as the value may be a secret."""
    words = {bool: "a boolean", int: "a number", float: "a number", str: "a string"}
    return (words | {list: "a list", dict: "a map"}).get(type(value), "null")
