"""Finds the original of an update that shows the author's manifest: a server-side or client-side
apply.

The apply is repeated on two values of each target: on the stored one, and on its original. What
tells the two results apart is still ours, and only that is undone. So a value that the manifest
adopts is the author's, and one that it drops stays away.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import orjson

from podoverlay.engine.context import Context
from podoverlay.engine.original.managed_fields import applied_fields
from podoverlay.engine.original.renames import list_of
from podoverlay.engine.original.targets import KnownTarget, attempt_undo
from podoverlay.engine.original.undo import undo_own_record
from podoverlay.engine.record.codec import UnreadableRecord
from podoverlay.engine.record.read import read_record
from podoverlay.kinds.workload import Workload
from podoverlay.limits import NESTING, ROLES
from podoverlay.merge.edits import EditFinder
from podoverlay.merge.target import Target
from podoverlay.merge.undo import Undo
from podoverlay.names import LAST_APPLIED, RECORD
from podoverlay.schema.equality import identity, same, spelt_like
from podoverlay.schema.node import FREE, Node
from podoverlay.schema.rules import ListRule
from podoverlay.tree import ABSENT, Json, nests_deeper_than


class _Part(NamedTuple):
    """What a manifest holds of one target, and the same without what its own record lists."""

    written: Json | None
    original: Json | None


class _Apply(NamedTuple):
    """For each target, its part of this manifest and of the one before."""

    parts: Callable[[Target, KnownTarget], tuple[_Part, _Part]]
    has_a_record: bool
    merges_lists: bool


def original_of_an_apply(
    sent: Workload,
    stored: Workload,
    known: Mapping[str, KnownTarget],
    context: Context,
    warnings: list[str],
) -> Workload | None:
    """Returns None if the update is no apply. `known` is about the stored workload."""
    find = _server_side(sent, stored, context, warnings)
    if not (apply := find or _client_side(sent, stored, context, warnings)):
        return None
    values, unknown = {}, KnownTarget("", None, lambda _: False)
    for key, target in sent.targets.items():
        context.checkpoint()
        own = known[key] if key in stored.targets else unknown
        is_reset = same(target.value, own.original, target.node(context.schema))
        if apply.has_a_record or not is_reset:
            values[key] = _original(target, own, apply, context)
    return sent.with_targets(values)


def three_way(
    before: Any,
    live: Any,
    manifest: Any,
    node: Node = FREE,
    sent: Any = None,
    merges_lists: bool = False,
) -> Any:
    """Returns what applying a manifest makes of a live value: it sets what it holds, and drops what
    only the manifest `before` held. `sent` is the real outcome, if that is known. It shows the maps
    and entries that were dropped only in part."""
    if isinstance(manifest, dict) and isinstance(live, dict | None):
        before, live, sent = (it if isinstance(it, dict) else {} for it in (before, live, sent))
        merged = {}
        for key in live | manifest:
            value = manifest.get(key, ABSENT)
            if value is ABSENT and key not in before:
                merged[key] = live[key]
                continue
            if value is ABSENT and isinstance(sent.get(key), dict | list):
                value = type(sent[key])()
            if value is not ABSENT and value is not None:
                sides = before.get(key), live.get(key), value
                merged[key] = three_way(*sides, node.child(key), sent.get(key), merges_lists)
        return merged
    if not (merges_lists and node.list_rule is ListRule.KEYED and isinstance(manifest, list)):
        return manifest
    by_key = (
        {identity(it, node): it for it in side or ()} for side in (before, live, manifest, sent)
    )
    before, live, stated, sent = by_key
    for key in (key for key in live if key not in stated and key in before and key in sent):
        stated[key] = {name: live[key][name] for name in node.keys if name in live[key]}
    merged_entries = [
        three_way(before.get(key), live.get(key), entry, node.item, sent.get(key), True)
        for key, entry in stated.items()
    ]
    return merged_entries + [
        it for key, it in live.items() if key not in stated and key not in before
    ]


def _original(sent: Target, known: KnownTarget, apply: _Apply, context: Context) -> Json:
    node, stored = sent.node(context.schema), known.target.value if known.target else {}
    now, before = apply.parts(sent, known)

    def applied(before: Json | None, live: Json, manifest: Json | None) -> Json:
        return three_way(before, live, manifest or {}, node, sent.value, apply.merges_lists)

    original = applied(before.original, known.original, now.original)
    if same(original, known.original, node) and same(sent.value, stored, node):
        return known.original
    with_ours = applied(before.written, stored, now.written)
    if same(sent.value, with_ours, node):
        return spelt_like(original, sent.value, node)
    # The rest comes from the API server's defaults, or from other webhooks.
    edit = EditFinder().diff(original, with_ours, node, sent.key)
    return attempt_undo(sent, KnownTarget(sent.key, edit, known.extended), context, False).original


def _server_side(
    sent: Workload, stored: Workload, context: Context, warnings: list[str]
) -> _Apply | None:
    if not (found := applied_fields(sent.obj, stored.obj, context.requester.field_manager)):
        return None
    (fields, earlier), schema = found, context.schema

    undone = _without_its_own_record(sent, context, warnings) if fields.has_a_record else sent

    def parts(target: Target, known: KnownTarget) -> tuple[_Part, _Part]:
        part = fields.part_of(target.value, target, sent.obj, schema)
        now = _Part(part, _undone_like(part, target, undone.targets[target.key].value, context))
        if not known.target:
            return now, _Part(None, None)
        if part is target.value:
            return now, _Part(known.target.value, known.original)
        was, own = (
            earlier.part_of(it, known.target, stored.obj, schema)
            for it in (known.target.value, known.original)
        )
        if earlier.has_a_record:
            # An exported manifest stood for what overlays had removed from it, too.
            own = _undone_like(was, known.target, known.original, context)
        return now, _Part(was, own)

    return _Apply(parts, fields.has_a_record, merges_lists=True)


def _undone_like(part: Json | None, whole: Target, original: Json, context: Context) -> Json | None:
    """Returns a part of a target without the difference between that target and its original."""
    node = whole.node(context.schema)
    if part is None or not (edit := EditFinder().diff(original, whole.value, node, whole.key)):
        return part
    return Undo(whole.key, False, context.checkpoint).run(part, edit, node) or {}


def _client_side(
    sent: Workload, stored: Workload, context: Context, warnings: list[str]
) -> _Apply | None:
    text, record = (sent.annotations.get(key) for key in (LAST_APPLIED, RECORD))
    is_new = text != stored.annotations.get(LAST_APPLIED)
    # The same export, applied again, brings its older record back.
    if not is_new and record in (None, stored.annotations.get(RECORD)):
        return None
    manifest = _last_applied(sent, context)
    if not manifest or not (is_new or manifest.annotations.get(RECORD) == record):
        return None
    now = _parts_of(manifest, context, warnings)
    before = _parts_of(earlier, context, []) if (earlier := _last_applied(stored, context)) else {}
    # kubectl knows the keys of lists only in Kubernetes' own kinds.
    merges_lists = sent.kind.is_native

    def parts(target: Target, known: KnownTarget) -> tuple[_Part, _Part]:
        nothing, is_in_a_list = _Part(None, None), list_of(target.location) != target.location
        if is_in_a_list and not merges_lists and known.target and target.key in now:
            return now[target.key], _Part(known.target.value, known.original)
        return now.get(target.key, nothing), before.get(target.key, nothing)

    return _Apply(parts, RECORD in manifest.annotations, merges_lists)


def _last_applied(workload: Workload, context: Context) -> Workload | None:
    """Returns None unless the annotation holds a workload. Anyone can write anything there."""
    try:
        obj = orjson.loads(workload.annotations.get(LAST_APPLIED, ""))
    except orjson.JSONDecodeError:
        return None
    if not isinstance(obj, dict) or nests_deeper_than(obj, NESTING):
        return None
    manifest = workload.with_obj(obj)
    is_sound = not manifest.shape_problems(context.schema) and manifest.role_count <= ROLES
    return manifest if is_sound else None


def _parts_of(manifest: Workload, context: Context, warnings: list[str]) -> dict[str, _Part]:
    undone = _without_its_own_record(manifest, context, warnings).targets
    return {key: _Part(it.value, undone[key].value) for key, it in manifest.targets.items()}


def _without_its_own_record(manifest: Workload, context: Context, warnings: list[str]) -> Workload:
    """The record in an exported or rendered manifest says which of its own values are ours."""
    try:
        record = read_record(manifest, context)
    except UnreadableRecord as error:
        warnings.append(str(error))
        return manifest
    return manifest if record.is_empty else undo_own_record(manifest, record, context, warnings)
