"""A job's own patch, which merges as the weakest of the namespace's Overrides. Editing it is the
author's own change to the templates, so no rollout has a say in that."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from podoverlay.engine.compute.inputs import noting_host_access
from podoverlay.engine.context import Context
from podoverlay.engine.merging.merged import MergedWorkload
from podoverlay.engine.merging.merger import WorkloadMerger
from podoverlay.engine.original.recover import Recovered
from podoverlay.engine.record.model import Record
from podoverlay.engine.select.match import role_miss
from podoverlay.errors import InvalidObject, abridge, format_location
from podoverlay.kinds.hooks import Reason
from podoverlay.kinds.workload import SelectorInput, Workload
from podoverlay.names import INLINE, INLINE_LABEL, OPT_IN_LABELS, PATCH
from podoverlay.spec.content import GC
from podoverlay.spec.inline import InlinePatches, read_inline, worded
from podoverlay.spec.narrowing import for_a_pod
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import annotations_of

_MOST_PROBLEMS, _LONGEST_PROBLEM = 5, 600


class Inline(NamedTuple):
    """The version that a workload's annotations ask for, or why they give none."""

    version: OverlayVersion | None = None
    problem: Reason | None = None
    warnings: tuple[str, ...] = ()


def find_inline(
    original: Workload, selected: SelectorInput, context: Context, has_had_it: bool
) -> Inline:
    """Returns a workload's own patch. A task's Job has that of its owner. A child ignores its copy,
    unless it `has_had_it` from before its maker's kind was turned on."""
    own = str(selected.annotations.get(PATCH) or "")
    is_from_above = (original.maker and not has_had_it) or INLINE in context.above.through
    if not (own or original.on_templates(PATCH)) or is_from_above:
        return Inline()
    # CodeFlare gives the templates all annotations of the workload.
    of_roles = {text: key for key, text in reversed(_texts(original).items()) if text != own}
    if not (own or of_roles):
        return Inline()
    for label in (INLINE_LABEL, *([OPT_IN_LABELS[selected.kind]] if selected.opt_in else ())):
        if context.namespace_labels.get(label) != "enabled":
            cause = f"{PATCH} needs the label {label}=enabled on namespace {context.namespace}"
            return Inline(problem=Reason("Forbidden", cause))
    try:
        found = read_inline(own, of_roles, context.schema, context.checkpoint)
    except InvalidObject as error:
        return Inline(problem=_reason("Invalid", list(map(str, error.problems))))
    if forbidden := [
        str(worded(problem, where))
        for where, part in found.parts.items()
        for problem in replace(part, namespace=context.namespace).forbidden(
            context.namespace_labels
        )
    ]:
        return Inline(problem=_reason("Forbidden", forbidden))
    version = found.version and noting_host_access(found.version, context)
    if version and original.kind.is_pod:
        version = replace(version, content=for_a_pod(version.content))
    return Inline(version, None, tuple(_warnings(found, original))[:_MOST_PROBLEMS])


def _texts(workload: Workload) -> dict[str, str]:
    """Returns the annotation of each template that has it. A clean-up task's is a copy of another
    pod's."""
    roles = (it for it in workload.targets.values() if it.task != GC and not it.fields)
    return {it.key: str(text) for it in roles if (text := annotations_of(it.value).get(PATCH))}


def _reason(name: str, problems: list[str]) -> Reason:
    more = len(problems) - _MOST_PROBLEMS
    some = (it[:_LONGEST_PROBLEM] for it in problems[:_MOST_PROBLEMS])
    return Reason(name, "; ".join(some) + f"; and {more} more" * (more > 0))


