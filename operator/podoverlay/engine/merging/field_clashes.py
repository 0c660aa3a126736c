"""A field beside the templates can change what the controller adds to pods, or asks of them. Each
target is merged and judged by itself, so this judges the two together."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from podoverlay.engine.context import Context
from podoverlay.engine.merging.host_access import SIDE_DOOR
from podoverlay.engine.merging.merged import MergedTarget, MergedWorkload
from podoverlay.kinds.hooks import WOULD_BREAK, Reason
from podoverlay.merge.faults import FaultFinder, PodState
from podoverlay.merge.patching import merge_target
from podoverlay.merge.side_doors import MOUNTS_INTO_A_GUARDED_CONTAINER, guarded_containers
from podoverlay.merge.target import Target
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import Json


class _Pair(NamedTuple):
    """Fields, and one of the templates that they are about."""

    fields: MergedTarget
    pod: MergedTarget


class FieldClashes:
    """Finds the overlay to leave out for one."""

    def __init__(self, finder: FaultFinder, context: Context) -> None:
        self._finder, self._context = finder, context

    def culprit(
        self, merged: MergedWorkload, unjudged: Collection[str]
    ) -> tuple[OverlayVersion, Reason] | None:
        for fields in merged.targets.values():
            if not fields.target.fields or not fields.result.edit:
                continue
            for ruled in _with_new_rules(fields.target, fields.value):
                is_judged = fields.target.key not in unjudged or ruled.key not in unjudged
                if is_judged and (pod := merged.targets.get(ruled.key)):
                    pair = _Pair(fields, pod)
                    if found := self._side_door(pair, ruled) or self._clash(pair, ruled):
                        return found
        return None

    def _side_door(self, pair: _Pair, ruled: Target) -> tuple[OverlayVersion, Reason] | None:
        if self._context.allows_host_access or not guarded_containers(ruled.value, pair.pod.value):
            return None
        for tenant in _weakest_first(it.version for it in pair.fields.matches):
            mounted = self._ruled_without(pair, tenant).rules.mounted_paths
            if not tenant.cluster_wide and ruled.rules.mounted_paths - mounted:
                return tenant, Reason(
                    SIDE_DOOR, f"on {ruled.key}, {MOUNTS_INTO_A_GUARDED_CONTAINER}"
                )
        return None

    def _clash(self, pair: _Pair, ruled: Target) -> tuple[OverlayVersion, Reason] | None:
        if not (faults := self._faults(pair, ruled, pair.pod.value)):
            return None
        why = Reason(WOULD_BREAK, f"on {ruled.key}, {min(faults)}")
        suspects = _weakest_first(it.version for each in pair for it in each.matches)
        for suspect in suspects:
            template = self._value_without(pair.pod, suspect)
            if not self._faults(pair, self._ruled_without(pair, suspect), template):
                return suspect, why
        return suspects[0], why

    def _faults(self, pair: _Pair, ruled: Target, template: Json) -> set[str]:
        self._context.checkpoint()
        new, old = (self._finder.all(it, PodState(template)) for it in (ruled, pair.pod.target))
        return set(map(str, new - old))

    def _ruled_without(self, pair: _Pair, version: OverlayVersion) -> Target:
        pods = _with_new_rules(pair.fields.target, self._value_without(pair.fields, version))
        return next((it for it in pods if it.key == pair.pod.target.key), pair.pod.target)

    def _value_without(self, merged: MergedTarget, version: OverlayVersion) -> Json:
        others = [it for it in merged.matches if it.version is not version]
        schema, checkpoint = self._context.schema, self._context.checkpoint
        return merge_target(merged.target, others, schema, (), checkpoint).value


def _with_new_rules(fields: Target, value: Json) -> Iterator[Target]:
    assert fields.fields
    return (new for _, new in fields.fields.pods_under_new_rules(fields.fields.judge(value)[1]))


def _weakest_first(versions: Iterable[OverlayVersion]) -> list[OverlayVersion]:
    return sorted(set(versions), key=lambda version: version.strength)
