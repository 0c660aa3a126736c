"""podoverlay's Kopf handlers: for workloads, for overlays, and for the CRDs of their kinds.

All are `on.event` handlers, the only sort that adds no annotation or finalizer to what it watches.
They run on the leader, and hand each event to the reconciler, which does the retries that Kopf does
not do for them. Admission is not here, as it must outlive Kopf: see `webhook/`.
"""

from typing import Any, Protocol

import kopf

from podoverlay.kinds.kind import Kind
from podoverlay.kinds.registry import workload_of
from podoverlay.kube.resources import CRDS
from podoverlay.reconciler.snapshot import Snapshot, take_snapshot
from podoverlay.resource import Resource
from podoverlay.tree import Json


class Observer(Protocol):
    """`event` is ADDED, MODIFIED, DELETED, or None for an object from a list. Kopf has a thread of
    its own, so handlers reach these methods through `memo.deliver`."""

    def workload_seen(self, snapshot: Snapshot, event: str | None) -> None: ...

    def overlay_seen(self, overlay: Json, event: str | None) -> None: ...

    def crd_seen(self, name: str, uid: str, event: str | None) -> None: ...


def workload_handlers(kind: Kind, observer: Observer) -> kopf.OperatorRegistry:
    registry, resource = kopf.OperatorRegistry(), kind.resource

    @kopf.on.event(resource.group, resource.version, resource.plural, registry=registry)
    async def on_workload(event: Any, memo: Any, **_: Any) -> None:
        """A workload that came or changed is assessed, and patched if it is behind."""
        snapshot = take_snapshot(workload_of(kind, event["object"]))
        memo.deliver(observer.workload_seen, snapshot, event["type"])

    return registry


def overlay_handlers(resource: Resource, observer: Observer) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()

    @kopf.on.event(resource.group, resource.version, resource.plural, registry=registry)
    async def on_overlay(event: Any, memo: Any, **_: Any) -> None:
        """The workloads of an overlay that changed are assessed, and its status is kept true."""
        memo.deliver(observer.overlay_seen, event["object"], event["type"])

    return registry


def kind_handlers(observer: Observer) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()

    @kopf.on.event(CRDS.group, CRDS.version, CRDS.plural, registry=registry)
    async def on_crd(event: Any, name: Any, uid: Any, memo: Any, **_: Any) -> None:
        """A kind is watched while its CRD is installed."""
        memo.deliver(observer.crd_seen, name, uid, event["type"])

    return registry
