"""Applies the overlays that reach a target, in the order that decides who wins."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from podoverlay.merge.added import MatchedPatches, added_containers
from podoverlay.merge.container_patching import ContainerPatcher
from podoverlay.merge.draft import POD, Draft, map_containers
from podoverlay.merge.field_merger import FieldMerger
from podoverlay.merge.finishing import finish
from podoverlay.merge.indirect import set_on_template
from podoverlay.merge.removal import keeping_requests, remove, reset
from podoverlay.merge.resource_fit import SIDES
from podoverlay.merge.rivals import without_other_topology
from podoverlay.merge.target import POD_TEMPLATE, Target, containers_of, main_container
from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.schema.node import PodSchema
from podoverlay.spec.patch import Patch
from podoverlay.spec.paths import ALL_CONTAINERS, MAIN_CONTAINER, Path, format_path
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import ABSENT, Json, dig, with_value


def merging_order(versions: Iterable[OverlayVersion]) -> list[OverlayVersion]:
    """Returns the versions in the order of merging. Defaults go strongest first, since the first to
    fill a gap keeps it. Then Overrides go weakest first, since the last to write wins."""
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
    """Returns the target once each overlay is merged in turn, and the rules have run that look at
    more than one field.

    `matches` must be in merging order. `sidecar_mounts` names the volumes that the controller's own
    sidecars in this pod mount. `checkpoint` is called before each part of a patch, and may raise.
    """
    if target.fields:
        draft = Draft(target, schema, {}, {})
        draft.value, merger = target.value, FieldMerger(draft, target.fields)
        for version, patches in matches:
            checkpoint()
            merger.apply(version, patches)
        return draft
    resets = target.task and any(patch.resets for _, patches in matches for patch in patches)
    start = reset(target) if resets else target.value
    draft = Draft(target, schema, start, added_containers(target, matches))
    repeated = 0
    for position, (version, patches) in enumerate(matches, start=1):
        containers = ContainerPatcher(draft, version, position)
        for patch in patches if version.content.variables else ():
            draft.written_parts.setdefault(version.id, {}).update(patch.written_parts)
        if target.shape is POD_TEMPLATE:
            steps = _PodPatcher(draft, containers, patches, sidecar_mounts).steps(patches)
        else:
            steps = _OptionsPatcher(draft, containers).steps(patches)
        for apply, part, patch in steps if version.content.overrides else reversed(steps):
            if part:
                checkpoint()
                containers.next_step()
                apply(part, patch)
        if more := draft.extension_bytes + draft.walker.multiplied_bytes - repeated:
            draft.notes.repeated_bytes.append((version.id, more))
            repeated += more
    finish(draft)
    return draft


# The parts of some patches, weakest first, each between the function that applies it and its patch.
_Steps = list[tuple[Callable[[Any, Patch], None], Any, Patch]]


class _OptionsPatcher:
    """One overlay on the options of a sidecar, which take only `mainContainer`."""

    def __init__(self, draft: Draft, containers: ContainerPatcher) -> None:
        self._draft, self._containers = draft, containers

    def steps(self, patches: tuple[Patch, ...]) -> _Steps:
        steps: _Steps = []
        for patch in patches:
            steps += [(self._remove, p, patch) for p in patch.remove if p[0] == MAIN_CONTAINER]
            steps.append((self._merge, patch.main_container, patch))
        return steps

    def _remove(self, path: Path, patch: Patch) -> None:
        draft, node = self._draft, self._draft.schema.container_options
        draft.value, own = (
            keeping_requests(it, remove(it, path[1:], node) or {}, path, patch)
            for it in (draft.value, draft.own)
        )
        draft.set_own(own)

    def _merge(self, fragment: Json, _: Patch) -> None:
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
            self._prepare_default_volumes(patches, sidecar_mounts)

    def steps(self, patches: tuple[Patch, ...]) -> _Steps:
        steps: _Steps = []
        for patch in patches:
            if patch.remove:
                steps += [(self._remove, path, patch) for path in patch.remove]
            steps.append((self._template, patch.template, patch))
            steps.append((self._all_containers, patch.by_container or patch.all_containers, patch))
            steps.append((self._main_container, patch.main_container, patch))
        return steps

    def _remove(self, path: Path, patch: Patch) -> None:
        draft, main = self._draft, self._draft.target.main
        left = self._without(draft.value, path, patch)
        if main_container(draft.value, main) and not main_container(left, main):
            draft.warn(self._id, f"{format_path(path)} is the main container, so it stays")
        elif left is not draft.value:
            own = left if draft.own is draft.value else self._without(draft.own, path, patch)
            draft.value = left
            draft.set_own(own)

    def _without(self, template: Json, path: Path, patch: Patch) -> Json:
        schema = self._draft.schema
        main = main_container(template, self._draft.target.main)

        def change(container: Json, _: str) -> Json:
            aimed = container is main
            if path[0] == ALL_CONTAINERS:
                aimed = self._part_for(container, patch) is not None
            return remove(container, path[1:], schema.container) or {} if aimed else container

        if path[0] in (MAIN_CONTAINER, ALL_CONTAINERS):
            left = map_containers(template, change)
        else:
            left = remove(template, path, schema.template) or {}
        before = {container.get("name"): container for container in containers_of(template)}
        if path[:2] == ("spec", "resources") and left is not template:
            # The pod's request follows its limit only if no container has that resource.
            sized = (dig(it, "resources", side) or () for it in before.values() for side in SIDES)
            if all(path[-1] not in it for it in sized):
                spec = keeping_requests(template["spec"], left["spec"], path, patch)
                return with_value(left, "spec", spec)
            return left
        return map_containers(
            left, lambda it, _: keeping_requests(before.get(it.get("name"), it), it, path, patch)
        )

    def _part_for(self, container: Json, patch: Patch) -> Json | None:
        """Returns the patch's `allContainers` for this container, or None if it is not selected."""
        draft, name = self._draft, container.get("name")
        is_reached = name in draft.own_containers or (
            name in draft.added and draft.added[name].is_reached_by(self._containers.version)
        )
        return patch.for_container(name) if is_reached else None

    def _template(self, fragment: Json, patch: Patch) -> None:
        draft, containers = self._draft, self._containers
        if not self._override:
            self._clear_filled_in(fragment.get("spec", {}))
            implied = set_on_template(fragment, draft.own, draft.value, draft.target)
            fragment = containers.yielding(fragment, implied, (), draft.schema.template)
        elif "metadata" in fragment:
            draft.value = without_other_topology(draft.value, fragment)
        if spec := fragment.get("spec"):
            if self._override and "volumes" in spec:
                for name in self._clashing_volumes(spec["volumes"]):
                    draft.warn(self._id, f"volume {name} had another kind of source, now replaced")
            if spec.get("hostNetwork") and (
                self._override or draft.spec.get("hostNetwork") is None
            ):
                draft.sets_host_network = True
            draft.sets_dns_policy |= self._override and "dnsPolicy" in spec
            containers.note_resources(POD, draft.spec, spec, fills_in=not self._override)
            containers.note_non_root(POD, draft.spec, spec, fills_in=not self._override)
            if patch.init_containers_first:
                draft.first_init_containers.update(self._added_here(spec))
            if not spec.keys().isdisjoint(CONTAINER_LISTS):
                fragment = self._with_named_containers_prepared(fragment)
        draft.value = draft.walker.merge(
            draft.value, fragment, draft.schema.template, self._override
        )

    def _added_here(self, spec: Json) -> Iterator[Any]:
        """Yields the names of the init containers that this overlay is the first to add."""
        draft = self._draft
        for name in (each["name"] for each in spec.get("initContainers", ())):
            is_added = name in draft.added and name not in draft.own_containers
            if is_added and draft.added[name].position == self._containers.position:
                yield name

    def _clear_filled_in(self, spec: Json) -> None:
        draft = self._draft
        for key in spec.keys() & draft.target.rules.filled_in.keys() - draft.cleared:
            draft.cleared.add(key)
            if draft.spec.get(key) == draft.target.rules.filled_in[key]:
                draft.set_in_spec(key, ABSENT)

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

    def _all_containers(self, _: object, patch: Patch) -> None:
        def change(container: Json, key: str) -> Json:
            if not (fragment := self._part_for(container, patch)):
                return container
            fragment = self._mountable(fragment)
            return self._containers.merge(container.get("name"), container, fragment, key)

        if self._draft.added:
            self._list_those_to_come()
        self._draft.value = map_containers(self._draft.value, change)

    def _list_those_to_come(self) -> None:
        """Lists the containers that are yet to be added by their names alone. Each overlay then
        patches them in its turn, so the stronger value wins, whoever adds the container."""
        draft = self._draft
        present = {container.get("name") for container in containers_of(draft.value)}
        for name, added in draft.added.items():
            if name not in present and added.position >= self._containers.position:
                listed = draft.spec.get(added.container_list) or ()
                draft.set_in_spec(added.container_list, [*listed, {"name": name}])

    def _main_container(self, fragment: Json, _: Patch) -> None:
        draft = self._draft
        name, containers = draft.target.main, draft.spec.get("containers") or ()
        for at, container in enumerate(containers):
            if container.get("name") == name:
                part = self._mountable(fragment)
                merged = self._containers.merge(name, container, part, "containers")
                if merged is not container:
                    changed = [*containers[:at], merged, *containers[at + 1 :]]
                    draft.set_in_spec("containers", changed)
                return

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
            for fragment in (*patch.container_fragments(), *containers_of(patch.template))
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
