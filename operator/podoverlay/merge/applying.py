"""Applies the overlays that reach a target, in the order that decides who wins."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from podoverlay.merge.container_patching import ContainerPatcher
from podoverlay.merge.draft import POD, Draft, map_containers
from podoverlay.merge.finishing import finish
from podoverlay.merge.indirect import set_on_pod
from podoverlay.merge.removal import remove
from podoverlay.merge.reset import reset
from podoverlay.merge.target import POD_TEMPLATE, Target, containers_of, main_container
from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.schema.node import PodSchema
from podoverlay.spec.content import OverlayVersion, Patch
from podoverlay.spec.paths import ALL_CONTAINERS, MAIN_CONTAINER, Path, format_path
from podoverlay.tree import ABSENT, Json, dig, with_value


class MatchedPatches(NamedTuple):
    """An overlay, and those of its patches that reach one target."""

    version: OverlayVersion
    patches: tuple[Patch, ...]


def merging_order(versions: Iterable[OverlayVersion]) -> list[OverlayVersion]:
    """Defaults go strongest first, since the first to fill a gap keeps it. Then Overrides go
    weakest first, since the last to write wins."""
    ranked = sorted(versions, key=lambda version: version.strength)
    defaults = [version for version in reversed(ranked) if not version.content.overrides]
    return defaults + [version for version in ranked if version.content.overrides]


def merge_target(
    target: Target,
    matches: Sequence[MatchedPatches],
    schema: PodSchema,
    sidecar_mounts: Collection[str] = (),
    checkpoint: Callable[[], None] = lambda: None,
) -> Draft:
    """Merges each overlay in turn, and then runs the rules that look at more than one field.

    `matches` must be in merging order. `sidecar_mounts` names the volumes that the controller's own
    sidecars in this pod mount. `checkpoint` is called before each part of a patch, and may raise.
    """
    resets = target.task and any(patch.resets for _, patches in matches for patch in patches)
    draft = Draft(target, schema, reset(target) if resets else target.value)
    repeated = 0
    for position, (version, patches) in enumerate(matches, start=1):
        containers = ContainerPatcher(draft, version, position)
        if target.shape is POD_TEMPLATE:
            steps = _PodPatcher(draft, containers, patches, sidecar_mounts).steps(patches)
        else:
            steps = _OptionsPatcher(draft, containers).steps(patches)
        for apply, part in steps if version.content.overrides else reversed(steps):
            if part:
                checkpoint()
                containers.next_step()
                apply(part)
        if more := draft.extension_bytes + draft.walker.multiplied_bytes - repeated:
            draft.notes.repeated_bytes.append((version.id, more))
            repeated += more
    finish(draft)
    return draft


# The parts of some patches, weakest first, each with the function that applies it.
_Steps = list[tuple[Callable[[Any], None], Any]]


class _OptionsPatcher:
    """One overlay on the options of a sidecar, which take only `mainContainer`."""

    def __init__(self, draft: Draft, containers: ContainerPatcher) -> None:
        self._draft, self._containers = draft, containers

    def steps(self, patches: tuple[Patch, ...]) -> _Steps:
        steps: _Steps = []
        for patch in patches:
            steps += [(self._remove, p[1:]) for p in patch.remove if p[0] == MAIN_CONTAINER]
            steps.append((self._merge, patch.main_container))
        return steps

    def _remove(self, path: Path) -> None:
        draft, node = self._draft, self._draft.schema.container_options
        draft.value = remove(draft.value, path, node) or {}
        draft.set_own(remove(draft.own, path, node) or {})

    def _merge(self, fragment: Json) -> None:
        draft = self._draft
        draft.value = self._containers.merge(draft.target.main, draft.value, fragment, "containers")


class _PodPatcher:
    """One overlay on a pod template."""

    def __init__(
        self,
        draft: Draft,
        containers: ContainerPatcher,
        patches: tuple[Patch, ...],
        sidecar_mounts: Collection[str],
    ) -> None:
        self._draft, self._containers = draft, containers
        self._id, self._override = containers.overlay, containers.override
        self._unmountable: set[str] = set()
        if not self._override:
            self._prepare_default_volumes(patches, () if containers.first_rules else sidecar_mounts)

    def steps(self, patches: tuple[Patch, ...]) -> _Steps:
        steps: _Steps = []
        for patch in patches:
            if patch.remove:
                steps += [(self._remove, path) for path in patch.remove]
            steps.append((self._template, patch.template))
            steps.append((self._all_containers, patch.all_containers))
            steps.append((self._main_container, patch.main_container))
        return steps

    def _remove(self, path: Path) -> None:
        draft, main = self._draft, self._draft.target.main
        left = self._without(draft.value, path)
        if main_container(draft.value, main) and not main_container(left, main):
            draft.warn(self._id, f"{format_path(path)} is the main container, so it stays")
        elif left is not draft.value:
            own = left if draft.own is draft.value else self._without(draft.own, path)
            draft.value = left
            draft.set_own(own)

    def _without(self, template: Json, path: Path) -> Json:
        schema = self._draft.schema
        if path[0] not in (MAIN_CONTAINER, ALL_CONTAINERS):
            return remove(template, path, schema.template) or {}
        main, own = main_container(template, self._draft.target.main), self._draft.own_containers

        def change(container: Json, _: str) -> Json:
            aimed = container is main if path[0] == MAIN_CONTAINER else container.get("name") in own
            return remove(container, path[1:], schema.container) or {} if aimed else container

        return map_containers(template, change)

    def _template(self, fragment: Json) -> None:
        draft, containers = self._draft, self._containers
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
                node = draft.schema.template.fields["spec"]
                if (left := containers.yielding(spec, implied, ("spec",), node)) is not spec:
                    spec, fragment = left, with_value(fragment, "spec", left or ABSENT)
            containers.note_resources(POD, draft.spec, spec)
            if not spec.keys().isdisjoint(CONTAINER_LISTS):
                fragment = self._with_named_containers_prepared(fragment)
        draft.value = draft.walker.merge(
            draft.value, fragment, draft.schema.template, self._override
        )

    def _with_named_containers_prepared(self, fragment: Json) -> Json:
        draft, prepared = self._draft, {}
        present = {c.get("name"): c for c in reversed(list(containers_of(draft.value)))}

        def prepare(part: Json, container_list: str) -> Json:
            name, container = part["name"], present.get(part["name"]) or {}
            draft.named_containers[name] = self._id
            part = self._mountable(part)
            ready, part = self._containers.prepared(name, container, part, container_list)
            if ready is not container:
                prepared[id(container)] = ready
            return part

        fragment = map_containers(fragment, prepare)
        if prepared:
            draft.value = map_containers(draft.value, lambda c, _: prepared.get(id(c), c))
        return fragment

    def _all_containers(self, fragment: Json) -> None:
        own = self._draft.own_containers
        self._each(fragment, lambda container: container.get("name") in own)

    def _main_container(self, fragment: Json) -> None:
        main = main_container(self._draft.value, self._draft.target.main)
        self._each(fragment, lambda container: container is main)

    def _each(self, fragment: Json, aimed_at: Callable[[Json], bool]) -> None:
        fragment = self._mountable(fragment)

        def change(container: Json, key: str) -> Json:
            if not aimed_at(container):
                return container
            return self._containers.merge(container.get("name"), container, fragment, key)

        self._draft.value = map_containers(self._draft.value, change)

    def _present_volume(self, name: str) -> Json | None:
        draft = self._draft
        if not (volumes := draft.spec.get("volumes")):
            return None
        node = draft.schema.template.fields["spec"].fields["volumes"]
        found = draft.walker.positions(volumes, node).get(name)
        return volumes[found[-1]] if found else None

    def _clashing_volumes(self, volumes: Iterable[Json]) -> list[str]:
        node = self._draft.schema.template.fields["spec"].fields["volumes"].item
        return [
            volume["name"]
            for volume in volumes
            if (own := self._present_volume(volume["name"])) is not None
            and (node.chosen(own) or node.implied_choice) != node.chosen(volume)
        ]

    def _prepare_default_volumes(
        self, patches: tuple[Patch, ...], sidecar_mounts: Collection[str]
    ) -> None:
        volumes = {
            volume["name"]: volume
            for patch in patches
            for volume in dig(patch.template, "spec", "volumes") or ()
        }
        if not volumes:
            return
        draft = self._draft
        for name in self._clashing_volumes(volumes.values()):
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
        draft.volumes_for_mounts.update(
            name
            for name in volumes.keys() & mounted
            if self._present_volume(name) is None and name not in sidecar_mounts
        )

    def _mountable(self, container: Json) -> Json:
        if not self._unmountable or "volumeMounts" not in container:
            return container
        mounts = [m for m in container["volumeMounts"] if m.get("name") not in self._unmountable]
        return with_value(container, "volumeMounts", mounts or ABSENT)
