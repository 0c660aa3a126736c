"""Cuts the API server's OpenAPI document down to the facts that merging needs."""

from typing import Any

from podoverlay.tree import Json

# The smallest document that holds a PodTemplateSpec.
OPENAPI_PATH = "/openapi/v3/apis/batch/v1"
ROOT_TYPE = "PodTemplateSpec"

_SCALARS = {"Quantity": "quantity", "IntOrString": "intOrString"}
_TEMPLATE_METADATA = ("labels", "annotations")


def distil(document: Json) -> Json:
    """Returns the types that a pod template can hold, by their short names."""
    definitions = document["components"]["schemas"]
    types: Json = {}

    def reference(name: str) -> Json:
        short, definition = name.rpartition(".")[2], definitions[name]
        if short in _SCALARS:
            return {"type": _SCALARS[short]}
        if "properties" not in definition:
            return field(definition)
        if short not in types:
            fields = definition["properties"]
            wanted = _TEMPLATE_METADATA if short == "ObjectMeta" else fields
            types[short] = {"fields": {key: field(fields[key]) for key in wanted}}
            if required := definition.get("required"):
                types[short]["required"] = required
        return {"type": short}

    def field(definition: Json) -> Json:
        if target := definition.get("allOf", [definition])[0].get("$ref"):
            return reference(target.rpartition("/")[2])
        if definition.get("type") == "array":
            keys = definition.get("x-kubernetes-list-map-keys")
            return _present(type="list", item=field(definition["items"]), keys=keys)
        if isinstance(values := definition.get("additionalProperties"), dict):
            return {"type": "map", "item": field(values)}
        kind = definition.get("type")
        if kind == "integer":
            kind = definition.get("format", "int64")
        elif kind not in ("string", "boolean"):
            kind = "any"
        return _present(type=kind, enum=definition.get("enum"), default=definition.get("default"))

    reference(f"io.k8s.api.core.v1.{ROOT_TYPE}")
    # A template may not have them.
    types["PodSpec"]["fields"].pop("ephemeralContainers", None)
    types.pop("EphemeralContainer", None)
    return types


def _present(**values: Any) -> Json:
    return {key: value for key, value in values.items() if value}
