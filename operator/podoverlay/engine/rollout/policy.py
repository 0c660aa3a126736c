"""Says whether one request may make one move: by the overlays' rollout, the kind, and Kueue."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from podoverlay.engine.context import ANY_ROLE, Intent, UpdateChecks
from podoverlay.engine.desired import Desired
from podoverlay.engine.kueue.additions import would_take_an_addition
from podoverlay.engine.obstacles import added_obstacles
from podoverlay.engine.original.recover import Recovered
from podoverlay.engine.record.model import Record
from podoverlay.engine.result import PENDING, Outcome, State, held
from podoverlay.engine.rollout.drift import Drift
from podoverlay.engine.rollout.replay import Replay
from podoverlay.engine.select.match import names_in
from podoverlay.errors import format_location
from podoverlay.kinds.hooks import Move, Reason, TargetChange, reaches_pods
from podoverlay.kinds.kind import Changes, Kind
from podoverlay.merge.target import POD_TEMPLATE
from podoverlay.names import REFRESH, SKIP, USE, refresh_command
from podoverlay.scheduling.obstacles import POOL_AT_ZERO
from podoverlay.schema.containers import same_containers
from podoverlay.schema.crd import fixed_locations
from podoverlay.spec.content import digest_of
from podoverlay.spec.overlay import key_of
from podoverlay.spec.version import OverlayVersion, with_inputs
from podoverlay.tree import Json, annotations_of, labels_of

IMMUTABLE = Reason("Immutable", "the cluster refuses changes to this workload's templates")
# Any other refusal, which comes with the cluster's own words.
REFUSED = "Refused"
# Only the reconciler can tell this, from the times of its moves.
KEEPS_MOVING = "KeepsMoving"
FINISHED = Reason("Finished", "the workload has finished")
ON_CREATE = Reason("OnCreate", "rollout is OnCreate, so existing templates stay as they are")
FIXED_FIELD = "FixedField"
CANNOT_START = "CannotStart"
_ADMITTED = Reason(
    "WouldRestart", "it could change what Kueue added; it waits until the workload is suspended"
)


class RolloutPolicy:
    """The rules for one request. It never changes."""

    def __init__(self, replay: Replay, record: Record, desired: Desired, intent: Intent) -> None:
        self._recovered = recovered = replay.recovered
        self._record, self._workload = record, recovered.original
        self._context = context = replay.merger.context
        self.intent, self.by_author, kind = intent, intent is Intent.AUTHOR, self._workload.kind
        checks = context.update_checks(kind, context.namespace_labels)
        # Stands for all that the workload should have, so that a refusal of it can be remembered.
        self.goal = _goal(desired, replay.drift, checks)
        self._wanted = {it.id: it.content.digest for it in desired.in_line()}
        # The overlays whose move the cluster has refused, and that are as they were then.
        self.refused = {k for k, it in record.refused.items() if it == self._wanted.get(k, "")}
        self._refusal = self._known_refusal(checks)
        self.with_a_container_change = self.by_author and _changes_a_container(replay)
        self._released_slots: set[str] = set()
        if self.by_author:
            # An author's update brings in newer overlays only with a change that invites them.
            invites = self.with_a_container_change or _changes_the_selection(recovered)
            self._may_change_templates = invites and kind.moves_with_author
            self.may_change_the_record = self._may_change_templates or bool(recovered.added)
            return
        # Some controllers run a finished workload again on any update.
        may_write = kind.changes is not Changes.NEVER or not kind.reconciled
        may_write = may_write and intent is not Intent.NOTE_REFUSAL
        self._may_change_templates = self.may_change_the_record = may_write
        if released := names_in(self._workload.annotations, REFRESH):
            # These move as if their rollout were Always, and each takes its canaries along.
            versions = (*replay.merged.versions.values(), *desired.in_line())
            self._released_slots = {
                v.slot for v in versions if context.release_of(v.id) in released
            }

    def objection_to(
        self, changes: list[TargetChange], concerned: Collection[OverlayVersion]
    ) -> Outcome | None:
        """Returns None if these changes to existing targets may be made now, and otherwise held or
        pending. `concerned` are the overlays that have a say."""
        workload, move = self._workload, self.describe_move(changes, concerned)
        if self._recovered.stored.finished:
            return held(FINISHED)
        if not changes:
            never = workload.kind.changes is Changes.NEVER and held(_never_changes(workload.kind))
            return None if self.may_change_the_record else never or PENDING
        reason = ON_CREATE if "OnCreate" in map(self._rollout, concerned) else self._hold(move)
        if not reason:
            is_its_request = not self.by_author or (
                move.may_join_an_update and not _has_fields(changes)
            )
            return None if self._may_change_templates and is_its_request else PENDING
        if move.always or self._hold(replace(move, always=True)):
            return held(reason)
        return held(reason._replace(message=f"{reason.message}; {self._cure(concerned)}"))

    def cannot_start(
        self,
        values: Mapping[str, Json],
        changes: list[TargetChange],
        arriving: Collection[OverlayVersion],
    ) -> Outcome | None:
        """Returns a hold if these versions would keep a role that runs from starting another pod.
        `values` are the targets' before the changes. In an undo no version arrives."""
        workload, context = self._workload, self._context
        careful = [it for it in arriving if self._rollout(it) != "Always"]
        after = {it.target.key: it.after for it in changes if reaches_pods(workload.kind, it)}
        # Each run of a CronJob is like a new workload.
        if not careful or not after or workload.suspended or workload.kind.runs_separately:
            return None
        for version in careful:
            failing = context.index.failing.get(key_of(version.id, context.namespace), ())
            if context.namespace in failing and context.started_roles(workload):
                why = f"other pods in this namespace can't start with this version of {version.id}"
                return held(
                    Reason(
                        CANNOT_START,
                        f"{why}; correct or delete the overlay, or, {self._cure(careful)}",
                    )
                )
        obstacles = added_obstacles(workload, values, {**values, **after}, after, context)
        for role, obstacle in obstacles:
            if not (started := context.started_roles(workload)):
                break
            if not started.isdisjoint((*ANY_ROLE, role, role.lower())):
                missing = "the workload is updated once that object exists"
                wait = POOL_AT_ZERO if obstacle.is_of_nodes else missing
                why = f"on {role}, {obstacle}; {wait}; {self._cure(careful)}"
                return held(Reason(CANNOT_START, why))
        return None

    def describe_move(
        self, changes: list[TargetChange], concerned: Collection[OverlayVersion]
    ) -> Move:
        context, workload, record = self._context, self._workload, self._record
        # No author's update may fail for our sake, and anything may refuse a change to a field.
        may_join = not (
            _has_fields(it for it in changes if reaches_pods(workload.kind, it))
            or workload.hooks.may_refuse_new_templates(workload)
            or record.immutable_for
            or any(version.id in self.refused for version in concerned)
        )
        # A condition that the author's new image makes true must not wait for yet another one.
        computes = all(version.content.expressions for version in concerned)
        return Move(
            changes=changes,
            always={self._rollout(version) for version in concerned} == {"Always"},
            replaces_pods=all(context.replaces_pods(it.id, it.replaces_pods) for it in concerned),
            with_a_container_change=self.with_a_container_change
            and may_join
            and not _has_fields(changes),
            schema=context.schema,
            may_join_an_update=may_join,
            reimaged=self._recovered.with_new_images() if computes else frozenset(),
            has_started_pods=lambda: bool(context.started_roles(workload)),
        )

    def refusals_to_record(self, outcomes: Mapping[str, Outcome]) -> tuple[str, dict[str, str]]:
        """Returns `Record.immutable_for` and `Record.refused`. With those, no later leader tries
        the same again, and no author's update is made to."""
        record, intent = self._record, self.intent
        waiting = {k: it for k, it in outcomes.items() if it.state in (State.HELD, State.PENDING)}
        refused = self.refused & waiting.keys()
        immutable_for = (
            record.immutable_for if self.by_author or record.immutable_for == self.goal else ""
        )
        if intent is Intent.NOTE_REFUSAL:
            refused.update(overlay for overlay, it in waiting.items() if it == PENDING)
        elif intent is Intent.RECORD_ONLY and not immutable_for:
            news = [overlay for overlay, it in waiting.items() if it.reason == IMMUTABLE.name]
            refused.update(news)
            immutable_for = self.goal if news else ""
        return immutable_for, {it: self._wanted.get(it, "") for it in sorted(refused)}

    def _rollout(self, version: OverlayVersion) -> str:
        is_released = version.slot in self._released_slots
        return "Always" if is_released else self._context.rollout(version)

    def _known_refusal(self, checks: UpdateChecks) -> Reason | None:
        """Returns why the cluster would refuse any change to the templates, if that is known."""
        refusal, reason = self._context.refusal, None
        if self.intent is Intent.RECORD_ONLY or self._record.immutable_for == self.goal:
            reason = IMMUTABLE
        elif refusal and refusal.is_of(self.goal):
            reason = refusal.reason
        if reason == IMMUTABLE and (
            cure := self._workload.hooks.cure_for_immutable(checks.in_the_way)
        ):
            return Reason(IMMUTABLE.name, f"{IMMUTABLE.message}; {cure}")
        return reason

    def _hold(self, move: Move) -> Reason | None:
        workload, kind = self._workload, self._workload.kind
        if kind.changes is Changes.NEVER:
            return _never_changes(kind)
        if not (changes := [it for it in move.changes if reaches_pods(kind, it)]):
            return None
        move = replace(move, changes=changes)
        return (
            _fixed_field(move, kind.name)
            or workload.hooks.hold(workload, move)
            or self._hold_for_kueue(move)
            or self._refusal
        )

    def _hold_for_kueue(self, move: Move) -> Reason | None:
        if not self._workload.queued or self._workload.suspended or move.with_a_container_change:
            return None
        takes = (
            would_take_an_addition(self._record.target(it.target.key), it, move.schema)
            for it in move.changes
            if it.target.shape is POD_TEMPLATE
        )
        return _ADMITTED if any(takes) else None

    def _cure(self, concerned: Collection[OverlayVersion]) -> str:
        """Returns in words how to pass a hold that rollout Always would pass. A deleted overlay has
        no rollout to set."""
        workload, context = self._workload, self._context
        refresh = refresh_command(workload.kind.name, workload.name, context.namespace, " --held")
        exist = all(context.live(version.id) for version in concerned)
        return f"to update the workload now, {'set rollout Always, or ' * exist}run {refresh}"


