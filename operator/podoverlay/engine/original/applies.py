"""Finds the original of an update that shows the author's manifest: a server-side or client-side
apply.

The apply is repeated on two values of each target: on the stored one, and on its original. What
tells the two results apart is still ours, and only that is undone. So a value that the manifest
adopts is the author's, and one that it drops stays away.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from podoverlay.engine.context import Context
from podoverlay.engine.original.managed_fields import (
    OwnedFields,
    applied_fields,
    apply_entry,
    with_applied_fields,
)
from podoverlay.engine.original.renames import list_of
from podoverlay.engine.original.targets import KnownTarget, attempt_undo
from podoverlay.engine.original.undo import undo_own_record
from podoverlay.engine.original.written import last_applied
from podoverlay.engine.record.codec import UnreadableRecord
from podoverlay.engine.record.read import read_record
from podoverlay.kinds.workload import Workload
from podoverlay.limits import NESTING, ROLES
from podoverlay.merge.edits import EditFinder, positions_of
from podoverlay.merge.target import Target
from podoverlay.merge.undo import Undo
from podoverlay.names import LAST_APPLIED, RECORD
from podoverlay.schema.equality import same, spelt_like
from podoverlay.schema.node import FREE, Node, PodSchema
from podoverlay.schema.rules import ListRule
from podoverlay.tree import Json, dig, nests_deeper_than


class _Part(NamedTuple):
    """What a manifest holds of one target, and the same without what its own record lists."""

    written: Json | None
    original: Json | None


# For a target, its parts of this manifest and of the one before.
_PartsOf = Callable[[Target, KnownTarget], tuple[_Part, _Part]]
_NO_PART = _Part(None, None)


def original_of_an_apply(
    sent: Workload,
    stored: Workload,
    known: Mapping[str, KnownTarget],
    context: Context,
    warnings: list[str],
) -> Workload | None:
    """Returns `sent` without the values of overlays, or None if it is no apply. `known` is about
    the stored workload."""
    manager, schema = context.requester.field_manager, context.schema
    if found := applied_fields(sent.obj, stored.obj, manager, context.now):
        (fields, earlier), merges_lists = found, True
        has_a_record = fields.has_a_record
        now = _server_side_manifest(sent, fields, context, warnings)
        parts_of: _PartsOf = partial(_server_side_parts, now, earlier, stored, schema)
    elif manifest := _client_side_manifest(sent, stored, context):
        # kubectl knows the keys of lists only in Kubernetes' own kinds.
        has_a_record, merges_lists = RECORD in manifest.annotations, sent.kind.is_native
        parts = _parts_of(manifest, context, warnings)
        before = _parts_of(it, context, []) if (it := _last_applied(stored, context)) else {}
        parts_of = partial(_client_side_parts, parts, before)
    else:
        return None

    values, unknown = {}, KnownTarget("", None, lambda _: False)
    for key, target in sent.targets.items():
        context.checkpoint()
        own = known[key] if key in stored.targets else unknown
        if has_a_record or not same(target.value, own.original, target.node(schema)):
            values[key] = _original(target, own, *parts_of(target, own), merges_lists, context)
    return sent.with_targets(values)


def owning_what_its_record_removed(sent: Workload, stored: Json, context: Context) -> Workload:
    """Returns a server-side apply of an exported or rendered manifest with more fields for its
    manager: those that overlays had removed from the manifest. So a later one can drop them. What
    the live workload has in those fields goes, as the manifest replaces it."""
    manager, schema = context.requester.field_manager, context.schema
    if not manager or context.requester.is_second_call or RECORD not in sent.annotations:
        return sent
    if not OwnedFields(dig(apply_entry(sent.obj, manager), "fieldsV1") or {}).has_a_record:
        return sent
    if not (found := applied_fields(sent.obj, stored, manager, context.now)):
        return sent
    fields, part_of = found[0], _server_side_manifest(sent, found[0], context, [])
    values = {}
    for key, target in sent.targets.items():
        if (part := part_of(target)).original and part.original is not part.written:
            fields = fields.with_part(part.original, target, sent.obj, schema)
            if (owned := fields.part_of(target.value, target, sent.obj, schema)) != part.written:
                remains = _remains(owned, part.written, target.value, node := target.node(schema))
                values[key] = three_way(owned, target.value, part.written, node, True, remains)
    if fields == found[0]:
        return sent
    return sent.with_obj(with_applied_fields(sent.with_targets(values).obj, manager, fields))


def three_way(
    before: Any,
    live: Any,
    manifest: Any,
    node: Node = FREE,
    merges_lists: bool = False,
    remains: Any = None,
) -> Any:
    """Returns what applying a manifest makes of a live value: it sets what it holds, and drops what
    only the manifest `before` held. The maps and entries in `remains` are dropped only in part."""
    is_a_list = merges_lists and node.list_rule is ListRule.KEYED and isinstance(manifest, list)
    if not is_a_list and not (isinstance(manifest, dict) and isinstance(live, dict | None)):
        return manifest
    before, live, stated, remains = (
        _children(it, node) for it in (before, live, manifest, remains)
    )
    merged = {}
    for key in stated | live if is_a_list else live | stated:
        value, inner = stated.get(key), node.item if is_a_list else node.child(key)
        if key not in stated and key not in before:
            merged[key] = live[key]
            continue
        if is_left := key not in stated and key in remains:
            value = _emptied(remains[key], node if is_a_list else FREE)
        if value is not None:
            value = three_way(
                before.get(key), live.get(key), value, inner, merges_lists, remains.get(key)
            )
            merged |= {key: value} if value or not is_left else {}
    return list(merged.values()) if is_a_list else merged


def _children(value: Any, node: Node) -> dict[Any, Any]:
    """Returns a map's fields, or a keyed list's entries by their identity and how many share it."""
    if isinstance(value, list) and node.list_rule is ListRule.KEYED:
        return {entry_id: value[at] for entry_id, at in positions_of(value, node).items()}
    return value if isinstance(value, dict) else {}


def _emptied(value: Any, holder: Node) -> Any:
    """Returns an empty list or map. The entry of a keyed list keeps its keys."""
    return [] if isinstance(value, list) else {k: value[k] for k in holder.keys if k in value}


def _remains(before: Any, manifest: Any, sent: Any, node: Node) -> Any:
    """Returns the maps and entries that the manifest dropped, and that are in the request all the
    same, as another manager has a field in them."""
    earlier, stated, found = (_children(it, node) for it in (before, manifest, sent))
    remains = {}
    for key in (key for key in found if key in earlier and isinstance(found[key], dict | list)):
        inner = node.item if isinstance(sent, list) else node.child(key)
        part = _remains(earlier[key], stated.get(key), found[key], inner)
        if part or key not in stated:
            remains[key] = _emptied(found[key], node) | part if isinstance(sent, list) else part
    return list(remains.values()) if isinstance(sent, list) else remains


def _original(
    sent: Target,
    known: KnownTarget,
    now: _Part,
    before: _Part,
    merges_lists: bool,
    context: Context,
) -> Json:
    node, stored = sent.node(context.schema), known.target.value if known.target else {}

    remains = _remains(before.written, now.written, sent.value, node)

    def applied(before: Json | None, live: Json, manifest: Json | None) -> Json:
        return three_way(before, live, manifest or {}, node, merges_lists, remains)

    original = applied(before.original, known.original, now.original)
    if same(original, known.original, node) and same(sent.value, stored, node):
        return known.original
    with_ours = applied(before.written, stored, now.written)
    if same(sent.value, with_ours, node):
        return spelt_like(original, sent.value, node)
    # The rest comes from the API server's defaults, or from other webhooks.
    edit = EditFinder().diff(original, with_ours, node, sent.key)
    return attempt_undo(sent, KnownTarget(sent.key, edit, known.extended), context, False).original


def _server_side_manifest(
    sent: Workload, fields: OwnedFields, context: Context, warnings: list[str]
) -> Callable[[Target], _Part]:
    """Returns a function, since a re-apply needs the parts of few targets."""

    def written(target: Target) -> Json | None:
        return fields.part_of(target.value, target, sent.obj, context.schema)

    if not fields.has_a_record:
        return lambda target: _Part(*[written(target)] * 2)
    # Cutting the fields beside them out too would cut out the names of the roles.
    templates = {key: written(it) or {} for key, it in sent.targets.items() if not it.fields}
    parts = _parts_of(sent.with_targets(templates), context, warnings)

    def part_of(target: Target) -> _Part:
        part, (whole, undone) = written(target), parts[target.key]
        node = target.node(context.schema)
        if part is None or not (edit := EditFinder().diff(undone, whole, node, target.key)):
            return _Part(part, part)
        return _Part(part, Undo(target.key, False, context.checkpoint).run(part, edit, node) or {})

    return part_of


def _server_side_parts(
    manifest: Callable[[Target], _Part],
    earlier: OwnedFields,
    stored: Workload,
    schema: PodSchema,
    sent: Target,
    known: KnownTarget,
) -> tuple[_Part, _Part]:
    if not known.target:
        return manifest(sent), _NO_PART
    sides = known.target.value, known.original
    return manifest(sent), _Part(
        *(earlier.part_of(it, known.target, stored.obj, schema) for it in sides)
    )


def _client_side_manifest(sent: Workload, stored: Workload, context: Context) -> Workload | None:
    """Returns None unless the update is a client-side apply that may change the original."""
    text, record = (sent.annotations.get(key) for key in (LAST_APPLIED, RECORD))
    is_new = text != stored.annotations.get(LAST_APPLIED)
    # The same export, applied again, brings its older record back.
    if not is_new and record in (None, stored.annotations.get(RECORD)):
        return None
    manifest = _last_applied(sent, context)
    return manifest if manifest and (is_new or manifest.annotations.get(RECORD) == record) else None


def _client_side_parts(
    now: Mapping[str, _Part], before: Mapping[str, _Part], sent: Target, known: KnownTarget
) -> tuple[_Part, _Part]:
    """Returns a target's parts of this manifest and of the one before. A list of roles is the
    manifest's, whole."""
    if known.target and sent.key in now and list_of(sent.location) != sent.location:
        return now[sent.key], _Part(known.target.value, known.original)
    return now.get(sent.key, _NO_PART), before.get(sent.key, _NO_PART)


def _last_applied(workload: Workload, context: Context) -> Workload | None:
    """Returns None unless the annotation holds a workload. Anyone can write anything there."""
    if not (obj := last_applied(workload.obj)) or nests_deeper_than(obj, NESTING):
        return None
    manifest = workload.with_obj(obj)
    is_sound = not manifest.shape_problems(context.schema) and manifest.role_count <= ROLES
    return manifest if is_sound else None


def _parts_of(manifest: Workload, context: Context, warnings: list[str]) -> dict[str, _Part]:
    undone = _without_its_own_record(manifest, context, warnings).targets
    return {key: _Part(it.value, undone[key].value) for key, it in manifest.targets.items()}


def _without_its_own_record(manifest: Workload, context: Context, warnings: list[str]) -> Workload:
    """Returns the manifest with its own record undone. The record in an exported or rendered
    manifest says which of its own values are ours."""
    try:
        record = read_record(manifest, context)
    except UnreadableRecord as error:
        warnings.append(str(error))
        return manifest
    return manifest if record.is_empty else undo_own_record(manifest, record, context, warnings)
