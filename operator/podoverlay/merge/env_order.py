"""Puts a new env variable before its first use, since `$(NAME)` only sees earlier ones."""

import re
from collections.abc import Container, Iterator

from podoverlay.tree import Json

# `$$` is an escaped dollar, which starts no reference.
REFERENCE = re.compile(r"\$\$|\$\(([^)]+)\)")


def order_env(env: list[Json], own_names: Container[object]) -> list[Json]:
    if not any("$(" in str(entry.get("value")) for entry in env):
        return env
    unplaced = {entry.get("name"): entry for entry in env if entry.get("name") not in own_names}
    ordered = []
    for entry in env:
        name = entry.get("name")
        if name not in own_names and unplaced.pop(name, None) is None:
            continue
        stack = [(entry, _references(entry))]
        while stack:
            used = next((name for name in stack[-1][1] if name in unplaced), None)
            if used is None:
                ordered.append(stack.pop()[0])
            else:
                needed = unplaced.pop(used)
                stack.append((needed, _references(needed)))
    return ordered


def _references(entry: Json) -> Iterator[str]:
    return iter(REFERENCE.findall(str(entry.get("value"))))
