"""Reads a record of any format. It is input from the workload's author, so all of it is checked
here, and nothing after this takes a failure for a damaged record."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, get_args

import orjson

from podoverlay.engine.context import Context
from podoverlay.engine.record.codec import UnreadableRecord, our_annotations, unpack
from podoverlay.engine.record.model import FORMAT, RULES, Record, TargetRecord
from podoverlay.engine.record.peek import is_about_other_roles, recorded_kind
from podoverlay.engine.select.match import names_in
from podoverlay.errors import BadShape, expect, expect_texts
from podoverlay.kinds.workload import Workload
from podoverlay.limits import (
    MIB,
    RECORD_BYTES,
    WORKLOAD_EXPRESSIONS,
)
from podoverlay.merge.edit_json import read_edit
from podoverlay.merge.edits import Edit, MapEdit
from podoverlay.merge.queue_fields import read_queue_values
from podoverlay.merge.target import CONTAINER_OPTIONS, is_fields_key
from podoverlay.names import APPLIED, INLINE, RECORD
from podoverlay.recent import RecentResults
from podoverlay.schema.node import FREE, Node, PodSchema
from podoverlay.sizes import exact_json, parsed_size
from podoverlay.spec.content import OverlayContent
from podoverlay.spec.model import Rollout
from podoverlay.spec.overlay import OVERLAY_NAME
from podoverlay.spec.recorded import read_content
from podoverlay.spec.version import CLUSTER_PREFIX, PRESETS, OverlayVersion
from podoverlay.tree import Json, dig

# Format 1 kept a sidecar's options as the only container of a pod.
_IN_A_POD = ("fields", "spec", "fields", "containers", "entries", 0, "edit")

# The workloads of a fleet carry the same few edits, and during a rollout the same old versions.
_EDITS = RecentResults[Edit](room=MIB)
_CONTENTS = RecentResults[OverlayContent](room=2 * MIB)


def read_record(workload: Workload, context: Context) -> Record:
    """Returns a workload's record, or an empty one if it has none of its own. Raises
    UnreadableRecord."""
    if (text := workload.annotations.get(RECORD)) is None or has_a_handed_down_record(
        workload, context
    ):
        return Record()
    try:
        number, body = unpack(text)
        return _read(
            _from_format_1(body, workload) if number == 1 else body, number, workload, context
        )
    except BadShape as error:
        raise UnreadableRecord("is damaged") from error


def has_a_handed_down_record(workload: Workload, context: Context) -> bool:
    """Returns whether its controller has handed down the record of another workload, whose overlays
    are then part of what this one's author wrote. A Ray child's is about its own templates."""
    if workload.kind.is_pod and RECORD in workload.annotations:
        return recorded_kind(workload) != workload.kind.name
    if not workload.controller or RECORD not in workload.annotations or workload.parent:
        return False
    kind, maker = workload.kind, workload.maker
    if not (maker or kind.is_declared or not kind.reconciled):
        return False
    if written_for := recorded_kind(workload):
        return written_for != kind.name
    overlays = filter(None, map(context.live, names_in(workload.annotations, APPLIED)))
    return is_about_other_roles(workload) or any(
        maker and it.names_kind(maker["kind"]) and not it.names_kind(kind.name) for it in overlays
    )


def or_the_handed_down_record(
    ours: dict[str, str], sent: Workload, context: Context
) -> dict[str, str]:
    """Returns the annotations to write. With none of its own, a workload keeps those it was
    handed."""
    return (
        ours if ours or not has_a_handed_down_record(sent, context) else our_annotations(sent.obj)
    )


def _from_format_1(body: Json, workload: Workload) -> Json:
    sidecars = [key for key, it in workload.targets.items() if it.shape is CONTAINER_OPTIONS]
    targets = []
    for group in expect(body.get("edits"), list):
        keys, edit = expect(group, dict).get("roles"), expect(group.get("edit"), dict)
        if any(keys == [key] for key in sidecars):
            edit = expect(dig(edit, *_IN_A_POD), dict)
            # Options that were not there, or were emptied, came and went with the container's name.
            edit = {"fields": edit.get("fields")}
        targets.append({"keys": keys, "edit": edit})
    return {"overlays": body.get("overlays"), "targets": targets}


def _read(body: Json, number: int, workload: Workload, context: Context) -> Record:
    locations = expect(body.get("locations", {}), dict)
    if any(type(step) not in (str, int) for it in locations.values() for step in expect(it, list)):
        raise BadShape
    merged_by = number if body.get("rules") == RULES else min(number, FORMAT - 1)
    return Record(
        versions=_versions(expect(body.get("overlays"), list), context),
        targets=dict(_targets(expect(body.get("targets"), list), merged_by, workload, context)),
        locations={key: tuple(it) for key, it in locations.items()},
        immutable_for=expect(body.get("immutableFor", ""), str),
        refused={k: expect(it, str) for k, it in expect(body.get("refused", {}), dict).items()},
        kind=expect(body.get("kind", ""), str),
        queued_in=expect(body.get("queuedIn", ""), str),
        format=number,
    )


def _targets(
    entries: list[Any], number: int, workload: Workload, context: Context
) -> Iterator[tuple[str, TargetRecord]]:
    size, schema = 0, context.schema
    for entry in entries:
        context.checkpoint()
        keys = expect_texts(expect(entry, dict).get("keys"))
        if (size := size + len(orjson.dumps(entry | {"keys": 0})) * len(keys)) > RECORD_BYTES:
            raise UnreadableRecord("is too large")
        by_node = {}
        for key in keys:
            target = workload.targets.get(key)
            gone = FREE if is_fields_key(key) else schema.template
            if (node := target.node(schema) if target else gone) not in by_node:
                by_node[node] = _target(entry, number, node, schema)
            yield key, by_node[node]


def _target(entry: Json, number: int, node: Node, schema: PodSchema) -> TargetRecord:
    edit, text = _edit(entry["edit"], node) if "edit" in entry else (None, b"")
    if node is FREE and not isinstance(edit, MapEdit | None):
        raise BadShape
    return TargetRecord(
        edit=edit,
        edit_json=text,
        put_back=expect(entry.get("putBack", False), bool),
        queue_added=read_queue_values(entry.get("queueAdded", []), schema),
        queue_shared=read_queue_values(entry.get("queueShared", []), schema),
        queue_stale=expect_texts(entry.get("queueStale", [])),
        # Formats 2 to 5 had `rules: 1` in place of `format: 1`.
        format=expect(entry.get("format", entry.get("rules", number)), int),
    )


def _versions(entries: list[Any], context: Context) -> tuple[OverlayVersion, ...]:
    versions, compiled = dict[str, OverlayVersion](), 0
    for entry in entries:
        group = []
        for each in (entry, *expect(expect(entry, dict).get("newer", []), list)):
            group.append(_version(each, context))
            if (compiled := compiled + group[-1].content.expressions_length) > WORKLOAD_EXPRESSIONS:
                raise UnreadableRecord("is too large")
        version, *newer = group
        if version.id in versions or any(it.id != version.id or not it.only_roles for it in newer):
            raise BadShape
        versions[version.id] = replace(version, newer=tuple(newer)) if newer else version
    return tuple(versions.values())


def _version(entry: Any, context: Context) -> OverlayVersion:
    context.checkpoint()
    overlay, rollout = (expect(expect(entry, dict).get(key), str) for key in ("id", "rollout"))
    replaces = expect(entry.get("replaces", ""), str)
    names = overlay.removeprefix(CLUSTER_PREFIX), *filter(None, [replaces])
    is_named = overlay == INLINE or all(map(OVERLAY_NAME.fullmatch, names))
    if not is_named or rollout not in get_args(Rollout):
        raise BadShape
    expect_texts(expect(entry.get("inputs", {}), dict).get(PRESETS, []))
    return OverlayVersion(
        id=overlay,
        content=_content(overlay, entry.get("content"), context),
        rollout=rollout,
        replaces_pods=entry.get("pendingPods") == "Replace",
        only_roles=expect_texts(entry["onlyRoles"]) if "onlyRoles" in entry else None,
        note=expect(entry.get("note", ""), str),
        inputs=exact_json(expect(entry["inputs"], dict)) if "inputs" in entry else b"",
        replaces=replaces,
        had_host_access=expect(entry.get("hadHostAccess", False), bool),
        excerpt_of=expect(entry.get("excerptOf", ""), str),
    )


def _content(overlay: str, body: Any, context: Context) -> OverlayContent:
    """Returns an overlay's compiled content. Most records hold the live version, which is checked
    and compiled already."""
    live, text = context.live(overlay), exact_json(body)
    if live and live.version.content.json == text:
        return live.version.content
    if not (content := _CONTENTS.get(key := (overlay, text, context.schema))):
        content = read_content(body, context.schema, context.checkpoint)
        # Compiled, each character of an expression can take 600 bytes.
        _CONTENTS.put(key, content, parsed_size(text) + 600 * content.expressions_length)
    return content


def _edit(body: Any, node: Node) -> tuple[Edit, bytes]:
    if not (edit := _EDITS.get(key := (text := exact_json(body), node))):
        _EDITS.put(key, edit := read_edit(body, node), parsed_size(text))
    return edit, text
