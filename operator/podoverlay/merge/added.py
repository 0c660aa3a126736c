"""The containers that overlays add to a pod, and whose `allContainers` reaches them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from podoverlay.merge.target import POD_TEMPLATE, Target, containers_of
from podoverlay.names import INLINE
from podoverlay.spec.patch import Patch
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import Json


class MatchedPatches(NamedTuple):
    """An overlay, and those of its patches that reach one target."""

    version: OverlayVersion
    patches: tuple[Patch, ...]


class AddedContainer(NamedTuple):
    """A container that is not the author's."""

    container_list: str
    # As the first of its adders lists it, and that one's position in the merge.
    as_added: Json
    position: int
    # The overlays that list it with an image.
    adders: tuple[OverlayVersion, ...]

    def is_added_by(self, version: OverlayVersion) -> bool:
        return any(it.id == version.id for it in self.adders)

    def is_reached_by(self, version: OverlayVersion) -> bool:
        if version.id == INLINE or self.is_added_by(version):
            return False
        return version.cluster_wide or not any(it.cluster_wide for it in self.adders)

    def outranks(self, version: OverlayVersion) -> bool:
        return any(it.strength > version.strength for it in self.adders)


# By name.
AddedContainers = dict[Any, AddedContainer]


def added_containers(target: Target, matches: Sequence[MatchedPatches]) -> AddedContainers:
    """Returns them in the order in which the merge adds them. One of the author's is among them if
    an overlay may have taken it out before."""
    added: AddedContainers = {}
    if target.shape is not POD_TEMPLATE or not any(p.adds for _, some in matches for p in some):
        return added
    authors = {container.get("name") for container in containers_of(target.value)}
    resets = any(patch.resets for _, patches in matches for patch in patches)
    for position, (version, patches) in enumerate(matches, start=1):
        if resets or any(patch.remove for patch in patches):
            authors = set()
        for patch in patches if version.content.overrides else reversed(patches):
            for container_list, container in patch.adds:
                if (name := container.get("name")) not in authors:
                    first = added.get(name) or AddedContainer(
                        container_list, container, position, ()
                    )
                    added[name] = first._replace(adders=(*first.adders, version))
    return added
