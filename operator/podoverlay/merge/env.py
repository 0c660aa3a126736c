"""The rules for env variables: one that names itself extends the value that it replaces, and a new
one goes before its first use."""

import re
from collections.abc import Container, Iterator
from typing import Any

from podoverlay.limits import EXTENSION_BYTES, KIB
from podoverlay.merge.draft import Draft
from podoverlay.merge.walker import OverLimit
from podoverlay.sizes import text_size
from podoverlay.tree import Json

_SEPARATORS = ":;, "


def extend_override(
    draft: Draft, overlay: str, owner: Any, container: Json, fragment: Json
) -> Json:
    """Returns the fragment, with the container's values in place of its references to them."""
    env = fragment["env"]
    for index, variable in enumerate(fragment["env"]):
        if _own_references(draft, overlay, variable):
            name = variable["name"]
            if (below := _plain_value(draft, container, name)) is None:
                draft.unextended[owner, name] = overlay
            else:
                extended = _extended(draft, overlay, variable, below)
                env = [*env[:index], extended, *env[index + 1 :]]
    return fragment if env is fragment["env"] else {**fragment, "env": env}


def extend_default(draft: Draft, overlay: str, owner: Any, container: Json, fragment: Json) -> Json:
    """Returns the container, with this Default's values below those of stronger Defaults."""
    env = container.get("env") or []
    for variable in fragment["env"]:
        name = variable["name"]
        if stronger := draft.unextended.get((owner, name)):
            if "valueFrom" not in variable:
                below = variable.get("value", "")
                written = _written_part(draft, overlay, below)
                env = [
                    _extended(draft, stronger, e, below, written) if e.get("name") == name else e
                    for e in env
                ]
                container = {**container, "env": env}
        elif _own_references(draft, overlay, variable) and all(
            entry.get("name") != name for entry in env
        ):
            draft.unextended[owner, name] = overlay
    return container


def warn_of_unextended(draft: Draft, owner: Any, container: Json) -> None:
    for variable in container.get("env") or ():
        overlay = draft.unextended.get((owner, name := variable.get("name")))
        if overlay and _own_references(draft, overlay, variable):
            cause = f"the template has no plain value of {name} to extend"
            draft.warn(overlay, f"{cause}, so $({name}) is written as it is")


def _written_part(draft: Draft, overlay: str, text: str) -> str:
    return draft.written_parts.get(overlay, {}).get(text, text)


def _own_references(draft: Draft, overlay: str, variable: Json) -> list[tuple[int, int]]:
    """Returns where a variable's value names that variable. What was computed is data, and names
    nothing."""
    if not isinstance(value := variable.get("value"), str) or "$(" not in value:
        return []
    references = REFERENCE.finditer(_written_part(draft, overlay, value))
    return [found.span() for found in references if found[1] == variable["name"]]


def _plain_value(draft: Draft, container: Json, name: str) -> str | None:
    """Returns a variable's value, or None if it has no plain one. A name that is listed twice may
    already extend itself."""
    value: Any = None
    for entry in container.get("env") or ():
        if entry.get("name") == name:
            if value is not None:
                entry = _extended(draft, "", entry, value)
            value = None if entry.get("valueFrom") else str(entry.get("value") or "")
    return value


def _extended(
    draft: Draft, overlay: str, variable: Json, below: str, written_below: str | None = None
) -> Json:
    """Returns the variable with `below` in place of its own name. `written_below` is for a value
    that a weaker Default may go on to extend."""
    if not (spans := _own_references(draft, overlay, variable)):
        return variable
    name, value = variable["name"], str(variable["value"])
    around = value[: spans[0][0]], value[spans[0][1] :]
    if len(spans) == 1 and below.startswith(around[0]) and below.endswith(around[1]):
        # It has been extended already, as in a manifest that was rendered with no record.
        value, spans = below, []
    # One copy only moves the value. More could double it with each overlay.
    draft.extension_bytes += len(spans[1:]) * text_size(below)
    if draft.extension_bytes > EXTENSION_BYTES:
        limit = EXTENSION_BYTES // KIB
        raise OverLimit(f"{name} repeats its own value past {limit} KiB; name it fewer times")
    extended = _spliced(value, spans, below)
    if spans and draft.written_parts and written_below is not None:
        written = _spliced(_written_part(draft, overlay, value), spans, written_below)
        draft.written_parts.setdefault(overlay, {})[extended] = written
    return {**variable, "value": extended}


def _spliced(text: str, spans: list[tuple[int, int]], insert: str) -> str:
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return insert.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


# `$$` is an escaped dollar, which starts no reference.
REFERENCE = re.compile(r"\$\$|\$\(([^)]+)\)")


def extends_itself(variable: Json) -> bool:
    return any(name == variable.get("name") for name in _references(variable))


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


def without_extension(edited: Json, ours: Json, original: Any) -> Json:
    """Returns a variable that we extended, and that someone has edited since, without the text
    that we put before and after its `original` value."""
    below = original.get("value", "") if original else f"$({ours.get('name')})"
    text, extended = edited.get("value"), ours.get("value")
    if not (isinstance(text, str) and isinstance(extended, str) and isinstance(below, str)):
        return edited
    for start in dict.fromkeys((extended.rfind(below), extended.find(below))):
        before, after = extended[:start], extended[start + len(below) :]
        rest = _without_prefix(text, before) if start >= 0 else None
        if rest is not None and (left := _without_prefix(rest[::-1], after[::-1])) is not None:
            return edited | {"value": left[::-1]}
    return edited


def _without_prefix(text: str, prefix: str) -> str | None:
    """Returns None if the text lacks it. One that ends in a separator, as `/efa:` does, may also
    have been pushed back by whole entries."""
    if text.startswith(prefix):
        return text.removeprefix(prefix)
    first, found, rest = text.partition(prefix[-1] + prefix)
    return first + prefix[-1] + rest if found and prefix[-1] in _SEPARATORS else None
