"""Today's overlays for one workload, before any thought of rollout."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from podoverlay.engine.compute.composer import CONDITIONS_READ, seeing_others
from podoverlay.engine.compute.inputs import with_todays_inputs
from podoverlay.engine.context import Context
from podoverlay.engine.inline import Inline, find_inline
from podoverlay.engine.merging.budget import (
    TOO_MANY_EXPRESSIONS,
    TOO_MANY_MATCHES,
    beyond,
    beyond_expression_limit,
)
from podoverlay.engine.merging.merged import MergedWorkload
from podoverlay.engine.merging.merger import WorkloadMerger
from podoverlay.engine.record.peek import selector_input_of
from podoverlay.engine.select.match import is_opted_out, overlay_miss
from podoverlay.kinds.hooks import WOULD_BREAK, Reason
from podoverlay.kinds.workload import SelectorInput, Workload
from podoverlay.limits import PATCH_MATCHES
from podoverlay.names import INLINE
from podoverlay.spec.narrowing import for_a_pod, for_containers
from podoverlay.spec.overlay import Overlay, key_of
from podoverlay.spec.version import OverlayVersion

_SHARED_NAME = "the name that it reads is the workload's generateName, which is not unique"


@dataclass(frozen=True, slots=True)
class Desired:
    """The overlays that select a workload and reach one of its targets."""

    # By slot, the overlay that has it, and then those that get it if that one is left out: weaker
    # canaries, and last the overlay that they replace.
    lines: Mapping[str, Sequence[OverlayVersion]]
    # By id, those that the workload should have.
    versions: Mapping[str, OverlayVersion]
    dry_runs: Sequence[OverlayVersion]
    opted_out: Sequence[str]
    # Why, for those that were not even matched against its targets, and for canaries that gave way.
    left_out: Mapping[str, Reason]
    warnings: Sequence[str]
    # Those with a condition that a weaker overlay may turn. Only a merge tells what they reach.
    swayed: Collection[str]
    inline: Inline

    @property
    def canaries(self) -> list[str]:
        """Returns those that have a slot, and someone to hand it to."""
        return [line[0].id for line in self.lines.values() if len(line) > 1]

    def in_line(self) -> Iterator[OverlayVersion]:
        return (version for line in self.lines.values() for version in line)

    def without(self, left_out: Mapping[str, Reason], merger: WorkloadMerger) -> "Desired | None":
        """Returns it once each canary among these has handed its slot on, or None if none is."""
        if not (causes := {it: left_out[it] for it in self.canaries if it in left_out}):
            return None
        lines = {k: line[1:] if line[0].id in causes else line for k, line in self.lines.items()}
        causes = {**self.left_out, **causes}
        versions = _holders(lines, self.swayed, merger)
        return replace(self, lines=lines, versions=versions, left_out=causes)


def find_desired(
    merger: WorkloadMerger,
    recorded: Collection[OverlayVersion] = (),
    exported: Collection[OverlayVersion] = (),
) -> Desired:
    """Returns today's overlays for the merger's workload. A recorded overlay that is now invalid or
    a dry run stays, in the recorded version. `exported` are those that a new workload came with."""
    original, context = merger.original, merger.context
    index, namespace, labels = context.index, context.namespace, context.namespace_labels
    selected = selector_input_of(original, context)
    # A child keeps what it got before its maker's kind was turned on.
    kept = {it.slot for it in (*recorded, *exported)} if selected.controller_kind else ()
    orphan = selected._replace(controller_kind="") if kept else selected
    matching = [
        it
        for it in index.candidates(selected, original.targets.values(), namespace, labels)
        if not overlay_miss(it, orphan if it.version.slot in kept else selected, namespace, labels)
    ]
    if original.kind.is_pod:
        matching = [
            _for_a_pod(it) for it in matching if it.version.slot not in context.above.through
        ]
    inline = find_inline(original, selected, context, any(it.id == INLINE for it in recorded))
    pairs = {it.version: len(it.version.content.patches) * len(original.targets) for it in matching}
    if own := inline.version:
        pairs[own] = (len(own.content.role_patches) + 1) * len(original.targets)
    too_many = dict.fromkeys(beyond(PATCH_MATCHES, pairs), TOO_MANY_MATCHES)
    too_many |= dict.fromkeys(beyond_expression_limit(pairs), TOO_MANY_EXPRESSIONS)
    swayed = {it.id for it in seeing_others([*pairs, *recorded], CONDITIONS_READ)}
    lines: dict[str, list[OverlayVersion]] = {}
    reaching, dry_runs, opted_out, left_out, warnings = set(), [], [], {}, list[str]()
    warnings += inline.warnings
    if why := inline.problem or (own in too_many and Reason(WOULD_BREAK, TOO_MANY_MATCHES)):
        left_out[INLINE], inline = why, Inline(problem=why)
    elif own:
        warnings += _missing_tasks(own, original)
        lines |= {INLINE: [own]} if merger.reach(own) else {}
    for overlay in _canaries_last(matching):
        version = overlay.version
        skipped = is_opted_out(version, selected, overlay.required)
        if version.replaces and version.slot not in reaching:
            continue
        if version in too_many:
            left_out[version.id] = Reason(WOULD_BREAK, too_many[version])
            continue
        if version.content.tasks and not skipped and not overlay.dry_run:
            warnings += _missing_tasks(version, original)
        version = with_todays_inputs(version, selected, context)
        if not merger.reach(version) and not merger.failure(version):
            if overlay.id not in swayed or not merger.may_reach(version):
                continue
        elif selected.has_a_generated_name and version.content.puts_the_name_in_a_value:
            warnings += [f"overlay {version.id}: {_SHARED_NAME}"] * (not skipped)
        if skipped:
            opted_out.append(version.id)
            continue
        reaching.add(version.id)
        if overlay.dry_run:
            dry_runs.append(version)
        else:
            lines.setdefault(version.slot, []).insert(0, version)
    lines |= _for_added_containers(merger) if context.above.lines else {}
    frozen = [it for it in recorded if _is_frozen(it, selected, context)]
    for version in sorted(frozen, key=lambda it: it.replaces):
        lines.setdefault(version.slot, []).insert(0, version)
    holders = _holders(lines, swayed, merger)
    return Desired(lines, holders, dry_runs, opted_out, left_out, warnings, swayed, inline)


def merge_desired(merger: WorkloadMerger, desired: Desired) -> tuple[MergedWorkload, Desired]:
    """Returns the merge, and what is desired once the canaries that it left out have given way."""
    merged = merger.merge(desired.versions.values())
    while others := desired.without(merged.left_out, merger):
        desired, merged = others, merger.merge(others.versions.values(), start=merged)
    return merged, desired


def selecting(selected: SelectorInput, context: Context) -> list[str]:
    """Returns the overlays that match, for a workload whose targets can't be looked at."""
    namespace, labels = context.namespace, context.namespace_labels
    return [it.id for it in context.index if not overlay_miss(it, selected, namespace, labels)]


