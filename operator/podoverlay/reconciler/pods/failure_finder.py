"""Finds the pods that can't start for a value that an overlay set."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

from podoverlay.cpu_sharing import CpuSharing, OutOfTime
from podoverlay.engine import UnreadableRecord, read_changes, replayed
from podoverlay.kinds.pods import PodOwner, has_ended, pods_wanted, role_among, roles_of
from podoverlay.kinds.registry import workload_of
from podoverlay.kinds.workload import Workload
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.errors import ApiError, NotAllowed, Refused, safe_to_log
from podoverlay.kube.informer import Informer
from podoverlay.kube.pods import PENDING, find_events
from podoverlay.kube.resources import PODS
from podoverlay.merge.target import Target
from podoverlay.names import BATCH_JOB, RECORD
from podoverlay.reconciler.pods.failure_index import Failure
from podoverlay.reconciler.pods.wait_index import WaitIndex, WaitingRole
from podoverlay.reconciler.pods.watches import PodWatches
from podoverlay.reconciler.snapshot import Snapshot, WorkloadKey, take_snapshot
from podoverlay.reconciler.workload_index import WorkloadIndex
from podoverlay.scheduling.obstacles import Obstacle, Site
from podoverlay.scheduling.references import admission_references
from podoverlay.status.failures import NODE_PATIENCE_SECONDS, PATIENCE_SECONDS, Blamed, blamed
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

Answer = TypeVar("Answer")

# Rounds are at least the first apart, and at most the second, as time alone makes a failure last.
_PAUSE_SECONDS, _IDLE_SECONDS = 0.5, 5
# Every pod is being made for a moment. Events are read only after this long, and this often.
_EVENT_SECONDS, _ALL_EVENTS_SECONDS = 15, 60


class _Verdict(NamedTuple):
    """Whom one role's obstacles come from."""

    role: str
    wanted: int
    blamed: list[Blamed]


