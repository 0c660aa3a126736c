"""CRDs in place of KubeRay's and Volcano's. Pod templates are typed and pruned as in the real
ones, and the lists of roles are atomic; fields that we never read are taken on trust."""

from podoverlay.kinds.ray import RayCluster, RayJob, RayService
from podoverlay.kinds.volcano import VolcanoJob
from podoverlay.kinds.workload import Workload
from podoverlay.schema.export import as_crd_schema
from podoverlay.schema.node import PodSchema
from podoverlay.spec.content import AUTOSCALER_FIELDS
from podoverlay.tree import Json

_STRING, _INTEGER, _BOOLEAN = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}


def stand_in_crds(schema: PodSchema) -> list[Json]:
    template = as_crd_schema(schema.template)
    group = {
        "template": template,
        "rayStartParams": {"type": "object", "additionalProperties": _STRING},
    }
    sizes = dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), _INTEGER)
    autoscaler = {key: as_crd_schema(schema.container.fields[key]) for key in AUTOSCALER_FIELDS}
    cluster = _object(
        suspend=_BOOLEAN,
        enableInTreeAutoscaling=_BOOLEAN,
        autoscalerOptions=_object(**autoscaler),
        headGroupSpec=_object(**group) | {"required": ["template"]},
        workerGroupSpecs=_list(
            _object(groupName=_STRING, **sizes, **group) | {"required": ["groupName", "template"]}
        ),
    )
    tasks = _list(_object(name=_STRING, replicas=_INTEGER, template=template))
    return [
        _crd(RayCluster, cluster),
        _crd(RayJob, _object(suspend=_BOOLEAN, rayClusterSpec=cluster)),
        _crd(RayService, _object(rayClusterConfig=cluster)),
        _crd(VolcanoJob, _object(minAvailable=_INTEGER, tasks=tasks), "vcjob"),
    ]


def _object(**fields: Json) -> Json:
    return {"type": "object", "properties": fields, "x-kubernetes-preserve-unknown-fields": True}


def _list(item: Json) -> Json:
    return {"type": "array", "items": item, "x-kubernetes-list-type": "atomic"}


def _crd(adapter: type[Workload], spec: Json, *short_names: str) -> Json:
    schema = {"type": "object", "properties": {"spec": spec, "status": _object()}}
    version = {"name": adapter.version, "served": True, "storage": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{adapter.plural}.{adapter.group}"},
        "spec": {
            "group": adapter.group,
            "scope": "Namespaced",
            "names": {
                "kind": adapter.api_kind,
                "plural": adapter.plural,
                "shortNames": list(short_names),
            },
            "versions": [
                version | {"subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema}}
            ],
        },
    }
