"""Finds what would keep a controller from making a pod of a role's template."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from podoverlay.errors import format_location
from podoverlay.merge.leaves import step_to
from podoverlay.merge.target import FieldRules, Target, main_container, main_location, mount_paths
from podoverlay.schema.containers import cleaned_path, containers_in
from podoverlay.schema.list_keys import KeyedList, repeated_keys
from podoverlay.schema.node import PodSchema
from podoverlay.schema.pod_security import Level
from podoverlay.schema.validity.checks import Fault, FaultKind
from podoverlay.schema.validity.classes import class_faults
from podoverlay.schema.validity.inspector import Inspector, SoundParts
from podoverlay.schema.validity.relations import TAKEN, CheckedPod, relation_faults
from podoverlay.spec.paths import Exactly, Step, format_path
from podoverlay.tree import Json, Location, dig, labels_of


class TemplateFault(NamedTuple):
    """A fault of a template, placed by list keys so that it keeps its name as lists change."""

    place: str
    message: str
    kind: FaultKind = FaultKind.INVALID

    def __str__(self) -> str:
        return f"{self.place}: {self.message}".removeprefix(": ")


class PodState(NamedTuple):
    """A target as a pod template, at one stage."""

    template: Json
    # The target whose pod this one joins, with its template at that stage.
    host: tuple[Target, Json] | None = None


class FaultFinder:
    """Judges pods by Kubernetes' rules and their platform's. It remembers the parts that it has
    found sound, so one should serve a whole workload."""

    def __init__(
        self, schema: PodSchema, keyed_lists: Sequence[KeyedList] = (), level: Level | None = None
    ) -> None:
        self._schema, self._keyed_lists, self._level = schema, keyed_lists, level
        self._inspector = Inspector()

    def trust(self, parts: SoundParts) -> None:
        self._inspector.sound.update(parts)

    def added(self, target: Target, after: PodState, before: PodState) -> set[TemplateFault]:
        found = self.all(target, after, sound=before.template)
        return found and found - self.all(target, before)

    def all(
        self, target: Target, pod_state: PodState, sound: Json | None = None
    ) -> set[TemplateFault]:
        if target.fields:
            return self._of_fields(target, target.fields, pod_state.template)
        template, rules = pod_state.template, target.rules
        pod = CheckedPod(
            template,
            template.get("spec") or {},
            volumes_at_hand(target, pod_state),
            rules.reserved_labels,
            rules.added_containers,
            rules.added_init_containers,
            rules.forced_restart_policy,
        )
        faults = set()
        for fault in (
            *self._inspector.faults(template, self._schema.template, sound),
            *relation_faults(pod),
            *class_faults(pod.spec, rules.inherited_fields),
            *_platform_faults(target, template),
            *repeated_keys(template, self._keyed_lists),
            *(_breaches(pod_state, self._level) if self._level else ()),
        ):
            message = fault.message
            if fault.gate in rules.gates_off:
                message = f"{rules.platform} refuses this: {message}"
            elif not fault.arises(self._schema.gates_off):
                continue
            # A container that its controller builds has an image of its own.
            if not (rules.only_fields and fault.location[-1:] == ("image",) and fault.mendable):
                faults.add(
                    TemplateFault(self._place(template, fault.location), message, fault.kind)
                )
        return faults

    def _of_fields(self, target: Target, rules: FieldRules, value: Json) -> set[TemplateFault]:
        """Returns the faults of a field target. A field may also change what the controller adds to
        pods, or asks of them."""
        found, pods = rules.judge(value)
        faults = {
            TemplateFault(format_location((*map(str, target.root), *it.location)), it.message)
            for it in found
        }
        for old, new in rules.pods_under_new_rules(pods):
            state = PodState(old.value)
            faults |= {
                fault._replace(place=f"{old.key} would break at {fault.place}")
                for fault in self.all(new, state) - self.all(old, state)
            }
        return faults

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


def volumes_at_hand(target: Target, pod_state: PodState) -> dict[Any, Json]:
    """Returns volumes by name: those of the pod that the role runs in, and those that its
    controller adds."""
    host, template = pod_state.host or (target, pod_state.template)
    volumes = {
        volume.get("name"): volume for volume in (template.get("spec") or {}).get("volumes") or ()
    }
    if host.rules.added_volumes:
        in_main = mount_paths(main_container(template, host.main))
        sidecar = main_container(pod_state.template, target.main) if pod_state.host else {}
        for name, path in host.rules.added_volumes:
            for_sidecar = name in host.rules.sidecar_volumes and path not in mount_paths(sidecar)
            if for_sidecar or path not in in_main:
                volumes.setdefault(name, {"name": name})
    return volumes


def _breaches(pod_state: PodState, level: Level) -> Iterator[Fault]:
    template = pod_state.template
    if pod_state.host:
        inherited = dig(pod_state.host[1], "spec", "securityContext")
        template = {"spec": template["spec"] | {"securityContext": inherited}}
    for breach in level.breaches(template):
        if breach.control.field != "spec.volumes":
            yield Fault(breach.location, level.objection_to(breach))
            continue
        # Each by itself, so that one of the author's does not hide another.
        for at in (at for at, it in enumerate(breach.value) if not breach.control.allows([it])):
            yield Fault((*breach.location, at), level.objection_to(breach))


def _platform_faults(target: Target, template: Json) -> Iterator[Fault]:
    rules, spec = target.rules, template.get("spec") or {}
    platform = rules.platform
    if template.get("metadata") is not target.value.get("metadata"):
        for label in rules.reserved_labels:
            if labels_of(template).get(label) != target.pod_labels.get(label):
                message = f"{platform} reserves the label {label}; leave it as it is"
                yield Fault(("metadata", "labels", label), message)
    if rules.reserved_env or rules.reserved_mounts:
        yield from _main_container_faults(target, template)
    if rules.restart_policies and (spec.get("restartPolicy") or "") not in rules.restart_policies:
        allowed = " or ".join(filter(None, rules.restart_policies))
        yield Fault(("spec", "restartPolicy"), f"{platform} needs restartPolicy {allowed} here")
    if added := [c["name"] for c in (*rules.added_containers, *rules.added_init_containers)]:
        for at, container in containers_in(spec):
            if container.get("name") in added:
                message = f"{platform} adds its own, so {TAKEN}"
                yield Fault(("spec", *at), message, kind=FaultKind.NAME_TAKEN)
    for at, container in containers_in(spec) if rules.mounted_paths else ():
        for index, mount in enumerate(container.get("volumeMounts") or ()):
            if (at[0], cleaned_path(mount.get("mountPath"))) in rules.mounted_paths:
                message = f"{platform} mounts a volume of the Job there; choose another path"
                yield Fault(("spec", *at, "volumeMounts", index), message)
    for check in rules.checks:
        yield from check(target, template)


def _main_container_faults(target: Target, template: Json) -> Iterator[Fault]:
    rules, main = target.rules, main_container(template, target.main)
    for index, variable in enumerate(main.get("env") or ()):
        if (name := variable.get("name")) in rules.reserved_env:
            message = f"{rules.platform} reserves the variable {name} here; leave it out"
            yield Fault((*main_location(template, target.main), "env", index), message)
    for name, path in rules.reserved_mounts:
        for index, mount in enumerate(main.get("volumeMounts") or ()):
            if mount.get("name") == name or mount.get("mountPath") == path:
                message = f"{rules.platform} reserves {name} and {path} here; choose others"
                yield Fault((*main_location(template, target.main), "volumeMounts", index), message)
