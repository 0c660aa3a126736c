"""What a kind's description cannot say. These are the plain hooks, which each kind's build on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from podoverlay.kinds.kind import Changes, Kind, RoleSource
from podoverlay.kinds.lineage import WRAPPERS, api_kind_of
from podoverlay.merge.target import WORKLOAD_KEY, PlatformRules, Target, main_container
from podoverlay.schema.node import PodSchema
from podoverlay.schema.validity.checks import Fault
from podoverlay.tree import Json, annotations_of

if TYPE_CHECKING:
    from podoverlay.kinds.workload import SelectorInput, Workload

DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"

# From where a role is kept, and its entry there.
RulesOfRole = Callable[[RoleSource, Json], PlatformRules]


WOULD_BREAK = "WouldBreak"


class Reason(NamedTuple):
    """Why a workload needs a look: one word for programs, and a message for people."""

    name: str
    message: str


class TargetChange(NamedTuple):
    """One target's value before and after a move."""

    target: Target
    before: Json
    after: Json


@dataclass(frozen=True)
class Move:
    """What taking a workload to other versions of some overlays would change."""

    changes: list[TargetChange]
    # Whether every overlay concerned has rollout Always, and pendingPods Replace.
    always: bool
    replaces_pods: bool
    # The author is changing a container in the same request.
    with_a_container_change: bool
    schema: PodSchema
    # Whether it could be made in an author's update, since nothing is known to refuse it.
    may_join_an_update: bool = True
    # The targets whose main image the author changes in the same request, if that counts.
    reimaged: frozenset[str] = frozenset()
    # Whether any of the workload's pods has started. Finding that out may take a request.
    has_started_pods: Callable[[], bool] = lambda: True


_PLAIN = PlatformRules()
_IMAGE_SKEW = Reason("ImageSkew", "old and new pods would differ in image")


