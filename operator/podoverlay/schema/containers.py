"""Where a pod keeps its containers."""

import posixpath
from collections.abc import Iterator

from podoverlay.schema.equality import same
from podoverlay.schema.node import PodSchema
from podoverlay.tree import Json, Location, dig

CONTAINER_LISTS = ("containers", "initContainers")


def containers_in(spec: Json) -> Iterator[tuple[Location, Json]]:
    for key in CONTAINER_LISTS:
        for index, container in enumerate(spec.get(key) or ()):
            yield (key, index), container


def is_sidecar(init_container: Json) -> bool:
    return init_container.get("restartPolicy") == "Always"


def same_containers(left: Json, right: Json, schema: PodSchema) -> bool:
    """Returns whether two pod templates have the same containers."""
    fields = schema.template.fields["spec"].fields
    return all(
        same(dig(left, "spec", k), dig(right, "spec", k), fields[k]) for k in CONTAINER_LISTS
    )


def cleaned_path(path: object) -> str:
    """Returns a mount's path as the container runtime takes it: /data/ is /data."""
    return posixpath.normpath("/" + str(path).lstrip("/"))
