"""Takes an existing workload toward today's overlays, as far as each one's rollout allows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from podoverlay.engine.apply.culprits import FEW
from podoverlay.engine.apply.host_access import SIDE_DOOR
from podoverlay.engine.apply.merged import MergedWorkload, pod_state
from podoverlay.engine.apply.merger import WorkloadMerger
from podoverlay.engine.apply.previews import Previews, changes_between
from podoverlay.engine.first_release import CURE, LEFT_OUT, OUTDATED, was_left_out
from podoverlay.engine.kueue.additions import would_take_an_addition
from podoverlay.engine.original.recover import Authored
from podoverlay.engine.record.model import Record
from podoverlay.engine.result import PENDING, Outcome, State, held, skipped
from podoverlay.engine.rollout.drift import LostValues, what_is_lost, would_not_stay
from podoverlay.engine.verdicts import NoVerdict
from podoverlay.errors import format_location
from podoverlay.kinds.hooks import WOULD_BREAK, Move, Reason, TargetChange, never_changes
from podoverlay.kinds.kind import Changes
from podoverlay.merge.target import POD_TEMPLATE, WORKLOAD_KEY
from podoverlay.names import refresh_command
from podoverlay.schema.crd import fixed_places
from podoverlay.spec.content import OverlayVersion
from podoverlay.spec.overlay import key_of

FINISHED = Reason("Finished", "the workload has finished")
ON_CREATE = Reason("OnCreate", "rollout is OnCreate, so existing templates stay as they are")
FIXED_FIELD = "FixedField"
_ADMITTED = Reason(
    "WouldRestart", "it could change what Kueue added; it waits until the workload is suspended"
)

# Overlays that make one move: usually one alone, or a canary and the overlay that it swaps with.
_Together = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class AllowedChanges:
    """What one request may do to the targets that are already stored."""

    templates: bool
    record: bool
    by_author: bool = False
    # The author is changing a container in the same request.
    rolls_anyway: bool = False
    # Holds every change to a template.
    frozen: Reason | None = None
    # As `Context.release_of` has them, the overlays that move as if their rollout were Always.
    # Each takes its canaries along.
    released: Collection[str] = ()


class RolloutPlanner:
    """Starts from the replayed workload, and makes each move that is allowed.

    Afterwards `current` has the overlays that the workload is to carry, `values` its targets, and
    `outcomes` says why the other overlays did not move.
    """

    def __init__(
        self,
        merger: WorkloadMerger,
        replayed: MergedWorkload,
        authored: Authored,
        record: Record,
        allowed: AllowedChanges,
    ) -> None:
        self._merger, self._authored, self._record, self._allowed = (
            merger,
            authored,
            record,
            allowed,
        )
        self._base, self._context = merger.base, merger.context
        self._wanted: Mapping[str, OverlayVersion] = {}
        self._lost: dict[str, list[LostValues]] = {}
        self._swaps: list[_Together] = []
        self._released_places: set[str] = set()
        self.current = replayed
        self.values = {
            key: replayed.value(key) for key in self._base.targets
        } | authored.unchanged()
        # The targets that no longer stand as stored, and those of them that got lost values back.
        self.rewritten = authored.changed | authored.added
        self.put_back: set[str] = set()
        self.notes: dict[str, str] = {}
        self.outcomes: dict[str, Outcome] = {}

    def approach(self, wanted: Mapping[str, OverlayVersion], lost: Iterable[LostValues]) -> None:
        self._wanted, carried = wanted, self.current.versions
        versions, released = [*carried.values(), *wanted.values()], self._allowed.released
        self._released_places = {
            it.place for it in versions if released and self._context.release_of(it.id) in released
        }
        for each in lost:
            self._lost.setdefault(each.target, []).append(each)
        waiting = list(filter(self._is_behind, sorted(carried.keys() | wanted.keys())))
        if waiting and not self._only_read_anew(waiting):
            moves = _by_place(waiting, versions)
            self._swaps = [some for some in moves if len(some) > 1]
            self._move_what_may(moves)
        self._put_lost_values_back()

    def misfits(self, overlays: Iterable[str]) -> dict[str, Reason]:
        """Those of these wanted overlays that are left out, or would be if no hold kept an earlier
        version of them in."""
        if not (behind := list(filter(self._is_behind, overlays))):
            return {}
        causes = self._merger.merge(self._wanted.values(), start=self.current).left_out
        causes |= self.current.left_out
        for overlay, (state, *why) in self.outcomes.items():
            if state is State.SKIPPED:
                causes[overlay] = Reason(*why)
        return {overlay: causes[overlay] for overlay in behind if overlay in causes}

    def _is_behind(self, overlay: str) -> bool:
        has, wants = self.current.versions.get(overlay), self._wanted.get(overlay)
        if not has or not wants:
            return has is not wants
        return not has.merges_like(wants) or has.had_host_access > wants.had_host_access

    def _only_read_anew(self, waiting: list[str]) -> bool:
        """New inputs that change no template are not worth a write of their own. An overlay may
        read all annotations, and someone else may change one at each write."""
        carried, wanted = self.current.versions, self._wanted
        if (self._allowed.by_author and self._allowed.record) or not all(
            it in carried
            and it in wanted
            and carried[it].merges_like(wanted[it], but_for_inputs=True)
            for it in waiting
        ):
            return False
        trial = self._merger.merge(
            (carried | {it: wanted[it] for it in waiting}).values(), self.current
        )
        return not trial.left_out and not changes_between(self.current, trial)

    def still_lacks_values(self, key: str) -> bool:
        return key in self._lost and key not in self.rewritten

    def _move_what_may(self, waiting: list[_Together]) -> None:
        """Overlays move together where the strictest of them allows that, since one may need
        another's volume. Otherwise they are halved until each is judged on its own."""
        if not waiting or self._try(waiting) or len(waiting) == 1:
            return
        if len(waiting) + len(self.current.versions) > FEW:
            previews = Previews(self._merger, self.current.versions.values())
            waiting = [
                some
                for some in waiting
                if len(some) > 1 or not self._is_surely_held(some[0], previews)
            ]
        # One move can clear the way for another.
        while waiting:
            start = self.current
            self._halve(waiting)
            needy = [some for some in waiting if WOULD_BREAK in self._reasons(some)]
            if len(needy) > 1:
                self._try(needy)
            waiting = [
                some for some in waiting if self._reasons(some) and self.current is not start
            ]

    def _reasons(self, overlays: _Together) -> list[str]:
        return [self.outcomes[overlay].reason for overlay in overlays if overlay in self.outcomes]

    def _halve(self, moves: list[_Together]) -> None:
        for half in (moves[: len(moves) // 2], moves[len(moves) // 2 :]):
            if half and not self._try(half) and len(half) > 1:
                self._halve(half)

    def _is_surely_held(self, overlay: str, previews: Previews) -> bool:
        changes = previews.changes(overlay, self._wanted.get(overlay)) or ()
        if not (changes := [it for it in changes if it.target.key not in self._authored.added]):
            return False
        version = self._wanted.get(overlay) or self.current.versions[overlay]
        if outcome := self._rollout_says(self._move(changes, [version]), [version]):
            self.outcomes[overlay] = outcome
        return bool(outcome)

    def _try(self, moves: Sequence[_Together]) -> bool:
        """Whether these are settled, by moving or by being left out. A hold is noted for a move
        that was tried alone, or that breaks the workload only without the others."""
        overlays = [overlay for some in moves for overlay in some if self._is_behind(overlay)]
        carried, trial = self.current.versions, self._trial(overlays)
        while swaps := self._swaps_forced_by(trial, overlays):
            overlays += swaps
            trial = self._trial(overlays)
        broken = {it: why for it, why in trial.left_out.items() if it not in carried}
        moving = [overlay for overlay in overlays if overlay not in broken]
        if outcome := self._obstacle(trial, moving) if moving else None:
            for overlay in moving:
                is_left_out = self.outcomes.get(overlay, PENDING).state is State.SKIPPED
                if len(moves) == 1 or (is_left_out and outcome.reason != WOULD_BREAK):
                    self.outcomes[overlay] = outcome
        elif moving:
            self._accept(trial, moving)
        if not outcome or len(moves) == 1:
            self.outcomes |= {overlay: skipped(why) for overlay, why in broken.items()}
        return not outcome

    def _trial(self, moving: list[str]) -> MergedWorkload:
        carried, wanted, leaving = self.current.versions, self._wanted, set(moving)
        versions = [version for version in carried.values() if version.id not in leaving]
        versions += [wanted[overlay] for overlay in moving if overlay in wanted]
        return self._merger.merge(versions, start=self.current)

    def _swaps_forced_by(self, trial: MergedWorkload, moving: list[str]) -> list[str]:
        """An overlay that waits for a swap can't be pushed out before its successor comes."""
        pushed_out = {it for it in trial.left_out if it in self.current.versions}
        swaps = (some for some in self._swaps if pushed_out.intersection(some))
        return [it for some in swaps for it in some if it not in moving and self._is_behind(it)]

    def _obstacle(self, trial: MergedWorkload, moving: list[str]) -> Outcome | None:
        carried, changes = self.current.versions, self._changes(trial)
        concerned = self._concerned(trial, moving, changes)
        existing = [change for change in changes if change.target.key not in self._authored.added]
        if outcome := self._rollout_says(self._move(existing, concerned), concerned):
            return outcome
        leaving = {carried[overlay].place for overlay in moving if overlay in carried}
        if why := self._loss_of_a_required(trial, leaving):
            return held(Reason(why.name, f"{why.message}; it keeps what it has of the overlay"))
        newcomers = [self._wanted[overlay] for overlay in moving if overlay not in carried]
        unplaced = (version for version in newcomers if version.place not in leaving)
        if any(map(self._was_left_out_before_the_upgrade, unplaced)):
            return held(LEFT_OUT)
        if not existing:
            return None
        # A canary that is refused hands its place back, so nothing need be held for it.
        stays = bool(leaving) and not any(version.replaces for version in newcomers)
        return self._breakage(changes, stays)

    def _loss_of_a_required(self, trial: MergedWorkload, leaving: set[str]) -> Reason | None:
        """A workload that today's version does not fit is better off with the one that it has."""
        for overlay, why in trial.left_out.items():
            wanted, is_required = self._wanted.get(overlay), self._context.is_required(overlay)
            if wanted and is_required and wanted.place in leaving and why.name != SIDE_DOOR:
                return why
        return None

    def _accept(self, trial: MergedWorkload, moving: list[str]) -> None:
        changes = self._changes(trial)
        existing = [change for change in changes if change.target.key not in self._authored.added]
        note = existing and self._base.hooks.note(self._base, self._move(existing, []))
        for overlay in moving:
            self.outcomes.pop(overlay, None)
            self.notes[overlay] = note.name if note else ""
        self.values |= {change.target.key: change.after for change in changes}
        self.rewritten.update(change.target.key for change in changes)
        earlier = {k: why for k, why in self.current.left_out.items() if k not in trial.versions}
        trial.left_out = earlier | trial.left_out
        self.current = trial

    def _changes(self, trial: MergedWorkload) -> list[TargetChange]:
        """A target that is rewritten also gets its lost values back, unless they won't stay."""
        return [
            change
            if self._record.result(key := change.target.key).put_back
            or not self.still_lacks_values(key)
            else change._replace(before=self.values[key])
            for change in changes_between(self.current, trial)
        ]

    def _concerned(
        self, trial: MergedWorkload, moving: list[str], changes: list[TargetChange]
    ) -> list[OverlayVersion]:
        """An overlay that a move pushes out, or whose lost values it restores, has a say too."""
        carried = self.current.versions
        others = list(trial.left_out)
        for key in (change.target.key for change in changes):
            if self.still_lacks_values(key) and not self._record.result(key).put_back:
                others += (each.overlay for each in self._lost[key])
        movers = [self._wanted.get(overlay) or carried[overlay] for overlay in moving]
        return movers + [carried[overlay] for overlay in others if overlay in carried]

    def _put_lost_values_back(self) -> None:
        """Once. What is missing again after that is reported, and not fought over."""
        groups: dict[tuple[frozenset[str], bool, bool], list[LostValues]] = {}
        for key in filter(self.still_lacks_values, self._lost):
            if lost := [each for each in self._lost[key] if each.overlay in self.current.versions]:
                standing = all(key in self.current.versions[e.overlay].first_rules_on for e in lost)
                owners = frozenset(each.overlay for each in lost)
                tried = self._record.result(key).put_back
                groups.setdefault((owners, tried, standing), []).extend(lost)
        for (_, tried, standing), lost in groups.items():
            # Nothing has changed its spec since we admitted it.
            as_admitted = self._base.metadata.get("generation") == 1
            outcome = None if tried else self._put_back(lost, standing)
            if tried or (outcome and outcome.state is State.HELD and as_admitted):
                for overlay in {each.overlay for each in lost}:
                    own = [each for each in lost if each.overlay == overlay]
                    self.outcomes.setdefault(overlay, held(would_not_stay(own)))
            elif outcome:
                for overlay in {each.overlay for each in lost}:
                    what = what_is_lost([each for each in lost if each.overlay == overlay])
                    text = outcome.message and f"{what} is not as it asks; {outcome.message}"
                    self.outcomes.setdefault(overlay, outcome._replace(message=text))

    def _put_back(self, lost: list[LostValues], standing: bool) -> Outcome | None:
        if standing:
            return held(Reason(OUTDATED, CURE))
        keys = dict.fromkeys(each.target for each in lost)
        targets, current = self._base.targets, self.current
        changes = [TargetChange(targets[key], self.values[key], current.value(key)) for key in keys]
        owners = [current.versions[each.overlay] for each in lost]
        outcome = self._rollout_says(self._move(changes, owners), owners)
        if not (outcome := outcome or self._breakage(changes, stays=True)):
            self.values |= {key: current.value(key) for key in keys}
            self.rewritten.update(keys)
            self.put_back.update(keys)
        return outcome

    def restored_overlays(self) -> list[str]:
        return [each.overlay for key in self.put_back for each in self._lost[key]]

    def _move(self, changes: list[TargetChange], concerned: Collection[OverlayVersion]) -> Move:
        context = self._context
        always = all(self._rollout(version) == "Always" for version in concerned)
        replaces_pods = all(context.replaces_pods(it.id, it.replaces_pods) for it in concerned)
        # A condition that the author's new image makes true must not wait for yet another one.
        computes = all(version.content.expressions for version in concerned)
        reimaged = self._authored.with_new_images() if computes else frozenset()
        rolls, started = self._allowed.rolls_anyway, partial(context.has_started_pods, self._base)
        return Move(changes, always, replaces_pods, rolls, context.schema, reimaged, started)

    def _rollout(self, version: OverlayVersion) -> str:
        is_released = version.place in self._released_places
        return "Always" if is_released else self._context.rollout(version)

    def _rollout_says(self, move: Move, concerned: Collection[OverlayVersion]) -> Outcome | None:
        """None if the move may be made now."""
        base, allowed = self._base, self._allowed
        if self._authored.stored.finished:
            return held(FINISHED)
        if not move.changes:
            never = base.kind.changes is Changes.NEVER and held(never_changes(base.kind))
            return None if allowed.record else never or PENDING
        reason = ON_CREATE if "OnCreate" in map(self._rollout, concerned) else self._hold(move)
        if not reason:
            return None if allowed.templates else PENDING
        if move.always or self._hold(replace(move, always=True)):
            return held(reason)
        return held(reason._replace(message=f"{reason.message}; {self._cure(concerned)}"))

    def _hold(self, move: Move) -> Reason | None:
        base = self._base
        if base.kind.changes is Changes.NEVER:
            return never_changes(base.kind)
        # The workload's own labels and annotations disturb no pod.
        if not (changes := list(filter(reaches_the_spec, move.changes))):
            return None
        move = replace(move, changes=changes)
        return (
            _fixed_field(move, base.kind.name)
            or base.hooks.hold(base, move)
            or self._hold_for_kueue(move)
            or self._allowed.frozen
        )

    def _cure(self, concerned: Collection[OverlayVersion]) -> str:
        """For a hold that rollout Always would pass. A deleted overlay has no rollout to set."""
        base, context = self._base, self._context
        refresh = refresh_command(base.kind.name, base.name, context.namespace, " --held")
        exist = all(context.live(version.id) for version in concerned)
        return f"to move it now, {'set rollout Always, or ' * exist}run {refresh}"

    def _hold_for_kueue(self, move: Move) -> Reason | None:
        if not self._base.queued or self._base.suspended or move.rolls_anyway:
            return None
        takes = (
            would_take_an_addition(self._record.result(it.target.key), it, move.schema)
            for it in move.changes
            if it.target.shape is POD_TEMPLATE
        )
        return _ADMITTED if any(takes) else None

    def _was_left_out_before_the_upgrade(self, version: OverlayVersion) -> bool:
        context = self._context
        return (
            not self._allowed.by_author
            and key_of(version.id, context.namespace) in context.index.from_first_release
            and was_left_out(version, self.current, self._merger)
        )

    def _breakage(self, changes: list[TargetChange], stays: bool) -> Outcome | None:
        """The author may have come to rely on what an overlay added, and the API server may have a
        rule that we lack. `stays` says that the workload would keep a version of the overlay."""
        before, after = self.values, {change.target.key: change.after for change in changes}
        for key, fault in self._merger.faults_of_change(before, after):
            return held(Reason(WOULD_BREAK, f"on {key}, {fault}"))
        verdicts, both = self._context.verdicts, before | after
        for target in self._merger.pods_touched_by(after) if verdicts else ():
            assert verdicts
            if target.fields:
                continue
            self._context.checkpoint()
            old, new = (pod_state(self._base, target, it.__getitem__) for it in (before, both))
            try:
                cause = verdicts.objection(target, old, new)
            except NoVerdict:
                return PENDING
            if cause:
                why = f"on {target.key}, Kubernetes refuses {cause.field}: {cause.message}"
                return (held if stays else skipped)(Reason(WOULD_BREAK, why))
        return None


def reaches_the_spec(change: TargetChange) -> bool:
    target, before, after = change
    return target.key != WORKLOAD_KEY or before.get("spec") != after.get("spec")


def _fixed_field(move: Move, kind: str) -> Reason | None:
    for target, before, after in move.changes:
        for place in fixed_places(before, after, target.fields.schema) if target.fields else ():
            field = format_location((*map(str, target.root), *place))
            return Reason(FIXED_FIELD, f"{field} can't change on a {kind} that exists")
    return None


def _by_place(overlays: list[str], versions: Iterable[OverlayVersion]) -> list[_Together]:
    """An overlay whose `replaces` was edited has two places, and moves with those of both."""
    linked: dict[str, set[str]] = {}
    for version in versions:
        if version.replaces:
            both = {version.id, version.place}
            both = both.union(*(linked.get(it, ()) for it in both))
            linked |= dict.fromkeys(both, both)
    moves: dict[str, _Together] = {}
    for overlay in overlays:
        first = min(linked.get(overlay, [overlay]))
        moves[first] = (*moves.get(first, ()), overlay)
    return list(moves.values())
