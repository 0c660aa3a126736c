"""The nodes and named objects of a command's cluster, read with the caller's own rights."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import TypeVar

from podoverlay.cli.connection import read_on_demand
from podoverlay.kube.client import Client
from podoverlay.kube.resources import (
    CLAIMS,
    CONFIG_MAPS,
    NODES,
    PRIORITY_CLASSES,
    RUNTIME_CLASSES,
    SECRETS,
    SERVICE_ACCOUNTS,
)
from podoverlay.kube.surroundings import kept_of
from podoverlay.plan.sources import Sources
from podoverlay.resource import Resource
from podoverlay.scheduling.nodes import Nodes, traits_of
from podoverlay.scheduling.obstacles import Surroundings
from podoverlay.tree import Json, dig

Kept = TypeVar("Kept")

_NAMED = (PRIORITY_CLASSES, RUNTIME_CLASSES, SERVICE_ACCOUNTS, SECRETS, CONFIG_MAPS, CLAIMS)


class SurroundingsOnDemand(Surroundings):
    """Reads each kind once, when it is first asked for. Of Secrets it reads only the metadata."""

    def __init__(self, sources: Sources, proposed: Iterable[Json], namespace: str) -> None:
        """Those that are `proposed` count as applied, in `namespace` unless they name their own."""
        self._sources, self._proposed, self._namespace = sources, list(proposed), namespace
        self.unseen: list[str] = []
        self._nodes, self._objects = cache(self._read_nodes), cache(self._read_objects)

    def nodes(self) -> Nodes | None:
        return self._nodes()

    def objects(self, kind: str, namespace: str) -> Mapping[str, Json] | None:
        return self._objects(kind, namespace)

    def _read_nodes(self) -> Nodes | None:
        listed = self._listed(NODES, "", traits_of)
        return None if listed is None else Nodes(listed)

    def _read_objects(self, kind: str, namespace: str) -> Mapping[str, Json] | None:
        [resource] = (it for it in _NAMED if it.kind == kind)
        listed = self._listed(resource, namespace, kept_of)
        if listed is None:
            return None
        for obj in (it for it in self._proposed if it["kind"] == kind):
            if namespace in ("", dig(obj, "metadata", "namespace") or self._namespace):
                listed.append(
                    kept_of(obj | {"metadata": {"name": str(dig(obj, "metadata", "name"))}})
                )
        return {name: kept for _, name, kept in listed}

    def _listed(
        self, resource: Resource, namespace: str, keep: Callable[[Json], Kept]
    ) -> list[Kept] | None:
        async def read(client: Client) -> list[Kept]:
            pages = client.pages(resource, namespace, resource not in (NODES, RUNTIME_CLASSES))
            return [keep(obj) async for page in pages for obj in page["items"]]

        if (listed := read_on_demand(self._sources, read)) is None:
            self.unseen.append(resource.plural)
        return listed
