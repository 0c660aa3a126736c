"""The schema of a workload's own fields, as its CRD or the API server's OpenAPI document has it.

A schema is plain JSON in OpenAPI's words. An empty one admits anything, and None stands for a field
that does not exist.
"""

import contextlib
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

from podoverlay.errors import Problem, abridge, expect, suggest, type_of
from podoverlay.resource import Resource
from podoverlay.schema.list_keys import LIST_KEYS, list_keys_of
from podoverlay.tree import ABSENT, Json, Location, dig

# In a path, every entry of a list or map.
EACH = "*"
# Our own keys: it is a pod template, it can't change once it is stored, and it has these CEL rules.
POD_TEMPLATE_KEY, FIXED, RULES = "podTemplate", "fixed", "rules"
# Also ours: by name, whether a map that the schema leaves open has a field.
KNOWN_FIELDS = "knownFields"
# Also ours: it is a pod template whose labels and annotations the API server drops.
NO_METADATA = "noMetadata"
UNKNOWN_FIELD = "unknown field"

_OPEN = "x-kubernetes-preserve-unknown-fields"
_BOUNDS: dict[str, tuple[Callable[[Any, Any], bool], str]] = {
    "minimum": (operator.ge, "must be at least {}"),
    "maximum": (operator.le, "must be at most {}"),
    "minLength": (lambda text, bound: len(text) >= bound, "needs at least {} characters"),
    "maxLength": (lambda text, bound: len(text) <= bound, "may have at most {} characters"),
    "minItems": (lambda items, bound: len(items) >= bound, "needs at least {} entries"),
    "maxItems": (lambda items, bound: len(items) <= bound, "may have at most {} entries"),
}
_KEPT = ("type", "enum", "required", "pattern", _OPEN, *_BOUNDS)
_SHAPES: dict[str, type] = {"type": str, "enum": list, "required": list, "pattern": str}
_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "object": ((dict,), "a map"),
    "array": ((list,), "a list"),
    "string": ((str,), "a string"),
    "boolean": ((bool,), "true or false"),
    "integer": ((int,), "a whole number"),
    "number": ((int, float), "a number"),
    "intOrString": ((int, str), "a whole number or a string"),
}
_DEEPEST = 24


def crd_schema(crd: Json, version: str) -> Json | None:
    """Returns a version's schema, or None unless the CRD serves it."""
    for each in dig(crd, "spec", "versions") or ():
        if each.get("name") == version and each.get("served"):
            whole = dig(each, "schema", "openAPIV3Schema") or {}
            return _distilled(whole, {}, _DEEPEST) | {LIST_KEYS: list_keys_of(whole)}
    return None


def openapi_schema(document: Json, resource: Resource) -> Json | None:
    definitions = dig(document, "components", "schemas") or {}
    wanted = {"group": resource.group, "version": resource.version, "kind": resource.kind}
    for definition in definitions.values():
        if wanted in definition.get("x-kubernetes-group-version-kind", ()):
            return _distilled(definition, definitions, _DEEPEST)
    return None


def _distilled(schema: Json, definitions: Json, levels: int) -> Json:
    """Returns a schema without descriptions, and without the insides of pod templates."""
    schema = _resolved(schema, definitions)
    pod = _resolved(dig(schema, "properties", "spec") or {}, definitions)
    if "containers" in pod.get("properties", ()):
        metadata = _resolved(schema["properties"].get("metadata") or {}, definitions)
        has_room = metadata.get("properties") or metadata.get(_OPEN) or schema.get(_OPEN)
        return {"type": "object", POD_TEMPLATE_KEY: True} | (
            {} if has_room else {NO_METADATA: True}
        )
    kept = {key: schema[key] for key in _KEPT if key in schema}
    for key in kept.keys() & _SHAPES.keys():
        expect(kept[key], _SHAPES[key])
    if schema.get("x-kubernetes-int-or-string") or schema.get("format") == "int-or-string":
        kept["type"] = "intOrString"
    # The document gives every field of a built-in kind that is no pointer Go's zero as its default.
    if "default" in schema and (schema["default"] or not definitions):
        kept["default"] = schema["default"]
    for rule in schema.get("x-kubernetes-validations", ()):
        if "oldSelf" not in rule["rule"]:
            kept.setdefault(RULES, []).append([rule["rule"], rule.get("message", "")])
        elif rule["rule"].replace(" ", "") in ("self==oldSelf", "oldSelf==self"):
            kept[FIXED] = True
    if levels and "properties" in schema:
        kept["properties"] = {
            key: _distilled(child, definitions, levels - 1)
            for key, child in schema["properties"].items()
        }
    for key in ("items", "additionalProperties"):
        if levels and isinstance(schema.get(key), dict):
            kept[key] = _distilled(schema[key], definitions, levels - 1)
    return kept


def _resolved(schema: Json, definitions: Json) -> Json:
    reference = schema.get("$ref") or dig(schema, "allOf", 0, "$ref")
    return definitions.get(reference.rpartition("/")[2], {}) | schema if reference else schema


