"""The workloads that are behind. A declared kind has a queue and workers of its own, so that its
slow webhook holds up no other kind."""

from podoverlay.reconciler.queue import WorkQueue
from podoverlay.reconciler.snapshot import WorkloadKey


class PatchQueues:
    """Finds the queue of a workload."""

    def __init__(self) -> None:
        self.built_in: WorkQueue[WorkloadKey] = WorkQueue()
        self.declared: dict[str, WorkQueue[WorkloadKey]] = {}

    def __len__(self) -> int:
        return len(self.built_in) + sum(map(len, self.declared.values()))

    def of(self, key: WorkloadKey) -> WorkQueue[WorkloadKey]:
        return self.declared.get(key.kind, self.built_in)
