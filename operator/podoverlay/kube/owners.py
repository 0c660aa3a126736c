"""Reads the objects above a pod."""

from podoverlay.kinds.lineage import MOST_OWNERS
from podoverlay.kinds.workload import Workload
from podoverlay.kube.client import Client
from podoverlay.tree import Json


async def read_owners(client: Client, pod: Workload, namespace: str) -> list[Json]:
    """Returns its owner, that one's, and so on, as far as they are believed and still there."""
    found = [pod.obj]
    while len(found) <= MOST_OWNERS and (owner := pod.kind.lineage.owner(found[-1])):
        obj = await client.find(owner.resource.path(namespace, owner.name))
        if not (obj and owner.is_this(obj)):
            break
        found.append(obj)
    return found[1:]
