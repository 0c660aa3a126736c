"""Cures for the ways in which people most often write CEL as if it were something else."""

import re
from collections.abc import Collection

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
    """For the message about an expression that does not compile."""
    cause, code = message.partition("; ")[0], _STRINGS.sub("''", text)
    for habit, cure in _HABITS.items():
        if re.search(habit, code):
            return f"{cause}; {cure}"
    if (unknown := _UNKNOWN_NAME.search(message)) and unknown[1] in variables:
        return f'{cause}; did you mean "variables.{unknown[1]}"?'
    return message
