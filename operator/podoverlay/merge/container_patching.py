"""Merges a fragment into one container, be it in a pod template or a sidecar's options."""

from collections.abc import Iterable
from typing import Any

from podoverlay.merge.draft import Draft
from podoverlay.merge.env import extend_default, extend_override
from podoverlay.merge.indirect import Implied, set_on_container
from podoverlay.merge.removal import remove
from podoverlay.merge.resource_fit import LIMITS, REQUESTS, Setter
from podoverlay.merge.target import POD_TEMPLATE, PROBES, Target
from podoverlay.schema.containers import is_sidecar
from podoverlay.schema.node import Node
from podoverlay.spec.paths import MAIN_CONTAINER, Path, Where
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import Json, dig

_ONLY_WHILE_RUNNING = (*PROBES, "lifecycle")


def fragment_for(fragment: Json, target: Target, container: Json, container_list: str) -> Json:
    """Returns the part of a container fragment that this container can take."""
    if only := target.rules.only_fields:
        return {key: value for key, value in fragment.items() if key in only}
    if container_list == "initContainers" and not is_sidecar(container):
        return {key: value for key, value in fragment.items() if key not in _ONLY_WHILE_RUNNING}
    return fragment


class ContainerPatcher:
    """One overlay's changes to the containers of one draft."""

    def __init__(self, draft: Draft, version: OverlayVersion, position: int) -> None:
        self._draft = draft
        self.overlay, self.override = version.id, version.content.overrides
        self._rank = float(position if self.override else -position)

    def next_step(self) -> None:
        """Within an overlay, the stronger part of a patch outranks the weaker."""
        self._rank += 1e-4 if self.override else -1e-4

    def merge(self, name: Any, container: Json, fragment: Json, container_list: str) -> Json:
        draft = self._draft
        fragment = fragment_for(fragment, draft.target, container, container_list)
        container, fragment = self.prepared(name, container, fragment, container_list)
        return draft.walker.merge(container, fragment, draft.schema.container, self.override)

    def prepared(
        self, name: Any, container: Json, fragment: Json, container_list: str
    ) -> tuple[Json, Json]:
        """Returns the container and the fragment, as they are to be merged."""
        draft, target = self._draft, self._draft.target
        if not self.override:
            own = draft.own_containers.get(name) if target.shape is POD_TEMPLATE else draft.own
            pod = draft.own.get("spec") or {}
            implied = set_on_container(fragment, own, container_list, pod, target)
            named: Path = ("spec", container_list, Where((("name", str(name)),)))
            place = (MAIN_CONTAINER,) if name == target.main else named
            fragment = self.yielding(fragment, implied, place, draft.schema.container)
        if "env" in fragment:
            if self.override:
                fragment = extend_override(draft, self.overlay, name, container, fragment)
            else:
                container = extend_default(draft, self.overlay, name, container, fragment)
        for key in PROBES:
            if key in fragment and not draft.schema.container.fields[key].chosen(fragment[key]):
                draft.timed_probes.setdefault((self.overlay, key), set()).add(name)
        if "ports" in fragment and target.rules.default_ports and name == target.main:
            self._note_port_names(fragment["ports"])
        self.note_resources(name, container, fragment)
        return container, fragment

    def yielding(self, fragment: Json, implied: Iterable[Implied], place: Path, node: Node) -> Json:
        """Returns a Default's fragment without what the author set indirectly."""
        for path, cause in implied:
            self._draft.notes.implied.append((self.overlay, (*place, *path), cause))
            fragment = remove(fragment, path, node) or {}
        return fragment

    def note_resources(self, owner: Any, current: Json, fragment: Json) -> None:
        if "resources" not in fragment:
            return
        setters = self._draft.resource_setters.setdefault(owner, {})
        for side in (REQUESTS, LIMITS):
            for name in fragment["resources"].get(side, ()):
                if self.override or dig(current, "resources", side, name) is None:
                    setters[side, name] = Setter(self._rank, self.overlay)

    def _note_port_names(self, ports: list[Json]) -> None:
        named = self._draft.ports_named_by_defaults
        for number in (port["containerPort"] for port in ports if port.get("name")):
            if self.override:
                named[number] = ""
            else:
                named.setdefault(number, self.overlay)
