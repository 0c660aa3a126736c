"""Writes objects so that kubectl reads the same values back."""

from collections.abc import Iterable
from typing import Any

import orjson
import yaml

from podoverlay.files.scalars import needs_quotes
from podoverlay.tree import Json

_NO_FOLDING = 2**30


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    """Writes YAML that Kubernetes reads back as the same values."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _string(dumper: Any, text: str) -> Any:
    # PyYAML quotes whatever YAML 1.1 would misread; this adds what only kubectl would.
    style = "|" if "\n" in text else '"' if needs_quotes(text) else None
    if any(mark in text for mark in "\x85\u2028\u2029"):
        style = '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _string)


def to_yaml(objects: Iterable[Any]) -> str:
    return yaml.dump_all(
        objects, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_NO_FOLDING
    )


def to_json(value: Any) -> str:
    return orjson.dumps(value, option=orjson.OPT_INDENT_2).decode() + "\n"


def as_list(objects: list[Json]) -> Json:
    return {"apiVersion": "v1", "kind": "List", "items": objects}