def child_schema(schema: Json, key: str) -> Json | None:
    """Returns a field's schema, or None if there is no such field. What can't change as a whole
    can't change in any part."""
    fields = schema.get("properties")
    if fields is not None and key in fields:
        child = fields[key]
    elif key == EACH or "additionalProperties" in schema:
        child = schema.get("items") or schema.get("additionalProperties") or {}
    else:
        is_open = fields is None or schema.get(_OPEN)
        is_open = is_open and schema.get(KNOWN_FIELDS, {}).get(key, True)
        child = {} if is_open and schema.get("type", "object") == "object" else None
    return child | {FIXED: True} if child is not None and FIXED in schema else child


def schema_at(schema: Json, path: tuple[str, ...]) -> Json | None:
    found: Json | None = schema
    for key in path:
        found = None if found is None else child_schema(found, key)
    return found


def field_names(schema: Json) -> list[str]:
    known = (key for key, has in schema.get(KNOWN_FIELDS, {}).items() if has)
    is_open = "properties" not in schema or schema.get(_OPEN)
    return list(dict.fromkeys([*schema.get("properties", ()), *(known if is_open else ())]))


def with_facts(schema: Json, path: tuple[str, ...], facts: Json) -> Json:
    """Returns the schema with more facts about a field. What the schema says itself stands."""
    key, rest = path[0], path[1:]
    if (child := child_schema(schema, key)) is None:
        return schema
    if rest:
        told = with_facts(child, rest, facts)
    else:
        told = facts | child | {RULES: [*facts.get(RULES, ()), *child.get(RULES, ())]}
    if key == EACH:
        return schema | {
            "additionalProperties" if "additionalProperties" in schema else "items": told
        }
    is_open = {} if "properties" in schema else {_OPEN: True}
    return schema | is_open | {"properties": schema.get("properties", {}) | {key: told}}


def with_defaults(value: Any, schema: Json) -> Any:
    """Returns a value as the API server will store it."""
    if isinstance(value, list):
        return [with_defaults(entry, schema.get("items") or {}) for entry in value]
    if not isinstance(value, dict):
        return value
    given = {k: with_defaults(it, child_schema(schema, k) or {}) for k, it in value.items()}
    return given | {key: it for key, it in defaults_in(schema).items() if key not in given}


def defaults_in(schema: Json) -> Json:
    fields = schema.get("properties", {}).items()
    return {key: child["default"] for key, child in fields if "default" in child}


def value_problems(
    value: Any,
    schema: Json,
    location: Location,
    sound: Any = ABSENT,
    is_whole: bool = True,
    is_unknown: Callable[[Any], bool] = lambda _: False,
) -> Iterator[Problem]:
    """Yields what a schema refuses in a value. The parts that it shares with `sound` are passed
    over, and so are values that are as yet unknown. A map that is not whole may lack fields. No
    message repeats a value."""
    if value is sound or value is None or is_unknown(value):
        return
    if message := _own_problem(value, schema):
        yield Problem(location, message)
    elif isinstance(value, list):
        for index, entry in enumerate(value):
            place = (*location, index)
            yield from value_problems(
                entry, schema.get("items") or {}, place, is_unknown=is_unknown
            )
    elif isinstance(value, dict):
        # A map that was there has all that it needs, or is its author's to mend.
        needed = schema.get("required", ()) if is_whole and not isinstance(sound, dict) else ()
        if missing := [key for key in needed if key not in value | defaults_in(schema)]:
            yield Problem(location, f"needs {abridge(missing)}")
        for key, item in value.items():
            place, known = (*location, key), sound.get(key) if isinstance(sound, dict) else ABSENT
            if (child := child_schema(schema, key)) is not None:
                yield from value_problems(item, child, place, known, is_whole, is_unknown)
            elif item is not known:
                names = field_names(schema)
                yield Problem(place, UNKNOWN_FIELD + (f"; {suggest(key, names)}" if names else ""))


def _own_problem(value: Any, schema: Json) -> str:
    if not (expected := _TYPES.get(schema.get("type", ""))):
        return ""
    if type(value) not in expected[0]:
        quote = (
            "; put it in quotes" if str in expected[0] and isinstance(value, int | float) else ""
        )
        return f"expected {expected[1]}, got {type_of(value)}{quote}"
    if "enum" in schema and value not in schema["enum"]:
        return f"unknown value; {suggest(str(value), map(str, schema['enum']))}"
    for key, (holds, message) in _BOUNDS.items():
        with contextlib.suppress(TypeError):  # a bound on numbers says nothing of a string
            if key in schema and not holds(value, schema[key]):
                return message.format(schema[key])
    with contextlib.suppress(re.error):  # Go has patterns that Python lacks
        if isinstance(value, str) and not re.search(schema.get("pattern", ""), value):
            return f"must match {schema['pattern']}"
    return ""


def fixed_locations(
    before: Any, after: Any, schema: Json, location: Location = ()
) -> Iterator[Location]:
    """Yields the fields in which the two differ, and that can't change once they are stored."""
    if before == after:
        return
    if all(isinstance(it, dict | None) for it in (before, after)) and (before or after):
        old, new = before or {}, after or {}
        for key in old | new:
            child = child_schema(schema, key) or {}
            yield from fixed_locations(old.get(key), new.get(key), child, (*location, key))
    elif FIXED in schema:
        yield location
