"""Works out which overlays the obstacles of a workload's roles come from."""

import asyncio
import logging
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import NamedTuple

from podoverlay.cpu_sharing import CpuSharing, OutOfTime
from podoverlay.engine import UnreadableRecord, replayed
from podoverlay.kinds.pods import has_ended, pods_wanted, role_among, roles_of
from podoverlay.kinds.workload import Workload
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.merge.target import Target
from podoverlay.reconciler.pods.round_memory import RoundMemory
from podoverlay.reconciler.snapshot import Snapshot, WorkloadKey
from podoverlay.reconciler.workload_index import WorkloadIndex
from podoverlay.scheduling.obstacles import Obstacle
from podoverlay.status.failures import Blamed, blamed
from podoverlay.tree import Json

logger = logging.getLogger(__name__)


class Verdict(NamedTuple):
    """Whom one role's obstacles come from."""

    role: str
    wanted: int
    blamed: list[Blamed]


class Verdicts:
    """Each takes several merges, so it stands until the workload or its surroundings change."""

    def __init__(self, view: ClusterView, workloads: WorkloadIndex, memory: RoundMemory) -> None:
        self._view, self._workloads, self._memory = view, workloads, memory
        self._cpu = CpuSharing(threads=1)

    async def on(
        self,
        snapshot: Snapshot,
        question: Hashable,
        hints: Collection[str] | None,
        find: Callable[[Json], Iterable[Obstacle]],
    ) -> list[Verdict]:
        """Returns that for the role with these hints, or with none, for each that should run."""
        namespace = snapshot.key.namespace

        def job(checkpoint: Callable[[], None]) -> list[Verdict]:
            workload = snapshot.unpack()
            context = self._view.context(namespace, self._owner_of(workload), checkpoint=checkpoint)
            merged = replayed(workload, context)
            verdicts = []
            for role in _roles(workload, hints):
                # A pod counts once for an overlay, however many obstacles that brings.
                causes = {it.overlay: it for it in blamed(merged, role.key, context, find)}
                verdicts.append(Verdict(role.key, pods_wanted(workload, role), [*causes.values()]))
            return verdicts

        async def work_out() -> list[Verdict]:
            await asyncio.sleep(0)
            try:
                return await self._cpu.run(namespace, 0, job)
            except (OutOfTime, UnreadableRecord):
                return []
            except Exception:  # one odd workload never stops the others
                place = {"namespace": namespace, "workload": snapshot.key.name}
                logger.exception("cannot tell why its pods wait", extra=place)
                return []

        changes = self._view.surroundings.changes
        return await self._memory.once((snapshot.packed, question, changes), work_out)

    def _owner_of(self, task: Workload) -> Workload | None:
        if not (owner := task.selected_through):
            return None
        key = WorkloadKey(owner["kind"], task.metadata["namespace"], owner["name"])
        entry = self._workloads.get(key)
        return entry.snapshot.unpack() if entry and entry.snapshot.packed else None


def _roles(workload: Workload, hints: Collection[str] | None) -> list[Target]:
    if hints is not None:
        return list(filter(None, [role_among(workload, hints)]))
    return [] if workload.suspended or has_ended(workload) else roles_of(workload)
