"""The parts of a workload that overlays patch, and what their platform expects of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.schema.node import Node, PodSchema
from podoverlay.schema.validity.checks import Fault
from podoverlay.tree import Json, Location, dig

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

    reset_keeps_node_keys: str | None = None
    reset_drops_resources: bool = False


class Shape(Enum):
    """Which schema a target's value has."""

    POD_TEMPLATE = auto()
    CONTAINER_OPTIONS = auto()


POD_TEMPLATE, CONTAINER_OPTIONS = Shape.POD_TEMPLATE, Shape.CONTAINER_OPTIONS


@dataclass(slots=True, eq=False)
class Target:
    """One place in a workload that is merged, recorded and undone by itself: a role's pod
    template, or the options from which a controller builds a sidecar."""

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

    def node(self, schema: PodSchema) -> Node:
        return schema.template if self.shape is POD_TEMPLATE else schema.container_options

    def as_pod(self, value: Json) -> Json:
        """What Kubernetes will be asked to run, for the rules that judge pods."""
        if self.shape is POD_TEMPLATE:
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
