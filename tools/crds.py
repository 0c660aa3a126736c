"""Our CRDs, from the pydantic models."""

from pydantic import BaseModel

from podoverlay.kinds.model import WorkloadKindSpec, WorkloadKindStatus
from podoverlay.kube.resources import CLUSTER_OVERLAYS, OVERLAYS, WORKLOAD_KINDS
from podoverlay.names import GROUP, VERSION
from podoverlay.resource import Resource
from podoverlay.spec.model import ClusterOverlaySpec, OverlaySpec
from podoverlay.spec.status import OverlayStatus
from podoverlay.tree import Json

_PURPOSE = "Patches the pod templates of workloads and of their auxiliary tasks"
_KEPT = ("type", "description", "enum", "required", "minimum", "maximum", "minItems", "maxItems")
_READY = '.status.conditions[?(@.type=="Ready")]'
# Name, type, path, and 1 for those that only `-o wide` shows.
_COLUMNS = (
    ("Mode", "string", ".spec.mode", 0),
    ("Priority", "integer", ".spec.priority", 1),
    ("Required", "boolean", ".spec.required", 1),
    ("OptIn", "boolean", ".spec.optIn", 1),
    ("Replaces", "string", ".spec.replaces", 1),
    ("Percent", "integer", ".spec.percent", 1),
    ("Rollout", "string", ".spec.rollout", 0),
    ("Ready", "string", f"{_READY}.status", 0),
    ("Reason", "string", f"{_READY}.reason", 0),
    *((n, "integer", f".status.{n.lower()}", 0) for n in ("Matched", "Applied", "Pending", "Held")),
    *((n, "integer", f".status.{n.lower()}", 0) for n in ("Skipped", "Conflicts")),
    ("StuckPods", "integer", ".status.stuckPods", 0),
    ("FailingPods", "integer", ".status.failingPods", 0),
    ("Age", "date", ".metadata.creationTimestamp", 0),
)
_KIND_COLUMNS = (
    ("Group", "string", ".spec.resource.group", 0),
    ("Kind", "string", ".spec.resource.kind", 0),
    ("Changes", "string", ".spec.changes", 0),
    *(column for column in _COLUMNS if column[0] in ("Ready", "Reason", "Age")),
    ("Message", "string", f"{_READY}.message", 1),
)


def own_crds() -> list[Json]:
    status = _part(OverlayStatus, "How the workloads stand with this overlay.")
    here, anywhere = (
        _part(spec, "What to patch, and where.") for spec in (OverlaySpec, ClusterOverlaySpec)
    )
    kind = (
        _part(WorkloadKindSpec, "Where the kind keeps its pod templates, and how it behaves."),
        _part(WorkloadKindStatus, "Whether the kind is served, or what is missing."),
    )
    return [
        _crd(OVERLAYS, (here, status), "pto", f"{_PURPOSE} in its own namespace."),
        _crd(CLUSTER_OVERLAYS, (anywhere, status), "cpto", f"{_PURPOSE} in any namespace."),
        _crd(WORKLOAD_KINDS, kind, "wk", "Declares a kind of workload that overlays can name."),
    ]


def _part(model: type[BaseModel], description: str) -> Json:
    is_status = model in (OverlayStatus, WorkloadKindStatus)
    default = {"default": {"observedGeneration": -1}} if is_status else {}
    return _schema(model, keeps_typos=not is_status) | default | {"description": description}


def _crd(resource: Resource, parts: tuple[Json, Json], short: str, purpose: str) -> Json:
    is_overlay = resource is not WORKLOAD_KINDS
    schema = {
        "type": "object",
        "description": purpose,
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": parts[0],
            "status": parts[1],
        },
    }
    columns = [
        {"name": name, "type": kind, "jsonPath": path} | ({"priority": wide} if wide else {})
        for name, kind, path, wide in (_COLUMNS if is_overlay else _KIND_COLUMNS)
    ]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": resource.crd_name},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced" if resource is OVERLAYS else "Cluster",
            "names": {
                "kind": resource.kind,
                "listKind": f"{resource.kind}List",
                "plural": resource.plural,
                "singular": resource.kind.lower(),
                "shortNames": [short],
                **({"categories": ["overlays"]} if is_overlay else {}),
            },
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def _schema(model: type[BaseModel], keeps_typos: bool) -> Json:
    """A typo that the API server pruned could not be refused with the right name."""
    root = model.model_json_schema()

    def structural(schema: Json) -> Json:
        inner = schema.get("anyOf", [schema])[0]
        target = root["$defs"][inner["$ref"].rpartition("/")[2]] if "$ref" in inner else inner
        whole = target | schema
        result = {key: whole[key] for key in _KEPT if key in whole}
        if isinstance(whole.get("default"), str | int):
            result["default"] = whole["default"]
        if "items" in whole:
            result["items"] = structural(whole["items"])
        if "properties" in whole:
            result["properties"] = {k: structural(v) for k, v in whole["properties"].items()}
        if isinstance(whole.get("additionalProperties"), dict):
            result["additionalProperties"] = structural(whole["additionalProperties"])
        elif whole["type"] == "object" and keeps_typos:
            result["x-kubernetes-preserve-unknown-fields"] = True
        return result

    return structural(root)
