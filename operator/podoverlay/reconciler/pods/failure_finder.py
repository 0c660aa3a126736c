"""Finds the pods that can't start for a value that an overlay set."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterator
from functools import partial

from podoverlay.engine import read_changes
from podoverlay.kinds.pods import PodOwner
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.errors import ApiError, safe_to_log
from podoverlay.kube.informer import Informer
from podoverlay.kube.pods import PENDING
from podoverlay.kube.resources import PODS
from podoverlay.kube.waiting import until_set
from podoverlay.names import BATCH_JOB
from podoverlay.reconciler.pods.failure_index import Failure
from podoverlay.reconciler.pods.round_memory import RoundMemory
from podoverlay.reconciler.pods.unwatched import EVENT_SECONDS, Unwatched
from podoverlay.reconciler.pods.verdicts import Verdicts
from podoverlay.reconciler.pods.wait_index import WaitIndex, WaitingRole
from podoverlay.reconciler.pods.watches import PodWatches
from podoverlay.reconciler.snapshot import Snapshot, WorkloadKey
from podoverlay.reconciler.workload_index import WorkloadIndex
from podoverlay.scheduling.obstacles import Obstacle, Site
from podoverlay.scheduling.references import admission_references
from podoverlay.status.failures import NODE_PATIENCE_SECONDS, PATIENCE_SECONDS, Blamed
from podoverlay.status.waits import (
    FAILED_MOUNT,
    SCALE_UP_EVENTS,
    VOLUME,
    is_scaling_up,
    may_have_an_obstacle,
    mount_failure,
    obstacles_behind,
)
from podoverlay.tree import Json

logger = logging.getLogger(__name__)

# Rounds are at least the first apart, and at most the second, as time alone makes a failure last.
_PAUSE_SECONDS, _IDLE_SECONDS = 0.5, 5


class FailureFinder:
    """Goes over all Pending pods in rounds."""

    def __init__(
        self,
        view: ClusterView,
        workloads: WorkloadIndex,
        pods: PodWatches,
        report: Callable[[list[Failure]], None],
        seconds: int,
    ) -> None:
        self._view, self._workloads, self._pods, self._report = view, workloads, pods, report
        self.wake = asyncio.Event()
        waits = self._waits = WaitIndex(view.kind_store.kinds, self.wake.set)
        self.informer = Informer(
            view.client, PODS, waits, seconds, fields=PENDING, keep=waits.summary, lost=waits.forget
        )
        self._memory = RoundMemory()
        self._verdicts = Verdicts(view, workloads, self._memory)
        self._unwatched = Unwatched(view, self._memory)

    async def run(self) -> None:
        await self.informer.answered.wait()
        found: dict[Hashable, list[Failure]] = {}
        while True:
            self.wake.clear()
            self._memory.next_round()
            last, found = found, {}
            for subject, find in await self._subjects():
                try:
                    found[subject] = await find()
                except ApiError as error:
                    # A failed read must neither end a hold, nor keep the others from their turn.
                    logger.warning("cannot tell why pods wait: %s", safe_to_log(error))
                    found[subject] = last.get(subject, [])
            self._report([failure for some in found.values() for failure in some])
            await asyncio.sleep(_PAUSE_SECONDS)
            await until_set(self.wake, _IDLE_SECONDS)

    async def _subjects(self) -> list[tuple[Hashable, Callable[[], Awaitable[list[Failure]]]]]:
        """Returns what to look into: waiting pods, and workloads whose pods may be refused."""
        view, roles = self._view, self._waits.by_role() if self._view.overlays.stored else {}
        refusable = (
            it.snapshot
            for it in self._workloads.entries()
            if it.summary
            and it.summary.names
            and any(self._site(it.snapshot.key.namespace).missing(it.summary.names))
        )
        changes = view.changes, view.surroundings.changes
        scopes = await self._memory.once(changes, self._scopes_of_refusable_jobs)
        return [
            *((role, partial(self._of_waiting_role, role, pods)) for role, pods in roles.items()),
            *((it.key, partial(self._of_refused_pods, it)) for it in refusable),
            *((scope, partial(self._of_refused_jobs, scope)) for scope in scopes),
        ]

    async def _of_waiting_role(self, waiting: WaitingRole, pods: dict[str, int]) -> list[Failure]:
        owner, hints, wait = waiting
        site = self._site(owner.namespace)
        oldest = min(pods, key=pods.__getitem__)
        age = self._view.client.server_time() - pods[oldest]
        # Every pod is being made for a moment, so only a slow one's Events are read.
        is_slow = wait.reason == VOLUME and age > EVENT_SECONDS
        if not (is_slow or may_have_an_obstacle(wait, site)):
            return []
        found, events = [], partial(self._unwatched.pod_events, owner.namespace)
        for snapshot in await self._with_overlays(owner, oldest):
            if is_slow:
                # A volume's content is not kept, so an older pod may have had another.
                changed = max((it.time for it in read_changes(snapshot.changed)), default=0)
                current = [uid for uid, since in pods.items() if since >= changed]
                wait = mount_failure(await events([FAILED_MOUNT], current))
            find = partial(obstacles_behind, wait, site=site)
            for verdict in await self._verdicts.on(snapshot, (hints, wait), hints, find):
                for each in verdict.blamed:
                    is_lasting = age > PATIENCE_SECONDS
                    if each.obstacle.is_of_nodes:
                        is_lasting = age > NODE_PATIENCE_SECONDS and not is_scaling_up(
                            await events(SCALE_UP_EVENTS, pods)
                        )
                    found.append(_failure(snapshot, verdict.role, each, len(pods), is_lasting))
        return found

    async def _of_refused_pods(self, snapshot: Snapshot) -> list[Failure]:
        """Returns those that a role lacks while the API server would refuse them."""
        found, site = [], self._site(snapshot.key.namespace)
        roles = self._pods.roles_of_pods(snapshot) if snapshot.kind.reconciled else None
        counts = Counter(role.lower() for role, _ in roles or ())
        verdicts = await self._verdicts.on(snapshot, None, None, partial(_refusing, site))
        for role, wanted, some in verdicts:
            # Where its pods can't be seen, the next one at least is refused.
            lacking = min(wanted, 1) if roles is None else wanted - counts[role.lower()]
            for each in some if lacking > 0 else ():
                since = await self._memory.once((snapshot.uid, role, each.overlay), _now)
                is_lasting = time.monotonic() - since > PATIENCE_SECONDS
                found.append(_failure(snapshot, role, each, lacking, is_lasting))
        return found

    async def _scopes_of_refusable_jobs(self) -> set[str]:
        """Returns the namespaces, or an empty one for all, where an overlay gives batch Jobs a
        class or an account that is missing."""
        scopes, labels = set(), self._view.namespaces.labels
        for overlay in self._view.overlays.index:
            patches = overlay.version.content.patches
            specs = (
                it.template.get("spec") or {}
                for it in patches
                if it.tasks or overlay.names_kind(BATCH_JOB)
            )
            if names := [it for spec in specs for it in admission_references(spec)]:
                reached = (k for k, it in labels.items() if overlay.reaches_namespace(k, it))
                if any(any(self._site(it).missing(names)) for it in reached):
                    scopes.add(overlay.namespace)
        return {""} if "" in scopes else scopes

    async def _of_refused_jobs(self, scope: str) -> list[Failure]:
        """Batch Jobs are not watched, so only their Events lead to them."""
        jobs = await self._unwatched.refused_jobs(scope)
        return [failure for job in jobs for failure in await self._of_refused_pods(job)]

    def _site(self, namespace: str) -> Site:
        return Site(self._view.surroundings, namespace)

    async def _with_overlays(self, owner: PodOwner, pod: str) -> list[Snapshot]:
        """Returns the workloads above a pod that have overlays. A parent has its child's."""
        kinds, found = self._view.kind_store.kinds, list[Snapshot]()
        name = kinds.name_of(owner.api)
        key: WorkloadKey | None = WorkloadKey(name, owner.namespace, owner.name)
        if name == BATCH_JOB:
            job, key = await self._unwatched.job_of(owner, pod)
            found += filter(None, [job])
        entry = key and self._workloads.get(key)
        if entry and entry.snapshot.parent:
            entry = self._workloads.get(entry.snapshot.parent)
        if entry and entry.summary and entry.summary.recorded and entry.snapshot.packed:
            found.append(entry.snapshot)
        return found


async def _now() -> float:
    return time.monotonic()


def _refusing(site: Site, spec: Json) -> Iterator[Obstacle]:
    return site.missing(admission_references(spec))


def _failure(snapshot: Snapshot, role: str, cause: Blamed, pods: int, is_lasting: bool) -> Failure:
    message = f"on {role}, {cause.obstacle}"
    return Failure(snapshot.key, cause.overlay, cause.digest, message, pods, is_lasting)
