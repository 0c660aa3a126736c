"""Globs and label selectors, compiled once."""

import fnmatch
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from podoverlay.errors import Problem
from podoverlay.schema.validity.formats import KEY, LABELS
from podoverlay.tree import Json, Location


class Globs:
    """Patterns of which any one may match."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.patterns = tuple(patterns)
        self.match = re.compile("|".join(map(fnmatch.translate, patterns))).match

    def covers(self, other: "Globs") -> bool:
        """Returns whether it surely matches all that the other does. A star of ours takes in the
        other's wildcards, as it does letters."""
        has_only_stars = not any("?" in it or "[" in it for it in self.patterns)
        return all(
            it in self.patterns or (has_only_stars and "[" not in it and self.match(it))
            for it in other.patterns
        )

    def __str__(self) -> str:
        return " or ".join(self.patterns)


@dataclass(frozen=True, slots=True)
class LabelRequirement:
    """One condition of a label selector, compiled."""

    key: str
    # None asks only for the key.
    values: frozenset[str] | None
    negated: bool = False

    def holds(self, labels: Mapping[str, str]) -> bool:
        if self.values is None:
            return (self.key in labels) != self.negated
        return (labels.get(self.key) in self.values) != self.negated

    def __str__(self) -> str:
        if self.values is None:
            return f"no label {self.key}" if self.negated else f"a label {self.key}"
        return f"{self.key}{'!=' if self.negated else '='}{'|'.join(sorted(self.values))}"


class LabelMatcher:
    """A label selector, compiled."""

    def __init__(self, selector: Json | None) -> None:
        selector = selector or {}
        self.requirements = [
            LabelRequirement(key, frozenset([value]))
            for key, value in selector.get("matchLabels", {}).items()
        ] + [
            LabelRequirement(
                expression["key"],
                frozenset(expression["values"]) if expression.get("values") else None,
                negated=expression["operator"] in ("NotIn", "DoesNotExist"),
            )
            for expression in selector.get("matchExpressions", ())
        ]

    def only_on(self, key: str) -> "LabelMatcher":
        """Returns the selector with just its conditions on one label."""
        narrowed = LabelMatcher(None)
        narrowed.requirements = [it for it in self.requirements if it.key == key]
        return narrowed

    def covers(self, other: "LabelMatcher") -> bool:
        """Returns whether it matches all that the other does."""
        for wanted in self.requirements:
            theirs = [it for it in other.requirements if it.key == wanted.key]
            # No label has a space, so that stands for each value that neither names.
            values = {" "}.union(*(it.values or () for it in (wanted, *theirs)))
            for labels in ({}, *({wanted.key: value} for value in values)):
                if not wanted.holds(labels) and all(it.holds(labels) for it in theirs):
                    return False
        return True

    def miss(self, labels: Mapping[str, str]) -> str | None:
        """Returns the first condition that the labels fail, in words."""
        for requirement in self.requirements:
            if not requirement.holds(labels):
                key = requirement.key
                found = f"{key}={labels[key]}" if key in labels else "no such label"
                return f"wants {requirement}, found {found}"
        return None


def both_selectors(one: Json, other: Json) -> Json:
    """Returns the label selector that matches what both do."""
    more = [
        {"key": key, "operator": "In", "values": [value]}
        for key, value in other.get("matchLabels", {}).items()
    ] + other.get("matchExpressions", [])
    return one | {"matchExpressions": one.get("matchExpressions", []) + more} if more else one


def selector_problems(selector: Json, location: Location) -> Iterator[Problem]:
    for index, expression in enumerate(selector.get("matchExpressions", ())):
        place, operator = (*location, "matchExpressions", index), expression["operator"]
        if (operator in ("In", "NotIn")) != bool(expression.get("values")):
            need = "takes no values" if expression.get("values") else "needs at least one value"
            yield Problem((*place, "values"), f"{operator} {need}")


def selector_faults(selector: Json, location: Location) -> Iterator[Problem]:
    """Yields the keys and values that no label can have."""
    labels, expressions = selector.get("matchLabels", {}), selector.get("matchExpressions", ())
    faults = [fault.under("matchLabels") for check in LABELS for fault in check(labels)]
    for index, expression in enumerate(expressions):
        faults += [f.under("matchExpressions", index, "key") for f in KEY.strict(expression["key"])]
    for fault in faults:
        yield Problem((*location, *fault.location), fault.message)
