"""Finds what would keep a controller from making a pod of a role's template."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from podoverlay.merge.leaves import step_to
from podoverlay.merge.role import Role, main_container, main_location, mount_paths
from podoverlay.overlay.paths import Exactly, Step, format_path
from podoverlay.schema.containers import containers_in
from podoverlay.schema.node import PodSchema
from podoverlay.tree import Json, Location, dig, labels_of
from podoverlay.validity.checks import Fault
from podoverlay.validity.classes import class_faults
from podoverlay.validity.inspector import Inspector
from podoverlay.validity.relations import TAKEN, Pod, relation_faults


class Flaw(NamedTuple):
    """A fault of a template, placed by list keys so that it keeps its name as lists change."""

    place: str
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.message}".removeprefix(": ")

    @property
    def about_a_name(self) -> bool:
        return self.message.endswith(TAKEN)


class Version(NamedTuple):
    """A role's template at one stage."""

    template: Json
    # The role whose pod this one joins, with its template at that stage.
    host: tuple[Role, Json] | None = None


class FlawFinder:
    def __init__(self, schema: PodSchema) -> None:
        self._schema = schema
        self._inspector = Inspector()

    def added(self, role: Role, after: Version, before: Version) -> set[Flaw]:
        found = self.all(role, after, sound=before.template)
        return found and found - self.all(role, before)

    def all(self, role: Role, version: Version, sound: Json | None = None) -> set[Flaw]:
        template, habits = version.template, role.habits
        pod = Pod(
            template,
            template.get("spec") or {},
            volumes_at_hand(role, version),
            habits.reserved_labels,
            habits.added_containers,
            habits.added_init_containers,
            habits.forced_restart_policy,
        )
        flaws = set()
        for fault in (
            *self._inspector.faults(template, self._schema.template, sound),
            *relation_faults(pod),
            *class_faults(pod.spec, habits.inherited_fields),
            *_platform_faults(role, template),
        ):
            message = fault.message
            if fault.gate in habits.gates_off:
                message = f"{habits.platform} refuses this: {message}"
            elif not fault.arises(self._schema.gates_off):
                continue
            # A container that its controller builds has an image of its own.
            if not (habits.only_fields and fault.location[-1:] == ("image",) and fault.mendable):
                flaws.add(Flaw(self._place(template, fault.location), message))
        return flaws

    def _place(self, template: Json, location: Location) -> str:
        value: Any = template
        node, steps = self._schema.template, list[Step]()
        for step in location:
            value = dig(value, step)
            if isinstance(step, str):
                steps.append(step)
                node = node.child(step)
            else:
                steps.append(step_to(value, node) if node.keys else Exactly(""))
                node = node.item
        return format_path(tuple(steps))


def volumes_at_hand(role: Role, version: Version) -> dict[Any, Json]:
    """By name: those of the pod that the role runs in, and those that its controller adds."""
    host, template = version.host or (role, version.template)
    volumes = {volume.get("name"): volume for volume in dig(template, "spec", "volumes") or ()}
    if host.habits.added_volumes:
        in_main = mount_paths(main_container(template, host.main))
        sidecar = main_container(version.template, role.main) if version.host else {}
        for name, path in host.habits.added_volumes:
            for_sidecar = name in host.habits.sidecar_volumes and path not in mount_paths(sidecar)
            if for_sidecar or path not in in_main:
                volumes.setdefault(name, {"name": name})
    return volumes


def _platform_faults(role: Role, template: Json) -> Iterator[Fault]:
    habits, spec = role.habits, template.get("spec") or {}
    platform = habits.platform
    if template.get("metadata") is not role.template.get("metadata"):
        for label in habits.reserved_labels:
            if labels_of(template).get(label) != labels_of(role.template).get(label):
                message = f"{platform} reserves the label {label}; leave it as it is"
                yield Fault(("metadata", "labels", label), message)
    if habits.reserved_env or habits.reserved_mounts:
        yield from _main_container_faults(role, template)
    if habits.restart_policies and (spec.get("restartPolicy") or "") not in habits.restart_policies:
        allowed = " or ".join(filter(None, habits.restart_policies))
        yield Fault(("spec", "restartPolicy"), f"{platform} needs restartPolicy {allowed} here")
    if added := [c["name"] for c in (*habits.added_containers, *habits.added_init_containers)]:
        for at, container in containers_in(spec):
            if container.get("name") in added:
                yield Fault(("spec", *at), f"{platform} adds its own, so {TAKEN}")
    for at, container in containers_in(spec) if habits.mounted_paths else ():
        for index, mount in enumerate(container.get("volumeMounts") or ()):
            if (at[0], mount.get("mountPath")) in habits.mounted_paths:
                message = f"{platform} mounts a volume of the Job there; choose another path"
                yield Fault(("spec", *at, "volumeMounts", index), message)
    for check in habits.checks:
        yield from check(role, template)


def _main_container_faults(role: Role, template: Json) -> Iterator[Fault]:
    habits, main = role.habits, main_container(template, role.main)
    for index, variable in enumerate(main.get("env") or ()):
        if (name := variable.get("name")) in habits.reserved_env:
            message = f"{habits.platform} reserves the variable {name} here; leave it out"
            yield Fault((*main_location(template, role.main), "env", index), message)
    for name, path in habits.reserved_mounts:
        for index, mount in enumerate(main.get("volumeMounts") or ()):
            if mount.get("name") == name or mount.get("mountPath") == path:
                message = f"{habits.platform} reserves {name} and {path} here; choose others"
                yield Fault((*main_location(template, role.main), "volumeMounts", index), message)
