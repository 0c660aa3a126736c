"""Tells Kueue's part in a template from the author's and ours.

On admission Kueue only adds to five pod fields. We record what it added, leave that out of all that
follows, and put it back on top while the workload runs. On eviction it restores those fields from a
copy that may be older than our last move, so we also record the values of ours that have gone.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from hashlib import blake2b

import orjson

from podoverlay.engine.context import Context
from podoverlay.engine.record.model import FORMAT, Record, TargetRecord
from podoverlay.kinds.hooks import TargetChange
from podoverlay.kinds.workload import Workload
from podoverlay.limits import QUEUE_BYTES
from podoverlay.merge.queue_fields import (
    QueueFields,
    QueueValue,
    as_fields,
    as_values,
    queue_fields_of,
    with_queue_fields,
)
from podoverlay.merge.target import POD_TEMPLATE, Target
from podoverlay.names import RECORD
from podoverlay.schema.containers import same_containers
from podoverlay.schema.equality import same
from podoverlay.schema.node import PodSchema
from podoverlay.tree import Json, dig


def record_of_admission(
    incoming: Workload, stored: Workload, record: Record, context: Context
) -> Record | None:
    """Returns the record with Kueue's additions in it, or None if this update is not Kueue's
    admission."""
    if incoming.suspended_for_queue or not is_kueues_update(incoming, stored, context):
        return None
    schema = context.schema
    results = {key: record.target(key) for key in stored.targets}
    for key, target in _pods(incoming):
        before = queue_fields_of(stored.targets[key].value, schema)
        after = queue_fields_of(target.value, schema)
        if not all(name in after and _alike(after[name], value) for name, value in before.items()):
            return None
        added = {name: value for name, value in after.items() if name not in before}
        added = as_fields(results[key].queue_added) | added
        results[key] = replace(results[key], queue_added=as_values(added))
    return within_bounds(replace(record, targets=results, format=FORMAT))


def is_eviction(incoming: Workload, stored: Workload, context: Context) -> bool:
    same_record = incoming.annotations.get(RECORD) == stored.annotations.get(RECORD)
    return (
        incoming.suspended_for_queue and same_record and is_kueues_update(incoming, stored, context)
    )


def without_additions(workload: Workload, record: Record, schema: PodSchema) -> Workload:
    values = {}
    for key, target in _pods(workload):
        if added := as_fields(record.target(key).queue_added):
            fields = queue_fields_of(target.value, schema)
            kept = {name: v for name, v in fields.items() if not _alike(v, added.get(name))}
            values[key] = with_queue_fields(target.value, kept, schema)
    return workload.with_targets(values)


def without_stale_values(
    evicted: Workload, stored: Workload, original: Workload, record: Record, schema: PodSchema
) -> Workload:
    """Returns an evicted workload without the earlier values of ours that Kueue has restored.
    `stored` is without Kueue's additions, and `original` without ours too."""
    values = {}
    for key, target in _pods(evicted):
        result = record.target(key)
        restored, current, own = (
            queue_fields_of(each.targets[key].value, schema) for each in (evicted, stored, original)
        )
        digests = set(result.queue_stale)
        stale = [name for name in restored | current if _digest(name, restored) in digests]
        if not result.queue_added and not result.queue_shared:
            # It was admitted before records held these lists. No one else writes where we do.
            stale += [n for n in _ours(current, own) if n in restored and restored[n] != own.get(n)]
        fields = restored | {name: current.get(name) for name in stale}
        fields = {name: value for name, value in fields.items() if value is not None}
        values[key] = with_queue_fields(target.value, fields, schema)
    return evicted.with_targets(values)


def additions_that_stay(
    result: TargetRecord, incoming: Workload, key: str, merged: Json, schema: PodSchema
) -> tuple[tuple[QueueValue, ...], tuple[QueueValue, ...]]:
    """Returns Kueue's additions: those that only Kueue has, and those that an overlay sets too.
    While the workload runs, even a reset to Git keeps them. A value that the author has changed is
    theirs."""
    added = as_fields((*result.queue_added, *result.queue_shared))
    if not added or incoming.suspended_for_queue:
        return (), ()
    sent, ours = (queue_fields_of(v, schema) for v in (incoming.targets[key].value, merged))
    kept = {name: value for name, value in added.items() if _alike(sent.get(name, value), value)}
    shared = {name: value for name, value in kept.items() if _alike(ours.get(name), value)}
    return as_values({k: v for k, v in kept.items() if k not in shared}), as_values(shared)


