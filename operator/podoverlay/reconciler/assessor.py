"""Runs the engine on the workloads in the index, and passes on what changed."""

import contextlib
import logging
import sys
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from podoverlay.cpu_sharing import CpuSharing, OutOfTime
from podoverlay.engine import (
    Assessment,
    Context,
    PodChecks,
    StartedRoles,
    assess,
    held,
    is_child_of,
    our_annotations,
    pod_spec,
    selecting,
)
from podoverlay.kinds.hooks import Reason
from podoverlay.kinds.pods import roles_of
from podoverlay.kinds.workload import Workload
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.limits import CPU_SECONDS
from podoverlay.lint.idle_parts import unmatched_entries
from podoverlay.reconciler.events import EventRecorder
from podoverlay.reconciler.pods.watches import PodWatches
from podoverlay.reconciler.queues import PatchQueues
from podoverlay.reconciler.snapshot import Snapshot
from podoverlay.reconciler.workload_index import IndexedWorkload, Summary, WorkloadIndex
from podoverlay.scheduling.references import Reference, admission_references
from podoverlay.spec.overlay import OverlayKey
from podoverlay.tree import Json

logger = logging.getLogger(__name__)

_NOT_ASSESSED = "NotAssessed"
_TOO_COSTLY = Reason(_NOT_ASSESSED, f"assessing it takes more than {CPU_SECONDS} s of CPU time")
_FAILED = Reason(_NOT_ASSESSED, "internal error; the operator's log has the place")
# About what one byte of JSON takes once it is parsed.
_PARSED_BYTES = 16
# Shared by the thousands of summaries that have nothing there.
_EMPTY: Mapping[str, Any] = {}


