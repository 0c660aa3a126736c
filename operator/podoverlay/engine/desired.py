"""Today's overlays for one workload, before any thought of rollout."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from podoverlay.engine.apply.budget import (
    TOO_MANY_EXPRESSIONS,
    TOO_MANY_MATCHES,
    beyond,
    beyond_expression_limit,
)
from podoverlay.engine.apply.merged import MergedWorkload
from podoverlay.engine.apply.merger import WorkloadMerger
from podoverlay.engine.compute.inputs import with_todays_inputs
from podoverlay.engine.context import Context
from podoverlay.engine.select.match import is_skipped, overlay_miss
from podoverlay.kinds.hooks import WOULD_BREAK, Reason
from podoverlay.kinds.workload import SelectorInput, Workload
from podoverlay.limits import PATCH_MATCHES
from podoverlay.spec.content import OverlayVersion
from podoverlay.spec.overlay import Overlay, key_of


@dataclass(slots=True)
class ResolvedOverlays:
    """The overlays that select a workload and reach one of its targets."""

    # By id, those that it should have.
    wanted: dict[str, OverlayVersion] = field(default_factory=dict)
    # By a wanted canary, who gets its place if it is left out: weaker canaries, then the original.
    next_in_line: dict[str, list[OverlayVersion]] = field(default_factory=dict)
    dry_runs: list[OverlayVersion] = field(default_factory=list)
    opted_out: list[str] = field(default_factory=list)
    # Why, for those that were not even matched against its targets, and for canaries that gave way.
    left_out: dict[str, Reason] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def put_first(self, version: OverlayVersion) -> None:
        """It gets its place, ahead of the one that has it so far."""
        canaries = (it for it in self.next_in_line if self.wanted[it].place == version.place)
        if (holder := next(canaries, version.place)) in self.wanted:
            line = [self.wanted.pop(holder), *self.next_in_line.pop(holder, ())]
            self.next_in_line[version.id] = line
        self.wanted[version.id] = version

    def give_way(self, left_out: Mapping[str, Reason]) -> bool:
        """Each canary among these hands its place on. False if there is none."""
        canaries = [overlay for overlay in self.next_in_line if overlay in left_out]
        for canary in canaries:
            del self.wanted[canary]
            self.left_out[canary] = left_out[canary]
            first, *rest = self.next_in_line.pop(canary)
            self.wanted[first.id] = first
            if rest:
                self.next_in_line[first.id] = rest
        return bool(canaries)

    def in_line(self) -> Iterator[OverlayVersion]:
        """The wanted ones, and those that may come to be."""
        yield from self.wanted.values()
        for line in self.next_in_line.values():
            yield from line


def resolve_overlays(
    merger: WorkloadMerger,
    carried: Collection[OverlayVersion] = (),
    copied: Collection[OverlayVersion] = (),
) -> ResolvedOverlays:
    """A carried overlay that is now invalid or a dry run stays wanted, in the version carried.
    `copied` are those of the record that a new workload came with."""
    base, context, resolved = merger.base, merger.context, ResolvedOverlays()
    index, namespace, labels = context.index, context.namespace, context.namespace_labels
    selected = context.selected(base)
    # A child keeps what it got before its maker's kind was turned on.
    kept = {it.place for it in (*carried, *copied)} if selected.controller_kind else ()
    orphan = selected._replace(controller_kind="") if kept else selected
    matching = [
        it
        for it in index.candidates(selected, base.targets.values(), namespace, labels)
        if not overlay_miss(it, orphan if it.version.place in kept else selected, namespace, labels)
    ]
    pairs = {it.version: len(it.version.content.patches) * len(base.targets) for it in matching}
    too_many = dict.fromkeys(beyond(PATCH_MATCHES, pairs), TOO_MANY_MATCHES)
    too_many |= dict.fromkeys(beyond_expression_limit(pairs), TOO_MANY_EXPRESSIONS)
    frozen = {it.id: it for it in carried if _is_frozen(it, selected, context)}
    reaching = set()
    for overlay in _canaries_last(matching):
        version = overlay.version
        skipped = is_skipped(version, selected, overlay.required)
        if version.replaces and version.place not in reaching:
            continue
        if version in too_many:
            resolved.left_out[version.id] = Reason(WOULD_BREAK, too_many[version])
            continue
        if not skipped and not overlay.dry_run:
            resolved.warnings += _missing_tasks(version, base)
        version = with_todays_inputs(version, selected, context)
        if not merger.reach(version) and not merger.failure(version):
            continue
        if skipped:
            resolved.opted_out.append(version.id)
            continue
        reaching.add(version.id)
        if overlay.dry_run:
            resolved.dry_runs.append(version)
        elif version.replaces:
            resolved.put_first(version)
        else:
            resolved.wanted[version.id] = version
    for version in frozen.values():
        resolved.put_first(version)
    return resolved


def merge_wanted(merger: WorkloadMerger, resolved: ResolvedOverlays) -> MergedWorkload:
    """Where a canary is left out, the next in line has its place."""
    merged = merger.merge(resolved.wanted.values())
    while resolved.give_way(merged.left_out):
        merged = merger.merge(resolved.wanted.values(), start=merged)
    return merged


def selecting(selected: SelectorInput, context: Context) -> list[str]:
    """The overlays that match, for a workload whose targets can't be looked at."""
    namespace, labels = context.namespace, context.namespace_labels
    return [it.id for it in context.index if not overlay_miss(it, selected, namespace, labels)]


def _canaries_last(overlays: list[Overlay]) -> list[Overlay]:
    """Among those, the strongest comes last."""
    canaries = sorted(
        (it for it in overlays if it.replaced),
        key=lambda it: (it.as_written.version.content.priority, it.id),
    )
    return [it for it in overlays if not it.replaced] + canaries if canaries else overlays


def _is_frozen(version: OverlayVersion, selected: SelectorInput, context: Context) -> bool:
    index, live = context.index, context.live(version.id)
    if live and not live.stall(context.namespace_labels):
        frozen = live.dry_run or index.is_invalid(live.place_key)
    else:
        frozen = index.is_invalid(key_of(version.id, context.namespace))
    return frozen and not is_skipped(version, selected, required=bool(live and live.required))


def _missing_tasks(version: OverlayVersion, base: Workload) -> list[str]:
    tasks = dict.fromkeys(task for patch in version.content.patches for task in patch.tasks)
    found = (base.hooks.missing_task(base, task) for task in tasks)
    return [f"overlay {version.id}: {why}" for why in found if why]
