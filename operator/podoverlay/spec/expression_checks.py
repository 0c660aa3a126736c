"""Checks the expressions of an overlay as it is written, and the references to its variables."""

import re
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from podoverlay.errors import Problem, suggest
from podoverlay.expressions.outcomes import BadExpression
from podoverlay.limits import OVERLAY_EXPRESSIONS, OVERLAY_VARIABLES
from podoverlay.schema.node import PodSchema
from podoverlay.spec.paths import FIELD_PARTS, FRAGMENTS
from podoverlay.spec.references import pieces_of, references_in, texts_in
from podoverlay.tree import Json, Location, dig

if TYPE_CHECKING:
    from podoverlay.expressions.program import Program

VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,62}")
# Finding the nearest name is slow, and an overlay has room for thousands of references.
_MOST_PROBLEMS = 64
_BAD_NAME = "needs a name of up to 63 letters, digits and _, which starts with no digit"
_LOOKS_LIKE_A_REFERENCE = re.compile(
    r"(?<!\$)\$\((\s+variables|variable|object|namespaceObject|role|template|container)\."
    r"|(\$\{|\{\{)\s{0,9}variables\."
)
_IS_NO_REFERENCE = "this is written as it is; only $(variables.NAME) stands for a computed value"
_IS_TEXT = "this overlay has no `variables`, so $(variables.…) is written as it is"


class ExpressionChecker:
    """Puts up with any shape, so that its problems can be listed beside the model's."""

    def __init__(self, spec: Json, entries: list[tuple[Location, Json]], schema: PodSchema) -> None:
        """`entries` are the spec itself, and those of `roles` and `auxiliary`."""
        self.problems: list[Problem] = []
        self.warnings: list[Problem] = []
        # By name, each variable's place and text.
        self._variables: dict[str, tuple[Location, Any]] = {}
        self._used: set[str] = set()
        listed = spec["variables"] if isinstance(spec.get("variables"), list) else []
        for index, variable in enumerate(listed[:OVERLAY_VARIABLES]):
            self._declare(variable, ("spec", "variables", index))
        for location, entry in entries:
            self._check_references(entry, location)
        self._compile(list(_conditions(entries)), schema)
        for name in () if self.problems else self._variables:
            if name not in self._used:
                cure = f"refer to it as $(variables.{name})"
                place = self._variables[name][0][:-1]
                self.warnings.append(Problem(place, f"nothing uses this variable; {cure}"))

    def _declare(self, variable: Any, location: Location) -> None:
        if not isinstance(name := dig(variable, "name"), str):
            return
        if not VARIABLE_NAME.fullmatch(name):
            self.problems.append(Problem((*location, "name"), _BAD_NAME))
        elif name in self._variables:
            self.problems.append(Problem((*location, "name"), "an earlier variable has this name"))
        self._variables.setdefault(name, ((*location, "expression"), variable.get("expression")))

    def _check_references(self, entry: Json, location: Location) -> None:
        found = []
        for key in (*FRAGMENTS, *FIELD_PARTS):
            for place, text in texts_in(entry.get(key), (*location, key)):
                if _LOOKS_LIKE_A_REFERENCE.search(text):
                    self.warnings.append(Problem(place, _IS_NO_REFERENCE))
                if len(pieces := pieces_of(text)) > 1:
                    found.append((place, pieces))
        if not self._variables:
            self.warnings += (Problem(place, _IS_TEXT) for place, _ in found[:1])
            return
        for place, pieces in found:
            self._used.update(pieces[1::2])
            for name in dict.fromkeys(pieces[1::2]):
                if name not in self._variables and len(self.problems) < _MOST_PROBLEMS:
                    cause = f'there is no variable "{name}"; {self._cure(name)}'
                    self.problems.append(Problem(place, cause))
        for place, _ in references_in(entry.get("remove"), (*location, "remove")):
            self.problems.append(Problem(place, "a path can't hold a variable; use `when` instead"))

    def _cure(self, name: str) -> str:
        if VARIABLE_NAME.fullmatch(name):
            return suggest(name, self._variables)
        return "a reference takes only a name, so compute the rest in a variable"

    def _compile(self, conditions: list[tuple[Location, str]], schema: PodSchema) -> None:
        variables = {name: it for name, it in self._variables.items() if isinstance(it[1], str)}
        if not variables and not conditions:
            return
        length = sum(len(text) for _, text in (*variables.values(), *conditions))
        if length > OVERLAY_EXPRESSIONS:
            cause = (
                f"its expressions have {length} characters, and the limit is {OVERLAY_EXPRESSIONS}"
            )
            self.problems.append(Problem(("spec",), cause))
            return
        # Here, so that the CEL library is loaded only where an overlay has an expression.
        from podoverlay.expressions.checking import Types, check_fields
        from podoverlay.expressions.program import compiled

        names, programs = list(self._variables), dict[Location, "Program"]()
        scopes = [(*it, names[: names.index(name)]) for name, it in variables.items()]
        for place, text, earlier in (*scopes, *((*it, names) for it in conditions)):
            try:
                check_fields(program := compiled(text), schema, earlier, names)
                programs[place] = program
                self._used.update(program.variables)
            except BadExpression as error:
                self.problems.append(Problem(place, with_hint(str(error), text, names)))
        types = Types({n: programs[at] for n, (at, _) in variables.items() if at in programs})
        for place, program in programs.items():
            try:
                (types.check_condition if place[-1] == "when" else types.check_variable)(program)
            except BadExpression as error:
                self.problems.append(Problem(place, str(error)))


def _conditions(entries: list[tuple[Location, Json]]) -> Iterator[tuple[Location, str]]:
    for location, entry in entries:
        for place in (("when",), ("containerSelector", "when")):
            if isinstance(text := dig(entry, *place), str):
                yield (*location, *place), text


_STRINGS = re.compile(r"""'[^']*'|"[^"]*\"""")
_UNKNOWN_NAME = re.compile(r'unknown name "(\w+)"')
_HABITS = {
    r"\$\(variables\.": "in an expression, write variables.NAME with no $( ) around it",
    r"\s(and|or)\s|\bnot\s": "write &&, || and ! for and, or and not",
    r"\b(labels|annotations)\.\??\w+[-/]": "write a key with - or / in it as labels['a-b']",
    r"\bhas\([^()]*\]\s*\)": "to ask for a key, write 'KEY' in MAP",
    r"(?<![\w.])namespace\.": "the namespace is namespaceObject",
    r"\bquantity\(": "quantity() is not offered; container.limit() gives a number",
    r"\bcel\.bind\(": "cel.bind is not offered; use a variable",
    r"(?<![\w.])(max|min)\(": "write math.greatest and math.least for max and min",
}


def with_hint(message: str, text: str, variables: Collection[str]) -> str:
    """Returns the message about an expression that does not compile, with a cure."""
    cause, code = message.partition("; ")[0], _STRINGS.sub("''", text)
    for habit, cure in _HABITS.items():
        if re.search(habit, code):
            return f"{cause}; {cure}"
    if (unknown := _UNKNOWN_NAME.search(message)) and unknown[1] in variables:
        return f'{cause}; did you mean "variables.{unknown[1]}"?'
    return message
