"""Writes objects so that kubectl reads the same values back."""

from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

import orjson
import yaml
from yaml.representer import SafeRepresenter
from yaml.resolver import Resolver

from podoverlay.files.scalars import needs_quotes
from podoverlay.tree import Json

_NO_FOLDING = 2**30
_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_START = {
    dict: yaml.MappingStartEvent(None, None, True, flow_style=False),
    list: yaml.SequenceStartEvent(None, None, True, flow_style=False),
}
_RESOLVER: Any = Resolver()
_END = {dict: yaml.MappingEndEvent(), list: yaml.SequenceEndEvent()}


def to_yaml(objects: Iterable[Json | list[Any]]) -> str:
    """Gives libyaml its events directly. PyYAML's tree of nodes takes several times as long."""
    return yaml.emit(_events(objects), Dumper=_Dumper, allow_unicode=True, width=_NO_FOLDING)


def _events(objects: Iterable[Any]) -> Iterator[yaml.Event]:
    yield yaml.StreamStartEvent()
    for obj in objects:
        events: list[yaml.Event] = [yaml.DocumentStartEvent()]
        _add(obj, events)
        yield from (*events, yaml.DocumentEndEvent())
    yield yaml.StreamEndEvent()


def _add(value: Any, events: list[yaml.Event]) -> None:
    kind = dict if isinstance(value, dict) else list
    events.append(_START[kind])
    for item in chain.from_iterable(value.items()) if kind is dict else value:
        if isinstance(item, (dict, list, tuple)):
            _add(item, events)
        else:
            # To a cache, -0.0 is 0.0.
            events.append(_scalar(item) if isinstance(item, float) else _recent_scalar(item))
    events.append(_END[kind])


def _scalar(value: Hashable) -> yaml.ScalarEvent:
    node, style = SafeRepresenter().represent_data(value), None
    if isinstance(value, str):
        # PyYAML quotes whatever YAML 1.1 would misread; this adds what only kubectl would.
        style = "|" if "\n" in value else '"' if needs_quotes(value) else None
        if any(mark in value for mark in "\x85\u2028\u2029"):
            style = '"'
    is_plain = node.tag == _RESOLVER.resolve(yaml.ScalarNode, node.value, (True, False))
    return yaml.ScalarEvent(
        None, node.tag, (is_plain, isinstance(value, str)), node.value, style=style
    )


_recent_scalar = lru_cache(maxsize=1024, typed=True)(_scalar)


def to_json(value: Any) -> str:
    return orjson.dumps(value, option=orjson.OPT_INDENT_2).decode() + "\n"


def as_list(objects: list[Json]) -> Json:
    return {"apiVersion": "v1", "kind": "List", "items": objects}
