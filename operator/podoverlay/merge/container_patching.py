"""Merges a fragment into one container, be it in a pod template or a sidecar's options."""

from collections.abc import Iterable
from typing import Any

from podoverlay.merge.draft import Draft
from podoverlay.merge.env import extend_default, extend_override
from podoverlay.merge.indirect import Implied, set_on_container
from podoverlay.merge.removal import remove
from podoverlay.merge.resource_fit import SIDES, Setter
from podoverlay.merge.rivals import without_rivals
from podoverlay.merge.target import POD_TEMPLATE, PROBES, Target, container_path
from podoverlay.schema.containers import is_sidecar
from podoverlay.schema.node import Node
from podoverlay.spec.paths import Path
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
        self._draft, self.version, self.position = draft, version, position
        self.overlay, self.override = version.id, version.content.overrides
        self._rank = float(position if self.override else -position)

    def next_step(self) -> None:
        """Within an overlay, the stronger part of a patch outranks the weaker."""
        self._rank += 1e-4 if self.override else -1e-4

    def merge(self, name: Any, container: Json, fragment: Json, container_list: str) -> Json:
        draft = self._draft
        # A container that a later overlay adds is still only a name.
        is_added = name in draft.added and name not in draft.own_containers
        whole = draft.added[name].as_added | container if is_added else container
        fragment = fragment_for(fragment, draft.target, whole, container_list)
        container, fragment = self.prepared(name, container, fragment, container_list)
        return draft.walker.merge(container, fragment, draft.schema.container, self.override)

    def prepared(
        self, name: Any, container: Json, fragment: Json, container_list: str
    ) -> tuple[Json, Json]:
        """Returns the container and the fragment, as they are to be merged."""
        draft, target = self._draft, self._draft.target
        own = draft.own_containers.get(name) if target.shape is POD_TEMPLATE else draft.own
        fills_in = not self.override
        if own is None and (added := draft.added.get(name)) and not added.is_added_by(self.version):
            own = added.as_added if added.outranks(self.version) else {}
            fills_in = fills_in or bool(own)
        if fills_in:
            template = {} if self.override else draft.own
            implied = set_on_container(fragment, own, container_list, template, target)
            place = container_path(target, container_list, name)
            asked, fragment = (
                fragment,
                self.yielding(fragment, implied, place, draft.schema.container),
            )
            if own and is_sidecar(asked) and not is_sidecar(fragment):
                fragment = fragment_for(fragment, target, own, container_list)
        container, fragment = without_rivals(container, fragment, self.override)
        self.note_non_root(name, container, fragment, fills_in)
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
        self.note_resources(name, container, fragment, fills_in)
        return container, fragment

    def yielding(self, fragment: Json, implied: Iterable[Implied], place: Path, node: Node) -> Json:
        """Returns a fragment that only fills in, without what is set indirectly."""
        for path, cause in implied:
            self._draft.notes.implied.append((self.overlay, (*place, *path), cause))
            fragment = remove(fragment, path, node) or {}
        return fragment

    def note_resources(self, owner: Any, current: Json, fragment: Json, fills_in: bool) -> None:
        if "resources" not in fragment:
            return
        setters = self._draft.resource_setters.setdefault(owner, {})
        # An Override that only fills in ranks between the Defaults and zero.
        rank = -1 / (1 + self._rank) if fills_in and self.override else self._rank
        for side in SIDES:
            for name in fragment["resources"].get(side, ()):
                if self.override or dig(current, "resources", side, name) is None:
                    setters[side, name] = Setter(rank, self.overlay)

    def note_non_root(self, owner: Any, current: Json, fragment: Json, fills_in: bool) -> None:
        if "securityContext" in fragment and "runAsNonRoot" in fragment["securityContext"]:
            is_unset = dig(current, "securityContext", "runAsNonRoot") is None
            if self.override or is_unset:
                self._draft.non_root[owner] = self.overlay, fills_in and is_unset

    def _note_port_names(self, ports: list[Json]) -> None:
        named = self._draft.ports_named_by_defaults
        for number in (port["containerPort"] for port in ports if port.get("name")):
            if self.override:
                named[number] = ""
            else:
                named.setdefault(number, self.overlay)
