"""Finds the stuck pods of RayJobs' submitters. Only `refresh` replaces those."""

import contextlib
from collections.abc import Callable, Collection

from podoverlay.cpu_sharing import CpuSharing, OutOfTime
from podoverlay.engine import Change
from podoverlay.kinds.registry import workload_of
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.pods import find_pods_behind
from podoverlay.names import BATCH_JOB, RAY_SUBMITTER
from podoverlay.reconciler.pods.watches import PodWatches
from podoverlay.reconciler.queues import RateCap
from podoverlay.reconciler.snapshot import Snapshot, WorkloadKey
from podoverlay.reconciler.workload_index import WorkloadIndex
from podoverlay.status.pods import PodsBehind
from podoverlay.status.tasks import changes_to_task

_OWNER_KIND = RAY_SUBMITTER[1]


class Submitters:
    """A submitter's Job has its RayJob's name. It is read only while its pod has not started."""

    def __init__(
        self,
        view: ClusterView,
        workloads: WorkloadIndex,
        pods: PodWatches,
        cap: RateCap,
        unwatched: Collection[str],
    ) -> None:
        self._view, self._workloads, self._pods, self._cap = view, workloads, pods, cap
        self._unwatched, self._cpu = unwatched, CpuSharing(threads=1)

    def job_of(self, key: WorkloadKey) -> WorkloadKey | None:
        return key._replace(kind=BATCH_JOB) if key.kind == _OWNER_KIND else None

    def ray_job_that_waits_for(self, job: WorkloadKey) -> Snapshot | None:
        if job.kind != BATCH_JOB or job.namespace in self._unwatched:
            return None
        entry = self._workloads.get(job._replace(kind=_OWNER_KIND))
        waits = entry and any(not pod.started for pod in self._pods.pods_of(job))
        return entry.snapshot if entry and waits and entry.snapshot.packed else None

    async def pods_behind(self, ray_job: Snapshot) -> PodsBehind:
        view, (_, namespace, name) = self._view, ray_job.key
        kind, changes = view.kind_store.kinds[BATCH_JOB], list[Change]()
        await self._cap.wait()
        job = workload_of(kind, await view.client.find(kind.resource.path(namespace, name)) or {})

        def compare(checkpoint: Callable[[], None]) -> list[Change]:
            context = view.context(namespace, ray_job.unpack(), checkpoint=checkpoint)
            return changes_to_task(job, context)

        if (job.selected_through or {}).get("uid") == ray_job.uid:
            with contextlib.suppress(OutOfTime):
                changes = await self._cpu.run(namespace, 0, compare)
        return await find_pods_behind(view.client, job, changes, view.overlays.schema)
