"""Small pods, each made of one part of an overlay, for the API server to judge."""

import copy
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from podoverlay.schema.containers import containers_in
from podoverlay.schema.node import PodSchema
from podoverlay.schema.validity.inspector import Inspector
from podoverlay.schema.validity.relations import CheckedPod, relation_faults
from podoverlay.spec.content import OverlayContent
from podoverlay.spec.paths import ALL_CONTAINERS, MAIN_CONTAINER
from podoverlay.tree import Json, Location, dig

_STEP = re.compile(r"\[(\d+)\]|\[([^]]*)\]|([^.[]+)")
_STAND_IN = {"name": "podoverlay-stand-in", "image": "any"}


class SamplePod(NamedTuple):
    """A pod template made of one part of an overlay."""

    template: Json
    # Where the part is in the overlay, and where in this template.
    source: Location
    root: Location

    def place_of(self, field: str) -> Location:
        """Returns the place in the overlay, for a field of the template as Kubernetes writes it."""
        steps = tuple(int(i) if i else key or name for i, key, name in _STEP.findall(field))
        inside = steps[: len(self.root)] == self.root
        return (*self.source, *steps[len(self.root) :]) if inside else self.source


def sample_pods(
    content: OverlayContent, schema: PodSchema, checkpoint: Callable[[], None] = lambda: None
) -> Iterator[SamplePod]:
    for location, patch in zip(content.locations, content.patches, strict=True):
        if patch.template and (pod := _sound(patch.template, schema, checkpoint)):
            yield SamplePod(pod, (*location, "template"), ())
        parts = {ALL_CONTAINERS: patch.all_containers, MAIN_CONTAINER: patch.main_container}
        for part, fragment in parts.items():
            alone = {"spec": {"containers": [_STAND_IN | fragment]}}
            if fragment and (pod := _sound(alone, schema, checkpoint)):
                yield SamplePod(pod, (*location, part), ("spec", "containers", 0))


def _sound(fragment: Json, schema: PodSchema, checkpoint: Callable[[], None]) -> Json | None:
    """Returns a sample pod without what our own rules find wanting, since a workload may supply the
    rest of that."""
    template = copy.deepcopy(fragment)
    spec = template.setdefault("spec", {})
    spec["containers"] = spec.get("containers") or [dict(_STAND_IN)]
    named = {volume.get("name") for volume in spec.get("volumes", ())}
    for _, container in containers_in(spec):
        container.setdefault("image", _STAND_IN["image"])
        for name in {mount.get("name", "") for mount in container.get("volumeMounts", ())} - named:
            spec.setdefault("volumes", []).append({"name": name, "emptyDir": {}})
            named.add(name)
    while faults := _faults(template, schema):
        checkpoint()
        if not any(_cut(template, location) for location in faults):
            return None
    return template


def _faults(template: Json, schema: PodSchema) -> list[Location]:
    spec = template["spec"]
    pod = CheckedPod(
        template, spec, {volume.get("name"): volume for volume in spec.get("volumes", ())}
    )
    found = (*Inspector().faults(template, schema.template), *relation_faults(pod))
    return [fault.location for fault in found if fault.arises(schema.gates_off)]


def _cut(template: Json, location: Location) -> bool:
    """Takes the innermost field on the way out of the template, and returns whether it found one.
    Lists go whole, so that no index shifts."""
    in_container = location[1:2] in (("containers",), ("initContainers",))
    for depth in range(len(location), 3 if in_container else 1, -1):
        parent: Any = dig(template, *location[: depth - 1])
        if isinstance(parent, dict) and location[depth - 1] in parent:
            del parent[location[depth - 1]]
            return True
    return False
