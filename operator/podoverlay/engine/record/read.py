"""Reads a record of any format. It is input from the workload's author, so all of it is checked
here, and nothing after this takes a failure for a damaged record."""

from typing import Any, get_args

import orjson

from podoverlay.engine.context import Context
from podoverlay.engine.kueue.pod_fields import read_queue_values
from podoverlay.engine.record.codec import (
    UnreadableRecord,
    is_about_other_roles,
    recorded_kind,
    unpack,
)
from podoverlay.engine.record.model import Record, TargetResult, our_annotations
from podoverlay.engine.select.match import names_in
from podoverlay.errors import BadShape, expect
from podoverlay.kinds.workload import Workload
from podoverlay.limits import (
    MIB,
    RECORD_BYTES,
    WORKLOAD_EXPRESSIONS,
)
from podoverlay.merge.edit_json import read_edit
from podoverlay.merge.edits import Edit, MapEdit
from podoverlay.merge.target import CONTAINER_OPTIONS, is_fields_key
from podoverlay.names import APPLIED, BATCH_JOB, RECORD
from podoverlay.recent import RecentResults
from podoverlay.schema.node import FREE, Node
from podoverlay.sizes import exact_json, parsed_size
from podoverlay.spec.content import CLUSTER_PREFIX, OverlayContent, OverlayVersion
from podoverlay.spec.model import Rollout
from podoverlay.spec.overlay import OVERLAY_NAME
from podoverlay.spec.recorded import read_content
from podoverlay.tree import Json, dig

_OVERLAY_KEYS = {
    *("id", "rollout", "pendingPods", "content", "inputs", "onlyRoles", "note", "rules"),
    *("replaces", "hadHostAccess"),
}
# Format 1 kept a sidecar's options as the only container of a pod.
_IN_A_POD = ("fields", "spec", "fields", "containers", "entries", 0, "edit")

# The workloads of a fleet carry the same few edits, and during a rollout the same old versions.
_EDITS = RecentResults[Edit](room=MIB)
_CONTENTS = RecentResults[OverlayContent](room=2 * MIB)


def read_record(workload: Workload, context: Context) -> Record:
    """An empty record if the workload has none of its own. Raises UnreadableRecord."""
    if (text := workload.annotations.get(RECORD)) is None or has_a_copied_record(workload, context):
        return Record()
    try:
        number, body = unpack(text)
        if number == 1:
            return _read(_from_format_1(body, workload), workload, context, from_format_1=True)
        return _read(body, workload, context, from_format_1=False)
    except BadShape as error:
        raise UnreadableRecord("is damaged") from error


def has_a_copied_record(workload: Workload, context: Context) -> bool:
    """Whether its controller has handed down the record of another workload, whose overlays are
    then part of what this one's author wrote. A Ray child's is about its own templates."""
    if not workload.controller or RECORD not in workload.annotations or workload.parent:
        return False
    kind, maker = workload.kind, workload.maker
    if not (maker or kind.is_declared or kind.name == BATCH_JOB):
        return False
    if written_for := recorded_kind(workload):
        return written_for != kind.name
    overlays = filter(None, map(context.live, names_in(workload.annotations, APPLIED)))
    return is_about_other_roles(workload) or any(
        maker and it.kinds and maker["kind"] in it.kinds and kind.name not in it.kinds
        for it in overlays
    )


def or_the_copied_record(ours: dict[str, str], sent: Workload, context: Context) -> dict[str, str]:
    """The annotations to write. With none of its own, a workload keeps those it was handed."""
    return ours if ours or not has_a_copied_record(sent, context) else our_annotations(sent.obj)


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
    overlays = [expect(entry, dict) | {"rules": 1} for entry in expect(body.get("overlays"), list)]
    return {"overlays": overlays, "targets": targets}


def _read(body: Json, workload: Workload, context: Context, from_format_1: bool) -> Record:
    targets: dict[str, TargetResult] = {}
    first_rules = set(workload.targets) if from_format_1 else set()
    size = 0
    for entry in expect(body.get("targets"), list):
        context.checkpoint()
        keys = [expect(key, str) for key in expect(expect(entry, dict).get("keys"), list)]
        if (size := size + len(orjson.dumps(entry | {"keys": 0})) * len(keys)) > RECORD_BYTES:
            raise UnreadableRecord("is too large")
        by_node = {}
        for key in keys:
            target = workload.targets.get(key)
            gone = FREE if is_fields_key(key) else context.schema.template
            node = target.node(context.schema) if target else gone
            if node not in by_node:
                edit, text = _edit(entry["edit"], node) if "edit" in entry else (None, b"")
                if node is FREE and not isinstance(edit, MapEdit | None):
                    raise BadShape
                by_node[node] = TargetResult(
                    edit=edit,
                    edit_json=text,
                    put_back=expect(entry.get("putBack", False), bool),
                    queue_added=read_queue_values(entry.get("queueAdded", []), context.schema),
                    queue_shared=read_queue_values(entry.get("queueShared", []), context.schema),
                    queue_stale=tuple(
                        expect(it, str) for it in expect(entry.get("queueStale", []), list)
                    ),
                )
            targets[key] = by_node[node]
        first_rules.update(keys if entry.get("rules") == 1 else ())
    standing = frozenset(first_rules)
    versions, compiled = [], 0
    for entry in expect(body.get("overlays"), list):
        versions.append(_version(entry, standing, context))
        if (compiled := compiled + versions[-1].content.expressions_length) > WORKLOAD_EXPRESSIONS:
            raise UnreadableRecord("is too large")
    if len({version.id for version in versions}) < len(versions):
        raise BadShape
    immutable_for = expect(body.get("immutableFor", ""), str)
    kind = expect(body.get("kind", ""), str)
    return Record(tuple(versions), targets, immutable_for, not from_format_1, kind)


def _version(entry: Any, first_rules_on: frozenset[str], context: Context) -> OverlayVersion:
    context.checkpoint()
    overlay, rollout = (expect(expect(entry, dict).get(key), str) for key in ("id", "rollout"))
    replaces = expect(entry.get("replaces", ""), str)
    names = overlay.removeprefix(CLUSTER_PREFIX), *filter(None, [replaces])
    if not all(map(OVERLAY_NAME.fullmatch, names)) or rollout not in get_args(Rollout):
        raise BadShape
    only_roles = None
    if "onlyRoles" in entry:
        only_roles = tuple(expect(key, str) for key in expect(entry["onlyRoles"], list))
    return OverlayVersion(
        id=overlay,
        content=_content(overlay, entry.get("content"), context),
        rollout=rollout,
        replaces_pods=entry.get("pendingPods") == "Replace",
        only_roles=only_roles,
        note=expect(entry.get("note", ""), str),
        first_rules_on=first_rules_on if entry.get("rules") == 1 else frozenset(),
        inputs=exact_json(expect(entry["inputs"], dict)) if "inputs" in entry else b"",
        replaces=replaces,
        had_host_access=expect(entry.get("hadHostAccess", False), bool),
        extras={key: value for key, value in entry.items() if key not in _OVERLAY_KEYS},
    )


def _content(overlay: str, body: Any, context: Context) -> OverlayContent:
    """Most records hold the live version, which is checked and compiled already."""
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
