"""CRDs in place of KubeRay's and Volcano's. Pod templates are typed and pruned as in the real
ones, and the lists of roles are atomic; fields that we never read are taken on trust."""

from itertools import pairwise

from podoverlay.kinds.kind import FieldPath, Kind
from podoverlay.kinds.registry import KindRegistry
from podoverlay.schema.crd import EACH
from podoverlay.schema.export import as_crd_schema
from podoverlay.schema.node import PodSchema
from podoverlay.spec.content import AUTOSCALER_FIELDS
from podoverlay.tree import Json

_STRING, _BOOLEAN = {"type": "string"}, {"type": "boolean"}


def stand_in_crds(kinds: KindRegistry, schema: PodSchema) -> list[Json]:
    return [_crd(kind, schema) for kind in kinds.reconciled if not kind.is_native]


def _crd(kind: Kind, schema: PodSchema) -> Json:
    root = {"type": "object", "properties": {"status": _object()}}
    for role in kind.roles:
        if role.is_list and not role.name_from:
            _place(root, role.path, {"type": "object", "additionalProperties": _object()})
        _place(root, role.entry_path + role.template, as_crd_schema(schema.template))
        if role.name_from:
            _place(root, role.entry_path + role.name_from, _STRING)
    for sidecar in kind.sidecars:
        _place(root, sidecar.enabled_by, _BOOLEAN)
        for key in AUTOSCALER_FIELDS:
            _place(root, (*sidecar.options, key), as_crd_schema(schema.container.fields[key]))
    for path in filter(None, (kind.suspend_field, *kind.also_suspended_by)):
        _place(root, path, _BOOLEAN)
    resource = kind.resource
    version = {"name": resource.version, "served": True, "storage": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": resource.crd_name},
        "spec": {
            "group": resource.group,
            "scope": "Namespaced",
            "names": {
                "kind": resource.kind,
                "plural": resource.plural,
                "shortNames": list(kind.short_names),
            },
            "versions": [
                version | {"subresources": {"status": {}}, "schema": {"openAPIV3Schema": root}}
            ],
        },
    }


def _place(parent: Json, path: FieldPath, schema: Json) -> None:
    """Adds a field's schema, and the maps and lists on the way to it."""
    for key, following in pairwise(path):
        if key == EACH:
            parent = parent.get("items") or parent["additionalProperties"]
        else:
            parent = parent["properties"].setdefault(
                key, _list() if following == EACH else _object()
            )
    parent["properties"][path[-1]] = schema


def _object() -> Json:
    return {"type": "object", "properties": {}, "x-kubernetes-preserve-unknown-fields": True}


def _list() -> Json:
    return {"type": "array", "items": _object(), "x-kubernetes-list-type": "atomic"}
