"""How large a program RE2 makes of a pattern, at the most."""

import re

_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|\Z)"
    r"|\\[pPx]\{[^}]*\}"
    r"|\\[pP]?."
    r"|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*+\]"
    r"|\{(?P<least>\d+)(?:,(?P<most>\d*))?\}"
    r"|.",
    re.DOTALL,
)
# Each may stand for every letter of Unicode, or for any character.
_UNICODE_CLASS, _ANY_CHARACTER = 8000, 8


def program_size(pattern: str) -> int:
    # For each open group, the size so far. `last` is that of what a repeat would apply to.
    groups, last = [0], 0
    for found in _TOKEN.finditer(pattern[:4096]):
        if (token := found[0]) == "(":
            groups.append(0)
            continue
        if token == ")":
            last = groups.pop() + 1 if len(groups) > 1 else groups[0]
            groups[-1] += last
        elif found["least"]:
            times = int((found["most"] or found["least"])[:4]) + 1
            groups[-1] += last * times
            last *= times
        else:
            last = _size_of(token)
            groups[-1] += last
    # What was not looked at may repeat all of it.
    return sum(groups) if len(pattern) <= 4096 else _UNICODE_CLASS * len(pattern)


def _size_of(token: str) -> int:
    is_wide = token == "." or token.startswith(("[^", "\\W", "\\S", "\\D", "\\x"))
    size = len(token) // 2 + 1 if token.isascii() else _ANY_CHARACTER * len(token)
    return size + _ANY_CHARACTER * is_wide + _UNICODE_CLASS * token.lower().count("\\p")
