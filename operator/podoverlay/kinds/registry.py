"""The kinds that one operator or command serves."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import yaml

from podoverlay.bundled_files import bundled
from podoverlay.errors import nearest
from podoverlay.kinds.batch import BatchJobHooks
from podoverlay.kinds.declared_hooks import DeclaredHooks
from podoverlay.kinds.kind import Kind, read_kind
from podoverlay.kinds.lineage import Lineage, api_kind_of
from podoverlay.kinds.pod_kind import Pod, PodHooks
from podoverlay.kinds.ray.hooks import RayClusterHooks, RayJobHooks, RayServiceHooks
from podoverlay.kinds.volcano import VolcanoJobHooks
from podoverlay.kinds.workload import Workload
from podoverlay.names import EVERY_KIND, OPT_IN_LABELS, WORKLOAD_KIND
from podoverlay.tree import Json

CATALOGUE = "manifests/chart/kinds"

# By the name that a description gives.
_HOOKS = {
    "": DeclaredHooks(),
    "ray-cluster": RayClusterHooks(),
    "ray-job": RayJobHooks(),
    "ray-service": RayServiceHooks(),
    "volcano-job": VolcanoJobHooks(),
    "batch-job": BatchJobHooks(),
}
_POD_HOOKS = PodHooks()
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class KindRegistry:
    """Finds a kind that is on by its name, or by an object of it. One thread may change it while
    others read."""

    def __init__(self, kinds: Iterable[Kind], is_offline: bool = False) -> None:
        # In a cluster, a kind whose CRD is not known has no workloads.
        self.is_offline = is_offline
        self._by_name: dict[str, Kind] = {}
        self._lineage = Lineage()
        # By name, the schemas of those whose CRD is known.
        self.schemas: dict[str, Json] = {}
        # By name, why each kind that is declared is not on.
        self.broken: dict[str, str] = {}
        # Grows whenever a kind or a schema may have changed.
        self.changes = 0
        for kind in kinds:
            self.put(kind)

    def __iter__(self) -> Iterator[Kind]:
        return iter(self._by_name.values())

    def __getitem__(self, name: str) -> Kind:
        return self._by_name[name]

    def get(self, name: str) -> Kind | None:
        return self._by_name.get(name)

    @property
    def reconciled(self) -> list[Kind]:
        return [kind for kind in self if kind.reconciled]

    @property
    def declared(self) -> list[Kind]:
        return [kind for kind in self if kind.is_declared]

    def spelt_out(self, names: Iterable[str]) -> list[str]:
        """Returns the names in a selector, with the kinds that are on in the place of a star."""
        starred = [it.name for it in self if it.name not in OPT_IN_LABELS]
        spelt = (starred if name == EVERY_KIND else [name] for name in names)
        return list(dict.fromkeys(name for some in spelt for name in some))

    def put(self, kind: Kind) -> None:
        self._become(self._by_name | {kind.name: replace(kind, lineage=self._lineage)})

    def drop(self, name: str) -> None:
        self._become({key: kind for key, kind in self._by_name.items() if key != name})
        self.schemas.pop(name, None)

    def use_schema(self, name: str, schema: Json | None) -> None:
        if schema is None:
            self.schemas.pop(name, None)
        else:
            self.schemas[name] = self[name].with_own_facts(schema)
        self.changes += 1

    def _become(self, by_name: dict[str, Kind]) -> None:
        self._by_name, lineage = by_name, self._lineage
        # Never fewer, as a thread may hold the name of a kind that has just gone.
        lineage.resources = {**lineage.resources, **{it.name: it.resource for it in self}}
        lineage.by_api = {(it.resource.group, it.resource.kind): it.name for it in self}
        lineage.by_child_label = {it.child_label: it.name for it in self if it.child_label}
        self.changes += 1

    def kind_of(self, obj: Json) -> Kind | None:
        return self._by_name.get(self._lineage.kind_of(obj))

    def name_of(self, api: tuple[str, str]) -> str:
        """Returns the name of the kind with this API group and kind, or nothing if it is off."""
        return self._lineage.by_api.get(api, "")

    def workload(self, obj: Json) -> Workload | None:
        kind = self.kind_of(obj)
        if not kind or (kind.is_declared and obj["apiVersion"] != kind.resource.api_version):
            return None
        return workload_of(kind, obj)

    def pod_owners(
        self, kind: Kind, name: str, children: tuple[str, ...]
    ) -> tuple[Kind, tuple[str, ...]]:
        """Returns the kind and the names of the workloads that control one workload's pods."""
        if not kind.pods_through_child:
            return kind, (name,)
        return next(it for it in self if kind.name in it.parent_kinds), children

    def misspelt(self, obj: Json) -> str | None:
        """Returns the kind that an object in one of the served groups was probably meant to
        have."""
        own_group, own_kind = api_kind_of(obj)
        kinds = [kind for group, kind in self._lineage.by_api if group == own_group]
        return None if own_kind in kinds else nearest(own_kind, kinds, 0.85)


def builtin_kinds() -> KindRegistry:
    return KindRegistry(_builtin())


def offline_kinds() -> KindRegistry:
    """Returns the built-in kinds and the whole catalogue, for work with no cluster."""
    return KindRegistry((*_builtin(), *catalogue().values()), is_offline=True)


@cache
def _builtin() -> list[Kind]:
    text = Path(__file__).with_name("builtin.yaml").read_bytes()
    return list(map(read_kind, yaml.load(text, _LOADER)))


@cache
def catalogue() -> dict[str, Kind]:
    files = sorted(bundled(CATALOGUE).glob("*.yaml"))
    objects = (obj for file in files for obj in yaml.load_all(file.read_bytes(), _LOADER))
    kinds = (read_kind(obj["spec"]) for obj in objects if obj["kind"] == WORKLOAD_KIND)
    return {kind.name: kind for kind in kinds}


def workload_of(kind: Kind, obj: Json) -> Workload:
    return Pod(kind, _POD_HOOKS, obj) if kind.is_pod else Workload(kind, _HOOKS[kind.hooks], obj)