class KindHooks:
    """They keep no state, so one instance serves every workload of a kind."""

    # By name, the reasons that `note` may give. A record holds only the name.
    notes: ClassVar[Mapping[str, Reason]] = {}
    # The env variables whose values its rules look at.
    variables_read: ClassVar[tuple[str, ...]] = ()

    def platform_rules(self, workload: "Workload") -> RulesOfRole:
        return lambda source, entry: _PLAIN

    def sidecar_rules(self, workload: "Workload") -> PlatformRules:
        return _PLAIN

    def own_names(self, name: str, index: int, template: Json) -> tuple[str, ...]:
        """Returns what an entry of a list of roles answers to. The first is also its key."""
        return (name,)

    def main_container(self, kind: Kind, role: str, template: Json) -> Any:
        return choose_main(template, default_container(template), *kind.main_container)

    def task(self, workload: "Workload") -> str | None:
        """Returns the auxiliary task that the whole workload is."""
        return None

    def selected_through(self, workload: "Workload") -> Json | None:
        """Returns a reference to the object that selectors look at in place of this one."""
        return None

    def selector_input(
        self, workload: "Workload", own: "SelectorInput", owner: "Workload | None"
    ) -> "SelectorInput":
        return own

    def quota_counted_by(self, workload: "Workload", owner: "Workload | None") -> str:
        """Returns the kind of what Kueue admits in this workload's place, if anything."""
        controller = workload.controller
        return controller["kind"] if controller and api_kind_of(controller) in WRAPPERS else ""

    def containers_in_no_template(self, workload: "Workload") -> frozenset[str]:
        """Returns those of a pod that its controller is known to add."""
        return frozenset()

    def fails_open(self, workload: "Workload") -> bool:
        return False

    def may_refuse_new_templates(self, workload: "Workload") -> bool:
        """Returns whether its own webhook, or Kueue's, may fail an update for a move of ours."""
        kind = workload.kind
        return not kind.moves_with_author or (kind.fixed_under_kueue and workload.has_a_queue)

    def cure_for_immutable(self, checks_in_the_way: Sequence[str]) -> str:
        """Returns how an admin can let new templates past its controller's webhook, if at all."""
        return ""

    def hold(self, workload: "Workload", move: Move) -> Reason | None:
        """Returns why an existing workload must not make this move."""
        kind = workload.kind
        if workload.suspended:
            return None
        if kind.changes is Changes.WHILE_SUSPENDED:
            return Reason("Started", f"a started {kind.name} ignores changes")
        return self.hold_beside_running_pods(workload, move)

    def hold_beside_running_pods(self, workload: "Workload", move: Move) -> Reason | None:
        if move.always:
            return None
        if cause := self.restart_cause(workload, move):
            message = cause + ", so it waits for a container change" * move.may_join_an_update
            return None if move.with_a_container_change else Reason("WouldRestart", message)
        others = (change for change in move.changes if change.target.key not in move.reimaged)
        skews = not workload.kind.runs_separately and any(map(_changes_the_image, others))
        return _IMAGE_SKEW if skews and move.has_started_pods() else None

    def restart_cause(self, workload: "Workload", move: Move) -> str | None:
        if workload.kind.changes is Changes.RESTART:
            is_certain = any(not change.target.fields for change in move.changes)
            return f"its controller {'would' if is_certain else 'might'} replace its pods"
        return "Kueue would evict it" if workload.queued else None

    def note(self, workload: "Workload", move: Move) -> Reason | None:
        """Returns what its owner should know about a move that is allowed."""
        return None

    def cautions(self, workload: "Workload", target: Target, merged: Json) -> Iterator[str]:
        """Yields changes that are valid, and probably not what was meant."""
        return iter(())

    def field_faults(self, workload: "Workload") -> Iterator[Fault]:
        """Yields what its controller, or Kueue, refuses in the fields beside its templates."""
        return iter(())

    def role_faults(self, workload: "Workload", entry: Json) -> Iterator[Fault]:
        """Yields the same as `field_faults`, for one role's entry."""
        return iter(())

    def missing_task(self, workload: "Workload", task: str) -> str | None:
        """Returns why a patch for this auxiliary task will surprisingly do nothing."""
        return None

    def future_tasks(self, workload: "Workload") -> Iterator[Json]:
        """Yields the Jobs that its controller will make for auxiliary tasks."""
        return iter(())

    def role_of_pod(self, labels: Mapping[str, str]) -> str:
        """Returns the key of the target that one of its pods was made from."""
        return ""

    def pod_count(self, role: Json) -> int:
        """Returns how many pods a role has. `role` is the object that holds the template."""
        if "parallelism" not in role:
            return whole_number(role, "replicas")
        return min(whole_number(role, it) for it in ("parallelism", "completions") if it in role)

    def why_pending_pods_stay(self, workload: "Workload") -> Mapping[str, str]:
        """Returns by role, what makes it harmful to have a Pending pod replaced, and the way round
        it."""
        return {}

    def keeps_its_pods(
        self, workload: "Workload", changes: list[TargetChange], schema: PodSchema
    ) -> bool:
        """Returns whether the pods that exist are to be looked after once the templates have
        changed so."""
        return True

    def awaits_child(self, workload: "Workload") -> bool:
        """Returns whether the child that its status names may be yet to come."""
        return False

    def added_to_child(self, workload: "Workload") -> Mapping[str, str]:
        """Returns by target, the container that its controller adds when it makes the child."""
        return {}


def reaches_pods(kind: Kind, change: TargetChange) -> bool:
    """Returns false for a change to just those labels and annotations that stay on the workload."""
    if change.target.key != WORKLOAD_KEY:
        return True

    def handed_down(value: Json) -> object:
        found = annotations_of(value).items()
        return value.get("spec"), {
            k: v for k, v in found if k.startswith(kind.annotations_for_pods)
        }

    return handed_down(change.before) != handed_down(change.after)


def _changes_the_image(change: TargetChange) -> bool:
    target, before, after = change
    images = {main_container(value, target.main).get("image") for value in (before, after)}
    return len(images) > 1 and not target.task


def whole_number(role: Json, field: str) -> int:
    """Returns a role's count, or 1 if it has none. The webhook sees a workload before its CRD has
    checked or defaulted it."""
    return max(number, 0) if isinstance(number := role.get(field), int) else 1


def choose_main(template: Json, *preferred: str) -> Any:
    """Returns the first of these names that a container has, or else the first container's."""
    containers = (template.get("spec") or {}).get("containers") or ()
    if len(containers) > 1:
        names = [container.get("name") for container in containers]
        for name in preferred:
            if name in names:
                return name
    return containers[0].get("name") if containers else None


def default_container(template: Json) -> str:
    return annotations_of(template).get(DEFAULT_CONTAINER, "")
