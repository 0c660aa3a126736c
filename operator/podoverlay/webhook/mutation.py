"""The mutating webhook: fetches what the engine needs, runs it, and answers with a patch."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial
from http import HTTPStatus

from podoverlay.cpu_sharing import Busy, CpuSharing, OutOfTime
from podoverlay.engine import (
    ANY_ROLE,
    NOTHING_ABOVE,
    Context,
    Intent,
    PodChecks,
    Requester,
    Result,
    StartedRoles,
    State,
    admit_create,
    admit_update,
    seen_values,
    with_changed_text,
)
from podoverlay.kinds.lineage import IN_BETWEEN, api_kind_of
from podoverlay.kinds.registry import KindRegistry, workload_of
from podoverlay.kinds.workload import Workload
from podoverlay.kube.cluster_view import ClusterView, Notice
from podoverlay.kube.errors import ApiError
from podoverlay.kube.pods import find_started_roles
from podoverlay.kube.probe import probe_answer
from podoverlay.limits import NESTING
from podoverlay.metrics import Metrics
from podoverlay.names import (
    CHANGED,
    INLINE,
    OPT_IN_LABELS,
    PATCH,
    PODS_CURRENT_MANAGER,
    PROBE,
    RECONCILE_MANAGER,
    RECORD,
    RECORD_ONLY_MANAGER,
    REFUSED_MANAGER,
    STANDALONE,
)
from podoverlay.schema.node import PodSchema
from podoverlay.spec.overlay import OverlayKey, key_of
from podoverlay.tree import (
    ABSENT,
    Json,
    annotations_of,
    nests_deeper_than,
    with_annotation,
    with_value,
)
from podoverlay.webhook.pod_owners import PodOwners
from podoverlay.webhook.repeats import RepeatedRequests, Request
from podoverlay.webhook.requesters import Requesters
from podoverlay.webhook.review import Answer, Review, encode_patch, json_patch
from podoverlay.webhook.second_calls import marking, without_mark

# A reconciler that moves thousands of workloads need not cause a read for each.
_TRUSTED_SECONDS = 1.0
_MOST_REFUSALS = 5
_INTENTS = {
    RECONCILE_MANAGER: Intent.RECONCILE,
    RECORD_ONLY_MANAGER: Intent.RECORD_ONLY,
    REFUSED_MANAGER: Intent.NOTE_REFUSAL,
}


class Mutator:
    """Admits creates and updates of workloads."""

    def __init__(
        self,
        view: ClusterView,
        kinds: KindRegistry,
        tell_peers: Callable[[Notice], Awaitable[None]],
        cpu: CpuSharing,
        metrics: Metrics,
    ) -> None:
        self._view, self._kinds, self._cpu, self._metrics = view, kinds, cpu, metrics
        self._requesters = Requesters(view.client, view.rules.account)
        self._pod_owners = PodOwners(view, cpu, tell_peers)
        self._repeats = RepeatedRequests()
        self._confirmed: dict[OverlayKey, float] = {}

    async def __call__(self, review: Review) -> Answer:
        if review.operation not in ("CREATE", "UPDATE"):
            return Answer("unchanged")
        if not (workload := self._kinds.workload(review.obj)):
            # The leader may have learnt of its kind before us.
            await self._view.kind_store.refresh()
            if not (workload := self._kinds.workload(review.obj)):
                return Answer("unchanged")
        try:
            return await self._mutate(review, workload)
        except (ApiError, Busy, OutOfTime):
            raise
        except Exception:
            # A workload comes to us before its CRD has checked it. Checking each one first would
            # slow them all, so a failure is the workload's only if the check then finds its fault.
            check = partial(_answer_if_misshapen, workload, self._view.overlays.schema)
            if answer := await self._cpu.run_in_turn(review.namespace, review.held_bytes, check):
                return answer
            raise

    async def first(self, review: Review) -> Answer:
        """Returns the answer to a call ahead of other webhooks. They may yet supply what a required
        overlay needs, so a refusal is left to the call after them."""
        if (kind := self._kinds.kind_of(review.obj)) and not kind.is_declared:
            await self._view.read_announced(review.namespace)
            # Of these kinds' webhooks only Kueue's depends on us, and only on their metadata.
            is_plain = annotations_of(review.obj).keys().isdisjoint((RECORD, PATCH))
            if is_plain and not self._view.overlays.index.may_set_fields(review.namespace, kind):
                return Answer("unchanged")
        answer = await self(review)
        return Answer("unchanged") if answer.code is HTTPStatus.FORBIDDEN else answer

    async def _mutate(self, review: Review, workload: Workload) -> Answer:
        view, namespace = self._view, review.namespace
        await view.read_announced(namespace)
        labels = view.namespaces.labels.get(namespace)
        # The API server sends a plain Job or a pod only once its namespace has the label.
        label = OPT_IN_LABELS.get(workload.kind.name)
        if namespace and (
            labels is None or (label and label not in labels and workload.selector_input().opt_in)
        ):
            await view.refresh_namespace(namespace)
        if review.dry_run and review.operation == "CREATE" and PROBE in workload.annotations:
            return Answer(
                "unchanged", refusal=probe_answer(view, namespace, workload.annotations[PROBE])
            )
        if review.operation == "UPDATE" and await self._requesters.is_the_operator(review):
            requester, manager = Requester(), review.field_manager
        else:
            # Anyone can send the name of one of the operator's field managers.
            requester, manager = await self._requesters.identify(review, workload), None
        owner = await self._owner(workload, review, requester, manager)
        above = NOTHING_ABOVE
        if workload.kind.is_pod and requester.claims_are_trusted:
            above = await self._pod_owners.above(workload, namespace)
        now = int(view.client.server_time()) if review.operation == "UPDATE" else None
        request = None
        if not (manager or owner) and above is NOTHING_ABOVE:
            request = Request(
                review, workload, self._circumstances(review, workload, requester), now
            )
        if answer := request and self._repeats.answer(request):
            self._metrics.repeated_admissions.inc()
        else:
            context = partial(
                view.context, namespace, owner, now=now, requester=requester, above=above
            )
            answer, result = await self._decide(review, workload, manager, context)
            if request and _stands_for_its_like(review, result):
                # Once the answer is on its way.
                asyncio.get_running_loop().call_soon(self._note, request, answer, result, context)
        if review.old and not (answer.refusal or review.dry_run):
            await self._pod_owners.announce_update(review.old, namespace)
        return answer

    def _circumstances(self, review: Review, workload: Workload, requester: Requester) -> Hashable:
        """Returns what stands for all that an answer depends on, beside the request's objects."""
        view, namespace = self._view, review.namespace
        versions = view.changes, view.surroundings.changes, self._kinds.changes
        checks = review.old and view.rules.update_checks(
            workload.kind, view.namespaces.labels.get(namespace, {})
        )
        return namespace, requester, versions, checks or None

    async def _decide(
        self,
        review: Review,
        workload: Workload,
        manager: object,
        context: Callable[..., Context],
    ) -> tuple[Answer, Result]:
        """Returns the answer of the engine, which is run again if it turns out to lack a fact."""
        view, namespace = self._view, review.namespace
        # A guess, which is looked up if the engine needs it. A move mostly finds it right.
        started = StartedRoles(frozenset())

        async def run(answers: PodChecks | None) -> tuple[Answer, Result]:
            def job(checkpoint: Callable[[], None]) -> tuple[Answer, Result]:
                facts = context(answers, checkpoint=checkpoint, started=started)
                return _run_engine(review, workload, manager, facts)

            return await self._cpu.run(namespace, review.held_bytes, job)

        async def run_with_the_facts() -> tuple[Answer, Result]:
            is_a_guess = not started.was_asked
            found = await view.dry_runs.run_until_answered(run)
            if is_a_guess and started.was_asked:
                started.answer = await self._started_roles(workload.with_obj(review.old))
                if started.answer:
                    return await view.dry_runs.run_until_answered(run)
            return found

        if review.operation == "CREATE":
            return await run(None)
        changes = view.changes
        answer, result = await run_with_the_facts()
        # A replica whose watch lags must move nothing back, and refuse nothing in vain.
        if concerned := list(result.outcomes) if result.refusals else result.moved:
            await self._confirm(namespace, concerned)
            if view.changes != changes:
                return await run_with_the_facts()
        return answer, result

    def _note(
        self, request: Request, answer: Answer, result: Result, context: Callable[..., Context]
    ) -> None:
        def run(review: Review) -> Answer | None:
            def job(checkpoint: Callable[[], None]) -> Answer:
                sent = request.workload.with_obj(review.obj)
                return _run_engine(review, sent, None, context(checkpoint=checkpoint))[0]

            done = self._cpu.run_if_quick(review.namespace, review.held_bytes, job)
            return done[0] if done else None

        self._repeats.note(
            request, answer, lambda: seen_values(request.workload, result, context()), run
        )

    async def _started_roles(self, stored: Workload) -> frozenset[str]:
        kind, names = self._kinds.pod_owners(stored.kind, stored.name, stored.children)
        if not (kind.pod_label and names):
            return frozenset() if kind.pod_label else ANY_ROLE
        try:
            by_owner = await find_started_roles(
                self._view.client, kind, stored.metadata["namespace"], names
            )
        except ApiError:
            return ANY_ROLE
        return frozenset().union(*by_owner.values())

    async def _owner(
        self, workload: Workload, review: Review, requester: Requester, manager: object
    ) -> Workload | None:
        """Returns `Context.owner`: what a task is selected through, the parent that a child is to
        follow, or the maker of a declared kind's child that a stranger changes."""
        parent = manager == RECONCILE_MANAGER and workload.parent
        is_by_a_stranger = review.old and not requester.claims_are_trusted and not workload.parent
        maker = is_by_a_stranger and workload.with_obj(review.old).maker
        if not (reference := workload.selected_through or parent or maker):
            return None
        if not (kind := self._kinds.get(reference["kind"])):
            return None
        obj = await self._view.client.find(
            kind.resource.path(review.namespace, str(reference.get("name")))
        )
        return workload_of(kind, obj) if obj else None

    async def _confirm(self, namespace: str, overlays: Iterable[str]) -> None:
        """Reads these overlays and their namespace from the API server, unless it just has."""
        now = time.monotonic()
        self._confirmed = {
            k: at for k, at in self._confirmed.items() if now - at < _TRUSTED_SECONDS
        }
        keys = {
            (namespace, ""),
            *(key_of(overlay, namespace) for overlay in overlays if overlay != INLINE),
        }
        if unconfirmed := keys - self._confirmed.keys():
            await self._view.refresh(key for key in unconfirmed if key[1])
            await self._view.refresh_namespace(namespace)
            self._confirmed |= dict.fromkeys(unconfirmed, now)


