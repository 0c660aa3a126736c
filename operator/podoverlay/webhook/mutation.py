"""The mutating webhook: fetches what the engine needs, runs it, and answers with a patch."""

import time
from collections.abc import Callable, Iterable
from http import HTTPStatus

from podoverlay.cpu_sharing import CpuSharing
from podoverlay.engine import (
    Context,
    Intent,
    PodsStarted,
    Requester,
    Verdicts,
    admit_create,
    admit_update,
    with_changed,
)
from podoverlay.kinds.registry import KindRegistry, workload_of
from podoverlay.kinds.workload import Workload
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.errors import ApiError
from podoverlay.kube.pods import find_owners_of_started_pods
from podoverlay.kube.probe import probe_answer
from podoverlay.limits import NESTING
from podoverlay.names import (
    BATCH_JOBS_LABEL,
    CHANGED,
    PODS_CURRENT_MANAGER,
    PROBE,
    RECONCILE_MANAGER,
    RECORD_ONLY_MANAGER,
)
from podoverlay.spec.overlay import OverlayKey, key_of
from podoverlay.tree import ABSENT, nests_deeper_than, with_value
from podoverlay.webhook.requesters import Requesters
from podoverlay.webhook.review import Answer, Review, encode_patch, json_patch

# A reconciler that moves thousands of workloads need not cause a read for each.
_TRUSTED_SECONDS = 1.0
_MOST_REFUSALS = 5
_INTENTS = {RECONCILE_MANAGER: Intent.RECONCILE, RECORD_ONLY_MANAGER: Intent.RECORD_ONLY}


class Mutator:
    """Admits creates and updates of workloads."""

    def __init__(self, view: ClusterView, kinds: KindRegistry, cpu: CpuSharing) -> None:
        self._view, self._kinds, self._cpu = view, kinds, cpu
        self._requesters = Requesters(view.client, view.rules.account)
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
        except Exception:
            # A workload comes to us before its CRD has checked it. Checking each one first would
            # slow them all, so a failure is the workload's only if the check then finds its fault.
            if nests_deeper_than(review.obj, NESTING):
                return Answer("refused", refusal=f"nested more than {NESTING} levels deep")
            # Its CRD will refuse it in a moment, and words that better than we could.
            if problems := workload.shape_problems(self._view.overlays.schema):
                return Answer("unchanged", warnings=[f"no overlay is applied: {problems[0]}"])
            raise

    async def _mutate(self, review: Review, workload: Workload) -> Answer:
        view, namespace = self._view, review.namespace
        await view.settle_doubts(namespace)
        labels = view.namespaces.labels.get(namespace)
        # The API server sends a plain Job only once its namespace has the label.
        if namespace and (
            labels is None or (BATCH_JOBS_LABEL not in labels and workload.selector_input().opt_in)
        ):
            await view.refresh_namespace(namespace)
        if review.dry_run and review.operation == "CREATE" and PROBE in workload.annotations:
            return Answer(
                "unchanged", refusal=probe_answer(view, namespace, workload.annotations[PROBE])
            )
        if review.operation == "UPDATE" and await self._requesters.is_the_operator(review):
            requester = Requester()
        else:
            requester = await self._requesters.judge(review, workload)
            # Anyone can send the name of one of the operator's.
            review = review._replace(field_manager=None)
        owner, started = await self._owner(workload, review, requester), PodsStarted(answer=True)

        async def run(verdicts: Verdicts | None) -> tuple[Answer, list[str]]:
            def job(checkpoint: Callable[[], None]) -> tuple[Answer, list[str]]:
                now = int(view.client.server_time()) if review.operation == "UPDATE" else None
                context = view.context(
                    namespace, owner, verdicts, None, checkpoint, now, started, requester
                )
                return _run_engine(review, workload, context)

            return await self._cpu.run(namespace, review.held_bytes, job)

        if review.operation == "CREATE":
            return (await run(None))[0]
        answer, moved = await view.dry_runs.settle(run)
        if started.was_asked and not await self._has_started_pods(workload.with_obj(review.old)):
            started.answer = False
            answer, moved = await view.dry_runs.settle(run)
        if moved and await self._was_behind(namespace, moved):
            answer, _ = await view.dry_runs.settle(run)
        return answer

    async def _has_started_pods(self, stored: Workload) -> bool:
        """True where that can't be told."""
        kind, names = self._kinds.pod_owners(stored.kind, stored.name, stored.children)
        if not (kind.pod_label and names):
            return not kind.pod_label
        client, namespace = self._view.client, stored.metadata["namespace"]
        try:
            return bool(await find_owners_of_started_pods(client, kind, namespace, names))
        except ApiError:
            return True

    async def _owner(
        self, workload: Workload, review: Review, requester: Requester
    ) -> Workload | None:
        follows = review.field_manager == RECONCILE_MANAGER and workload.parent
        is_edited = review.old and not requester.is_controller and not workload.parent
        above = is_edited and workload.with_obj(review.old).maker
        if not (reference := workload.selected_through or follows or above):
            return None
        if not (kind := self._kinds.get(reference["kind"])):
            return None
        obj = await self._view.client.find(
            kind.resource.path(review.namespace, str(reference.get("name")))
        )
        return workload_of(kind, obj) if obj else None

    async def _was_behind(self, namespace: str, overlays: Iterable[str]) -> bool:
        """Reads the overlays from the API server, so that a lagging replica moves nothing back."""
        view, now = self._view, time.monotonic()
        self._confirmed = {
            k: at for k, at in self._confirmed.items() if now - at < _TRUSTED_SECONDS
        }
        keys = [key_of(overlay, namespace) for overlay in overlays]
        unconfirmed = [key for key in keys if key not in self._confirmed]
        if not unconfirmed and (namespace, "") in self._confirmed:
            return False

        def known() -> list[object]:
            return [view.namespaces.metadata(namespace), *map(view.overlays.stored.get, keys)]

        before = known()
        await view.refresh(unconfirmed)
        await view.refresh_namespace(namespace)
        self._confirmed |= dict.fromkeys([*unconfirmed, (namespace, "")], now)
        return known() != before


def _run_engine(review: Review, workload: Workload, context: Context) -> tuple[Answer, list[str]]:
    """The answer, and the overlays that it moves."""
    if review.operation == "CREATE":
        result = admit_create(workload, context)
    else:
        intent = _INTENTS.get(str(review.field_manager), Intent.AUTHOR)
        forgets = (
            review.field_manager == PODS_CURRENT_MANAGER and CHANGED not in workload.annotations
        )
        stored = with_changed(review.old, None) if forgets else review.old
        # The API server drops the status in an update's body, but only after it has called us.
        status = stored.get("status", ABSENT)
        workload = workload.with_obj(with_value(workload.obj, "status", status))
        result = admit_update(workload, workload.with_obj(stored), context, intent)
    if result.refusals:
        refusal = "; and ".join(result.refusals[:_MOST_REFUSALS])
        # With the overlays concerned, so that a lagging replica refuses nothing in vain.
        return Answer("refused", refusal=refusal, code=HTTPStatus.FORBIDDEN), list(result.outcomes)
    sent = workload.obj
    patch = encode_patch(json_patch(sent, result.obj)) if result.obj is not sent else ""
    return Answer("patched" if patch else "unchanged", patch, list(result.warnings)), result.moved
