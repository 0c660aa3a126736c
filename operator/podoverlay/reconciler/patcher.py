"""Sends the empty patch that makes the webhook bring a workload up to date."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

from podoverlay.engine import IMMUTABLE, KEEPS_MOVING, REFUSED, Intent, Refusal
from podoverlay.kinds.hooks import Reason
from podoverlay.kinds.registry import workload_of
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.errors import (
    TEMPLATES_MAY_NOT_CHANGE,
    ApiError,
    NotFound,
    Refused,
    safe_to_log,
)
from podoverlay.metrics import Metrics
from podoverlay.names import RECONCILE_MANAGER, RECORD_ONLY_MANAGER, REFUSED_MANAGER
from podoverlay.reconciler.assessor import WorkloadAssessor
from podoverlay.reconciler.queues import RateCap, WorkQueue
from podoverlay.reconciler.refusals import reason_for
from podoverlay.reconciler.snapshot import Snapshot, WorkloadKey, take_snapshot
from podoverlay.reconciler.workload_index import IndexedWorkload, Summary, WorkloadIndex
from podoverlay.spec.overlay import key_of
from podoverlay.spec.version import alike_but_for_inputs

logger = logging.getLogger(__name__)

# A refused move waits half a watch at first, and twice as long each time, up to ten watches.
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 10
_MOST_ECHOES, _ECHO_SECONDS = 3, 5
# The count of echoes once a workload that was held for them has been tried again.
_RETRIED = 1000
_KEEPS_MOVING = Reason(
    KEEPS_MOVING,
    "each update changes a label or annotation that the overlay reads, so the updates would never "
    "end; make its expressions read only the keys that they need",
)
_KEEPS_NO_RECORD = Reason(REFUSED, "the cluster refuses even a change to its annotations")


class WorkloadPatcher:
    """Works off the workloads that are behind. Several tasks may run it at once."""

    def __init__(
        self,
        view: ClusterView,
        workloads: WorkloadIndex,
        assessor: WorkloadAssessor,
        queue: WorkQueue[WorkloadKey],
        workload_changed: Callable[[Snapshot], None],
        cap: RateCap,
        metrics: Metrics,
        watch_seconds: int,
    ) -> None:
        self._view, self._workloads, self._assessor = view, workloads, assessor
        self._cap, self._metrics, self._seconds = cap, metrics, watch_seconds
        self._queue, self._workload_changed = queue, workload_changed

    async def run(self) -> None:
        while True:
            key, result = await self._queue.take(), ""
            if self._due(key):
                await self._cap.wait()
            # It may have gone or caught up while it waited for its turn.
            if due := self._due(key):
                result = await self._move(*due)
                self._metrics.reconciles.labels(result).inc()
            if result in ("failed", "unmoved"):
                self._queue.retry(key)
            else:
                self._queue.done(key)

    def _due(self, key: WorkloadKey) -> tuple[IndexedWorkload, Summary] | None:
        entry = self._workloads.get(key)
        if entry and entry.summary and (entry.summary.intent or entry.retry_is_due):
            return entry, entry.summary
        return None

    async def _move(self, entry: IndexedWorkload, before: Summary) -> str:
        """Returns the result, as the metric names it."""
        key, kind = entry.snapshot.key, entry.snapshot.kind
        namespace = self._view.namespaces.metadata(key.namespace)
        if not entry.retry_is_due:
            entry.echoes = entry.echoes + 1 if _is_an_echo(entry, before, namespace) else 0
            if entry.echoes >= _MOST_ECHOES:
                await self._hold_for_echoes(entry, before)
                return "refused"
        elif entry.echoes >= _MOST_ECHOES:
            entry.echoes = _RETRIED
        only_the_record = before.intent is Intent.RECORD_ONLY
        manager = RECORD_ONLY_MANAGER if only_the_record else RECONCILE_MANAGER
        place = {"kind": key.kind, "namespace": key.namespace, "workload": key.name}
        try:
            path = kind.resource.path(key.namespace, key.name)
            obj = await self._view.client.patch(path, {}, fieldManager=manager)
        except NotFound:
            return "gone"
        except Refused as error:
            logger.info("the cluster refused a move: %s", safe_to_log(error), extra=place)
            labels = self._view.context(key.namespace).namespace_labels
            may_be_old_news = kind.update_webhook and TEMPLATES_MAY_NOT_CHANGE.search(str(error))
            if may_be_old_news and self._view.rules.may_just_have_lifted(kind, labels):
                return "failed"
            await self._note_refusal(entry, before, str(error), only_the_record)
            if entry.refusals == 1 and not (entry.snapshot.parent or only_the_record):
                # The record then keeps the move out of the author's updates, and of other moves.
                with contextlib.suppress(ApiError):
                    await self._view.client.patch(path, {}, fieldManager=REFUSED_MANAGER)
            return "refused"
        except ApiError as error:
            logger.warning("cannot patch: %s", safe_to_log(error), extra=place)
            return "failed"
        snapshot = take_snapshot(workload_of(kind, obj))
        if self._workloads.get(key) is not entry or snapshot.uid != entry.snapshot.uid:
            return "gone"
        unchanged = snapshot.packed == entry.snapshot.packed
        entry.retry_is_due, entry.refusals = False, 0
        entry.last_move = before.goal, time.monotonic(), namespace
        if not (only_the_record and unchanged):
            entry.refusal = None
        if snapshot.version > entry.snapshot.version:
            entry.snapshot = snapshot
            if not unchanged:
                self._workload_changed(snapshot)
        await self._assessor.assess(entry)
        after = entry.summary
        if after and after.intent and after.is_no_further_than(before):
            await self._assessor.consult(entry)
            if entry.summary and not entry.summary.intent:
                return "refused"
            logger.warning("the webhook left the workload behind; will retry", extra=place)
            return "unmoved"
        logger.info("workload moved", extra=place)
        return "moved"

    async def _note_refusal(
        self, entry: IndexedWorkload, before: Summary, message: str, only_the_record: bool
    ) -> None:
        key, index = entry.snapshot.key, self._view.overlays.index
        overlays = (index.get(key_of(overlay, key.namespace)) for overlay in before.outcomes)
        contents = [each.version.content for each in overlays if each]
        quotable = [entry.snapshot.unpack().obj, *(each.body for each in contents)]
        if any(each.variables for each in contents):
            quotable.append(await self._assessor.moved_object(entry))
        reason = reason_for(message, quotable)
        if reason == IMMUTABLE and only_the_record:
            reason = _KEEPS_NO_RECORD
        entry.refusal, entry.retry_is_due = Refusal(reason, before.goal), False
        if reason != IMMUTABLE:
            wait = self._seconds * min(_FIRST_WAIT * 2**entry.refusals, _LONGEST_WAIT)
            entry.refusals = min(entry.refusals + 1, 16)
            asyncio.get_running_loop().call_later(wait, self._retry, key, entry.refusal)
        await self._assessor.assess(entry)

    async def _hold_for_echoes(self, entry: IndexedWorkload, before: Summary) -> None:
        """It stays held until someone else changes an input. The first time it is tried once more,
        since a person may just have been quick."""
        entry.refusal = Refusal(_KEEPS_MOVING, before.goal)
        if entry.echoes < _RETRIED:
            loop, wait = asyncio.get_running_loop(), self._seconds * _FIRST_WAIT
            loop.call_later(wait, self._retry, entry.snapshot.key, entry.refusal)
        await self._assessor.assess(entry)

    def _retry(self, key: WorkloadKey, refusal: Refusal) -> None:
        """Status goes on saying `Refused` meanwhile."""
        entry = self._workloads.get(key)
        if entry and entry.refusal is refusal:
            entry.retry_is_due = True
            self._queue.add(key)


def _is_an_echo(entry: IndexedWorkload, due: Summary, namespace: object) -> bool:
    """Returns whether a move is due only for new inputs that came right after our last one. No move
    changes a namespace."""
    goal, moved_at, namespace_then = entry.last_move
    is_prompt = due.since - moved_at < _ECHO_SECONDS and namespace == namespace_then
    return is_prompt and goal != due.goal and alike_but_for_inputs(goal, due.goal)
