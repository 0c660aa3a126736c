"""The validating webhook: refuses bad overlays, and announces changes before they are stored."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from podoverlay.cpu_sharing import CpuSharing
from podoverlay.errors import InvalidObject, Problem
from podoverlay.kinds.declaring import is_workload_kind
from podoverlay.kinds.overlay_checks import KindFindings, check_against_kinds, kinds_meant
from podoverlay.kinds.registry import KindRegistry
from podoverlay.kube.cluster_view import ClusterView, NamespaceNotice, Notice, OverlayNotice
from podoverlay.kube.errors import ApiError, safe_to_log
from podoverlay.kube.probe import probe_answer
from podoverlay.lint.canaries import replacing_warnings
from podoverlay.names import PROBE
from podoverlay.spec.overlay import DRY_RUN_TURNED_ON, STILL_IN_FORCE, Overlay, overlay_key
from podoverlay.spec.reading import read_overlay
from podoverlay.spec.sample_pods import SamplePod, sample_pods
from podoverlay.status.pods import NEEDS_CHART_VALUE
from podoverlay.tree import Json, annotations_of, dig
from podoverlay.webhook.callers import CallerGate
from podoverlay.webhook.kind_validation import judge_kind
from podoverlay.webhook.review import Answer, Review
from podoverlay.webhook.workload_check import WorkloadCheck

_MOST_PROBLEMS = 20


class Validator:
    """Admits overlays and WorkloadKinds, and hears of changes to namespaces."""

    def __init__(
        self,
        view: ClusterView,
        kinds: KindRegistry,
        tell_peers: Callable[[Notice], Awaitable[None]],
        gate: CallerGate,
        cpu: CpuSharing,
    ) -> None:
        self._gate = gate
        self._view, self._kinds, self._tell_peers, self._cpu = view, kinds, tell_peers, cpu

    async def __call__(self, review: Review) -> Answer:
        if is_workload_kind(review.obj):
            try:
                return Answer("allowed", warnings=await judge_kind(review.obj, self._view))
            except InvalidObject as error:
                return _refusal(error.problems)
        if review.dry_run and PROBE in annotations_of(review.obj):
            if review.namespace:
                await self._view.refresh_namespace(review.namespace)
            facts = probe_answer(
                self._view, review.namespace, refused=self._gate.has_refused_lately
            )
            return Answer("allowed", refusal=facts)
        deletes = review.operation == "DELETE"
        answer = Answer("allowed") if deletes else await self._judge(review)
        if not answer.refusal and not review.dry_run:
            obj = review.old if deletes else review.obj
            generation = 0 if deletes else dig(obj, "metadata", "generation")
            if isinstance(generation, int):
                uid = str(dig(obj, "metadata", "uid"))
                await self._announce(
                    OverlayNotice(*overlay_key(obj, review.namespace), uid, generation)
                )
        return answer

    async def note_labels(self, review: Review) -> Answer:
        """For a namespace whose labels or annotations are about to change."""
        old = review.old.get("metadata") or {}
        if not review.dry_run and str(old.get("resourceVersion")).isdecimal():
            name, uid = str(old.get("name")), str(old.get("uid"))
            await self._announce(NamespaceNotice(name, uid, int(old["resourceVersion"])))
        return Answer("allowed")

    async def _announce(self, notice: Notice) -> None:
        self._view.expect(notice)
        await self._tell_peers(notice)

    async def _judge(self, review: Review) -> Answer:
        view, work = self._view, partial(self._examine, review)
        try:
            overlay, standing, pods = await self._cpu.run_in_turn(
                review.namespace, review.held_bytes, work
            )
        except InvalidObject as error:
            return _refusal(error.problems)
        if overlay.faults and not standing:
            return _refusal(overlay.faults)
        if overlay.needs_host_access:
            await view.refresh_namespace(overlay.namespace)
        forbidden = overlay.forbidden(view.context(overlay.namespace).namespace_labels)
        if forbidden and (overlay.host_grants or not standing):
            return _refusal(forbidden)
        misfits, doubts = await self._against_kinds(overlay, review)
        old_kinds = dig(review.old, "spec", "selector", "kinds")
        if misfits and not (standing and old_kinds == dig(review.obj, "spec", "selector", "kinds")):
            return _refusal(misfits)
        warnings = list(
            map(str, (*overlay.faults, *forbidden, *overlay.warnings, *misfits, *doubts))
        )
        if overlay.faults or forbidden:
            warnings.insert(0, f"the overlay {STILL_IN_FORCE}")
        try:
            if not standing:
                faults, doubts = await view.dry_runs.examine(pods)
                if faults:
                    return _refusal(faults)
                warnings += map(str, doubts)
        except ApiError as error:
            warnings.append(f"only our own rules have checked this overlay: {safe_to_log(error)}")
        if overlay.version.replaces_pods and not view.rules.allow_replacing_pods:
            warnings.append(NEEDS_CHART_VALUE)
        if overlay.dry_run and review.old and not dig(review.old, "spec", "dryRun"):
            warnings.append(str(DRY_RUN_TURNED_ON))
        if overlay.version.replaces:
            # The same `kubectl apply` may just have made the one that it replaces.
            await view.read_announced(overlay.namespace)
            index, labels = view.overlays.index, view.context(overlay.namespace).namespace_labels
            overlay = index.placed(overlay)
            warnings += map(str, replacing_warnings(overlay, index, labels))
        warnings += map(str, await WorkloadCheck(overlay, view, self._cpu).warnings(self._kinds))
        return Answer("allowed", warnings=warnings)

    async def _against_kinds(self, overlay: Overlay, review: Review) -> KindFindings:
        """The same `kubectl apply` may just have made a WorkloadKind, or a CRD."""
        store, kinds = self._view.kind_store, self._kinds
        if not all(map(kinds.get, overlay.kinds or ())):
            await store.refresh()
        if overlay.version.content.field_names:
            meant = {it.resource for it in kinds_meant(overlay, kinds)}
            await asyncio.gather(*map(store.look_at, meant))
        named_before = dig(review.old, "spec", "selector", "kinds") or ()
        return check_against_kinds(overlay, kinds, named_before)

    def _examine(
        self, review: Review, checkpoint: Callable[[], None]
    ) -> tuple[Overlay, bool, list[SamplePod]]:
        """The overlay, whether it merges as it is stored, and the pods to try it out with."""
        overlay = self._read(review.obj, review)
        standing = self._merges_as_stored(overlay, review)
        if standing or overlay.faults:
            return overlay, standing, []
        schema = self._view.overlays.schema
        return overlay, standing, list(sample_pods(overlay.version.content, schema, checkpoint))

    def _read(self, obj: Json, review: Review) -> Overlay:
        schema = self._view.overlays.schema
        return read_overlay(obj, schema, review.namespace or "default", stored=True)

    def _merges_as_stored(self, overlay: Overlay, review: Review) -> bool:
        """An overlay from before a rule may still be narrowed, paused or made a dry run."""
        try:
            old = self._read(review.old, review)
        except InvalidObject:
            return False
        same_patches = old.version.content.json == overlay.version.content.json
        return same_patches and set(overlay.faults) <= set(old.faults)


def _refusal(problems: Sequence[Problem]) -> Answer:
    lines = [str(problem) for problem in problems[:_MOST_PROBLEMS]]
    if len(problems) > _MOST_PROBLEMS:
        lines.append(f"and {len(problems) - _MOST_PROBLEMS} more; `podoverlay validate` lists all")
    return Answer("refused", refusal=lines[0] if len(lines) == 1 else "\n  ".join(["", *lines]))
