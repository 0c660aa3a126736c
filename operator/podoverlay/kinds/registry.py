"""The kinds that one operator or command serves."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml

from podoverlay.errors import nearest
from podoverlay.kinds.batch import BatchJobHooks
from podoverlay.kinds.hooks import KindHooks
from podoverlay.kinds.kind import Kind, read_kind
from podoverlay.kinds.ray import RayClusterHooks, RayJobHooks, RayServiceHooks
from podoverlay.kinds.volcano import VolcanoJobHooks
from podoverlay.kinds.workload import Workload
from podoverlay.tree import Json

# By the name that a description gives.
_HOOKS = {
    "": KindHooks(),
    "ray-cluster": RayClusterHooks(),
    "ray-job": RayJobHooks(),
    "ray-service": RayServiceHooks(),
    "volcano-job": VolcanoJobHooks(),
    "batch-job": BatchJobHooks(),
}


class KindRegistry:
    """Finds a kind by its name, or by an object of it."""

    def __init__(self, kinds: Iterable[Kind]) -> None:
        self._by_name = {kind.name: kind for kind in kinds}
        self._by_api = {(kind.resource.group, kind.resource.kind): kind for kind in self}

    def __iter__(self) -> Iterator[Kind]:
        return iter(self._by_name.values())

    def __getitem__(self, name: str) -> Kind:
        return self._by_name[name]

    @property
    def reconciled(self) -> list[Kind]:
        return [kind for kind in self if kind.reconciled]

    def workload(self, obj: Json) -> Workload | None:
        kind = self._by_api.get((_group_of(obj), str(obj.get("kind"))))
        return workload_of(kind, obj) if kind else None

    def misspelt(self, obj: Json) -> str | None:
        """The kind that an object in one of the served groups was probably meant to have."""
        kinds = [kind for group, kind in self._by_api if group == _group_of(obj)]
        return None if obj.get("kind") in kinds else nearest(str(obj.get("kind")), kinds, 0.85)


def builtin_kinds() -> KindRegistry:
    text = Path(__file__).with_name("builtin.yaml").read_bytes()
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return KindRegistry(map(read_kind, yaml.load(text, loader)))


def workload_of(kind: Kind, obj: Json) -> Workload:
    return Workload(kind, _HOOKS[kind.hooks], obj)


def _group_of(obj: Json) -> str:
    return str(obj.get("apiVersion")).partition("/")[0]
