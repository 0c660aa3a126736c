"""A target on its way through the overlays, with what the finishing rules need to know."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from podoverlay.merge.added import AddedContainers
from podoverlay.merge.resource_fit import Setters
from podoverlay.merge.target import Target, containers_of
from podoverlay.merge.walker import Walker
from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.schema.node import PodSchema
from podoverlay.spec.paths import Path, format_path
from podoverlay.tree import ABSENT, Json, with_value

# Stands for the pod where a container's name is expected.
POD = ("pod",)
# Notes may outlive their request, so they keep no more conflicts than this.
KEPT_CONFLICTS = 8


@dataclass(frozen=True)
class FieldConflict:
    """Two overlays that want different things in one field."""

    path: Path
    winner: str
    loser: str

    @property
    def loss(self) -> str:
        return f"{format_path(self.path)} to overlay {self.winner}"


@dataclass(slots=True)
class MergeNotes:
    """What there is to say about one target's merge, each with the overlay that it is about."""

    warnings: list[tuple[str, str]]
    # The same, but only for an overlay that does not reach the pods themselves.
    pod_warnings: list[tuple[str, str]]
    # What a Default left alone: the field, and what of the author's sets it.
    implied: list[tuple[str, Path, str]]
    # What an overlay added by repeating values, which its own size does not show.
    repeated_bytes: list[tuple[str, int]]
    # Only status asks for these two. They are worked out once for all roles that share the merge.
    conflicts: list[FieldConflict] | None = None
    has_no_side_door: bool = False


class Draft:
    """`value` is the target as far as it is merged. The rest is noted on the way."""

    def __init__(
        self, target: Target, schema: PodSchema, start: Json, added: AddedContainers
    ) -> None:
        self.target, self.schema, self.value, self.added = target, schema, start, added
        self.walker = Walker()
        self.set_own(start)
        self.notes = MergeNotes([], [], [], [])
        self.resource_setters: dict[Any, Setters] = {}
        # Containers that a patch named, with the overlay that did.
        self.named_containers: dict[str, str] = {}
        # Volumes that a Default added for its own mounts.
        self.volumes_for_mounts: set[str] = set()
        # By overlay and probe, the containers that were given timings and no handler.
        self.timed_probes: dict[tuple[str, str], set[Any]] = {}
        # By number, the main container's ports that only a Default has named, with that overlay.
        self.ports_named_by_defaults: dict[int, str] = {}
        # By container and variable, the overlays that found no value to extend.
        self.unextended: dict[tuple[Any, Any], str] = {}
        self.extension_bytes = 0
        # By overlay, and each text with a computed part: the same with only what was written.
        self.written_parts: dict[str, dict[str, str]] = {}
        # Added init containers that go before the author's.
        self.first_init_containers: set[Any] = set()
        # By container, or POD, the overlay that set runAsNonRoot, and whether it only filled it in.
        self.non_root: dict[Any, tuple[str, bool]] = {}
        # Of the pod fields that the API server fills in, those that a Default has come to.
        self.cleared: set[str] = set()
        self.sets_host_network = self.sets_dns_policy = False

    def set_own(self, own: Json) -> None:
        """`own` is what is left of the author's value after removals."""
        self.own = own
        self.own_containers = {container.get("name"): container for container in containers_of(own)}

    @property
    def spec(self) -> Json:
        return self.value.get("spec") or {}

    def set_in_spec(self, key: str, value: Any) -> None:
        if self.spec.get(key, ABSENT) is not value:
            self.value = {**self.value, "spec": with_value(self.spec, key, value)}

    def warn(self, overlay: str, message: str) -> None:
        self.notes.warnings.append((overlay, message))


def map_containers(template: Json, change: Callable[[Json, str], Any]) -> Json:
    """Returns the template with each container changed. `change` gets each container and the name
    of its list, and may return ABSENT."""
    spec = original = template.get("spec") or {}
    for key in CONTAINER_LISTS:
        if not (containers := spec.get(key)):
            continue
        changed = containers
        for index, container in enumerate(containers):
            if (new := change(container, key)) is not container:
                if changed is containers:
                    changed = list(containers)
                changed[index] = new
        if changed is not containers:
            spec = with_value(spec, key, [new for new in changed if new is not ABSENT] or ABSENT)
    return template if spec is original else {**template, "spec": spec}
