"""Finds the stuck pods of RayJobs' submitters. Only `refresh` replaces those."""

import contextlib
from collections.abc import Callable

from podoverlay.cpu_sharing import CpuSharing, OutOfTime
from podoverlay.engine.changes import Change
from podoverlay.engine.create import admit_create
from podoverlay.engine.pods import PodsBehind
from podoverlay.engine.tasks import changes_to_task
from podoverlay.kinds.batch import as_new
from podoverlay.kinds.registry import workload_of
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.pods import find_pods_behind
from podoverlay.names import BATCH_JOB, RAY_SUBMITTER
from podoverlay.reconciler.pod_watches import PodWatches
from podoverlay.reconciler.queue import RateCap
from podoverlay.reconciler.snapshot import Snapshot, WorkloadKey
from podoverlay.reconciler.workload_index import WorkloadIndex

_OWNER_KIND = RAY_SUBMITTER[1]


class Submitters:
    """A submitter's Job has its RayJob's name. It is read only while its pod has not started."""

    def __init__(
        self, view: ClusterView, workloads: WorkloadIndex, pods: PodWatches, cap: RateCap
    ) -> None:
        self._view, self._workloads, self._pods, self._cap = view, workloads, pods, cap
        self._cpu = CpuSharing(threads=1)

    def job_of(self, key: WorkloadKey) -> WorkloadKey | None:
        return key._replace(kind=BATCH_JOB) if key.kind == _OWNER_KIND else None

    def ray_job_that_waits_for(self, job: WorkloadKey) -> Snapshot | None:
        entry = (
            self._workloads.get(job._replace(kind=_OWNER_KIND)) if job.kind == BATCH_JOB else None
        )
        waits = entry and any(not pod.started for pod in self._pods.pods_of(job))
        return entry.snapshot if entry and waits and entry.snapshot.packed else None

    async def pods_behind(self, ray_job: Snapshot) -> PodsBehind:
        view, (_, namespace, name) = self._view, ray_job.key
        kind, changes = view.kind_store.kinds[BATCH_JOB], list[Change]()
        await self._cap.wait()
        job = workload_of(kind, await view.client.find(kind.resource.path(namespace, name)) or {})

        def compare(checkpoint: Callable[[], None]) -> list[Change]:
            context = view.context(namespace, ray_job.unpack(), checkpoint=checkpoint)
            copy = as_new(job)
            return changes_to_task(copy, job.with_obj(admit_create(copy, context).obj), context)

        if (job.selected_through or {}).get("uid") == ray_job.uid:
            with contextlib.suppress(OutOfTime):
                changes = await self._cpu.run(namespace, 0, compare)
        return await find_pods_behind(view.client, job, changes, view.overlays.schema)
