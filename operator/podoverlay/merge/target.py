"""The parts of a workload that overlays patch, and what their platform expects of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.schema.node import FREE, Node, PodSchema
from podoverlay.schema.validity.checks import Fault
from podoverlay.spec.patch import Patch
from podoverlay.spec.paths import MAIN_CONTAINER, ROLE_SPEC, WORKLOAD, Path, Where
from podoverlay.tree import ABSENT, Json, Location, dig

PROBES = ("livenessProbe", "readinessProbe", "startupProbe")


TemplateCheck = Callable[["Target", Json], Iterable[Fault]]


@dataclass(frozen=True, slots=True)
class PlatformRules:
    """How the controller that turns this template into pods treats it."""

    platform: str = "Kubernetes"

    # What it gives the main container only while that declares none.
    default_ports: tuple[Json, ...] = ()
    default_resources: Json = field(default_factory=dict)
    # The API server fills this in before we see the template.
    implied_dns_policy: str | None = None
    # Other pod fields that it fills in, with those values. To a Default they count as unset.
    filled_in: Json = field(default_factory=dict)
    # Name and path of the volumes that it adds, unless the main container mounts that path.
    added_volumes: tuple[tuple[str, str | None], ...] = ()
    # Those of them that it adds all the same, for a container of its own that lacks the mount.
    sidecar_volumes: tuple[str, ...] = ()
    # Their sizes may follow from another role, so they do not make this one differ.
    added_containers: tuple[Json, ...] = field(default=(), compare=False)
    added_init_containers: tuple[Json, ...] = ()
    # The paths that it mounts something at, each with the list of containers that get it.
    mounted_paths: frozenset[tuple[str, Any]] = frozenset()
    # Pod fields that it takes from the workload where the template has none.
    inherited_fields: tuple[str, ...] = field(default=(), compare=False)
    forced_restart_policy: str | None = None
    # The role whose pod this container joins.
    joins: str | None = None
    # The fields that the securityContext of that pod sets.
    host_security_fields: tuple[str, ...] = field(default=(), compare=False)
    # The only container fields that there are, for a role that is not a whole pod.
    only_fields: tuple[str, ...] = ()

    reserved_labels: tuple[str, ...] = ()
    reserved_env: frozenset[str] = frozenset()
    restart_policies: tuple[str, ...] = ()
    # Name and path of the mounts that the main container must not have.
    reserved_mounts: tuple[tuple[str, str], ...] = ()
    # The feature gates that it validates templates without.
    gates_off: frozenset[str] = frozenset()
    checks: tuple[TemplateCheck, ...] = field(default=(), compare=False)

    # For an auxiliary task, the pod fields that it takes from an overlay's top-level patch. It is
    # given the task's template and its owner's object, if that is known.
    from_top_level: Callable[[Json, Json | None], tuple[str, ...]] = lambda *_: ()
    reset_keeps_node_keys: str | None = None
    reset_drops_resources: bool = False


class Shape(Enum):
    """Which schema a target's value has."""

    POD_TEMPLATE = auto()
    CONTAINER_OPTIONS = auto()
    FIELDS = auto()


POD_TEMPLATE, CONTAINER_OPTIONS, FIELDS = Shape

# The key of the target for a workload's own fields, and the end of that for a role's.
WORKLOAD_KEY, ROLE_SPEC_SUFFIX = f"({WORKLOAD})", f" ({ROLE_SPEC})"
# By key: why an overlay can't set that field, or the same for the map that it holds.
Guard = Mapping[str, "Guard | str"]


def is_fields_key(key: str) -> bool:
    return key == WORKLOAD_KEY or key.endswith(ROLE_SPEC_SUFFIX)


@dataclass(slots=True, eq=False)
class FieldRules:
    """What holds for the fields of a workload, or for those of one role's entry."""

    guard: Guard
    # As `schema/crd.py` has it.
    schema: Json
    # The templates that they are about. An overlay reaches the fields if it reaches one of those.
    pods: Sequence["Target"]
    # For a value: its faults by the kind's own rules, and the templates as they then stand.
    judge: Callable[[Json], tuple[Iterable[Fault], Sequence["Target"]]]
    # Whether the author wrote this value at a place in the workload, though it is the default.
    is_written: Callable[[Location, object], bool]
    # Where a role's entry is. `workload` reaches it too, unless it is in a list.
    entry: Location = ()
    # For an existing workload, the Kueue queue that it keeps, or None if it has none.
    queue: Any = ABSENT

    def pods_under_new_rules(
        self, judged: Sequence["Target"]
    ) -> Iterator[tuple["Target", "Target"]]:
        """Yields each template whose rules `judge` has changed, before and after."""
        for old, new in zip(self.pods, judged, strict=False):
            if (old.rules, len(old.rules.checks)) != (new.rules, len(new.rules.checks)):
                yield old, new

    def parts_of(self, patch: Patch) -> list[Json]:
        """Returns the parts of a patch that are for these fields, weakest first."""
        parts = [dig(patch.workload, *self.entry), patch.role_spec if self.entry else None]
        return [part for part in parts if part and isinstance(part, dict)]


@dataclass(slots=True, eq=False)
class Target:
    """One place in a workload that is merged, recorded and undone by itself: a role's pod
    template, the options from which a controller builds a sidecar, or the fields beside those."""

    # Tells it from the workload's other targets, in records and messages.
    key: str
    location: Location
    shape: Shape
    value: Json
    # What `roles[].names` is matched against.
    names: tuple[str, ...]
    # The main container's name.
    main: Any
    rules: PlatformRules
    # The author's labels on the pod that it is, or runs in.
    pod_labels: Mapping[str, str]
    # Set for an auxiliary task.
    task: str | None = None
    # False for a task that is configured, but will not run.
    runs: bool = True
    # The one of `names` that is its own: a worker group's, and not `worker`.
    name: str = ""
    # Set for the shape FIELDS.
    fields: FieldRules | None = None

    def node(self, schema: PodSchema) -> Node:
        if self.shape is POD_TEMPLATE:
            return schema.template
        return FREE if self.fields else schema.container_options

    @property
    def root(self) -> Path:
        """Returns what the paths that we print start with."""
        if self.fields:
            return (ROLE_SPEC if self.fields.entry else WORKLOAD,)
        return () if self.shape is POD_TEMPLATE else (MAIN_CONTAINER,)

    def as_pod(self, value: Json) -> Json:
        """Returns what Kubernetes will be asked to run, for the rules that judge pods."""
        if self.shape is not CONTAINER_OPTIONS:
            return value
        built = {key: item for key, item in value.items() if key in self.rules.only_fields}
        return {"spec": {"containers": [{"name": self.main, **built}]}}


def containers_of(template: Json) -> Iterator[Json]:
    spec = template.get("spec") or {}
    for key in CONTAINER_LISTS:
        yield from spec.get(key) or ()


def main_container(template: Json, name: Any) -> Json:
    for container in (template.get("spec") or {}).get("containers") or ():
        if container.get("name") == name:
            return container
    return {}


def mount_paths(container: Json) -> set[Any]:
    return {mount.get("mountPath", "") for mount in container.get("volumeMounts") or ()}


def main_location(template: Json, name: Any) -> Location:
    names = [container.get("name") for container in dig(template, "spec", "containers") or ()]
    return ("spec", "containers", names.index(name)) if name in names else ("spec",)


def container_path(target: Target, container_list: str, name: Any) -> Path:
    """Returns the path that messages give a container."""
    named = "spec", container_list, Where((("name", str(name)),))
    return (MAIN_CONTAINER,) if name == target.main else named
