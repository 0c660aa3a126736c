"""Sends the empty patch that makes the webhook bring a workload up to date."""

import logging
from collections.abc import Awaitable, Callable

from podoverlay.engine.update import Intent
from podoverlay.kinds.registry import BY_KIND
from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError, NotFound, Refused, safe_to_log
from podoverlay.kube.resources import resource_of
from podoverlay.metrics import Metrics
from podoverlay.names import RECONCILE_MANAGER, RECORD_ONLY_MANAGER
from podoverlay.reconciler.queue import RateCap, WorkQueue
from podoverlay.reconciler.snapshot import Snapshot, WorkloadKey, take_snapshot
from podoverlay.reconciler.workload_index import IndexedWorkload, WorkloadIndex

logger = logging.getLogger(__name__)


class WorkloadPatcher:
    def __init__(
        self,
        client: Client,
        workloads: WorkloadIndex,
        queue: WorkQueue[WorkloadKey],
        cap: RateCap,
        metrics: Metrics,
        reassess: Callable[[IndexedWorkload, Snapshot | None], Awaitable[None]],
        consult: Callable[[IndexedWorkload], Awaitable[None]],
    ) -> None:
        self._client, self._workloads, self._queue = client, workloads, queue
        self._cap, self._metrics, self._reassess = cap, metrics, reassess
        self._consult = consult

    async def run(self) -> None:
        while True:
            key = await self._queue.take()
            entry = self._workloads.get(key)
            if not entry or not entry.assessment or not entry.assessment.intent:
                self._queue.done(key)
                continue
            await self._cap.wait()
            result = await self._move(entry)
            self._metrics.reconciles.labels(result).inc()
            if result in ("failed", "unmoved"):
                self._queue.retry(key)
            else:
                self._queue.done(key)

    async def _move(self, entry: IndexedWorkload) -> str:
        kind, namespace, name = entry.snapshot.key
        before = entry.assessment
        if not before or not before.intent:
            return "moved"
        manager = RECONCILE_MANAGER if before.intent is Intent.RECONCILE else RECORD_ONLY_MANAGER
        place = {"kind": kind, "namespace": namespace, "workload": name}
        try:
            path = resource_of(BY_KIND[kind]).path(namespace, name)
            obj = await self._client.patch(path, {}, fieldManager=manager)
        except NotFound:
            return "gone"
        except ApiError as error:
            if not isinstance(error, Refused) or before.intent is not Intent.RECONCILE:
                logger.warning("cannot patch: %s", safe_to_log(error), extra=place)
                return "failed"
            logger.info("the cluster refused a change to the templates", extra=place)
            entry.refused_goal = before.goal
            await self._reassess(entry, None)
            return "refused"
        await self._reassess(entry, take_snapshot(BY_KIND[kind](obj)))
        after = entry.assessment
        if after and after.intent and (after.goal, after.carried) == (before.goal, before.carried):
            await self._consult(entry)
            if entry.assessment and entry.assessment.goal != before.goal:
                return "refused"
            logger.warning("the webhook left the workload behind; will retry", extra=place)
            return "unmoved"
        logger.info("workload moved", extra=place)
        return "moved"
