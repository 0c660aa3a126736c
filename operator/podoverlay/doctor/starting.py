"""Tells an install that is still starting from one that can't."""

import contextlib

from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError
from podoverlay.kube.resources import DEPLOYMENTS, PODS
from podoverlay.names import INSTALL_NAME
from podoverlay.status.pods import is_over, why_it_waits
from podoverlay.timestamps import seconds_of
from podoverlay.tree import Json, dig

# For a first pull of the image, and then for the Service and the Lease once the replicas are ready.
_START_SECONDS, _SETTLING_SECONDS = 300, 10


async def is_starting(client: Client, namespace: str) -> bool:
    """Returns whether the install is still starting. False if the caller may not see the
    Deployment."""
    with contextlib.suppress(ApiError):
        deployment = await client.get(DEPLOYMENTS.path(namespace, INSTALL_NAME))
        conditions = {it["type"]: it for it in dig(deployment, "status", "conditions") or ()}
        since, seconds = deployment["metadata"]["creationTimestamp"], _START_SECONDS
        if not deployment["spec"]["replicas"] or client.server_time() > seconds_of(since) + seconds:
            return False
        if dig(conditions, "Available", "status") == "True":
            since, seconds = conditions["Available"]["lastTransitionTime"], _SETTLING_SECONDS
        is_new = client.server_time() <= seconds_of(since) + seconds
        return is_new and not await why_no_replica_starts(client, deployment)
    return False


async def why_no_replica_starts(client: Client, deployment: Json) -> str:
    """Returns the cause. Empty unless the Deployment or one of its pods names a cause."""
    for condition in dig(deployment, "status", "conditions") or ():
        if (condition["type"], condition["status"]) == ("ReplicaFailure", "True"):
            return condition["message"]
    namespace, selector = (
        deployment["metadata"]["namespace"],
        f"app.kubernetes.io/name={INSTALL_NAME}",
    )
    with contextlib.suppress(ApiError):
        async for page in client.pages(PODS, namespace, labelSelector=selector):
            for pod in (it for it in page["items"] if not is_over(it)):
                if cause := why_it_waits(pod).get("message"):
                    return f"{pod['metadata']['name']}: {cause}"
    return ""