class FailureFinder:
    """Goes over all Pending pods in rounds. What a round has read or worked out, the next keeps
    for as long as it needs the same."""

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
        self._cpu = CpuSharing(threads=1)
        self._known: dict[Hashable, Any] = {}
        self._earlier: dict[Hashable, Any] = {}

    async def run(self) -> None:
        await self.informer.answered.wait()
        found: dict[Hashable, list[Failure]] = {}
        while True:
            self.wake.clear()
            self._earlier, self._known = self._known, {}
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
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.wake.wait(), _IDLE_SECONDS)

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
        scopes = await self._once(changes, self._scopes_of_refusable_jobs)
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
        is_slow = wait.reason == VOLUME and age > _EVENT_SECONDS
        if not (is_slow or may_have_an_obstacle(wait, site)):
            return []
        found = []
        for snapshot in await self._with_overlays(owner, oldest):
            if is_slow:
                # A volume's content is not kept, so an older pod may have had another.
                changed = max((it.time for it in read_changes(snapshot.changed)), default=0)
                current = [uid for uid, since in pods.items() if since >= changed]
                wait = mount_failure(await self._events(owner.namespace, [FAILED_MOUNT], current))
            find = partial(obstacles_behind, wait, site=site)
            for verdict in await self._verdicts(snapshot, (hints, wait), hints, find):
                for each in verdict.blamed:
                    is_lasting = age > PATIENCE_SECONDS
                    if each.obstacle.is_of_nodes:
                        is_lasting = age > NODE_PATIENCE_SECONDS and not is_scaling_up(
                            await self._events(owner.namespace, SCALE_UP_EVENTS, pods)
                        )
                    found.append(_failure(snapshot, verdict.role, each, len(pods), is_lasting))
        return found

    async def _of_refused_pods(self, snapshot: Snapshot) -> list[Failure]:
        """Returns those that a role lacks while the API server would refuse them."""
        found, site = [], self._site(snapshot.key.namespace)
        roles = self._pods.roles_of_pods(snapshot) if snapshot.kind.reconciled else None
        counts = Counter(role.lower() for role, _ in roles or ())
        for role, wanted, some in await self._verdicts(
            snapshot, None, None, partial(_refusing, site)
        ):
            # Where its pods can't be seen, the next one at least is refused.
            lacking = min(wanted, 1) if roles is None else wanted - counts[role.lower()]
            for each in some if lacking > 0 else ():
                since = await self._once((snapshot.uid, role, each.overlay), _now)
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
                reached = (
                    k
                    for k, it in labels.items()
                    if overlay.namespace in ("", k) and not overlay.namespaces.miss(it)
                )
                if any(any(self._site(it).missing(names)) for it in reached):
                    scopes.add(overlay.namespace)
        return {""} if "" in scopes else scopes

    async def _of_refused_jobs(self, scope: str) -> list[Failure]:
        """Batch Jobs are not watched, so only their Events lead to them."""

        async def read() -> list[Snapshot]:
            events = await self._read_events(scope, "Job", "FailedCreate")
            jobs = (some[0]["involvedObject"] for some in events.values())
            places = {(it.get("namespace", ""), it.get("name", "")) for it in jobs}
            return [job for it in places if (job := (await self._read_job(*it))[0])]

        period = time.monotonic() // (_EVENT_SECONDS if scope else _ALL_EVENTS_SECONDS)
        jobs = await self._once((scope, period), read)
        return [failure for job in jobs for failure in await self._of_refused_pods(job)]

    def _site(self, namespace: str) -> Site:
        return Site(self._view.surroundings, namespace)

    async def _with_overlays(self, owner: PodOwner, pod: str) -> list[Snapshot]:
        """Returns the workloads above a pod that have overlays. A parent has its child's."""
        kinds, found = self._view.kind_store.kinds, list[Snapshot]()
        name = kinds.name_of(owner.api)
        key: WorkloadKey | None = WorkloadKey(name, owner.namespace, owner.name)
        if name == BATCH_JOB:
            job, key = await self._once((owner, pod), partial(self._read_job, *owner[1:]))
            found += filter(None, [job])
        entry = key and self._workloads.get(key)
        if entry and entry.snapshot.parent:
            entry = self._workloads.get(entry.snapshot.parent)
        if entry and entry.summary and entry.summary.recorded and entry.snapshot.packed:
            found.append(entry.snapshot)
        return found

    async def _read_job(
        self, namespace: str, name: str
    ) -> tuple[Snapshot | None, WorkloadKey | None]:
        """Returns a batch Job if it has overlays, and the workload whose child it is."""
        kind, obj = self._view.kind_store.kinds[BATCH_JOB], None
        with contextlib.suppress(NotAllowed, Refused):
            obj = name and await self._view.client.find(kind.resource.path(namespace, name))
        job = workload_of(kind, obj or {})
        is_to_run = "deletionTimestamp" not in job.metadata and not has_ended(job)
        maker = job.maker and WorkloadKey(job.maker["kind"], namespace, job.maker["name"])
        return take_snapshot(
            job
        ) if is_to_run and RECORD in job.annotations else None, maker or None

    async def _events(
        self, namespace: str, reasons: Iterable[str], pods: Collection[str]
    ) -> list[Json]:
        found, period = [], time.monotonic() // _EVENT_SECONDS
        for reason in reasons:
            read = partial(self._read_events, namespace, PODS.kind, reason)
            by_pod = await self._once((namespace, reason, period), read)
            found += [event for uid in pods for event in by_pod.get(uid, ())]
        return found

    async def _read_events(self, namespace: str, kind: str, reason: str) -> dict[str, list[Json]]:
        with contextlib.suppress(NotAllowed):
            return await find_events(self._view.client, namespace, kind, f"reason={reason}")
        return {}

    async def _verdicts(
        self,
        snapshot: Snapshot,
        question: Hashable,
        hints: Collection[str] | None,
        find: Callable[[Json], Iterable[Obstacle]],
    ) -> list[_Verdict]:
        """Returns that for the role with these hints, or with none, for each that should run."""
        namespace = snapshot.key.namespace

        def job(checkpoint: Callable[[], None]) -> list[_Verdict]:
            workload = snapshot.unpack()
            context = self._view.context(namespace, self._owner_of(workload), checkpoint=checkpoint)
            merged = replayed(workload, context)
            verdicts = []
            for role in _roles(workload, hints):
                # A pod counts once for an overlay, however many obstacles that brings.
                causes = {it.overlay: it for it in blamed(merged, role.key, context, find)}
                verdicts.append(_Verdict(role.key, pods_wanted(workload, role), [*causes.values()]))
            return verdicts

        async def work_out() -> list[_Verdict]:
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
        return await self._once((snapshot.packed, question, changes), work_out)

    def _owner_of(self, task: Workload) -> Workload | None:
        if not (owner := task.selected_through):
            return None
        entry = self._workloads.get(
            WorkloadKey(owner["kind"], task.metadata["namespace"], owner["name"])
        )
        return entry.snapshot.unpack() if entry and entry.snapshot.packed else None

    async def _once(self, key: Hashable, find: Callable[[], Awaitable[Answer]]) -> Answer:
        if key not in self._known:
            self._known[key] = self._earlier[key] if key in self._earlier else await find()
        return self._known[key]


async def _now() -> float:
    return time.monotonic()


def _roles(workload: Workload, hints: Collection[str] | None) -> list[Target]:
    if hints is not None:
        return list(filter(None, [role_among(workload, hints)]))
    return [] if workload.suspended or has_ended(workload) else roles_of(workload)


def _refusing(site: Site, spec: Json) -> Iterator[Obstacle]:
    return site.missing(admission_references(spec))


def _failure(snapshot: Snapshot, role: str, cause: Blamed, pods: int, is_lasting: bool) -> Failure:
    message = f"on {role}, {cause.obstacle}"
    return Failure(snapshot.key, cause.overlay, cause.digest, message, pods, is_lasting)
