"""Finds Kueue's API, whose version depends on its release."""

from podoverlay.kinds.workload import FROM_KUEUE
from podoverlay.kube.client import Client
from podoverlay.resource import Resource


async def kueues_workloads(client: Client) -> Resource | None:
    """Returns the resource of Kueue's Workloads, or None if Kueue is not installed."""
    if not (group := await client.find(f"/apis/{FROM_KUEUE.group}")):
        return None
    version = group["preferredVersion"]["version"]
    return Resource(FROM_KUEUE.group, version, FROM_KUEUE.plural, "Workload")