class WorkloadAssessor:
    """Keeps each workload's summary current. Those that are behind go into `behind`."""

    def __init__(
        self,
        view: ClusterView,
        workloads: WorkloadIndex,
        pods: PodWatches,
        behind: PatchQueues,
        events: EventRecorder,
        status_is_due: Callable[[OverlayKey], None],
        unwatched: Collection[str],
    ) -> None:
        self._view, self._workloads, self._pods, self._behind = view, workloads, pods, behind
        self._events, self._status_is_due = events, status_is_due
        self._unwatched = unwatched
        self._cpu = CpuSharing(threads=4)

    def assess_if_quick(self, entry: IndexedWorkload) -> bool:
        snapshot = entry.snapshot
        job = self._job(entry, self._view.dry_runs.answers())
        done = self._cpu.run_if_quick(snapshot.key.namespace, snapshot.size * _PARSED_BYTES, job)
        if done:
            entry.assessments += 1
            self._note(entry, snapshot, done[0])
        return bool(done)

    async def assess(self, entry: IndexedWorkload) -> None:
        if not self.assess_if_quick(entry):
            await self.assess_in_turn(entry)

    async def assess_in_turn(self, entry: IndexedWorkload) -> None:
        snapshot, started_after = entry.snapshot, entry.assessments
        changes = (surroundings := self._view.surroundings).changes
        summary = await self._in_turn(entry, self._view.dry_runs.answers())
        # Slow ones end in the order that they began in, but a quick one may have overtaken this.
        if entry.assessments == started_after:
            self._note(entry, snapshot, summary)
        if surroundings.changes != changes:
            # It may be held for an obstacle that went before anyone could know of the hold.
            surroundings.announce()

    async def consult(self, entry: IndexedWorkload) -> None:
        """Asks the API server what the webhook asked it, which another replica may have done."""
        await self._view.dry_runs.run_until_answered(partial(self._in_turn, entry))
        await self.assess(entry)

    async def moved_object(self, entry: IndexedWorkload) -> Json:
        """Returns the workload as the webhook would move it. Empty if that takes too long to
        tell."""
        snapshot, started = entry.snapshot, StartedRoles(self._pods.started_roles(entry.snapshot))

        def job(checkpoint: Callable[[], None]) -> Json:
            context = self._view.context(
                snapshot.key.namespace, checkpoint=checkpoint, started=started
            )
            return assess(snapshot.unpack(), context).result.obj

        with contextlib.suppress(OutOfTime):
            return await self._cpu.run_in_turn(snapshot.key.namespace, 0, job)
        return {}

    async def _in_turn(self, entry: IndexedWorkload, answers: PodChecks) -> Summary:
        try:
            # It holds only the packed snapshot while it waits.
            return await self._cpu.run_in_turn(
                entry.snapshot.key.namespace, 0, self._job(entry, answers)
            )
        except OutOfTime:
            return self._not_assessed(entry.snapshot, _TOO_COSTLY)

    def _job(
        self, entry: IndexedWorkload, answers: PodChecks
    ) -> Callable[[Callable[[], None]], Summary]:
        """Returns a job that assesses a workload. The job may run in a thread, so it must not read
        the entry."""
        snapshot, refusal = entry.snapshot, entry.refusal
        kind, namespace, name = snapshot.key
        parent = self._workloads.get(snapshot.parent) if snapshot.parent else None
        owner = parent.snapshot if parent and parent.snapshot.packed else None
        parent_then = hash(owner.packed) if owner and owner.changed else 0
        # A RayService stops naming its old cluster a while before that goes.
        last = entry.summary
        was_named = last and last.child_of == snapshot.parent is not None
        awaits_a_new_record = last and last.intent and not last.lags

        started = StartedRoles(self._pods.started_roles(snapshot))

        def job(checkpoint: Callable[[], None]) -> Summary:
            if not snapshot.packed or namespace in self._unwatched:
                return Summary(parent_then=parent_then)
            if was_named and not (awaits_a_new_record or (owner and owner.changed)):
                return Summary(child_of=snapshot.parent)
            try:
                workload, parent = snapshot.unpack(), owner.unpack() if owner else None
                context = self._view.context(
                    namespace, parent, answers, refusal, checkpoint, started=started
                )
                found = assess(workload, context)
                unmatched = _unmatched(found, context)
            except OutOfTime:
                raise
            except Exception:  # one odd workload never stops the others
                place = {"kind": kind, "namespace": namespace, "workload": name}
                logger.exception("cannot assess", extra=place)
                return self._not_assessed(snapshot, _FAILED)
            recorded = found.result.replayed.versions.values() if found.result.replayed else ()
            return Summary(
                outcomes={sys.intern(key): outcome for key, outcome in found.outcomes.items()},
                conflicts=found.conflicts,
                recorded={sys.intern(it.id): sys.intern(it.digest) for it in recorded},
                intent=found.intent,
                goal=sys.intern(found.result.goal),
                record=hash(tuple(our_annotations(workload.obj).values())),
                unreadable=found.result.unreadable,
                child_of=snapshot.parent if is_child_of(workload, parent) else None,
                lags=found.lags or _EMPTY,
                parent_then=parent_then,
                unmatched=unmatched or _EMPTY,
                names=_names_in(workload) if recorded else (),
                started_roles=started.answer if started.was_asked else None,
            )

        return job

    def _not_assessed(self, snapshot: Snapshot, reason: Reason) -> Summary:
        """Returns the summary of a workload that could not be assessed. It still shows in the
        status of each overlay that selects it."""
        overlays = selecting(snapshot.selector_input, self._view.context(snapshot.key.namespace))
        return Summary(dict.fromkeys(overlays, held(reason)))

    def _note(self, entry: IndexedWorkload, snapshot: Snapshot, summary: Summary) -> None:
        """A result for a workload that has changed since is dropped, as another is on its way."""
        key, before = snapshot.key, entry.summary
        if self._workloads.get(key) is not entry or entry.snapshot.packed != snapshot.packed:
            return
        if entry.refusal and entry.refusal.goal != summary.goal:
            entry.refusal, entry.refusals = None, 0
        for overlay in self._workloads.set_summary(entry, summary):
            self._status_is_due(overlay)
        self._events.workload_assessed(entry, before)
        if summary.intent and (not before or not summary.wants_the_overlays_of(before)):
            self._behind.of(key).hurry(key)
        elif summary.intent:
            self._behind.of(key).add(key)


def _names_in(workload: Workload) -> tuple[Reference, ...]:
    specs = (pod_spec(workload, role) for role in roles_of(workload))
    return tuple({it: None for spec in specs for it in admission_references(spec)})


def _unmatched(found: Assessment, context: Context) -> dict[str, frozenset[int]]:
    unmatched = {}
    for overlay in found.outcomes if (replayed := found.result.replayed) else ():
        context.checkpoint()
        live = context.live(overlay)
        if (
            live
            and replayed
            and (numbers := unmatched_entries(live.version.content, replayed.original))
        ):
            unmatched[sys.intern(overlay)] = numbers
    return unmatched