def with_additions(template: Json, added: tuple[QueueValue, ...], schema: PodSchema) -> Json:
    if not added:
        return template
    return with_queue_fields(template, queue_fields_of(template, schema) | as_fields(added), schema)


def stale_values(
    result: TargetRecord, before: tuple[Json, Json], after: Json, schema: PodSchema
) -> tuple[str, ...]:
    """Returns the digests of our values that Kueue may still restore. `before` is the stored
    template with and without our changes, and `after` the new one."""
    current, own = (queue_fields_of(template, schema) for template in before)
    now = queue_fields_of(after, schema)
    known = dict.fromkeys(
        [*result.queue_stale, *(_digest(n, current) for n in _ours(current, own))]
    )
    for name in now | current | own:
        known.pop(_digest(name, now), None)
    return tuple(known)


def within_bounds(record: Record) -> Record:
    """Returns the record, without its lists about Kueue if those are far past anything that Kueue
    writes."""
    about = [it for it in record.targets.values() if it.is_about_the_queue]
    lists = [(it.queue_added, it.queue_shared, it.queue_stale) for it in about]
    if len(orjson.dumps(lists)) <= QUEUE_BYTES:
        return record
    results = {
        key: replace(it, queue_added=(), queue_shared=(), queue_stale=())
        for key, it in record.targets.items()
    }
    return replace(record, targets=results)


def copy_is_renewed(stored: Workload, values: Mapping[str, Json], schema: PodSchema) -> bool:
    """Returns whether Kueue takes a new copy, as it does of a waiting workload whose containers or
    tolerations change."""
    place, node = ("spec", "tolerations"), schema.template.fields["spec"].fields["tolerations"]
    return stored.suspended_for_queue and any(
        not same_containers(target.value, values[key], schema)
        or not same(dig(target.value, *place), dig(values[key], *place), node)
        for key, target in _pods(stored)
        if key in values
    )


def would_take_an_addition(result: TargetRecord, change: TargetChange, schema: PodSchema) -> bool:
    """Returns whether a change would undo something that Kueue added. If its admission is not on
    record, any value but ours may be Kueue's."""
    own, was, will_be = (
        queue_fields_of(value, schema)
        for value in (change.target.value, change.before, change.after)
    )
    if added := as_fields((*result.queue_added, *result.queue_shared)):
        return any(not _alike(will_be.get(name, value), value) for name, value in added.items())
    return any(was.get(name) == value != will_be.get(name) for name, value in own.items())


def is_kueues_update(incoming: Workload, stored: Workload, context: Context) -> bool:
    """Returns whether Kueue flips a queued workload's suspend field, and changes only its own with
    that."""
    if not (context.requester.is_kueue and stored.queued and incoming.queued):
        return False
    schema = context.schema

    def rest(target: Target) -> Json:
        is_pod = target.shape is POD_TEMPLATE
        return with_queue_fields(target.value, {}, schema) if is_pod else target.value

    return (
        incoming.suspended_for_queue != stored.suspended_for_queue
        and incoming.targets.keys() == stored.targets.keys()
        and all(
            same(rest(target), rest(stored.targets[key]), target.node(schema))
            for key, target in incoming.targets.items()
            if not target.fields
        )
    )


def _pods(workload: Workload) -> Iterator[tuple[str, Target]]:
    return ((key, it) for key, it in workload.targets.items() if it.shape is POD_TEMPLATE)


def _ours(current: QueueFields, own: QueueFields) -> list[tuple[str, str]]:
    return [name for name in current | own if not _alike(current.get(name), own.get(name))]


def _digest(name: tuple[str, str], fields: QueueFields) -> str:
    """Returns a digest of what one field holds, or of its absence."""
    value = fields.get(name)
    held = [value.get("tolerationSeconds")] if isinstance(value, dict) else value
    return blake2b(orjson.dumps([name, held]), digest_size=5).hexdigest()


def _alike(left: object, right: object) -> bool:
    """Returns whether two values mean the same. Two entries under one key differ only in how Go
    spells them, or in `tolerationSeconds`."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.get("tolerationSeconds") == right.get("tolerationSeconds")
    return left == right
