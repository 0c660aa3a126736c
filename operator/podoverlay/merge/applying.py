"""Lays the overlays that reach a role over its template, in the order that decides who wins."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from podoverlay.merge.draft import POD, Draft, map_containers
from podoverlay.merge.env_extension import extend_default, extend_override
from podoverlay.merge.finishing import finish
from podoverlay.merge.indirect import Implied, set_on_container, set_on_pod
from podoverlay.merge.removal import remove
from podoverlay.merge.reset import reset
from podoverlay.merge.resource_fit import LIMITS, REQUESTS, Setter
from podoverlay.merge.target import PROBES, Target, container_named, containers_of, main_container
from podoverlay.merge.walker import merge
from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.schema.node import PodSchema
from podoverlay.spec.content import OverlayVersion, Patch
from podoverlay.spec.paths import ALL_CONTAINERS, MAIN_CONTAINER, Path, Where, format_path
from podoverlay.tree import ABSENT, Json, dig, with_value

# An overlay, and those of its patches that reach one role.
MatchedPatches = tuple[OverlayVersion, tuple[Patch, ...]]

_ONLY_WHILE_RUNNING = (*PROBES, "lifecycle")


def merging_order(versions: Sequence[OverlayVersion]) -> list[OverlayVersion]:
    """Defaults go strongest first, since the first to fill a gap keeps it. Then Overrides go
    weakest first, since the last to write wins."""
    ranked = sorted(versions, key=lambda version: version.strength)
    defaults = [version for version in reversed(ranked) if not version.content.overrides]
    return defaults + [version for version in ranked if version.content.overrides]


def merge_target(target: Target, matches: Sequence[MatchedPatches], schema: PodSchema) -> Draft:
    """`reaches` must be in merging order."""
    resets = target.task and any(patch.resets for _, patches in matches for patch in patches)
    start = reset(target) if resets else target.value
    draft = Draft(target, schema, template=start, own=start)
    for position, (version, patches) in enumerate(matches, start=1):
        _OverlayMerge(draft, version, position).run(patches)
    finish(draft)
    return draft


def fragment_for(fragment: Json, target: Target, container: Json, container_list: str) -> Json:
    """The part of a container fragment that this container can take."""
    if only := target.rules.only_fields:
        return {key: value for key, value in fragment.items() if key in only}
    if container_list == "initContainers" and container.get("restartPolicy") != "Always":
        return {key: value for key, value in fragment.items() if key not in _ONLY_WHILE_RUNNING}
    return fragment


class _OverlayMerge:
    """One overlay on one draft."""

    def __init__(self, draft: Draft, version: OverlayVersion, position: int) -> None:
        self._draft, self._id = draft, version.id
        self._override = version.content.overrides
        self._rank = float(position if self._override else -position)
        self._unmountable: set[str] = set()
        self._earlier_rules = draft.target.key in version.merged_earlier

    def run(self, patches: tuple[Patch, ...]) -> None:
        steps: list[tuple[Callable[[Any], None], Any]] = []
        for patch in patches:
            steps += [(self._remove, path) for path in patch.remove]
            if not self._draft.target.rules.only_fields:
                steps.append((self._template, patch.template))
                steps.append((self._all_containers, patch.all_containers))
            steps.append((self._main_container, patch.main_container))
        if not self._override:
            steps.reverse()
            self._prepare_default_volumes(patches)
        for apply, part in steps:
            if part:
                self._rank += 1e-4 if self._override else -1e-4
                apply(part)

    def _remove(self, path: Path) -> None:
        draft, main = self._draft, self._draft.target.main
        if draft.target.rules.only_fields and path[0] != MAIN_CONTAINER:
            return
        left = self._without(draft.template, path)
        if main_container(draft.template, main) and not main_container(left, main):
            draft.warn(self._id, f"{format_path(path)} is the main container, so it stays")
        else:
            draft.template, draft.own = left, self._without(draft.own, path)

    def _without(self, template: Json, path: Path) -> Json:
        schema = self._draft.schema
        if path[0] not in (MAIN_CONTAINER, ALL_CONTAINERS):
            return remove(template, path, schema.template) or {}
        main = main_container(template, self._draft.target.main)
        own = self._own_names()

        def change(container: Json, _: str) -> Json:
            aimed = container is main if path[0] == MAIN_CONTAINER else container.get("name") in own
            return remove(container, path[1:], schema.container) or {} if aimed else container

        return map_containers(template, change)

    def _template(self, fragment: Json) -> None:
        draft = self._draft
        if spec := fragment.get("spec"):
            if self._override and "volumes" in spec:
                for name in self._clashing_volumes(spec["volumes"]):
                    draft.warn(self._id, f"volume {name} had another kind of source, now replaced")
            if spec.get("hostNetwork") and (
                self._override or draft.spec.get("hostNetwork") is None
            ):
                draft.sets_host_network = True
            draft.sets_dns_policy |= self._override and "dnsPolicy" in spec
            if not self._override:
                implied = set_on_pod(spec, draft.own.get("spec") or {}, draft.target)
                if (left := self._yielding(spec, implied, None)) is not spec:
                    spec, fragment = left, with_value(fragment, "spec", left or ABSENT)
            self._note_resources(POD, draft.spec, spec)
            if not spec.keys().isdisjoint(CONTAINER_LISTS):
                fragment = map_containers(fragment, self._named_container)
        draft.template = merge(draft.template, fragment, draft.schema.template, self._override)

    def _named_container(self, fragment: Json, container_list: str) -> Json:
        draft, name = self._draft, fragment["name"]
        draft.named_containers[name] = self._id
        present = container_named(draft.template, name) or {}
        ready, fragment = self._prepared(present, self._mountable(fragment), container_list)
        if ready is not present:
            draft.template = map_containers(
                draft.template, lambda c, _: ready if c is present else c
            )
        return fragment

    def _all_containers(self, fragment: Json) -> None:
        own = self._own_names()
        self._containers(fragment, lambda container: container.get("name") in own)

    def _main_container(self, fragment: Json) -> None:
        main = main_container(self._draft.template, self._draft.target.main)
        self._containers(fragment, lambda container: container is main)

    def _containers(self, fragment: Json, aimed_at: Callable[[Json], bool]) -> None:
        draft, fragment = self._draft, self._mountable(fragment)

        def change(container: Json, container_list: str) -> Json:
            if not aimed_at(container):
                return container
            part = fragment_for(fragment, draft.target, container, container_list)
            container, part = self._prepared(container, part, container_list)
            return merge(container, part, draft.schema.container, self._override)

        draft.template = map_containers(draft.template, change)

    def _prepared(self, container: Json, fragment: Json, container_list: str) -> tuple[Json, Json]:
        """Both, as they are to be merged."""
        draft, name = self._draft, container.get("name", fragment.get("name"))
        if not self._override:
            own = container_named(draft.own, name)
            pod = draft.own.get("spec") or {}
            implied = set_on_container(fragment, own, container_list, pod, draft.target)
            fragment = self._yielding(fragment, implied, (container_list, name))
        if "env" in fragment and not self._earlier_rules:
            if self._override:
                fragment = extend_override(draft, self._id, container, fragment)
            else:
                container = extend_default(draft, self._id, container, fragment)
        for probe in PROBES:
            if probe in fragment and not draft.schema.container.fields[probe].chosen(
                fragment[probe]
            ):
                draft.timed_probes.setdefault((self._id, probe), set()).add(name)
        self._note_resources(name, container, fragment)
        return container, fragment

    def _yielding(
        self, fragment: Json, implied: Iterable[Implied], container: tuple[str, Any] | None
    ) -> Json:
        """The fragment of a pod spec or of a container, without what the author set indirectly."""
        draft = self._draft
        for path, cause in () if self._earlier_rules else implied:
            place: Path = ("spec",)
            node = draft.schema.template.fields["spec"]
            if container:
                key, name = container
                named: Path = ("spec", key, Where((("name", str(name)),)))
                place = (MAIN_CONTAINER,) if name == draft.target.main else named
                node = draft.schema.container
            draft.implied.append((self._id, (*place, *path), cause))
            fragment = remove(fragment, path, node) or {}
        return fragment

    def _own_names(self) -> set[Any]:
        return {container.get("name") for container in containers_of(self._draft.own)}

    def _note_resources(self, owner: Any, current: Json, fragment: Json) -> None:
        if "resources" not in fragment:
            return
        setters = self._draft.resource_setters.setdefault(owner, {})
        for side in (REQUESTS, LIMITS):
            for name in fragment["resources"].get(side, ()):
                if self._override or dig(current, "resources", side, name) is None:
                    setters[side, name] = Setter(self._rank, self._id)

    def _clashing_volumes(self, volumes: list[Json]) -> list[str]:
        node = self._draft.schema.template.fields["spec"].fields["volumes"].item
        sources = {
            own.get("name"): node.chosen(own) or node.implied_choice
            for own in self._draft.spec.get("volumes") or ()
        }
        return [
            volume["name"]
            for volume in volumes
            if sources.get(volume["name"]) not in (None, node.chosen(volume))
        ]

    def _prepare_default_volumes(self, patches: tuple[Patch, ...]) -> None:
        volumes = {
            volume["name"]: volume
            for patch in patches
            for volume in dig(patch.template, "spec", "volumes") or ()
        }
        if not volumes:
            return
        draft = self._draft
        for name in self._clashing_volumes(list(volumes.values())):
            self._unmountable.add(name)
            draft.warn(self._id, f"volume {name} has another kind of source, so it is not mounted")
        mounted = {
            mount.get("name")
            for patch in patches
            for fragment in (
                patch.main_container,
                patch.all_containers,
                *containers_of(patch.template),
            )
            for mount in fragment.get("volumeMounts", ())
        }
        present = {volume.get("name") for volume in draft.spec.get("volumes") or ()}
        draft.volumes_for_mounts |= (volumes.keys() & mounted) - present

    def _mountable(self, container: Json) -> Json:
        if not self._unmountable or "volumeMounts" not in container:
            return container
        mounts = [m for m in container["volumeMounts"] if m.get("name") not in self._unmountable]
        return with_value(container, "volumeMounts", mounts or ABSENT)
