"""The annotation that says when each overlay last changed a role's template. It stays while any pod
is older than that. docs/architecture.md has the format.

On a RayJob or RayService, the annotation also tells the leader to bring the child's overlays up to
its parent's. So a move that a RayService's cluster must not follow removes it.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import orjson

from podoverlay.engine.context import Context
from podoverlay.engine.merging.budget import annotation_bytes
from podoverlay.engine.merging.merged import MergedWorkload, provenance_of
from podoverlay.errors import BadShape, expect, expect_texts
from podoverlay.kinds.hooks import TargetChange
from podoverlay.kinds.workload import Workload
from podoverlay.limits import ANNOTATION_BYTES, CHANGES_BYTES
from podoverlay.merge.leaves import differing, leaves_of
from podoverlay.merge.target import POD_TEMPLATE
from podoverlay.names import CHANGED
from podoverlay.spec.paths import Path, format_path
from podoverlay.timestamps import seconds_of, timestamp
from podoverlay.tree import Json, dig, with_annotation

_MOST_FIELDS = 3

# Times are in whole seconds, and a controller that is making pods finishes them all from the old
# template. So a pod from these seconds after a change is judged by its content. None is replaced
# until they have passed, so that its successor is never among them.
DOUBTFUL_SECONDS = 3
# Large workloads get more. Volcano makes up to 50 pods a second, and KubeRay up to 100.
_PODS_A_SECOND = 25
_MOST_DOUBTFUL_SECONDS = 120


class Change(NamedTuple):
    """One overlay's last change to some roles."""

    overlay: str
    time: int
    # From then on, every new pod is taken to have the change.
    settles: int
    # Its pendingPods, for when the overlay has gone.
    replaces_pods: bool
    # Some of the paths that changed. They tell old from new among pods of about that time.
    fields: tuple[str, ...]
    roles: tuple[str, ...]

    def may_include(self, pod_field: str) -> bool:
        """Returns whether it may have changed a field that is in no container."""
        is_cut_off = len(self.fields) == _MOST_FIELDS and not _rank(self.fields[-1])[0]
        return is_cut_off or any(it.startswith(pod_field) for it in self.fields)


def read_changes(text: str | None) -> list[Change]:
    """Returns the changes in the annotation. One that is damaged counts as none, so that no pod is
    behind."""
    try:
        return [_change(expect(entry, dict)) for entry in expect(orjson.loads(text or "[]"), list)]
    except (BadShape, ValueError):
        return []


def _change(entry: Json) -> Change:
    overlay, time = expect(entry.get("overlay"), str), seconds_of(expect(entry.get("time"), str))
    replaces_pods = entry.get("pendingPods") == "Replace"
    doubt = expect(entry.get("doubtfulSeconds", DOUBTFUL_SECONDS), int)
    settles = time + min(max(doubt, DOUBTFUL_SECONDS), _MOST_DOUBTFUL_SECONDS)
    fields, roles = (expect_texts(entry.get(key, [])) for key in ("fields", "roles"))
    return Change(overlay, time, settles, replaces_pods, fields, roles)


def with_changed_text(obj: Json, text: str | None) -> Json:
    return with_annotation(obj, CHANGED, text)


def with_changes(obj: Json, changes: Iterable[Change]) -> Json:
    """Returns the object with these changes in the annotation. Where there is no room for all, the
    newest are kept."""
    others = annotation_bytes(with_changed_text(obj, None))
    room, entries = min(CHANGES_BYTES, ANNOTATION_BYTES - others - len(CHANGED)) - 1, []
    for change in sorted(changes, key=lambda it: (-it.time, not it.replaces_pods, it)):
        entry: dict[str, Any] = {"time": timestamp(change.time), "overlay": change.overlay}
        if change.replaces_pods:
            entry["pendingPods"] = "Replace"
        if (doubt := change.settles - change.time) > DOUBTFUL_SECONDS:
            entry["doubtfulSeconds"] = doubt
        text = orjson.dumps(entry | {"roles": change.roles, "fields": change.fields})
        if len(text) < room:
            entries.append(text.decode())
            room -= len(text) + 1
    return with_changed_text(obj, f"[{','.join(entries)}]" if entries else None)


def updated_changes(
    earlier: Iterable[Change], news: Iterable[Change], settings: Mapping[str, bool]
) -> list[Change]:
    """Returns the latest change of each overlay to each role. `settings` says by overlay whether it
    replaces pods, where that is known anew."""
    latest = {(it.overlay, role): it[:-1] for it in (*earlier, *news) for role in it.roles}
    roles: dict[tuple[str, int, int, bool, tuple[str, ...]], list[str]] = {}
    for (overlay, role), (_, time, settles, replaces_pods, fields) in latest.items():
        likeness = overlay, time, settles, settings.get(overlay, replaces_pods), fields
        roles.setdefault(likeness, []).append(role)
    return [Change(*likeness, tuple(some)) for likeness, some in roles.items()]


def changes_made(
    changed: Iterable[TargetChange],
    merges: tuple[MergedWorkload, MergedWorkload],
    moved: Collection[str],
    context: Context,
) -> Iterator[Change]:
    """Yields what one request did, between these two merges. `updated_changes` adds the
    settings."""
    if context.now is None:
        return
    doubt = DOUBTFUL_SECONDS + _pod_count(merges[1].original) // _PODS_A_SECOND
    settles = context.now + min(doubt, _MOST_DOUBTFUL_SECONDS)
    known: dict[object, dict[str, tuple[str, ...]]] = {}
    for change in (it for it in changed if not it.target.fields):
        context.checkpoint()
        target = change.target
        sides = [it.targets.get(target.key) for it in merges]
        # Replicas share both their patches and their edits.
        likeness = tuple(it and (tuple(it.matches), it.result.edit_json) for it in sides)
        if likeness not in known or merges[0] is merges[1]:
            known[likeness] = _fields_by_overlay(change, merges, moved, context)
        for overlay, fields in known[likeness].items() if target.runs else ():
            # A sidecar's options say nothing of where its fields are in the pod.
            shown = fields if target.shape is POD_TEMPLATE else ()
            role = target.rules.joins or target.key
            yield Change(overlay, context.now, settles, False, shown, (role,))


def _pod_count(workload: Workload) -> int:
    roles = (it for it in workload.targets.values() if not it.task and not it.fields)
    return sum(workload.hooks.pod_count(dig(workload.obj, *it.location[:-1])) for it in roles)


def _fields_by_overlay(
    change: TargetChange,
    merges: tuple[MergedWorkload, MergedWorkload],
    moved: Collection[str],
    context: Context,
) -> dict[str, tuple[str, ...]]:
    target, before, after = change
    setters: list[Callable[[Path], Any]] = [
        provenance_of(merged, target.key, context).setter
        for merged in reversed(merges)
        if target.key in merged.targets
    ]
    fields: dict[str, list[str]] = {}
    for path in differing(*(leaves_of(value, target, context.schema) for value in (before, after))):
        # The overlay that sets it now, or the one that did. A neighbour's field may move too.
        causes = [version.id for setter in setters if (version := setter(path))]
        if cause := next((it for it in causes if it in moved), causes[0] if causes else None):
            fields.setdefault(cause, []).append(format_path(path))
    return {
        overlay: tuple(sorted(some, key=_rank)[:_MOST_FIELDS]) for overlay, some in fields.items()
    }


def _rank(field: str) -> tuple[bool, int]:
    """Returns a sort key that puts the fields first which pods show most surely. Controllers
    rewrite containers, and copy the rest of a template as it is."""
    return "ontainer" in field, len(field)
