"""Reads a command's inputs from the cluster of the current kubeconfig."""

import asyncio
import contextlib
from collections.abc import Sequence
from functools import partial

from podoverlay.errors import UserError
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.registry import KindRegistry, workload_of
from podoverlay.kinds.workload import Workload
from podoverlay.kube.client import Client
from podoverlay.kube.cluster_schema import fetch_schema
from podoverlay.kube.credentials import load_credentials
from podoverlay.kube.errors import NotAllowed, NotFound
from podoverlay.kube.resources import CLUSTER_OVERLAYS, NAMESPACES, OVERLAYS
from podoverlay.names import APPLIED
from podoverlay.offline.files.manifests import Manifest
from podoverlay.offline.inputs import Inputs
from podoverlay.offline.sources import Sources, from_files
from podoverlay.resource import Resource
from podoverlay.spec.content import CLUSTER_PREFIX
from podoverlay.spec.overlay import overlay_key
from podoverlay.spec.reading import is_overlay
from podoverlay.tree import Json, dig


def load_with_cluster(
    sources: Sources,
    manifests: list[Manifest],
    kinds: KindRegistry,
    needed: Sequence[Kind],
    name: str,
) -> Inputs:
    async def load() -> Inputs:
        async with Client(partial(load_credentials, sources.kubeconfig, sources.context)) as client:
            return await _Loader(client, sources, manifests, kinds).load(needed, name)

    try:
        return asyncio.run(load())
    except UserError:
        # What is wrong with the files is the more useful thing to hear.
        local = from_files(manifests, kinds, sources.namespace)
        if local.errors and not sources.names_a_cluster and not local.proposed:
            return local
        raise


class _Loader:
    """Reads only the namespaces and kinds that one command needs."""

    def __init__(
        self, client: Client, sources: Sources, manifests: list[Manifest], kinds: KindRegistry
    ) -> None:
        self._kinds = kinds
        self._client, self._sources, self._manifests = client, sources, manifests
        self._default = sources.namespace or client.login.credentials.namespace

    async def load(self, needed: Sequence[Kind], name: str) -> Inputs:
        inputs = Inputs(await fetch_schema(self._client), self._kinds, self._default)
        for scope in self._scopes(by_name=bool(name)):
            selector = {"fieldSelector": f"metadata.name={name}"} if name else {}
            for kind in needed:
                for obj in await self._list(kind.resource, scope, **selector):
                    inputs.existing.append(workload_of(kind, obj))
                    inputs.add_owner(inputs.existing[-1])
            if needed or not self._manifests:
                for overlay in await self._list(OVERLAYS, scope):
                    inputs.add_cluster_overlay(overlay)
            for namespace in await self._namespaces(scope):
                inputs.add_namespace(namespace)
        if needed or not self._manifests:
            await self._add_cluster_overlays(inputs)
        inputs.add_files(self._manifests)
        if not inputs.errors:
            for workload in (*inputs.existing, *inputs.workloads()):
                await self._add_owner(inputs, workload)
        return inputs

    def _scopes(self, by_name: bool) -> list[str]:
        """The namespaces to read, where an empty one means all."""
        objects = [
            m.obj for m in self._manifests if is_overlay(m.obj) or self._kinds.workload(m.obj)
        ]
        cluster_wide = any(is_overlay(obj) and not overlay_key(obj)[0] for obj in objects)
        if self._sources.all_namespaces or (
            cluster_wide and not (self._sources.namespace or by_name)
        ):
            return [""]
        named = {str(dig(obj, "metadata", "namespace") or self._default) for obj in objects}
        return sorted(named | {self._default} if self._sources.namespace or not named else named)

    async def _list(self, resource: Resource, namespace: str = "", **params: str) -> list[Json]:
        objects = []
        # A kind that is not installed has no objects.
        with contextlib.suppress(NotFound):
            async for page in self._client.pages(resource, namespace, False, **params):
                for obj in page["items"]:
                    obj["metadata"].pop("managedFields", None)
                    objects.append(obj)
        return objects

    async def _namespaces(self, scope: str) -> list[Json]:
        if not scope:
            return await self._list(NAMESPACES)
        return [found] if (found := await self._client.find(NAMESPACES.path(name=scope))) else []

    async def _add_cluster_overlays(self, inputs: Inputs) -> None:
        try:
            for overlay in await self._list(CLUSTER_OVERLAYS):
                inputs.add_cluster_overlay(overlay)
        except NotAllowed:
            # A team with rights in its own namespace alone still gets its answer.
            inputs.warnings.append(
                "you may not list cluster overlays, so workloads are shown with those they have"
            )
            for workload in inputs.existing:
                for overlay_id in workload.annotations.get(APPLIED, "").split(","):
                    if overlay_id.startswith(CLUSTER_PREFIX):
                        inputs.index.put_invalid(("", overlay_id))

    async def _add_owner(self, inputs: Inputs, workload: Workload) -> None:
        reference = workload.selected_through or workload.parent
        if reference and not inputs.context(workload).owner:
            kind, name = self._kinds[reference["kind"]], str(reference.get("name"))
            path = kind.resource.path(inputs.namespace_of(workload), name)
            if owner := await self._client.find(path):
                inputs.add_owner(workload_of(kind, owner))
