"""Gives a RayJob's or RayService's cluster the overlays that its parent took after it was
made."""

from dataclasses import replace

from podoverlay.engine.context import Context
from podoverlay.engine.merging.merged import changes_between
from podoverlay.engine.merging.merger import WorkloadMerger
from podoverlay.engine.original.undo import undo_own_record
from podoverlay.engine.record.codec import UnreadableRecord, annotated, annotations_for
from podoverlay.engine.record.model import FORMAT, Record
from podoverlay.engine.record.read import read_record
from podoverlay.engine.result import PENDING, Result, held
from podoverlay.engine.rollout.changed_at import (
    changes_made,
    read_changes,
    updated_changes,
    with_changes,
)
from podoverlay.kinds.hooks import Reason
from podoverlay.kinds.workload import Workload
from podoverlay.merge.target import is_fields_key
from podoverlay.names import CHANGED
from podoverlay.spec.content import digest_of
from podoverlay.spec.version import differing_overlays
from podoverlay.tree import Json, dig, with_values


def is_child_of(workload: Workload, owner: Workload | None) -> bool:
    """Returns whether the owner has made this workload. Anyone can write an owner reference, but
    only the owner's controller writes its status."""
    uid = (workload.parent or {}).get("uid")
    return bool(owner and owner.metadata.get("uid") == uid and workload.name in owner.children)


def follow_parent(child: Workload, context: Context) -> Result:
    """Returns the child with its parent's overlays, while `context.owner` says that one has changed
    it. The outcomes are those of the overlays that the child lacks until the result is stored, or
    will lack even then."""
    parent = context.owner and context.owner.with_fields(None)
    if not (parent and parent.kind.pods_through_child and is_child_of(child, parent)):
        return Result(child.obj)
    result = _follow(child, parent, context)
    if result.obj is not child.obj:
        return result
    return replace(result, obj=_without_unreached_patches(child, parent, context))


def _follow(child: Workload, parent: Workload, context: Context) -> Result:
    """Returns the move. The child has a copy of the record from when it was made. That is undone,
    and the parent's recorded overlays are merged, so what the author has since changed in the
    parent stays out."""
    unchanged = Result(child.obj)
    if parent.suspended or not (in_parent := read_changes(parent.annotations.get(CHANGED))):
        return unchanged
    concerned = dict.fromkeys(change.overlay for change in in_parent)
    try:
        record, wanted = read_record(child, context), read_record(parent, context).versions
    except UnreadableRecord as error:
        reason = Reason("UnreadableRecord", f"on {child.name}, {error}")
        return Result(child.obj, dict.fromkeys(concerned, held(reason)))
    if not differing_overlays(record.versions, wanted):
        return unchanged

    merger, added = _merger_for(child, parent, record, context), parent.hooks.added_to_child(parent)
    before, after = merger.replay(record.versions, {}), merger.merge(wanted)
    moved = differing_overlays(record.versions, after.versions.values())
    outcomes = dict.fromkeys(moved, PENDING)
    for overlay, why in after.left_out.items():
        outcomes[overlay] = held(why._replace(message=f"in {child.name}, {why.message}"))
    if not moved:
        return Result(child.obj, outcomes)

    changed = changes_between(before, after)
    values = {
        target.key: _with_container(value, child.targets[target.key].value, added.get(target.key))
        for target, _, value in changed
    }
    # The child keeps the fields that it was made with, so their edits stand.
    fields = {key: result for key, result in record.targets.items() if is_fields_key(key)}
    written = replace(written := after.record(), targets={**written.targets, **fields})
    obj = annotated(child.with_targets(values).obj, annotations_for(written))
    news = changes_made(changed, (before, after), set(moved), context)
    settings = {change.overlay: change.replaces_pods for change in in_parent}
    changes = updated_changes(read_changes(child.annotations.get(CHANGED)), news, settings)
    # A child's inputs are its parent's recorded ones, so new inputs are a new goal altogether.
    goal = digest_of(",".join(version.digest for version in wanted).encode())
    return Result(with_changes(obj, changes), outcomes, goal=goal)


def _without_unreached_patches(child: Workload, parent: Workload, context: Context) -> Json:
    """Returns the child with only excerpts in its record. Formats 1 to 5 held whole overlays."""
    try:
        record = read_record(child, context)
    except UnreadableRecord:
        return child.obj
    if record.format == FORMAT:
        return child.obj
    merger = _merger_for(child, parent, record, context)
    unjudged = {key: it.value for key, it in merger.original.targets.items()}
    excerpts = {it.id: it for it in merger.replay(record.versions, unjudged).record().versions}
    new = replace(
        record,
        versions=tuple(excerpts.get(it.id, it) for it in record.versions),
        targets={key: record.target(key) for key in (*child.targets, *record.targets)},
    )
    return annotated(child.obj, annotations_for(new)) if record.is_worse_than(new) else child.obj


def _merger_for(
    child: Workload, parent: Workload, record: Record, context: Context
) -> WorkloadMerger:
    original = undo_own_record(_as_parent(child, parent), record, context, [])
    return WorkloadMerger(original, context)


def _as_parent(child: Workload, parent: Workload) -> Workload:
    """Returns the child's templates where the parent has its own, so that they merge by the same
    rules."""
    values = {}
    for key, name in parent.hooks.added_to_child(parent).items():
        template = child.targets[key].value
        own = [it for it in _containers(template) if it.get("name") != name]
        values[key] = with_values(template, [(("spec", "containers"), own)])
    cluster = dig(child.with_targets(values).obj, *child.kind.root)
    return parent.with_obj(with_values(parent.obj, [(parent.kind.root, cluster)]))


def _with_container(template: Json, source: Json, name: str | None) -> Json:
    if not (kept := [it for it in _containers(source) if name and it.get("name") == name]):
        return template
    return with_values(template, [(("spec", "containers"), _containers(template) + kept)])


def _containers(template: Json) -> list[Json]:
    return dig(template, "spec", "containers") or []
