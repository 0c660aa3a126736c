"""The mutating webhook: fetches what the step needs, runs it, and answers with a patch."""

import asyncio
import time
from collections.abc import Iterable

from podoverlay.engine.context import Context
from podoverlay.engine.create import admit_create
from podoverlay.engine.update import Intent, admit_update
from podoverlay.engine.verdicts import Verdicts
from podoverlay.errors import MALFORMED
from podoverlay.kinds.registry import BY_KIND, as_workload
from podoverlay.kinds.workload import Workload
from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.resources import resource_of
from podoverlay.limits import KIB, NESTING
from podoverlay.names import BATCH_JOBS_LABEL, RECONCILE_MANAGER, RECORD_ONLY_MANAGER
from podoverlay.spec.overlay import OverlayKey, key_of
from podoverlay.tree import Json, nests_deeper_than
from podoverlay.webhook.answer_memo import AnswerMemo
from podoverlay.webhook.json_patch import json_patch
from podoverlay.webhook.review import Answer, Review, encode_patch

# Larger requests go to a thread, so that small ones and health checks need not wait for them.
_INLINE_BYTES = 128 * KIB
# A reconciler that moves thousands of workloads need not cause a read for each.
_TRUSTED_SECONDS = 1.0


class Mutator:
    def __init__(self, view: ClusterView) -> None:
        self._view = view
        self._memo = AnswerMemo()
        self._confirmed: dict[OverlayKey, float] = {}

    async def __call__(self, review: Review) -> Answer:
        workload = as_workload(review.obj)
        if workload is None or review.operation not in ("CREATE", "UPDATE"):
            return Answer("unchanged")
        try:
            return await self._mutate(review, workload)
        except MALFORMED:
            if nests_deeper_than(review.obj, NESTING):
                return Answer("refused", refusal=f"nested more than {NESTING} levels deep")
            # Its CRD will refuse it in a moment, and words that better than we could.
            if problems := workload.shape_problems(self._view.overlays.schema):
                return Answer("unchanged", warnings=[f"no overlay is applied: {problems[0]}"])
            raise

    async def _mutate(self, review: Review, workload: Workload) -> Answer:
        view, namespace = self._view, review.namespace
        if in_doubt := view.in_doubt(namespace):
            await view.refresh(in_doubt)
        labels = view.namespaces.labels.get(namespace)
        # The API server sends a plain Job only once its namespace has the label.
        if namespace and (
            labels is None or (BATCH_JOBS_LABEL not in labels and workload.selector_input().opt_in)
        ):
            await view.refresh_namespace(namespace)
        owner = await self._owner(workload, namespace)
        if review.operation == "CREATE":
            return (await self._step(review, workload, view.context(namespace, owner)))[0]

        async def update(verdicts: Verdicts) -> tuple[Answer, list[str]]:
            return await self._step(review, workload, view.context(namespace, owner, verdicts))

        answer, moved = await view.dry_runs.settle(update)
        if moved and await self._was_behind(namespace, moved):
            answer, _ = await view.dry_runs.settle(update)
        return answer

    async def _owner(self, workload: Workload, namespace: str) -> Json | None:
        if not (reference := workload.selected_through):
            return None
        path = resource_of(BY_KIND[reference["kind"]]).path(namespace, str(reference.get("name")))
        return await self._view.client.find(path)

    async def _step(
        self, review: Review, workload: Workload, context: Context
    ) -> tuple[Answer, list[str]]:
        if review.size > _INLINE_BYTES:
            return await asyncio.to_thread(_run_step, review, workload, context)
        key = self._memo.key(review, workload, context)
        if known := self._memo.get(key):
            return known, []
        answer, moved = _run_step(review, workload, context)
        if key:
            self._memo.put(key, answer)
        return answer, moved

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
            return [view.namespaces.labels.get(namespace), *map(view.overlays.stored.get, keys)]

        before = known()
        await view.refresh(unconfirmed)
        await view.refresh_namespace(namespace)
        self._confirmed |= dict.fromkeys([*unconfirmed, (namespace, "")], now)
        return known() != before


def _run_step(review: Review, workload: Workload, context: Context) -> tuple[Answer, list[str]]:
    if review.operation == "CREATE":
        result = admit_create(workload, context)
    else:
        intent = Intent.AUTHOR
        if review.field_manager in (RECONCILE_MANAGER, RECORD_ONLY_MANAGER):
            full = review.field_manager == RECONCILE_MANAGER
            intent = Intent.RECONCILE if full else Intent.RECORD_ONLY
        result = admit_update(workload, type(workload)(review.old), context, intent)
    patch = encode_patch(json_patch(review.obj, result.obj)) if result.obj is not review.obj else ""
    return Answer("patched" if patch else "unchanged", patch, result.warnings), result.moved
