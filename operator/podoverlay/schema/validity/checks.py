"""What rules are made of. A rule puts up with a scalar of the wrong type, and repeats no value."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from podoverlay.errors import suggest
from podoverlay.tree import Json, Location, dig


class FaultKind(Enum):
    """The faults that are handled in a way of their own."""

    INVALID = auto()
    NAME_TAKEN = auto()
    OVER_LIMIT = auto()
    # An overlay's expression fails on what others made of the pod. Its place is that overlay.
    EXPRESSION_FAILED = auto()
    HOST_ACCESS = auto()


class Fault(NamedTuple):
    """One thing that a rule finds wrong with a pod."""

    # Relative to the value that was checked.
    location: Location
    # The cause, and then the cure.
    message: str
    # Something is missing, which the workload that an overlay is merged into might supply.
    mendable: bool = False
    # It is a fault only where this feature gate is off.
    gate: str = ""
    kind: FaultKind = FaultKind.INVALID
    # The part of the message that does repeat a value.
    quote: str = ""

    def under(self, *steps: str | int) -> "Fault":
        return self._replace(location=(*steps, *self.location))

    def arises(self, gates_off: Collection[str]) -> bool:
        return not self.gate or self.gate in gates_off


Check = Callable[[Any], Iterable[Fault]]
# A rule under `Type` gets the whole object, and one under `Type.field` gets that field's value.
Rules = dict[str, list[Check]]


@dataclass(frozen=True, slots=True)
class Text:
    """A format for strings. Go reads most empty strings as not set; `strict` is for the rest."""

    accepts: Callable[[str], object]
    message: str
    gate: str = ""
    empty_is_unset: bool = True

    def __call__(self, value: Any) -> Iterable[Fault]:
        if not isinstance(value, str) or (self.empty_is_unset and not value) or self.accepts(value):
            return ()
        return [Fault((), self.message, gate=self.gate)]

    @property
    def strict(self) -> "Text":
        return replace(self, empty_is_unset=False)


def one_of(*allowed: str) -> Check:
    def check(value: Any) -> Iterator[Fault]:
        if value not in allowed:
            yield Fault((), f"unknown value; {suggest(str(value), allowed)}")

    return check


def between(least: int, most: int, hint: str = "") -> Check:
    fault = [Fault((), f"out of range; use a number from {least} to {most}{hint}")]
    return lambda value: fault if type(value) is int and not least <= value <= most else ()


def at_least(least: int) -> Check:
    fault = [Fault((), f"out of range; use {least} or more")]
    return lambda value: fault if type(value) is int and value < least else ()


def at_most(count: int, what: str) -> Check:
    fault = [Fault((), f"a pod may have at most {count} {what} here; list fewer")]
    return lambda entries: fault if len(entries) > count else ()


def each(check: Check) -> Check:
    def check_each(entries: list[Any]) -> Iterator[Fault]:
        for index, entry in enumerate(entries):
            for fault in check(entry):
                yield fault.under(index)

    return check_each


def each_key(check: Check) -> Check:
    return lambda values: (fault.under(key) for key in values for fault in check(key))


def each_value(check: Check) -> Check:
    return lambda values: (fault.under(key) for key in values for fault in check(values[key]))


def inside(key: str, check: Check) -> Check:
    """Returns a check of one field, for a type that has other rules in other places."""

    def check_inside(value: Json) -> Iterator[Fault]:
        if value.get(key) is not None:
            yield from (fault.under(key) for fault in check(value[key]))

    return check_inside


@dataclass(frozen=True, slots=True)
class OnlyWith:
    """A rule for a whole object that finds nothing unless one field is set, so that it need not be
    called for most objects."""

    key: str
    check: Check

    def __call__(self, value: Json) -> Iterable[Fault]:
        return self.check(value) if value.get(self.key) else ()


def when(key: str, check: Check) -> Check:
    return OnlyWith(key, check)


def needs(*keys: str) -> Check:
    def check(value: Json) -> Iterator[Fault]:
        for key in keys:
            if (found := value.get(key)) is None:
                yield Fault((key,), "is required; set it", mendable=True)
            elif found == "" or found == []:
                yield Fault((key,), "is empty; give it a value")

    return check


def needs_any(*keys: str) -> Check:
    fault = [Fault((), f"is incomplete; set {' or '.join(keys)}", mendable=True)]
    return lambda value: fault if all(value.get(key) in (None, "", []) for key in keys) else ()


def never_both(first: str, second: str) -> Check:
    """Returns a check that two fields are not both set. Either may be a dotted path."""
    one, other = tuple(first.split(".")), tuple(second.split("."))
    fault = [Fault(one, f"can't be combined with {second}; leave one of them out")]
    return when(one[0], lambda value: fault if dig(value, *one) and dig(value, *other) else ())


def unique(key: str, identity: Callable[[Json], Hashable] | None = None) -> Check:
    """Returns a check that no two entries share a key. Entries that lack the key are passed
    over."""

    def check(entries: list[Json]) -> Iterator[Fault]:
        seen = set()
        for index, entry in enumerate(entries):
            if entry.get(key):
                if (known := identity(entry) if identity else entry[key]) in seen:
                    quote = f", {str(entry[key])[:100]}"
                    message = f"another entry has this {key}{quote}; choose another"
                    yield Fault((index, key), message, quote=quote)
                seen.add(known)

    return check
