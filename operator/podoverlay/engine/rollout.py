"""Takes an existing workload toward today's overlays, one overlay at a time, as rollout allows."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from podoverlay.engine.context import Context
from podoverlay.engine.merging import MergedWorkload, compose, new_flaws, roles_reached
from podoverlay.engine.outcomes import changes_between, left_out
from podoverlay.engine.result import PENDING, Outcome, State
from podoverlay.engine.verdicts import NoVerdict
from podoverlay.kinds.workload import Move, Reason
from podoverlay.spec.content import OverlayVersion
from podoverlay.spec.overlay import key_of

FINISHED = Reason("Finished", "the workload has finished")
ON_CREATE = Reason("OnCreate", "rollout is OnCreate, so existing templates stay as they are")


@dataclass(frozen=True, slots=True)
class AllowedChanges:
    """What one request may do."""

    # The roles whose templates are already stored.
    existing: Collection[str]
    changes_templates: bool
    changes_record: bool
    rolls_anyway: bool = False
    # Holds every change to a template.
    frozen: Reason | None = None


@dataclass(slots=True)
class Rollout:
    current: MergedWorkload
    context: Context
    leeway: AllowedChanges
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    def approach(self, wanted: dict[str, OverlayVersion]) -> None:
        carried = self._carried()
        waiting = [
            overlay
            for overlay in sorted(carried.keys() | wanted.keys())
            if _version(carried.get(overlay)) != _version(wanted.get(overlay))
        ]
        # One move can clear the way for another, as a volume does for a mount.
        while moved := [overlay for overlay in waiting if self._try(overlay, wanted.get(overlay))]:
            waiting = [overlay for overlay in waiting if overlay not in moved]

    def warnings(self) -> Iterator[str]:
        for overlay, (state, reason, message) in self.outcomes.items():
            if state is State.HELD:
                yield f"overlay {overlay} is held ({reason}): {message}"
            elif state is State.SKIPPED and overlay not in self.current.left_out:
                yield f"overlay {overlay} is left out: {message}"

    def _carried(self) -> dict[str, OverlayVersion]:
        return {version.id: version for version in self.current.record.versions}

    def _try(self, overlay: str, version: OverlayVersion | None) -> bool:
        carried, base, schema = self._carried(), self.current.base, self.context.schema
        others = [other for other in carried.values() if other.id != overlay]
        trial = compose(base, [*others, version] if version else others, schema)
        if overlay in trial.left_out and overlay not in carried:
            self.outcomes[overlay] = left_out(trial.left_out[overlay])
            return False
        changes = changes_between(self.current, trial, self.leeway.existing)
        # An overlay that this move would push out has a say too.
        affected = [version or carried.get(overlay), *(carried.get(o) for o in trial.left_out)]
        rollouts = {self._rollout(each) for each in affected if each}
        move = Move(changes, rollouts == {"Always"}, self.leeway.rolls_anyway, schema)
        if reason := self._hold(move, trial, rollouts):
            self.outcomes[overlay] = Outcome(State.HELD, *reason)
            return False
        if not (self.leeway.changes_templates if changes else self.leeway.changes_record):
            self.outcomes[overlay] = PENDING
            return False
        if changes and (outcome := self._ask_the_cluster(trial, overlay in carried)):
            self.outcomes[overlay] = outcome
            return False
        if version and changes and (note := base.note(move)):
            trial = compose(base, [*others, replace(version, note=note.name)], schema)
        trial.left_out = self.current.left_out | trial.left_out
        if version in trial.record.versions:
            trial.left_out.pop(overlay, None)
        self.current = trial
        self.outcomes.pop(overlay, None)
        return True

    def _ask_the_cluster(self, trial: MergedWorkload, carried: bool) -> Outcome | None:
        """So that a rule which we lack never reaches a running workload."""
        current, verdicts = self.current, self.context.verdicts
        if not verdicts:
            return None
        changes = changes_between(current, trial, current.base.targets)
        for target in roles_reached(current.base, [change.target.key for change in changes]):
            try:
                cause = verdicts.objection(target, current.pod(target.key), trial.pod(target.key))
            except NoVerdict:
                return PENDING
            if cause:
                why = f"on {target.key}, Kubernetes refuses {cause.field}: {cause.message}"
                return Outcome(State.HELD, "WouldBreak", why) if carried else left_out(why)
        return None

    def _rollout(self, version: OverlayVersion) -> str:
        return (
            self.context.index.rollout(key_of(version.id, self.context.namespace))
            or version.rollout
        )

    def _hold(self, move: Move, trial: MergedWorkload, rollouts: set[str]) -> Reason | None:
        base = self.current.base
        if base.finished:
            return FINISHED
        if not move.changes:
            return None
        if "OnCreate" in rollouts:
            return ON_CREATE
        if reason := base.hold(move) or self.leeway.frozen:
            return reason
        changed = [change.target.key for change in move.changes]
        # The author may have come to rely on what the overlay added.
        for key, flaw in new_flaws(self.current, trial, changed, move.schema):
            return Reason("WouldBreak", f"on {key}, {flaw}")
        return None


def _version(version: OverlayVersion | None) -> object:
    return version and (version.content.json, version.only_roles)
