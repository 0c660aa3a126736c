"""Refuses a WorkloadKind that can't be served, as it is applied."""

import contextlib

from podoverlay.errors import InvalidObject
from podoverlay.kinds.declaring import clash, read_workload_kind
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.errors import ApiError
from podoverlay.kube.kind_schemas import look_up
from podoverlay.kube.kind_store import problems_in_cluster
from podoverlay.tree import Json, dig


async def judge_kind(obj: Json, view: ClusterView) -> list[str]:
    """Gives its warnings. Raises InvalidObject."""
    kind, store = read_workload_kind(obj), view.kind_store
    await store.refresh()
    own = store.stored.get(dig(obj, "metadata", "name"))
    former = own.name if own and not own.stall else None
    if problem := clash(kind, (it for it in store.kinds if it.name != former)):
        raise InvalidObject([problem])
    with contextlib.suppress(ApiError):  # its status will say what was not checked
        installed = await look_up(view.client, kind.resource)
        if problems := problems_in_cluster(kind, installed):
            raise InvalidObject(problems)
        if installed.missing:
            return [f"{installed.missing}, so its paths are not checked yet"]
    return []
