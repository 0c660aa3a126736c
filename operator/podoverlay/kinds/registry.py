"""The kinds of workload that we serve."""

from podoverlay.errors import nearest
from podoverlay.kinds.batch import BatchJob
from podoverlay.kinds.ray import RayCluster, RayJob, RayService
from podoverlay.kinds.volcano import VolcanoJob
from podoverlay.kinds.workload import Workload
from podoverlay.tree import Json

ADAPTERS: tuple[type[Workload], ...] = (RayCluster, RayJob, RayService, VolcanoJob, BatchJob)

_BY_API = {(adapter.group, adapter.api_kind): adapter for adapter in ADAPTERS}
BY_KIND = {adapter.kind: adapter for adapter in ADAPTERS}


def _group_of(obj: Json) -> str:
    return str(obj.get("apiVersion")).partition("/")[0]


def misspelt_kind(obj: Json) -> str | None:
    """The kind that an object in one of our workloads' groups was probably meant to have."""
    kinds = [kind for known, kind in _BY_API if known == _group_of(obj)]
    return None if obj.get("kind") in kinds else nearest(str(obj.get("kind")), kinds, cutoff=0.85)


def as_workload(obj: Json) -> Workload | None:
    adapter = _BY_API.get((_group_of(obj), str(obj.get("kind"))))
    return adapter(obj) if adapter else None
