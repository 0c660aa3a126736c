"""The changed lines of a template, each under the lines that lead to it."""

import json
from collections.abc import Hashable, Iterable
from difflib import SequenceMatcher
from functools import lru_cache

from podoverlay.files.writer import to_yaml
from podoverlay.tree import Json

# Stands for the main container's name, so that roles which differ only in that read the same.
MAIN = "<main>"


def template_diff(before: Json, after: Json, main: object = None) -> list[str]:
    old, new = _lines(before, main), _lines(after, main)
    # An empty map that gains an entry has not been removed.
    filled = {(*line[:-1], f"{line[-1]} {empty}") for line in new for empty in ("{}", "[]")}
    old = [line for line in old if line not in filled]
    shown: list[str] = []
    printed: set[tuple[str, ...]] = set()
    for tag, i, j, k, m in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        for sign, lines in (("-", old[i:j]), ("+", new[k:m])) if tag != "equal" else ():
            for line in lines:
                unprinted = [line[:n] for n in range(1, len(line)) if line[:n] not in printed]
                shown += [f"  {heading[-1]}" for heading in unprinted]
                shown.append(f"{sign} {line[-1]}")
                printed.update(unprinted, [line])
    return shown


def _lines(template: Json, main: object) -> list[tuple[str, ...]]:
    """Returns each line of YAML with its ancestors, so that like lines in unlike places never pair
    up."""
    lines: list[tuple[str, ...]] = []
    if template:
        _add(template, (), "", "", lines, main)
    return lines


def _add(
    value: object,
    above: tuple[str, ...],
    first: str,
    indent: str,
    lines: list[tuple[str, ...]],
    main: object,
) -> None:
    """`first` starts the value's first line, and `indent` all others."""
    if isinstance(value, dict) and value:
        in_list = first != indent
        for number, key in enumerate(
            sorted(value, key=lambda key: (key not in ("name", "key"), key))
        ):
            item, start = value[key], indent if number else first
            if key == "name" and item == main and above[-1:] == ("  containers:",):
                item = MAIN
            if isinstance(item, dict | list) and item:
                heading = (*above, f"{start}{_text(key)}:")
                lines.append(heading)
                inner = indent if isinstance(item, list) else f"{indent}  "
                _add(item, heading, inner, inner, lines, main)
            else:
                lines.append((*above, f"{start}{_text(key)}: {_text(item)}"))
            if in_list and not number and not isinstance(item, dict | list):
                above = lines[-1]
    elif isinstance(value, list) and value:
        for entry in value:
            _add(entry, above, f"{indent}- ", f"{indent}  ", lines, main)
    else:
        lines.append((*above, f"{first}{_text(value)}"))


def with_the_main_name(lines: Iterable[str], main: object) -> list[str]:
    entry = f"   - name: {MAIN}"
    return [it.replace(MAIN, _text(main)) if it[1:] == entry else it for it in lines]


def _text(value: object) -> str:
    return _scalar(value) if isinstance(value, Hashable) else json.dumps(value)


@lru_cache(maxsize=4096, typed=True)
def _scalar(value: Hashable) -> str:
    if isinstance(value, str) and "\n" in value:
        return json.dumps(value, ensure_ascii=False)
    return to_yaml([[value]])[2:].rstrip("\n")
