"""Asks the cluster for its pod schema, and for the schema of a kind's own fields."""

import contextlib
from typing import NamedTuple

from podoverlay.errors import Problem, abridge
from podoverlay.kinds.declaring import crd_mismatch, resource_mismatch
from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError, NotAllowed
from podoverlay.kube.resources import CRDS
from podoverlay.resource import Resource
from podoverlay.schema.crd import crd_schema, openapi_schema
from podoverlay.schema.node import PodSchema
from podoverlay.schema.openapi import OPENAPI_PATH, distil
from podoverlay.tree import Json, dig

_RESOURCE = ("spec", "resource")
# A CRD's uid and generation.
CrdVersion = tuple[str, int]


class Installed(NamedTuple):
    """What the cluster has of one resource."""

    # None if it is not served, and then `missing` says why.
    schema: Json | None
    missing: str = ""
    # Why the WorkloadKind that names it can't be right.
    mismatch: Problem | None = None
    crd: CrdVersion | None = None


def version_of(crd: Json) -> CrdVersion:
    return crd["metadata"]["uid"], crd["metadata"]["generation"]


async def look_up(client: Client, resource: Resource, had_a_crd: bool = False) -> Installed:
    """Returns what the cluster has of a kind. Built-in kinds have no CRD, and few users may read
    one. Anyone may read the OpenAPI document, which is larger, and slower to follow a change."""
    if not resource.group:
        return Installed({})  # a pod has no fields but those of the pod schema
    absent = Installed(None, f"the CRD {resource.crd_name} is not installed")
    with contextlib.suppress(NotAllowed):
        listed = await client.get(CRDS.path(), fieldSelector=f"metadata.name={resource.crd_name}")
        for crd in listed["items"]:
            return _from_crd(crd, resource)._replace(crd=version_of(crd))
        if had_a_crd:
            return absent
    served = dig(await client.find(f"/apis/{resource.api_version}"), "resources") or ()
    if not (entry := next((it for it in served if it["name"] == resource.plural), None)):
        alike = (
            it["name"] for it in served if it["kind"] == resource.kind and "/" not in it["name"]
        )
        if plural := next(alike, None):
            return Installed(None, mismatch=Problem((*_RESOURCE, "plural"), f'it is "{plural}"'))
        return absent
    if mismatch := resource_mismatch(resource, entry["kind"], entry["namespaced"]):
        return Installed(None, mismatch=mismatch)
    path = f"/openapi/v3/apis/{resource.api_version}"
    if (schema := openapi_schema(await client.get(path), resource)) is None:
        raise ApiError(f"{path} does not hold {resource.kind} yet")
    return Installed(schema)


def _from_crd(crd: Json, resource: Resource) -> Installed:
    spec = crd["spec"]
    if mismatch := crd_mismatch(resource, crd):
        return Installed(None, mismatch=mismatch)
    if (schema := crd_schema(crd, resource.version)) is not None:
        return Installed(schema)
    served = abridge(it["name"] for it in spec["versions"] if it["served"]) or "none"
    return Installed(None, f"{resource.crd_name} does not serve {resource.version}, but {served}")


async def fetch_schema(client: Client) -> PodSchema:
    document = await client.get(OPENAPI_PATH)
    try:
        return PodSchema(distil(document))
    except (LookupError, TypeError, RecursionError) as error:
        raise ApiError(f"{OPENAPI_PATH} holds no pod template") from error
