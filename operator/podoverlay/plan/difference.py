"""How a workload differs before and after, by role."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from podoverlay.engine import recorded_field_names
from podoverlay.kinds.field_targets import FieldScope
from podoverlay.kinds.hooks import Move, TargetChange, reaches_pods
from podoverlay.kinds.workload import Workload
from podoverlay.merge.leaves import differing, leaves_of
from podoverlay.merge.target import WORKLOAD_KEY, Target
from podoverlay.plan.folding import fold
from podoverlay.plan.template_diff import template_diff
from podoverlay.schema.node import PodSchema
from podoverlay.spec.paths import format_path
from podoverlay.tree import Json, with_values


@dataclass(frozen=True)
class Difference:
    """A workload or a task's Job, before and after."""

    before: Workload
    after: Workload

    @cached_property
    def _targets(self) -> tuple[dict[str, Target], dict[str, Target]]:
        """Returns the targets before and after. Of the fields beside the templates, only those that
        an overlay names are compared."""
        sides = self.before, self.after
        names = {name for it in sides for name in recorded_field_names(it)}
        before, after = (
            {
                key: replace(it, value=_only_named(it.value, names)) if it.fields else it
                for key, it in side.with_fields(FieldScope({}) if names else None).targets.items()
            }
            for side in sides
        )
        if names and self.before.has_a_queue and not self.after.has_a_queue:
            # A copy that leaves its queue is resumed as well.
            for side, targets in zip(sides, (before, after), strict=True):
                place, own = side.kind.suspend_field, targets[WORKLOAD_KEY]
                own.value = with_values(own.value, [(place, True)] * side.suspended_for_queue)
        return before, after

    def __bool__(self) -> bool:
        return any(self._pairs())

    def lines(self) -> Iterator[tuple[Target, list[str]]]:
        """Yields each role that changes, and the lines of that change."""
        targets = self._targets[0] | self._targets[1]
        for key, old, new in self._pairs():
            yield targets[key], template_diff(old, new, targets[key].main)

    def reads_like(self, other: "Difference") -> bool:
        one, two = ([(role.key, lines) for role, lines in it.lines()] for it in (self, other))
        return one == two

    def fields(self, schema: PodSchema) -> list[Json]:
        def of_role(key: str, *values: Json) -> list[Json]:
            target = self._targets[1].get(key) or self._targets[0][key]
            old, new = (leaves_of(value, target, schema) for value in values)
            sides = {"before": old, "after": new}
            paths = [*differing(old, new), *(old.keys() ^ new.keys())]
            return [
                {"path": text} | {side: it[path][0] for side, it in sides.items() if path in it}
                for text, path in sorted({format_path(path): path for path in paths}.items())
            ]

        folded = fold((pair[0], of_role(*pair)) for pair in self._pairs())
        return [{"roles": keys, "fields": fields} for keys, fields in folded]

    def restart_cause(self, schema: PodSchema) -> str | None:
        """Returns why this change to a workload that exists would stop its pods."""
        workload, targets = self.before, self._targets[0]
        changes = [
            TargetChange(targets[k], old, new) for k, old, new in self._pairs() if k in targets
        ]
        changes = [it for it in changes if reaches_pods(workload.kind, it)]
        if not changes or workload.suspended or workload.finished:
            return None
        move = Move(
            changes, always=True, replaces_pods=False, with_a_container_change=False, schema=schema
        )
        return workload.hooks.restart_cause(workload, move)

    def _pairs(self) -> Iterator[tuple[str, Json, Json]]:
        before, after = self._targets
        for key in before | after:
            old, new = (side[key].value if key in side else {} for side in (before, after))
            if old != new:
                yield key, old, new


def _only_named(fields: Json, names: set[str]) -> Json:
    kept = {}
    for key in (key for key in fields if key in names):
        value = fields[key]
        inner = _only_named(value, names) if isinstance(value, dict) else value
        if inner != {} or value == {}:
            kept[key] = inner
    return kept
