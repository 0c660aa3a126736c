"""A template on its way through the overlays, with what the finishing rules need to know."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from podoverlay.merge.resource_fit import Setters
from podoverlay.merge.target import Target
from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.schema.node import PodSchema
from podoverlay.spec.paths import Path
from podoverlay.tree import ABSENT, Json, with_value

# Stands for the pod where a container's name is expected.
POD = ("pod",)


@dataclass(slots=True, eq=False)
class Draft:
    target: Target
    schema: PodSchema
    template: Json
    # What is left of the workload's own template after removals.
    own: Json
    # The overlay that each is about, and the text.
    warnings: list[tuple[str, str]] = field(default_factory=list)
    resource_setters: dict[Any, Setters] = field(default_factory=dict)
    # Containers that a patch named, with the overlay that did.
    named_containers: dict[str, str] = field(default_factory=dict)
    # Volumes that a Default added for its own mounts.
    volumes_for_mounts: set[str] = field(default_factory=set)
    # By overlay and probe, the containers that were given timings and no handler.
    timed_probes: dict[tuple[str, str], set[Any]] = field(default_factory=dict)
    # What a Default left alone: the overlay, the field, and what of the author's sets it.
    implied: list[tuple[str, Path, str]] = field(default_factory=list)
    # The overlays that extended a variable, and by container and variable, those that found none.
    extending: set[str] = field(default_factory=set)
    unextended: dict[tuple[Any, Any], str] = field(default_factory=dict)
    extension_bytes: int = 0
    sets_host_network: bool = False
    sets_dns_policy: bool = False

    @property
    def spec(self) -> Json:
        return self.template.get("spec") or {}

    def set_in_spec(self, key: str, value: Any) -> None:
        if self.spec.get(key, ABSENT) is not value:
            self.template = {**self.template, "spec": with_value(self.spec, key, value)}

    def warn(self, overlay: str, message: str) -> None:
        self.warnings.append((overlay, message))


def map_containers(template: Json, change: Callable[[Json, str], Any]) -> Json:
    """`change` gets each container and the name of its list, and may return ABSENT."""
    spec = original = template.get("spec") or {}
    for key in CONTAINER_LISTS:
        containers = changed = spec.get(key) or ()
        for index, container in enumerate(containers):
            if (new := change(container, key)) is not container:
                if changed is containers:
                    changed = list(containers)
                changed[index] = new  # type: ignore[index]
        if changed is not containers:
            spec = with_value(spec, key, [new for new in changed if new is not ABSENT] or ABSENT)
    return template if spec is original else {**template, "spec": spec}