def _warnings(found: InlinePatches, original: Workload) -> Iterator[str]:
    if not found.version or original.hooks.task(original):
        return
    for where, part in found.parts.items():
        yield from (str(worded(warning, where)) for warning in part.warnings)
    roles = [it for it in original.targets.values() if not it.task and not it.fields]
    for patch in (content := found.version.content).role_patches:
        if roles and all(role_miss(patch, it) for it in roles):
            names = abridge(dict.fromkeys(name for it in roles for name in it.names), 8)
            place = format_location(content.locations[patch.number])
            yield f"{PATCH}: {place} matches no role; the roles answer to {names}"


def inline_refusals(workload: Workload, left_out: Mapping[str, Reason]) -> list[str]:
    """Returns why a workload is refused for its patch, as launchers hide warnings. A task's Job has
    no author to tell."""
    if not (why := left_out.get(INLINE)) or workload.hooks.task(workload):
        return []
    return [
        why.message if why.message.startswith(PATCH) else f"{PATCH} does not fit: {why.message}"
    ]


def with_the_authors_edit(
    record: Record, recovered: Recovered, inline: Inline, merger: WorkloadMerger
) -> tuple[Record, Recovered]:
    """Returns the record with the patch as the update has it, and the targets that this changes. A
    patch with a problem stays as it is recorded, and is then undone as a deleted overlay is."""
    had = next((it for it in record.versions if it.id == INLINE), None)
    if not (had or inline.version):
        return record, recovered
    now, before, wanted = recovered.original, recovered.stored_original, inline.version
    texts, earlier, old_text = _texts(now), _texts(before), before.annotations.get(PATCH)
    is_edited = now.annotations.get(PATCH) != old_text
    if is_edited and (copies := [key for key, text in texts.items() if text == old_text]):
        stale = f"{PATCH} still has its old text on {abridge(copies)}; change those copies too"
        recovered = replace(recovered, warnings=(*recovered.warnings, stale))
    if inline.problem:
        return record, recovered
    others = tuple(it for it in record.versions if it is not had)
    edited = {key for key in recovered.changed if texts.get(key) != earlier.get(key)}
    if not (is_edited or edited or set(texts.values()) != set(earlier.values())):
        if had and wanted and had.digest == wanted.digest:
            # The record may lack the patch for a new role.
            whole = replace(had, content=wanted.content, excerpt_of="")
            record = replace(record, versions=(*others, whole))
        return record, recovered
    old, new = (_patches_by_target(it, merger) for it in (had, wanted))
    edited.update(key for key in old | new if old.get(key) != new.get(key))
    versions = (*others, wanted) if wanted and new else others
    return replace(record, versions=versions), recovered.with_repatched(edited)


def _patches_by_target(version: OverlayVersion | None, merger: WorkloadMerger) -> dict[str, object]:
    if not version:
        return {}
    written, reach = version.content.body["patches"], merger.reach(version)
    return {key: [written[it.number] for it in patches] for key, patches in reach.items()}


def refusals_of_an_edit(
    recovered: Recovered,
    inline: Inline,
    left_out: Mapping[str, Reason],
    merged: MergedWorkload,
    merger: WorkloadMerger,
) -> list[str]:
    """Returns why an author's update is refused. Only one that edits a patch can be. `left_out` and
    `merged` are what came of repeating the recorded overlays."""
    now, before = recovered.original, recovered.stored_original
    if recovered.evicted or not (inline.problem or INLINE in left_out or recovered.repatched):
        return []
    is_new = now.annotations.get(PATCH) not in (None, before.annotations.get(PATCH))
    if not (is_new or recovered.repatched or _texts(now).items() - _texts(before).items()):
        return []
    if why := inline.problem or left_out.get(INLINE):
        return inline_refusals(now, {INLINE: why})
    # The author may have come to rely on what the patch gave before.
    stored = {key: it.value for key, it in (now.targets | recovered.stored.targets).items()}
    faults = merger.faults_of_change(
        stored, {key: merged.value(key) for key in recovered.repatched}
    )
    return [f"this edit of {PATCH} would break {key}: {fault}" for key, fault in islice(faults, 1)]
