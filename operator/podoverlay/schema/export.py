"""The pod schema in the dialects of CRDs and of editors."""

from podoverlay.schema.node import Node
from podoverlay.tree import Json

_NUMBER_OR_STRING = {"anyOf": [{"type": "integer"}, {"type": "string"}]}
_BY_NAME = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
_TAKE_TEXT = {
    "string": "string",
    "quantity": ["number", "string"],
    "intOrString": ["integer", "string"],
}
_REFERENCE = r"\$\(variables\.\w+\)"


def as_crd_schema(node: Node) -> Json:
    """Returns a node as an OpenAPI schema. Typed, pruned and defaulted, as controller-gen makes it
    for a workload's CRD."""
    if node.kind == "object":
        fields = {key: as_crd_schema(child) for key, child in node.fields.items()}
        if node.type_name == "ContainerPort":
            fields["protocol"]["default"] = "TCP"
        required = [key for key in node.required if (node.type_name, key) != ("Container", "image")]
        return {"type": "object", "properties": fields} | (
            {"required": required} if required else {}
        )
    if node.kind == "map":
        return {"type": "object", "additionalProperties": as_crd_schema(node.item)}
    if node.kind == "list":
        # Of all lists, only this one's key can refuse what an overlay adds.
        keyed = _BY_NAME if node.item.type_name == "ResourceClaim" else {}
        return {"type": "array", "items": as_crd_schema(node.item)} | keyed
    if node.kind in ("quantity", "intOrString"):
        return _NUMBER_OR_STRING | {"x-kubernetes-int-or-string": True}
    if node.kind == "any":
        return {"x-kubernetes-preserve-unknown-fields": True}
    return {"type": "integer" if node.kind.startswith("int") else node.kind}


def as_json_schema(node: Node, definitions: Json) -> Json:
    """Returns a node as a JSON Schema. Nothing is required, since a fragment may give any part, and
    any value may be a reference to a variable. Types go into `definitions`."""
    if node.kind == "object":
        name = f"pod.{node.type_name}"
        if name not in definitions:
            fields = {key: as_json_schema(child, definitions) for key, child in node.fields.items()}
            definitions[name] = {
                **_or_reference("object"),
                "properties": fields,
                "additionalProperties": False,
            }
        return {"$ref": f"#/$defs/{name}"}
    if node.kind == "map":
        return _or_reference("object") | {
            "additionalProperties": as_json_schema(node.item, definitions)
        }
    if node.kind == "list":
        return _or_reference("array") | {"items": as_json_schema(node.item, definitions)}
    if node.enum:
        return {"anyOf": [{"enum": [*node.enum, ""]}, {"type": "string", "pattern": _REFERENCE}]}
    if node.kind in _TAKE_TEXT:
        return {"type": _TAKE_TEXT[node.kind]}
    kind = "integer" if node.kind.startswith("int") else node.kind
    return {} if node.kind == "any" else _or_reference(kind)


def _or_reference(kind: str) -> Json:
    return {"type": [kind, "string"], "pattern": f"^{_REFERENCE}$"}