async def mark_as_standalone(review: Review) -> Answer:
    """Returns the answer for a ReplicaSet or the like, whose owner is named by someone who has no
    right to. The match conditions have found that out."""
    named = {(it.group, it.kind): name for name, it in IN_BETWEEN.items()}
    marked = with_annotation(review.obj, STANDALONE, named.get(api_kind_of(review.obj)))
    patch = encode_patch(json_patch(review.obj, marked))
    return Answer("patched" if patch else "unchanged", patch)


def _run_engine(
    review: Review, sent: Workload, manager: object, context: Context
) -> tuple[Answer, Result]:
    """`manager` is the operator's field manager, or None for anyone else's request."""
    marks: list[Json] = []
    if review.operation == "CREATE":
        result = admit_create(sent, context)
    else:
        clears_changed = manager == PODS_CURRENT_MANAGER and CHANGED not in sent.annotations
        stored = sent.with_obj(
            with_changed_text(review.old, None) if clears_changed else review.old
        )
        # The API server drops the status in an update's body, but only after it has called us.
        status = stored.obj.get("status", ABSENT)
        sent = sent.with_obj(with_value(sent.obj, "status", status))
        obj = sent.obj
        if not manager and (unmarked := without_mark(review)) is not review.obj:
            obj = with_value(unmarked, "status", status)
            context = replace(context, requester=context.requester._replace(is_second_call=True))
        intent = _INTENTS.get(str(manager), Intent.AUTHOR)
        result = admit_update(sent.with_obj(obj), stored, context, intent)
        if not manager and RECORD in annotations_of(result.obj):
            marks = marking(result.obj, review)
    if result.refusals:
        refusal = "; and ".join(result.refusals[:_MOST_REFUSALS])
        return Answer("refused", refusal=refusal, code=HTTPStatus.FORBIDDEN), result
    operations = json_patch(sent.obj, result.obj)
    patch = encode_patch(operations and operations + marks)
    return Answer("patched" if patch else "unchanged", patch, list(result.warnings)), result


def _stands_for_its_like(review: Review, result: Result) -> bool:
    """Returns whether like requests get the same answer. In an update, a move or a hold may turn on
    the workload's pods, or on a dry run."""
    is_at_rest = not result.moved and all(
        it.state is State.APPLIED for it in result.outcomes.values()
    )
    return not result.refusals and (review.operation == "CREATE" or is_at_rest)


def _answer_if_misshapen(workload: Workload, schema: PodSchema, _: object) -> Answer | None:
    if nests_deeper_than(workload.obj, NESTING):
        return Answer("refused", refusal=f"nested more than {NESTING} levels deep")
    # Its CRD will refuse it in a moment, and words that better than we could.
    if problems := workload.shape_problems(schema):
        return Answer("unchanged", warnings=[f"no overlay is applied: {problems[0]}"])
    return None