def _has_fields(changes: Iterable[TargetChange]) -> bool:
    return any(change.target.fields for change in changes)


def _goal(desired: Desired, drift: Sequence[Drift], checks: UpdateChecks) -> str:
    versions = sorted(desired.in_line(), key=lambda version: version.id)
    wanted = [(it.id, it.content.digest, it.rollout) for it in versions]
    lost = sorted((each.overlay, each.target) for each in drift if not each.outdated)
    goal = digest_of((repr((wanted, lost)) + checks.digest).encode())
    return with_inputs(goal, b"".join(version.inputs for version in versions))


def _changes_a_container(replay: Replay) -> bool:
    """Returns whether the author changes a container in a way that the stored template shows."""
    recovered, schema = replay.recovered, replay.merger.context.schema
    for key in recovered.changed:
        target = recovered.original.targets[key]
        pairs = (
            (target.value, recovered.stored_original.targets[key].value),
            (replay.value(key), recovered.stored.targets[key].value),
        )
        # An inline patch changes a container with no change to the original.
        compared = pairs[1:] if key in recovered.repatched else pairs
        if not any(
            same_containers(target.as_pod(a), target.as_pod(b), schema) for a, b in compared
        ):
            return True
    return False


def _changes_the_selection(recovered: Recovered) -> bool:
    now, before = (
        (labels_of(it.obj), it.annotations.get(SKIP), it.annotations.get(USE))
        for it in (recovered.original, recovered.stored_original)
    )
    roles, earlier = recovered.original.targets, recovered.stored_original.targets
    return now != before or any(
        annotations_of(roles[key].value).get(USE) != annotations_of(earlier[key].value).get(USE)
        for key in recovered.changed
    )


def _fixed_field(move: Move, kind: str) -> Reason | None:
    for target, before, after in move.changes:
        for location in (
            fixed_locations(before, after, target.fields.schema) if target.fields else ()
        ):
            field = format_location((*map(str, target.root), *location))
            return Reason(FIXED_FIELD, f"{field} can't change on a {kind} that exists")
    return None


def _never_changes(kind: Kind) -> Reason:
    return Reason("Immutable", f"the templates of a {kind.name} can't change")
