"""Warns of an overlay's idle parts, failing expressions and obstacles as it is applied. Only the
leader has the workloads at hand, so this reads as many as it takes from the API server."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial

from podoverlay.cpu_sharing import Busy, CpuSharing, OutOfTime
from podoverlay.engine import selector_input_of
from podoverlay.errors import Problem
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.registry import KindRegistry, workload_of
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.errors import ApiError, NotFound
from podoverlay.kube.resources import NAMESPACES
from podoverlay.lint.idle_parts import IdleParts
from podoverlay.lint.trials import Trial, Trials
from podoverlay.spec.overlay import Overlay
from podoverlay.tree import Json

# Past either, it says nothing, and leaves the word to status.
_PATIENCE_SECONDS = 1
_MOST_READ_WHOLE = 50


class _TooMany(Exception):
    """The workloads that were read do not settle it."""


class WorkloadCheck:
    """One overlay's."""

    def __init__(
        self, overlay: Overlay, view: ClusterView, cpu: CpuSharing, *trials: Trial
    ) -> None:
        self._overlay, self._view, self._cpu = overlay, view, cpu
        self._parts, self._read_whole = IdleParts(overlay), 0
        self._trials = Trials(overlay, *trials)

    @property
    def _settled(self) -> bool:
        return self._parts.settled and self._trials.settled

    async def warnings(self, kinds: KindRegistry) -> list[Problem]:
        idle = []
        with contextlib.suppress(ApiError, TimeoutError, Busy, OutOfTime, _TooMany):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                names = self._overlay.names_kind
                for kind in (it for it in kinds.reconciled if names(it.name) or not it.is_declared):
                    with contextlib.suppress(NotFound):  # a kind that is not installed has none
                        await self._look_through(kind)
                idle = await self._worded()
        return [*self._trials.warnings, *idle]

    async def _worded(self) -> list[Problem]:
        view, parts = self._view, self._parts
        if not parts.saw_a_workload and parts.warnings(view.namespaces.labels.values(), False):
            # The same `kubectl apply` may just have made the namespace.
            async for page in view.client.pages(NAMESPACES, metadata_only=True):
                for namespace in page["items"]:
                    view.namespaces.put(namespace)
        return parts.warnings(view.namespaces.labels.values(), if_there_is_none=False)

    async def _look_through(self, kind: Kind) -> None:
        parts, view = self._parts, self._view
        if self._settled:
            return
        async for page in view.client.pages(kind.resource, self._overlay.namespace, True):
            for listed in (workload_of(kind, item) for item in page["items"]):
                namespace = listed.metadata["namespace"]
                labels = (context := view.context(namespace)).namespace_labels
                if not listed.parent and parts.selects(
                    selector_input_of(listed, context), namespace, labels
                ):
                    await self._read(kind, namespace, listed.name)
                if self._settled:
                    return

    async def _read(self, kind: Kind, namespace: str, name: str) -> None:
        self._read_whole += 1
        if self._read_whole > _MOST_READ_WHOLE:
            raise _TooMany
        if obj := await self._view.client.find(kind.resource.path(namespace, name)):
            await self._cpu.run_in_turn(namespace, 0, partial(self._look_at, kind, obj))

    def _look_at(self, kind: Kind, obj: Json, checkpoint: Callable[[], None]) -> None:
        context = self._view.context(obj["metadata"]["namespace"], checkpoint=checkpoint)
        workload = workload_of(kind, obj)
        if not self._parts.settled:
            self._parts.look_at(workload, context)
        self._trials.look_at(workload, context)
