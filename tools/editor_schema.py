"""JSON Schemas for overlay files and test files, with the pod's fields in them."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from podoverlay.cases.model import TestFile
from podoverlay.names import API_VERSION, CLUSTER_KIND, NAMESPACED_KIND
from podoverlay.schema.export import as_json_schema
from podoverlay.schema.node import PodSchema
from podoverlay.spec.model import ClusterOverlaySpec, OverlaySpec
from podoverlay.tree import Json

_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def editor_schema(pod: PodSchema) -> Json:
    return {
        "$schema": _DIALECT,
        "title": f"{NAMESPACED_KIND} or {CLUSTER_KIND}",
        "type": "object",
        "required": ["apiVersion", "kind", "metadata", "spec"],
        "properties": {
            "apiVersion": {"const": API_VERSION},
            "kind": {"enum": [NAMESPACED_KIND, CLUSTER_KIND]},
            "metadata": {"type": "object"},
        },
        "if": {"properties": {"kind": {"const": CLUSTER_KIND}}},
        "then": {"properties": {"spec": {"$ref": "#/$defs/ClusterOverlaySpec"}}},
        "else": {"properties": {"spec": {"$ref": "#/$defs/OverlaySpec"}}},
        "$defs": _definitions(pod, OverlaySpec, ClusterOverlaySpec),
    }


def cases_schema(pod: PodSchema) -> Json:
    return {
        "$schema": _DIALECT,
        "title": "A file for `podoverlay test`",
        "$ref": "#/$defs/TestFile",
        "$defs": _definitions(pod, TestFile),
    }


def _definitions(pod: PodSchema, *roots: type[BaseModel]) -> Json:
    _, models = models_json_schema([(it, "validation") for it in roots])
    definitions = _plain(models["$defs"])
    fragments = {
        "template": pod.template,
        "allContainers": pod.container,
        "mainContainer": pod.container,
    }
    for model in list(definitions.values()):
        for key in fragments.keys() & model["properties"].keys():
            described = {"description": model["properties"][key]["description"], "type": "object"}
            model["properties"][key] = described | as_json_schema(fragments[key], definitions)
    return dict(sorted(definitions.items()))


def _plain(schema: Any) -> Any:
    """Without titles, and without null as a choice, which only clutter completion."""
    if not isinstance(schema, dict):
        return schema
    if "anyOf" in schema:
        schema = schema["anyOf"][0] | {
            k: v for k, v in schema.items() if k not in ("anyOf", "default")
        }
    return {key: _plain(value) for key, value in sorted(schema.items()) if key != "title"}