def _for_a_pod(overlay: Overlay) -> Overlay:
    if (content := for_a_pod(overlay.version.content)) is overlay.version.content:
        return overlay
    return replace(overlay, version=replace(overlay.version, content=content))


def _for_added_containers(merger: WorkloadMerger) -> dict[str, list[OverlayVersion]]:
    """Returns the lines of the overlays that have reached the workload above a pod, for the
    containers that were in none of its templates."""
    pod, above, lines = merger.original, merger.context.above, {}
    names = pod.hooks.containers_in_no_template(pod) - above.containers
    for line in above.lines if names else ():
        versions = (replace(it, content=for_containers(it.content, names)) for it in line)
        if reaching := [it for it in versions if merger.reach(it) or merger.failure(it)]:
            lines[line[0].slot] = reaching
    return lines


def without_a_template(original: Workload, context: Context) -> list[str]:
    """Returns the overlays that are for the pods of a workload which has no template, and that
    don't reach those pods themselves either."""
    if not original.kind.is_declared or original.has_a_template:
        return []
    selected = selector_input_of(original, context)
    return [
        it.id
        for it in filter(None, map(context.live, selecting(selected, context)))
        if any(patch.is_for_pods for patch in it.version.content.role_patches)
        and not (it.dry_run or is_opted_out(it.version, selected, it.required))
        and not context.reaches_pods_of(original, it.id)
    ]


def _holders(
    lines: Mapping[str, Sequence[OverlayVersion]], swayed: Collection[str], merger: WorkloadMerger
) -> dict[str, OverlayVersion]:
    """Returns the first of each line. The roles that a canary does not reach keep the last."""
    holders = {}
    for line in lines.values():
        holders[line[0].id] = first = line[0]
        if first.replaces and not (last := line[-1]).replaces:
            is_open = first.id in swayed or last.id in swayed
            holders |= {last.id: last} if is_open or merger.keeps_a_role(last, first) else {}
    return holders


def _canaries_last(overlays: list[Overlay]) -> list[Overlay]:
    """Returns the overlays with the canaries last, and among those the strongest last."""
    canaries = sorted(
        (it for it in overlays if it.replaced),
        key=lambda it: (it.as_written.version.content.priority, it.id),
    )
    return [it for it in overlays if not it.replaced] + canaries if canaries else overlays


def _is_frozen(version: OverlayVersion, selected: SelectorInput, context: Context) -> bool:
    index, live = context.index, context.live(version.id)
    if live and not live.stall(context.namespace_labels):
        frozen = live.dry_run or index.is_invalid(live.slot_key)
    else:
        frozen = index.is_invalid(key_of(version.id, context.namespace))
    return frozen and not is_opted_out(version, selected, required=bool(live and live.required))


def _missing_tasks(version: OverlayVersion, original: Workload) -> list[str]:
    found = (original.hooks.missing_task(original, task) for task in version.content.tasks)
    return [f"overlay {version.id}: {why}" for why in found if why]
