"""Refuses a WorkloadKind that can't be served, as it is applied."""

import contextlib

from podoverlay.errors import InvalidObject, abridge
from podoverlay.kinds.declaring import clash, read_workload_kind
from podoverlay.kinds.kind import Kind
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.errors import ApiError
from podoverlay.kube.kind_store import problems_in_cluster
from podoverlay.kube.schemas import look_up
from podoverlay.tree import Json, dig


async def judge_kind(obj: Json, view: ClusterView) -> list[str]:
    """Returns its warnings. Raises InvalidObject."""
    kind, store = read_workload_kind(obj), view.kind_store
    await store.refresh()
    own = store.stored.get(dig(obj, "metadata", "name"))
    former = own.name if own and not own.stall else None
    if problem := clash(kind, (it for it in store.kinds if it.name != former)):
        raise InvalidObject([problem])
    warnings = []
    if own and own.kind and not own.stall and (paths := _templates_dropped(own.kind, kind)):
        warnings.append(f"what overlays have given {abridge(paths)} stays until the role is back")
    with contextlib.suppress(ApiError):  # its status will say what was not checked
        installed = await look_up(view.client, kind.resource)
        if problems := problems_in_cluster(kind, installed):
            raise InvalidObject(problems)
        if installed.missing:
            warnings.append(f"{installed.missing}, so its paths are not checked yet")
    return warnings


def _templates_dropped(old: Kind, new: Kind) -> list[str]:
    before, after = ([it.entry_path + it.template for it in each.roles] for each in (old, new))
    return [".".join(path) for path in before if path not in after]
