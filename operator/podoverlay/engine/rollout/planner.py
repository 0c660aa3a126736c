"""Takes an existing workload toward today's overlays, as far as each one's rollout allows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from podoverlay.engine.desired import Desired
from podoverlay.engine.merging.culprits import FEW
from podoverlay.engine.merging.host_access import SIDE_DOOR
from podoverlay.engine.merging.merged import MergedWorkload, changes_between, pod_state
from podoverlay.engine.merging.merger import WorkloadMerger
from podoverlay.engine.pod_checks import NoAnswer
from podoverlay.engine.record.model import Record
from podoverlay.engine.result import PENDING, Outcome, State, held, skipped
from podoverlay.engine.rollout.drift import (
    LEFT_OUT_EARLIER,
    Drift,
    DriftCause,
    fields_of,
    would_not_stay,
)
from podoverlay.engine.rollout.policy import RolloutPolicy
from podoverlay.engine.rollout.previews import Previews
from podoverlay.engine.rollout.replay import Replay
from podoverlay.kinds.hooks import WOULD_BREAK, Reason, TargetChange
from podoverlay.spec.overlay import key_of
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import Json

# Overlays that make one move: usually one alone, or a canary and the overlay that it swaps with.
_OverlayGroup = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Plan:
    """What the workload is once every move has been made that is allowed."""

    # The overlays that it is to have, and the values of its targets.
    merged: MergedWorkload
    values: Mapping[str, Json]
    # Without the canaries that gave way.
    desired: Desired
    # Why the other overlays did not move.
    outcomes: Mapping[str, Outcome]
    # The targets that no longer stand as stored.
    rewritten: Collection[str]
    # The drift that is put right, and by target the drift that stays.
    put_back: Sequence[Drift]
    drift: Mapping[str, Sequence[Drift]]
    # By overlay that moved, the name of what its kind has to say of that.
    notes: Mapping[str, str]

    def is_behind(self, overlay: str) -> bool:
        return _differ(self.merged.versions.get(overlay), self.desired.versions.get(overlay))

    def causes_to_leave_out(
        self, overlays: Iterable[str], merger: WorkloadMerger
    ) -> dict[str, Reason]:
        """Returns why, for those of these desired overlays that are left out, or would be if no
        hold kept an earlier version of them in."""
        if not (behind := list(filter(self.is_behind, overlays))):
            return {}
        causes = merger.merge(self.desired.versions.values(), start=self.merged).left_out
        causes |= self.merged.left_out
        for overlay, (state, *why) in self.outcomes.items():
            if state is State.SKIPPED:
                causes[overlay] = Reason(*why)
        return {overlay: causes[overlay] for overlay in behind if overlay in causes}


def plan_rollout(replay: Replay, record: Record, desired: Desired, policy: RolloutPolicy) -> Plan:
    """Returns the plan. If a canary is left out, it is made again for the next in line."""
    while True:
        plan = _Planner(replay, record, desired, policy).plan()
        left_out = plan.causes_to_leave_out(desired.canaries, replay.merger)
        if not (others := desired.without(left_out, replay.merger)):
            return plan
        desired = others


class _Planner:
    """Starts from the replay, and makes each move that is allowed."""

    def __init__(
        self, replay: Replay, record: Record, desired: Desired, policy: RolloutPolicy
    ) -> None:
        self._merger, self._record, self._policy = replay.merger, record, policy
        self._original, self._context = replay.merger.original, replay.merger.context
        self._desired, self._wanted, self._added = desired, desired.versions, replay.recovered.added
        self._swaps: list[_OverlayGroup] = []
        # The rest becomes the plan.
        self._merged, self._rewritten = replay.merged, set(replay.recovered.touched)
        self._values = {key: replay.value(key) for key in self._original.targets}
        self._drift: dict[str, list[Drift]] = {}
        for each in replay.drift:
            self._drift.setdefault(each.target, []).append(each)
        self._put_back: list[Drift] = []
        self._notes: dict[str, str] = {}
        self._outcomes: dict[str, Outcome] = {}

    def plan(self) -> Plan:
        recorded, wanted = self._merged.versions, self._wanted
        if not self._original.metadata.get("deletionTimestamp"):
            waiting = list(filter(self._is_behind, sorted(recorded.keys() | wanted.keys())))
            if waiting and not self._only_read_anew(waiting):
                moves = _by_slot(waiting, [*recorded.values(), *wanted.values()])
                self._swaps = [some for some in moves if len(some) > 1]
                # What the cluster has refused is tried last, so that it holds up no other move.
                start, refused = self._merged, self._policy.refused
                self._move_what_may([some for some in moves if refused.isdisjoint(some)])
                if refused and (self._policy.by_author or self._merged is start):
                    self._move_what_may(moves)
                self._move_without_fields([some[0] for some in moves if len(some) == 1])
            self._put_lost_values_back()
        return Plan(
            merged=self._merged,
            values=self._values,
            desired=self._desired,
            outcomes=self._outcomes,
            rewritten=self._rewritten,
            put_back=self._put_back,
            drift=self._drift,
            notes=self._notes,
        )

    def _is_behind(self, overlay: str) -> bool:
        return _differ(self._merged.versions.get(overlay), self._wanted.get(overlay))

    def _only_read_anew(self, waiting: list[str]) -> bool:
        """Returns whether the waiting overlays differ only in inputs that change nothing. New
        inputs that change no template are not worth a write of their own. An overlay may read all
        annotations, and someone else may change one at each write."""
        recorded, wanted = self._merged.versions, self._wanted
        if (self._policy.by_author and self._policy.may_change_the_record) or not all(
            it in wanted and recorded[it].merges_like(wanted[it], but_for_inputs=True)
            if it in recorded
            else self._desired.swayed
            for it in waiting
        ):
            return False
        trial = self._merger.merge(
            (recorded | {it: wanted[it] for it in waiting}).values(), self._merged
        )
        is_alike = not trial.left_out and trial.versions.keys() == recorded.keys()
        return is_alike and not changes_between(self._merged, trial)

    def _move_what_may(self, waiting: list[_OverlayGroup]) -> None:
        """Overlays move together where the strictest of them allows that, since one may need
        another's volume. Otherwise they are halved until each is judged on its own."""
        if not waiting or self._try(waiting) or len(waiting) == 1:
            return
        if len(waiting) + len(self._merged.versions) > FEW:
            previews = Previews(self._merger, self._merged.versions.values())
            waiting = [
                some
                for some in waiting
                if len(some) > 1 or not self._is_surely_held(some[0], previews)
            ]
        # One move can clear the way for another.
        while waiting:
            start = self._merged
            self._halve(waiting)
            needy = [some for some in waiting if WOULD_BREAK in self._reasons(some)]
            if len(needy) > 1:
                self._try(needy)
            waiting = [
                some for some in waiting if self._reasons(some) and self._merged is not start
            ]

    def _move_without_fields(self, overlays: list[str]) -> None:
        """An overlay that is held may wait for just this change of a container, which its fields
        may not join. So its templates move now, and the reconciler sees to the rest."""
        policy, wanted, targets = self._policy, self._wanted, self._original.targets
        if not (policy.by_author and policy.may_change_the_record and self._original.scope):
            return
        fields = [key for key, it in targets.items() if it.fields and key not in self._added]
        others = [key for key in targets if key not in fields]
        for overlay in overlays:
            has, wants = self._merged.versions.get(overlay), wanted.get(overlay)
            sets_fields = any(it and it.content.field_names for it in (has, wants))
            if (
                not sets_fields
                or (outcome := self._outcomes.get(overlay, PENDING)).state is not State.HELD
            ):
                continue
            parts = [it.only_on(keys) for it, keys in ((has, fields), (wants, others)) if it]
            partly = replace(parts[0], newer=tuple(parts[1:]))
            self._wanted = {**wanted, overlay: partly}
            self._try([(overlay,)])
            self._outcomes[overlay] = (
                PENDING if self._merged.versions.get(overlay) is partly else outcome
            )
        self._wanted = wanted

    def _reasons(self, overlays: _OverlayGroup) -> list[str]:
        return [self._outcomes[overlay].reason for overlay in overlays if overlay in self._outcomes]

    def _halve(self, moves: list[_OverlayGroup]) -> None:
        for half in (moves[: len(moves) // 2], moves[len(moves) // 2 :]):
            if half and not self._try(half) and len(half) > 1:
                self._halve(half)

    def _is_surely_held(self, overlay: str, previews: Previews) -> bool:
        changes = previews.changes(overlay, self._wanted.get(overlay)) or ()
        if not (changes := self._of_existing_targets(changes)):
            return False
        version = self._wanted.get(overlay) or self._merged.versions[overlay]
        if outcome := self._policy.objection_to(changes, [version]):
            self._outcomes[overlay] = outcome
        return bool(outcome)

    def _try(self, moves: Sequence[_OverlayGroup]) -> bool:
        """Returns whether these are decided, by moving or by being left out. A hold is noted for a
        move that was tried alone, or that breaks the workload only without the others."""
        overlays = [overlay for some in moves for overlay in some if self._is_behind(overlay)]
        recorded, trial = self._merged.versions, self._trial(overlays)
        while swaps := self._swaps_forced_by(trial, overlays):
            overlays += swaps
            trial = self._trial(overlays)
        broken = {it: why for it, why in trial.left_out.items() if it not in recorded}
        # One that is in neither is left out, or reaches nothing beside the others.
        moving = [
            overlay for overlay in overlays if overlay in recorded or overlay in trial.versions
        ]
        changes = self._changes(trial, moving) if moving else []
        if outcome := self._why_not(trial, moving, changes) if moving else None:
            for overlay in moving:
                is_left_out = self._outcomes.get(overlay, PENDING).state is State.SKIPPED
                if len(moves) == 1 or (is_left_out and outcome.reason != WOULD_BREAK):
                    self._outcomes[overlay] = outcome
        elif moving:
            self._accept(trial, moving, changes)
        if not outcome or len(moves) == 1:
            self._outcomes |= {overlay: skipped(why) for overlay, why in broken.items()}
        return not outcome

    def _trial(self, moving: list[str]) -> MergedWorkload:
        recorded, wanted, leaving = self._merged.versions, self._wanted, set(moving)
        versions = [version for version in recorded.values() if version.id not in leaving]
        versions += [wanted[overlay] for overlay in moving if overlay in wanted]
        return self._merger.merge(versions, start=self._merged)

    def _swaps_forced_by(self, trial: MergedWorkload, moving: list[str]) -> list[str]:
        """Returns the overlays that must join a move. An overlay that waits for a swap can't be
        pushed out before its successor comes."""
        pushed_out = {it for it in trial.left_out if it in self._merged.versions}
        swaps = (some for some in self._swaps if pushed_out.intersection(some))
        return [it for some in swaps for it in some if it not in moving and self._is_behind(it)]

    def _why_not(
        self, trial: MergedWorkload, moving: list[str], changes: list[TargetChange]
    ) -> Outcome | None:
        """Returns None if the move to a trial may be made."""
        recorded, existing = self._merged.versions, self._of_existing_targets(changes)
        if outcome := self._policy.objection_to(existing, self._concerned(trial, moving, changes)):
            return outcome
        leaving = {recorded[overlay].slot for overlay in moving if overlay in recorded}
        if why := self._loss_of_a_required(trial, leaving):
            return held(Reason(why.name, f"{why.message}; it keeps what it has of the overlay"))
        newcomers = [self._wanted[overlay] for overlay in moving if overlay not in recorded]
        in_new_slots = (version for version in newcomers if version.slot not in leaving)
        if any(map(self._was_left_out_before_the_upgrade, in_new_slots)):
            return held(LEFT_OUT_EARLIER)
        if not existing:
            return None
        # A canary that is refused hands its slot back, so nothing need be held for it.
        stays = bool(leaving) and not any(version.replaces for version in newcomers)
        arriving = [trial.versions[overlay] for overlay in moving if overlay in trial.versions]
        return self._breakage(changes, stays) or self._policy.cannot_start(
            self._values, existing, arriving
        )

    def _loss_of_a_required(self, trial: MergedWorkload, leaving: set[str]) -> Reason | None:
        """Returns why a move would leave a required overlay out. A workload that today's version
        does not fit is better off with the one that it has."""
        for overlay, why in trial.left_out.items():
            wanted, is_required = self._wanted.get(overlay), self._context.is_required(overlay)
            if wanted and is_required and wanted.slot in leaving and why.name != SIDE_DOOR:
                return why
        return None

    def _accept(
        self, trial: MergedWorkload, moving: list[str], changes: list[TargetChange]
    ) -> None:
        original, existing = self._original, self._of_existing_targets(changes)
        note = existing and original.hooks.note(original, self._policy.describe_move(existing, []))
        for overlay in moving:
            self._outcomes.pop(overlay, None)
            self._notes[overlay] = note.name if note else ""
        self._rewrite(changes)
        earlier = {k: why for k, why in self._merged.left_out.items() if k not in trial.versions}
        self._merged = replace(trial, left_out=earlier | trial.left_out)

    def _rewrite(self, changes: list[TargetChange]) -> None:
        for target, _, after in changes:
            self._values[target.key] = after
            self._rewritten.add(target.key)
            self._drift.pop(target.key, None)

    def _changes(self, trial: MergedWorkload, moving: list[str]) -> list[TargetChange]:
        """Returns the whole difference that a move makes. A target on which an overlay moves loses
        its drift too, unless that is values which won't stay."""
        changes = {it.target.key: it for it in changes_between(self._merged, trial)}
        for key in filter(self._has_drift_to_lose, self._drift):
            sides = (it.targets[key].matches for it in (self._merged, trial) if key in it.targets)
            on_it = {match.version.id for matches in sides for match in matches}
            stale = [it.overlay for it in self._drift[key] if it.cause is not DriftCause.LOST]
            if key in changes or (stale and not on_it.union(stale).isdisjoint(moving)):
                target = self._original.targets[key]
                changes[key] = TargetChange(target, self._values[key], trial.value(key))
        return list(changes.values())

    def _of_existing_targets(self, changes: Iterable[TargetChange]) -> list[TargetChange]:
        return [change for change in changes if change.target.key not in self._added]

    def _has_drift_to_lose(self, key: str) -> bool:
        return key in self._drift and not self._record.target(key).put_back

    def _concerned(
        self, trial: MergedWorkload, moving: list[str], changes: list[TargetChange]
    ) -> list[OverlayVersion]:
        """Returns those that have a say: also any that the move pushes out, whose drift it ends, or
        whose roles a canary takes or gives back."""
        recorded, others = self._merged.versions, list(trial.left_out)
        for key in filter(self._has_drift_to_lose, (change.target.key for change in changes)):
            others += (each.overlay for each in self._drift[key])
        movers = [self._wanted.get(overlay) or recorded[overlay] for overlay in moving]
        others += (it.slot for it in (*movers, *map(recorded.get, moving)) if it and it.replaces)
        return movers + [recorded[overlay] for overlay in others if overlay in recorded]

    def _put_lost_values_back(self) -> None:
        """Does so once. What is missing again after that is reported, and not fought over."""
        groups: dict[tuple[frozenset[str], bool], list[Drift]] = {}
        for key, drift in self._drift.items():
            known = (it for it in drift if not it.overlay or it.overlay in self._merged.versions)
            if lost := [it for it in known if not it.outdated]:
                owners = frozenset(each.overlay for each in lost)
                groups.setdefault((owners, self._record.target(key).put_back), []).extend(lost)
        # Nothing has changed its spec since we admitted it.
        is_as_admitted = self._original.metadata.get("generation") == 1
        for (owners, was_tried), lost in groups.items():
            outcome = None if was_tried else self._try_to_put_back(lost)
            for overlay in filter(None, owners):
                own = [each for each in lost if each.overlay == overlay]
                if was_tried or (outcome and outcome.state is State.HELD and is_as_admitted):
                    why = would_not_stay(own, self._original.kind, self._context)
                    self._outcomes.setdefault(overlay, held(why))
                elif outcome:
                    drifted = f"{fields_of(own)} differs from what the overlay sets"
                    text = outcome.message and f"{drifted}; {outcome.message}"
                    self._outcomes.setdefault(overlay, outcome._replace(message=text))

    def _try_to_put_back(self, lost: list[Drift]) -> Outcome | None:
        targets, merged = self._original.targets, self._merged
        keys = dict.fromkeys(each.target for each in lost)
        changes = [TargetChange(targets[key], self._values[key], merged.value(key)) for key in keys]
        owners = [merged.versions[each.overlay] for each in lost if each.overlay]
        if outcome := (
            self._policy.objection_to(changes, owners)
            or self._breakage(changes, stays=True)
            or self._policy.cannot_start(self._values, changes, owners)
        ):
            return outcome
        self._put_back += (each for key in keys for each in self._drift[key])
        self._rewrite(changes)
        return None

    def _was_left_out_before_the_upgrade(self, version: OverlayVersion) -> bool:
        key = key_of(version.id, self._context.namespace)
        return not self._policy.by_author and key in self._context.index.left_out_earlier

    def _breakage(self, changes: list[TargetChange], stays: bool) -> Outcome | None:
        """Returns an outcome if the changes would break a pod. The author may have come to rely on
        what an overlay added, and the API server may have a rule that we lack. `stays` says that
        the workload would keep a version of the overlay."""
        before, after = self._values, {change.target.key: change.after for change in changes}
        for key, fault in self._merger.faults_of_change(before, after):
            return held(Reason(WOULD_BREAK, f"on {key}, {fault}"))
        answers, both = self._context.answers, before | after
        for target in self._merger.pods_touched_by(after) if answers else ():
            assert answers
            if target.fields:
                continue
            self._context.checkpoint()
            old, new = (pod_state(self._original, target, it.__getitem__) for it in (before, both))
            try:
                cause = answers.added_cause(target, old, new)
            except NoAnswer:
                return PENDING
            if cause:
                why = f"on {target.key}, Kubernetes refuses {cause.field}: {cause.message}"
                return (held if stays else skipped)(Reason(WOULD_BREAK, why))
        return None


def _differ(has: OverlayVersion | None, wants: OverlayVersion | None) -> bool:
    if not has or not wants:
        return has is not wants
    return not has.merges_like(wants) or has.had_host_access > wants.had_host_access


def _by_slot(overlays: list[str], versions: Iterable[OverlayVersion]) -> list[_OverlayGroup]:
    """Returns the overlays grouped into moves. An overlay whose `replaces` was edited has two
    slots, and moves with those of both."""
    linked: dict[str, set[str]] = {}
    for version in versions:
        if version.replaces:
            both = {version.id, version.slot}
            both = both.union(*(linked.get(it, ()) for it in both))
            linked |= dict.fromkeys(both, both)
    moves: dict[str, _OverlayGroup] = {}
    for overlay in overlays:
        first = min(linked.get(overlay, [overlay]))
        moves[first] = (*moves.get(first, ()), overlay)
    return list(moves.values())
