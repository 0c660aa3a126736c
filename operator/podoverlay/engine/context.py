"""What the engine needs to know beyond the workload itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from podoverlay.engine.pod_checks import PodChecks
from podoverlay.engine.select.index import OverlayIndex
from podoverlay.kinds.hooks import Reason
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.workload import Workload
from podoverlay.names import POD, PODS_LABEL
from podoverlay.scheduling.obstacles import UNKNOWN_SURROUNDINGS, Site, Surroundings
from podoverlay.schema.node import PodSchema
from podoverlay.spec.overlay import Overlay, allows_host_access, key_of, strictest
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import Json


class Intent(Enum):
    """Who sends an update, and what for."""

    AUTHOR = auto()
    RECONCILE = auto()
    # The reconciler, once the cluster has said that the templates may not change.
    RECORD_ONLY = auto()
    # The reconciler, once the cluster has refused a move for another cause.
    NOTE_REFUSAL = auto()


class Refusal(NamedTuple):
    """The cluster's answer to a move, as far as the workload's record does not hold it."""

    reason: Reason
    # The goal that was refused, or None for whatever it is today.
    goal: str | None = None

    def is_of(self, goal: str) -> bool:
        return self.goal in (None, goal)


class UpdateChecks(NamedTuple):
    """The webhooks and policies that are known to refuse new templates for one kind."""

    # Changes with their conditions, so that a refusal is remembered only while they stay the same.
    digest: str = ""
    # Those that do not exempt the operator, each as KIND/NAME.
    in_the_way: tuple[str, ...] = ()


class Requester(NamedTuple):
    """Who sends a request. The defaults are those of a file, which is believed as it is."""

    # The workload claims to be no child or copy, or the requester has the right to make such.
    claims_are_trusted: bool = True
    is_kueue: bool = False
    field_manager: str = ""
    # The object is our own answer, to which a later webhook has added something.
    is_second_call: bool = False
    # False if it resumes a workload with a queue's label, of which Kueue has made no Workload.
    kueue_has_it: bool = True


A_FILE = Requester()


class Above(NamedTuple):
    """What overlays do to the workloads above a pod."""

    # By slot, the workload on which an overlay has its say, as KIND/NAME.
    through: Mapping[str, str]
    # Those of them that are for pods too, as `Desired.lines` has them there.
    lines: tuple[tuple[OverlayVersion, ...], ...]
    # The names of the containers in their templates.
    containers: frozenset[str]


NOTHING_ABOVE = Above({}, (), frozenset())

# For a workload whose pods can't be seen, and any of which may have started.
ANY_ROLE = frozenset({"*"})


@dataclass(slots=True)
class StartedRoles:
    """An answer for `Context.started_roles`, which notes whether the engine needed it."""

    answer: frozenset[str]
    was_asked: bool = False

    def __call__(self, _: Workload) -> frozenset[str]:
        self.was_asked = True
        return self.answer


@dataclass(frozen=True, slots=True)
class Context:
    """The overlays in force, and the surroundings of one workload."""

    index: OverlayIndex
    schema: PodSchema
    namespace: str
    namespace_labels: Mapping[str, str] = field(default_factory=dict)
    # What `Workload.selected_through` or `Workload.parent` refers to, if it could be found.
    owner: Workload | None = None
    # Without a cluster, the local rules have the last word.
    answers: PodChecks | None = None
    refusal: Refusal | None = None
    # Called between small steps of work. The caller may raise from it to stop a run.
    checkpoint: Callable[[], None] = lambda: None
    update_checks: Callable[[Kind, Mapping[str, str]], UpdateChecks] = lambda *_: UpdateChecks()
    # Seconds since 1970 by the API server's clock. Without it, the time of a change is not noted.
    now: int | None = None
    namespace_annotations: Mapping[str, str] = field(default_factory=dict)
    # By the name of a kind, where its CRD is known.
    field_schemas: Mapping[str, Json] = field(default_factory=dict)
    # The roles in which a pod has started, as pods' labels name them. Asked only for a hold.
    started_roles: Callable[[Workload], frozenset[str]] = lambda _: ANY_ROLE
    surroundings: Surroundings = UNKNOWN_SURROUNDINGS
    requester: Requester = A_FILE
    above: Above = NOTHING_ABOVE
    # Reads the Job that a controller will make for a task.
    workload_of: Callable[[Json], Workload | None] = lambda _: None

    @property
    def site(self) -> Site:
        return Site(self.surroundings, self.namespace)

    def task_jobs(self, owner: Workload) -> list[Workload]:
        """Returns the Jobs that a workload's controller will make for its auxiliary tasks."""
        return [job for obj in owner.hooks.future_tasks(owner) if (job := self.workload_of(obj))]

    def field_schema(self, kind: Kind) -> Json:
        return self.field_schemas.get(kind.name) or kind.schema_without_a_crd

    @property
    def allows_host_access(self) -> bool:
        return allows_host_access(self.namespace_labels)

    def live(self, overlay: str) -> Overlay | None:
        return self.index.get(key_of(overlay, self.namespace))

    def reaches_pods_of(self, workload: Workload, overlay: str) -> bool:
        """Returns whether an overlay also has its say as a workload's pods are created."""
        is_on = POD in workload.kind.lineage.by_api.values()
        is_labelled = self.namespace_labels.get(PODS_LABEL) == "enabled"
        return is_on and is_labelled and bool((it := self.live(overlay)) and it.names_kind(POD))

    def is_required(self, overlay: str) -> bool:
        """Returns whether an overlay is required today, and is no dry run."""
        live = self.live(overlay)
        return bool(live and live.required and not live.dry_run)

    def rollout(self, version: OverlayVersion) -> str:
        """Returns today's rollout of an overlay, or else the recorded one. A canary's is the
        stricter of the two overlays'."""
        if not version.replaces:
            return self.index.rollout(key_of(version.id, self.namespace)) or version.rollout
        keys = (key_of(it, self.namespace) for it in (version.id, version.slot))
        return strictest(self.index.rollout(key) or version.rollout for key in keys)

    def release_of(self, overlay: str) -> str:
        """Returns the entry of the annotation `refresh` that lets today's version move, and no
        later one."""
        live = self.live(overlay)
        return f"{overlay}:{live.version.content.digest if live else 'deleted'}"

    def replaces_pods(self, overlay: str, recorded: bool) -> bool:
        return self.index.replaces_pods(key_of(overlay, self.namespace), recorded)
