"""Where a pod keeps its containers."""

from collections.abc import Iterator

from podoverlay.tree import Json, Location

CONTAINER_LISTS = ("containers", "initContainers")


def containers_in(spec: Json) -> Iterator[tuple[Location, Json]]:
    for key in CONTAINER_LISTS:
        for index, container in enumerate(spec.get(key) or ()):
            yield (key, index), container
