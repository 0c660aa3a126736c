"""Words pydantic's errors as problems that a person can fix."""

import re
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from podoverlay.errors import Problem, nearest, suggest, type_of
from podoverlay.names import CLUSTER_KIND
from podoverlay.schema.node import PodSchema
from podoverlay.spec.model import OverlaySpec
from podoverlay.tree import Location

_EXPECTED = {
    "string_type": "a string",
    "int_type": "a whole number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a map",
    "model_type": "a map",
}
_MISPLACED = {
    "namespaceSelector": f"only a {CLUSTER_KIND} has it, directly under spec",
    "roleSpec": "it belongs in an entry of roles",
    "workload": "it belongs directly under spec, or in an entry of auxiliary",
} | dict.fromkeys(
    ("variables", "required", "optIn", "replaces", "percent"), "it belongs directly under spec"
)


def problems_of(
    error: ValidationError, model: type[BaseModel], schema: PodSchema, root: Location = ("spec",)
) -> list[Problem]:
    return [
        Problem((*root, *details["loc"]), _message(details, model, schema))
        for details in error.errors()
    ]


def _message(details: ErrorDetails, model: type[BaseModel], schema: PodSchema) -> str:
    kind, location, value = details["type"], details["loc"], details["input"]
    if kind == "extra_forbidden":
        name, known = str(location[-1]), _fields_at(model, location[:-1])
        misplaced = _MISPLACED.get(name) if issubclass(model, OverlaySpec) else None
        return f"unknown field; {misplaced or _advice(name, known, schema)}"
    if kind == "literal_error":
        allowed = re.findall(r"'(\w+)'", details["ctx"]["expected"])
        return f"unknown value; {suggest(str(value), allowed)}"
    if kind == "missing":
        return "this field is required"
    if kind == "too_short":
        return "the list is empty; give at least one entry"
    if kind == "too_long":
        return f"{len(value)} entries, and the limit is {details['ctx']['max_length']}"
    if kind == "string_too_long":
        return f"{len(value)} characters, and the limit is {details['ctx']['max_length']}"
    if kind == "int_type" and location == ("percent",):
        return "expected a whole number from 0 to 100, with no quotes and no %"
    if kind == "list_type" and location == ("variables",):
        return "expected a list, with entries such as {name: team, expression: role.name}"
    if kind in _EXPECTED:
        quote = (
            "; put it in quotes" if kind == "string_type" and isinstance(value, int | float) else ""
        )
        return f"expected {_EXPECTED[kind]}, got {type_of(value)}{quote}"
    return details["msg"].replace("Input should be", "must be")


def _advice(name: str, known: list[str], schema: PodSchema) -> str:
    if "template" in known and not nearest(name, known, cutoff=0.85):
        if name in schema.template.fields:
            return "it belongs under template"
        if name in schema.template.fields["spec"].fields:
            return "it belongs under template.spec"
        if name in schema.container.fields:
            return "it belongs under mainContainer or allContainers"
    return suggest(name, known)


def _fields_at(model: type[BaseModel], location: Location) -> list[str]:
    fields = {info.alias or name: info for name, info in model.model_fields.items()}
    steps = [step for step in location if isinstance(step, str)]
    if not steps:
        return list(fields)
    annotation: Any = fields[steps[0]].annotation
    while get_args(annotation):
        annotation = get_args(annotation)[0]
    return _fields_at(annotation, tuple(steps[1:]))
