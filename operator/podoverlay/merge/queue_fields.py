"""The five pod fields that Kueue writes when it admits a workload, and restores when it evicts it.
Here they are one flat map, so that what Kueue did is a difference of two maps."""

from collections.abc import Iterable
from typing import Any

import orjson

from podoverlay.errors import BadShape, expect
from podoverlay.merge.edits import positions_of
from podoverlay.schema.node import Node, PodSchema, shape_problems
from podoverlay.tree import ABSENT, Json, dig, with_value

# By field and key. A list's entry has its identity, and how many before it share that, as its key.
QueueFields = dict[tuple[str, str], Any]

# One key or entry in the pod fields that Kueue writes: the field, the key and the value.
QueueValue = tuple[str, str, Any]
_PARENTS = {
    **dict.fromkeys(("labels", "annotations"), "metadata"),
    **dict.fromkeys(("nodeSelector", "tolerations", "schedulingGates"), "spec"),
}


def queue_fields_of(template: Json, schema: PodSchema) -> QueueFields:
    fields: QueueFields = {}
    for name, parent in _PARENTS.items():
        if isinstance(found := dig(template, parent, name), dict):
            fields |= {(name, key): value for key, value in found.items()}
        elif found:
            node = _node(name, schema)
            positions = positions_of(found, node).items()
            fields |= {
                (name, orjson.dumps(entry_id).decode()): found[at] for entry_id, at in positions
            }
    return fields


def with_queue_fields(template: Json, fields: QueueFields, schema: PodSchema) -> Json:
    """Returns the template with these fields. Only the fields that differ are written anew."""
    present = queue_fields_of(template, schema)
    for name in {key[0] for key in present | fields if present.get(key) != fields.get(key)}:
        values = {key: value for (field, key), value in fields.items() if field == name}
        whole = list(values.values()) if _node(name, schema).kind == "list" else values
        parent = with_value(template.get(_PARENTS[name]) or {}, name, whole or ABSENT)
        template = with_value(template, _PARENTS[name], parent or ABSENT)
    return template


def as_fields(values: Iterable[QueueValue]) -> QueueFields:
    return {(name, key): value for name, key, value in values}


def as_values(fields: QueueFields) -> tuple[QueueValue, ...]:
    return tuple((*key, value) for key, value in fields.items())


def read_queue_values(body: Any, schema: PodSchema) -> tuple[QueueValue, ...]:
    """Returns the values that a record lists. Raises BadShape."""
    for entry in expect(body, list):
        if len(expect(entry, list)) != 3 or expect(entry[0], str) not in _PARENTS:
            raise BadShape
        expect(entry[1], str)
        if entry[2] is None or any(shape_problems(entry[2], _node(entry[0], schema).item, ())):
            raise BadShape
    return tuple(map(tuple, body))


def _node(name: str, schema: PodSchema) -> Node:
    return schema.template.fields[_PARENTS[name]].child(name)
