"""The validating webhook: refuses bad overlays and WorkloadKinds, and announces changes early."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from itertools import islice

from podoverlay.cpu_sharing import CpuSharing
from podoverlay.errors import InvalidObject, Problem, abridge
from podoverlay.kinds.declaring import clash, is_workload_kind, read_workload_kind
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.overlay_checks import kinds_meant
from podoverlay.kinds.registry import KindRegistry
from podoverlay.kube.cluster_view import ClusterView, NamespaceNotice, Notice, OverlayNotice
from podoverlay.kube.errors import ApiError, safe_to_log
from podoverlay.kube.kind_store import problems_in_cluster
from podoverlay.kube.probe import probe_answer
from podoverlay.kube.schemas import look_up
from podoverlay.lint.obstacles import obstacle_on, written_obstacles
from podoverlay.lint.overlay import check_overlay, merges_as_stored
from podoverlay.names import PROBE
from podoverlay.spec.overlay import Overlay, overlay_key
from podoverlay.spec.reading import read_overlay
from podoverlay.spec.sample_pods import SamplePod, sample_pods
from podoverlay.tree import Json, annotations_of, dig
from podoverlay.webhook.callers import CallerGate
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
        unwatched: Collection[str],
    ) -> None:
        self._gate, self._unwatched = gate, unwatched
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
        """Returns the answer for a namespace whose labels or annotations are about to change."""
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
            overlay, stored, pods = await self._cpu.run_in_turn(
                review.namespace, review.held_bytes, work
            )
        except InvalidObject as error:
            return _refusal(error.problems)
        await self._read_what_it_depends_on(overlay)
        context, may_replace_pods = view.context(overlay.namespace), view.rules.allow_replacing_pods
        found = check_overlay(overlay, stored, self._kinds, context, may_replace_pods)
        if found.problems:
            return _refusal(found.problems)
        warnings = [*found.on_writing, *found.lasting]
        try:
            faults, doubts = await view.dry_runs.examine(pods)
            if faults:
                return _refusal(faults)
            warnings += doubts
        except ApiError as error:
            unchecked = f"the API server could not check this overlay: {safe_to_log(error)}"
            warnings.append(Problem((), unchecked))
        warnings += (obstacles := await self._obstacles(overlay))
        trials = [] if obstacles else [obstacle_on]
        check = WorkloadCheck(context.index.placed(overlay), view, self._cpu, *trials)
        return Answer("allowed", warnings=[*map(str, warnings + await check.warnings(self._kinds))])

    async def _obstacles(self, overlay: Overlay) -> list[Problem]:
        view = self._view
        namespaces = {k: it for k, it in view.namespaces.labels.items() if k not in self._unwatched}

        def find(checkpoint: Callable[[], None]) -> list[Problem]:
            context = view.context(overlay.namespace, checkpoint=checkpoint)
            return list(islice(written_obstacles(overlay, context, namespaces), _MOST_PROBLEMS))

        return await self._cpu.run(overlay.namespace, 0, find)

    async def _read_what_it_depends_on(self, overlay: Overlay) -> None:
        """The same `kubectl apply` may just have labelled its namespace, or made the overlay that
        it replaces, a WorkloadKind or a CRD."""
        view, kinds = self._view, self._kinds
        if overlay.needs_host_access:
            await view.refresh_namespace(overlay.namespace)
        if overlay.version.replaces:
            await view.read_announced(overlay.namespace)
        if not all(map(kinds.get, kinds.spelt_out(overlay.kinds or ()))):
            await view.kind_store.refresh()
        if overlay.version.content.field_names:
            meant = {it.resource for it in kinds_meant(overlay, kinds)}
            await asyncio.gather(*map(view.kind_store.look_at, meant))

    def _examine(
        self, review: Review, checkpoint: Callable[[], None]
    ) -> tuple[Overlay, Overlay | None, list[SamplePod]]:
        """Returns the overlay, the one that is stored, and the pods to try new patches out with."""
        schema, stored = self._view.overlays.schema, None
        read = partial(
            read_overlay,
            schema=schema,
            default_namespace=review.namespace or "default",
            stored=True,
        )
        overlay = read(review.obj)
        with contextlib.suppress(InvalidObject):
            stored = read(review.old)
        if overlay.faults or merges_as_stored(overlay, stored):
            return overlay, stored, []
        return overlay, stored, list(sample_pods(overlay.version.content, schema, checkpoint))


def _refusal(problems: Sequence[Problem]) -> Answer:
    lines = [str(problem) for problem in problems[:_MOST_PROBLEMS]]
    if len(problems) > _MOST_PROBLEMS:
        lines.append(f"and {len(problems) - _MOST_PROBLEMS} more; `podoverlay validate` lists all")
    return Answer("refused", refusal=lines[0] if len(lines) == 1 else "\n  ".join(["", *lines]))


async def judge_kind(obj: Json, view: ClusterView) -> list[str]:
    """Returns a WorkloadKind's warnings. Raises InvalidObject."""
    kind, store = read_workload_kind(obj), view.kind_store
    await store.refresh()
    own = store.stored.get(dig(obj, "metadata", "name"))
    former = own.name if own and not own.stall else None
    if problem := clash(kind, (it for it in store.kinds if it.name != former)):
        raise InvalidObject([problem])
    warnings = []
    if own and own.kind and not own.stall and (paths := _templates_dropped(own.kind, kind)):
        warnings.append(f"what overlays have given {abridge(paths)} stays until the role is back")
    with contextlib.suppress(ApiError):  # its status will say what was not checked
        installed = await look_up(view.client, kind.resource)
        if problems := problems_in_cluster(kind, installed):
            raise InvalidObject(problems)
        if installed.missing:
            warnings.append(f"{installed.missing}, so its paths are not checked yet")
    return warnings


def _templates_dropped(old: Kind, new: Kind) -> list[str]:
    before, after = ([it.entry_path + it.template for it in each.roles] for each in (old, new))
    return [".".join(path) for path in before if path not in after]
