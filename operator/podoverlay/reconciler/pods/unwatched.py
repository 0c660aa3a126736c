"""Reads Events and batch Jobs, which the leader does not watch, while pods fail."""

import contextlib
import time
from collections.abc import Collection, Iterable
from functools import partial

from podoverlay.kinds.pods import PodOwner, has_ended
from podoverlay.kinds.registry import workload_of
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.errors import NotAllowed, Refused
from podoverlay.kube.pods import find_events
from podoverlay.kube.resources import PODS
from podoverlay.names import BATCH_JOB, RECORD
from podoverlay.reconciler.pods.round_memory import RoundMemory
from podoverlay.reconciler.snapshot import Snapshot, WorkloadKey, take_snapshot
from podoverlay.tree import Json

# How often the Events of one namespace are read, and those of all.
EVENT_SECONDS, _ALL_EVENTS_SECONDS = 15, 60

# A batch Job if it has overlays and is to run, and the workload whose child it is.
_JobAndMaker = tuple[Snapshot | None, WorkloadKey | None]


class Unwatched:
    """What the operator has no right to read counts as absent."""

    def __init__(self, view: ClusterView, memory: RoundMemory) -> None:
        self._view, self._memory = view, memory

    async def pod_events(
        self, namespace: str, reasons: Iterable[str], pods: Collection[str]
    ) -> list[Json]:
        found, period = [], time.monotonic() // EVENT_SECONDS
        for reason in reasons:
            read = partial(self._read_events, namespace, PODS.kind, reason)
            by_pod = await self._memory.once((namespace, reason, period), read)
            found += [event for uid in pods for event in by_pod.get(uid, ())]
        return found

    async def job_of(self, owner: PodOwner, pod: str) -> _JobAndMaker:
        read = partial(self._read_job, owner.namespace, owner.name)
        return await self._memory.once((owner, pod), read)

    async def refused_jobs(self, scope: str) -> list[Snapshot]:
        """Returns those of a namespace, or of all, whose Events say that a pod was refused."""

        async def read() -> list[Snapshot]:
            events = await self._read_events(scope, "Job", "FailedCreate")
            jobs = (some[0]["involvedObject"] for some in events.values())
            places = {(it.get("namespace", ""), it.get("name", "")) for it in jobs}
            return [job for it in places if (job := (await self._read_job(*it))[0])]

        period = time.monotonic() // (EVENT_SECONDS if scope else _ALL_EVENTS_SECONDS)
        return await self._memory.once((scope, period), read)

    async def _read_job(self, namespace: str, name: str) -> _JobAndMaker:
        kind, obj = self._view.kind_store.kinds[BATCH_JOB], None
        with contextlib.suppress(NotAllowed, Refused):
            obj = name and await self._view.client.find(kind.resource.path(namespace, name))
        job = workload_of(kind, obj or {})
        is_to_run = "deletionTimestamp" not in job.metadata and not has_ended(job)
        snapshot = take_snapshot(job) if is_to_run and RECORD in job.annotations else None
        maker = job.maker and WorkloadKey(job.maker["kind"], namespace, job.maker["name"])
        return snapshot, maker or None

    async def _read_events(self, namespace: str, kind: str, reason: str) -> dict[str, list[Json]]:
        with contextlib.suppress(NotAllowed):
            return await find_events(self._view.client, namespace, kind, f"reason={reason}")
        return {}
