"""Rules that relate the parts of a whole pod, which no fragment can be judged by."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from podoverlay.schema.containers import containers_in, is_sidecar
from podoverlay.schema.quantity import parse_quantity
from podoverlay.schema.validity.checks import Fault, FaultKind
from podoverlay.schema.validity.container_rules import host_port_of
from podoverlay.schema.validity.pod_rules import CONTAINER_APPARMOR, CONTAINER_SECCOMP, POD_SECCOMP
from podoverlay.schema.validity.scheduling_rules import IN_SELECTOR_TOO, selector_keys
from podoverlay.tree import Json, Location, annotations_of, dig, labels_of

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


@dataclass(slots=True)
class CheckedPod:
    """A template, with what its controller adds when it makes a pod of it."""

    template: Json
    spec: Json
    # By name.
    volumes: dict[Any, Json]
    added_labels: Collection[str] = ()
    added_containers: Collection[Json] = ()
    added_init_containers: Collection[Json] = ()
    restart_policy: str | None = None


def relation_faults(pod: CheckedPod) -> Iterator[Fault]:
    names = set()
    keys: set[str] = set()
    for at, container in containers_in(pod.spec):
        keys.update(container)
        if (name := container.get("name")) in names:
            yield Fault(("spec", *at), TAKEN, kind=FaultKind.NAME_TAKEN)
        names.add(name)
        for key in container.keys() & _CONTAINER_RULES.keys():
            if container[key]:
                for fault in _CONTAINER_RULES[key](container[key], pod):
                    yield fault.under("spec", *at, key)
    keys.update(pod.spec, pod.template)
    for needs, rule in _POD_RULES:
        if not keys.isdisjoint(needs):
            yield from rule(pod)


TAKEN = "another container has this name; choose another"


def _mounts(mounts: list[Json], pod: CheckedPod) -> Iterator[Fault]:
    for index, mount in enumerate(mounts):
        if (name := mount.get("name")) and name not in pod.volumes:
            yield Fault((index,), f"no volume is named {name}; add it, or drop this mount")


def _devices(devices: list[Json], pod: CheckedPod) -> Iterator[Fault]:
    yield from _mounts(devices, pod)
    for index, device in enumerate(devices):
        volume = pod.volumes.get(device.get("name"))
        if volume is not None and not (
            volume.get("persistentVolumeClaim") or volume.get("ephemeral")
        ):
            yield Fault((index,), "only a claim can be a block device; use volumeMounts")


def _env_files(env: list[Json], pod: CheckedPod) -> Iterator[Fault]:
    for index, variable in enumerate(env):
        if "valueFrom" in variable and (
            name := dig(variable, "valueFrom", "fileKeyRef", "volumeName")
        ):
            volume = pod.volumes.get(name)
            if volume is None or (volume.get("emptyDir") is None and len(volume) > 1):
                yield Fault((index,), f"no emptyDir volume is named {name}; add one")


def _claims(resources: Json, pod: CheckedPod) -> Iterator[Fault]:
    for index, claim in enumerate(resources.get("claims") or ()):
        if all(claim.get("name") != c.get("name") for c in pod.spec.get("resourceClaims") or ()):
            yield Fault(("claims", index), "is no resource claim; add it to spec.resourceClaims")


def _lifecycle(lifecycle: Json, pod: CheckedPod) -> Iterator[Fault]:
    grace = pod.spec.get("terminationGracePeriodSeconds")
    # The API server makes a negative period one second.
    grace = 30 if type(grace) is not int else grace if grace >= 0 else 1
    for hook in ("postStart", "preStop"):
        seconds = dig(lifecycle, hook, "sleep", "seconds")
        if type(seconds) is int and seconds > grace:
            message = "is longer than terminationGracePeriodSeconds; shorten it, or raise that"
            yield Fault((hook, "sleep", "seconds"), message)
    if signal := lifecycle.get("stopSignal"):
        system = dig(pod.spec, "os", "name")
        if not system:
            yield Fault(("stopSignal",), "needs the pod's operating system; set spec.os.name")
        elif system == "windows" and signal not in ("SIGKILL", "SIGTERM"):
            yield Fault(("stopSignal",), "is not a signal of Windows; use SIGTERM or SIGKILL")


def _resize_policy(policies: list[Json], pod: CheckedPod) -> Iterator[Fault]:
    never = (pod.restart_policy or pod.spec.get("restartPolicy")) == "Never"
    if never and any(policy.get("restartPolicy") == "RestartContainer" for policy in policies):
        yield Fault((), "this pod never restarts a container; use NotRequired")


def _proc_mount(context: Json, pod: CheckedPod) -> Iterator[Fault]:
    if context.get("procMount") == "Unmasked" and pod.spec.get("hostUsers") is not False:
        yield Fault(("procMount",), "Unmasked needs a user namespace; set spec.hostUsers: false")


def _host_ports(pod: CheckedPod) -> Iterator[Fault]:
    on_host, shared = pod.spec.get("hostNetwork"), set[Any]()
    for at, container in containers_in(pod.spec):
        regular = at[0] == "containers"
        # Init containers run one by one.
        taken = shared if regular else set()
        for index, port in enumerate(container.get("ports") or ()):
            place, number = ("spec", *at, "ports", index), port.get("containerPort")
            if on_host and not port.get("hostPort"):
                port = {**port, "hostPort": number}
            if on_host and regular and port["hostPort"] != number:
                yield Fault(
                    place, "under hostNetwork, hostPort must be containerPort; leave it out"
                )
            if port.get("hostPort") and host_port_of(port) in taken:
                yield Fault(place, "this port of the host is taken twice; choose another")
            taken.add(host_port_of(port))


def _host_process(pod: CheckedPod) -> Iterator[Fault]:
    place = ("securityContext", "windowsOptions", "hostProcess")
    whole = dig(pod.spec, *place) if "securityContext" in pod.spec else None
    own = {dig(c, *place) if "securityContext" in c else None for _, c in containers_in(pod.spec)}
    settings = {bool(whole if value is None else value) for value in own}
    if len(settings | ({whole} - {None})) > 1:
        yield Fault(("spec", *place), "differs within the pod; give all containers the same")
    if True in settings and not pod.spec.get("hostNetwork"):
        yield Fault(("spec", "hostNetwork"), "is required for a hostProcess container; set it")


def has_profile_annotations(template: Json) -> bool:
    """Returns whether a template has seccomp or AppArmor annotations."""
    return any(".security." in key for key in annotations_of(template))


def _profile_annotations(pod: CheckedPod) -> Iterator[Fault]:
    if not has_profile_annotations(pod.template):
        return
    annotations = annotations_of(pod.template)
    shared = pod.spec.get("securityContext") or {}
    fields = {POD_SECCOMP: shared.get("seccompProfile")}
    added = (*pod.added_containers, *pod.added_init_containers)
    for container in (*(c for _, c in containers_in(pod.spec)), *added):
        context, name = container.get("securityContext") or {}, container.get("name")
        fields[f"{CONTAINER_SECCOMP}{name}"] = context.get("seccompProfile")
        # The API server first copies an AppArmor annotation into a container that has no profile.
        fields[f"{CONTAINER_APPARMOR}{name}"] = context.get("appArmorProfile") or (
            None
            if annotations.get(f"{CONTAINER_APPARMOR}{name}")
            else shared.get("appArmorProfile")
        )
    for key, text in annotations.items():
        place = ("metadata", "annotations", key)
        if key.startswith(CONTAINER_APPARMOR) and key not in fields:
            yield Fault(place, "names no container of this pod; use appArmorProfile")
        elif (profile := fields.get(key)) and text not in _as_annotations(profile):
            yield Fault(place, "differs from the profile in securityContext; keep one of them")


def _as_annotations(profile: Json) -> tuple[str, ...]:
    if profile.get("type") == "Localhost":
        return (f"localhost/{profile.get('localhostProfile')}",)
    unconfined = profile.get("type") == "Unconfined"
    return ("unconfined",) if unconfined else ("runtime/default", "docker/default")


def _label_keys(pod: CheckedPod) -> Iterator[Fault]:
    """Yields the faults in a term's label keys. The API server adds each of `matchLabelKeys` that
    the pod has a label for to the selector."""
    for place, term in _selecting_terms(pod.spec):
        keys = Counter(selector_keys(term.get("labelSelector") or {}))
        for key in term.get("matchLabelKeys") or ():
            if key in labels_of(pod.template) or key in pod.added_labels:
                if keys[key]:
                    yield Fault(("spec", *place, "matchLabelKeys"), IN_SELECTOR_TOO)
                keys[key] += 1


def _selecting_terms(spec: Json) -> Iterator[tuple[Location, Json]]:
    for index, constraint in enumerate(spec.get("topologySpreadConstraints") or ()):
        yield ("topologySpreadConstraints", index), constraint
    for kind in ("podAffinity", "podAntiAffinity") if spec.get("affinity") else ():
        for index, term in enumerate(dig(spec, "affinity", kind, _REQUIRED) or ()):
            yield ("affinity", kind, _REQUIRED, index), term
        for index, weighted in enumerate(dig(spec, "affinity", kind, _PREFERRED) or ()):
            place = ("affinity", kind, _PREFERRED, index, "podAffinityTerm")
            yield place, weighted.get("podAffinityTerm") or {}


def _pod_budget(pod: CheckedPod) -> Iterator[Fault]:
    if not (budget := pod.spec.get("resources")):
        return
    for side in ("requests", "limits"):
        for name, text in (budget.get(side) or {}).items():
            if (amount := parse_quantity(text)) is None:
                continue
            limits = [_asked(c, name, "limits") for c in _running(pod)] if side == "limits" else []
            if max([_needed(pod, name), *limits]) > amount:
                message = "is less than the containers ask for; raise it, or lower theirs"
                yield Fault(("spec", "resources", side, name), message)


def _running(pod: CheckedPod) -> list[Json]:
    return [*(pod.spec.get("containers") or ()), *pod.added_containers]


def _asked(container: Json, name: str, *sides: str) -> Decimal:
    amounts = (dig(container, "resources", side, name) for side in sides)
    return parse_quantity(next((text for text in amounts if text is not None), 0)) or Decimal()


def _needed(pod: CheckedPod, name: str) -> Decimal:
    """Returns the most that the containers request at one time."""
    sidecars = peak = Decimal()
    for container in (*(pod.spec.get("initContainers") or ()), *pod.added_init_containers):
        peak = max(peak, running := sidecars + _asked(container, name, "requests", "limits"))
        if is_sidecar(container):
            sidecars = running
    return max(peak, sidecars + sum(_asked(c, name, "requests", "limits") for c in _running(pod)))


# By the container's field that each is given.
_CONTAINER_RULES: dict[str, Callable[[Any, CheckedPod], Iterable[Fault]]] = {
    "volumeMounts": _mounts,
    "volumeDevices": _devices,
    "env": _env_files,
    "resources": _claims,
    "lifecycle": _lifecycle,
    "resizePolicy": _resize_policy,
    "securityContext": _proc_mount,
}
# Each with the fields, of the template, the pod or a container, without which it finds nothing.
_POD_RULES = (
    (("ports",), _host_ports),
    (("securityContext",), _host_process),
    (("metadata",), _profile_annotations),
    (("affinity", "topologySpreadConstraints"), _label_keys),
    (("resources",), _pod_budget),
)
