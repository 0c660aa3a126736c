"""Takes recorded edits out of a whole workload, for a request that shows no manifest."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace

from podoverlay.engine.context import Context
from podoverlay.engine.original.renames import (
    RoleRecogniser,
    list_of,
    undo_role_specs,
    with_todays_keys,
)
from podoverlay.engine.original.targets import (
    KnownTarget,
    attempt_undo,
    container_warnings,
    known_targets,
)
from podoverlay.engine.record.codec import UnreadableRecord
from podoverlay.engine.record.model import Record
from podoverlay.engine.record.read import read_record
from podoverlay.kinds.workload import Workload
from podoverlay.merge.edits import EditFinder
from podoverlay.schema.equality import same


def undo_own_record(
    workload: Workload, record: Record, context: Context, warnings: list[str]
) -> Workload:
    """Returns the workload undone by a record that came along with it, as in an export."""
    record = with_todays_keys(record, workload, context, is_an_export=True)
    known = known_targets(workload, record, context)
    values = {key: known[key].original for key in workload.targets}
    for each in known.values():
        if each.target and each.edit and not each.intact:
            warnings += container_warnings(attempt_undo(each.target, each, context, True))
    roles = (it for it in workload.targets.values() if not it.fields)
    if unknown := [it for it in roles if it.key not in record.targets]:
        # In format 1 a key that is missing may just be a role that no overlay changed.
        copies = record.format > 1
        others = [
            it for key, it in known.items() if key in record.targets and (copies or not it.target)
        ]
        gone = {key for key, each in known.items() if not each.target}
        recogniser = RoleRecogniser(others, gone, context, warnings, lenient=True)
        values |= recogniser.undo(unknown)
        values |= undo_role_specs(workload, unknown, recogniser.origins, known, context)
    return workload.with_targets(values)


def original_of(workload: Workload, context: Context) -> Workload:
    """Returns the original of a stored workload. One whose record is of no use is taken as it
    is."""
    with contextlib.suppress(UnreadableRecord):
        if not (record := read_record(workload, context)).is_empty:
            return undo_own_record(
                workload, with_todays_keys(record, workload, context), context, []
            )
    return workload


def undo_as_stored(
    incoming: Workload, known: Mapping[str, KnownTarget], context: Context, warnings: list[str]
) -> Workload:
    """Returns an update undone by the stored record, which `known` is about."""
    schema, values = context.schema, {}
    edited, reset_lists = [], set()
    for key, target in incoming.targets.items():
        own, node = known.get(key), target.node(schema)
        if own and own.target and same(target.value, own.target.value, node):
            values[key] = own.original
        elif target.fields:
            values[key] = (
                attempt_undo(target, own, context, lenient=False).original if own else target.value
            )
        elif own and own.target and same(target.value, own.original, node):
            reset_lists.add(list_of(target.location))
        else:
            edited.append(target)
    if not edited:
        return incoming.with_targets(values)

    stored = [
        _as_kept(each, context) for each in known.values() if each.target and not each.target.fields
    ]
    displaced = {each.key for each in stored if each.key not in incoming.targets}
    recogniser = RoleRecogniser(stored, displaced, context, warnings, lenient=False)
    in_place = {each.key: each for each in stored}
    unsettled, unknown = displaced | {target.key for target in edited}, []
    for target in edited:
        context.checkpoint()
        if not (own := in_place.get(target.key)) or not own.target:
            unknown.append(target)
        elif (original := recogniser.as_swapped(target, own, unsettled)) is not None:
            values[target.key] = original
        else:
            attempt = attempt_undo(target, own, context, lenient=False)
            values[target.key] = attempt.original
            warnings += container_warnings(attempt)
            if attempt.undo.reverted and not attempt.undo.found:
                reset_lists.add(list_of(target.location))
    # Beside a role that was reset to Git, a new one is from Git too, and holds nothing of ours.
    live = (
        it for it in unknown if list_of(it.location) not in reset_lists or recogniser.is_renamed(it)
    )
    values |= recogniser.undo(renamed := list(live))
    values |= undo_role_specs(incoming, renamed, recogniser.origins, known, context)
    return incoming.with_targets(values)


def _as_kept(known: KnownTarget, context: Context) -> KnownTarget:
    """Returns the target with its edit as the API server kept it, after pruning and defaulting."""
    if known.intact or not known.target:
        return known
    node = known.target.node(context.schema)
    edit = EditFinder().diff(known.original, known.target.value, node, known.key)
    return replace(known, edit=edit, intact=True)
