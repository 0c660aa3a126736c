"""Finds host access that a tenant's overlays get by way of what others put into the pod. The pod is
merged once more without the tenant's overlays, and the two are compared."""

from collections.abc import Iterator
from typing import Any

from podoverlay.merge.faults import TemplateFault
from podoverlay.merge.target import containers_of
from podoverlay.names import HOST_ACCESS_LABEL
from podoverlay.schema.containers import containers_in
from podoverlay.schema.validity.checks import FaultKind
from podoverlay.spec.host_access import BREACHES_BASELINE, host_grants, loosenings
from podoverlay.spec.paths import Path, Where, format_path
from podoverlay.tree import Json, Location, dig

_CURE = f"which needs the label {HOST_ACCESS_LABEL}=allowed on the namespace"
MOUNTS_INTO_A_GUARDED_CONTAINER = (
    f"it has a volume mounted in a container with host access that a cluster overlay added, {_CURE}"
)


def has_added_host_access(authored: Json, merged: Json) -> bool:
    """Returns whether overlays have added host access. Without it, only a removal can open a
    door."""
    return bool(added_host_paths(authored, merged)) or bool(guarded_containers(authored, merged))


def side_doors(authored: Json, platform: Json, merged: Json) -> Iterator[TemplateFault]:
    """Yields a fault for each side door. The arguments are pod templates: with no overlay, with all
    but the tenant's, and with all."""
    host_paths = added_host_paths(authored, merged)
    guarded = guarded_containers(authored, platform) | guarded_containers(authored, merged)
    containers = {container.get("name"): container for container in containers_of(platform)}
    volumes = _volumes(platform), _volumes(merged)
    for at, container in containers_in(merged.get("spec") or {}):
        name = container.get("name")
        before, place = containers.get(name, {}), ("spec", str(at[0]), _entry("name", name))
        mounts, earlier = (it.get("volumeMounts") or () for it in (container, before))
        if name in guarded and before and container != before:
            yield _fault(place, "changes a container with host access that a cluster overlay added")
        elif name in guarded and not before and _has_host_access(container):
            yield _fault(place, "adds a container to which a cluster overlay gives host access")
        for mount in mounts:
            volume = mount.get("name")
            is_changed = volumes[0].get(volume) != volumes[1].get(volume)
            if volume in host_paths and (is_changed or mount not in earlier):
                at_path = (*place, "volumeMounts", _entry("mountPath", mount.get("mountPath")))
                yield _fault(at_path, f"mounts the hostPath volume {volume} of a cluster overlay")
            elif name in guarded and before and is_changed:
                what = f"changes a volume of the container {name}, which has host access"
                yield _fault(("spec", "volumes", _entry("name", volume)), what)
        yield from _lifted_limits(before, container, (*place, "securityContext"))


def added_loosenings(platform: Json, merged: Json) -> Iterator[TemplateFault]:
    """Yields a fault for each breach of `baseline` that a tenant adds. The arguments are a target's
    values: with all overlays but the tenant's, and with all."""

    def found_in(value: Json) -> set[tuple[Path, str]]:
        return {(_by_names(value, it.location), str(it.value)) for it in loosenings(value)}

    return (_fault(place, BREACHES_BASELINE) for place, _ in found_in(merged) - found_in(platform))


def _by_names(value: Json, location: Location) -> Path:
    """Returns a place by its entries' names, so that it stays the same as lists change."""
    return tuple(
        step if isinstance(step, str) else _entry("name", dig(value, *location[:end], "name"))
        for end, step in enumerate(location, start=1)
    )


def _lifted_limits(before: Json, after: Json, place: Path) -> Iterator[TemplateFault]:
    was, now = (it.get("securityContext") or {} for it in (before, after))
    field = "allowPrivilegeEscalation"
    if was.get(field) is False and now.get(field) is not False:
        yield _fault((*place, field), "lets the container gain privileges")
    dropped, still = (set(dig(it, "capabilities", "drop") or ()) for it in (was, now))
    if dropped - still and "ALL" not in still:
        yield _fault((*place, "capabilities", "drop"), "gives back capabilities that were dropped")


def added_host_paths(authored: Json, merged: Json) -> set[Any]:
    paths = {name: it["hostPath"] for name, it in _volumes(merged).items() if it.get("hostPath")}
    own = paths and _volumes(authored)
    return {name for name, path in paths.items() if dig(own, name, "hostPath") != path}


def guarded_containers(authored: Json, pod: Json) -> set[Any]:
    """Returns the names of the containers with host access that overlays added."""
    return {container.get("name") for container in _added_with_access(authored, pod)}


def _added_with_access(authored: Json, pod: Json) -> Iterator[Json]:
    own = {container.get("name") for container in containers_of(authored)}
    for container in containers_of(pod):
        if container.get("name") not in own:
            volumes, mounts = _volumes(pod), container.get("volumeMounts") or ()
            mounts_the_host = any(dig(volumes, it.get("name"), "hostPath") for it in mounts)
            if mounts_the_host or _has_host_access(container):
                yield container


def _has_host_access(container: Json) -> bool:
    return any(host_grants(container)) or any(loosenings(container))


def _volumes(template: Json) -> dict[Any, Json]:
    return {volume.get("name"): volume for volume in dig(template, "spec", "volumes") or ()}


def _entry(key: str, value: object) -> Where:
    return Where(((key, str(value)),))


def _fault(place: Path, what: str) -> TemplateFault:
    return TemplateFault(format_path(place), f"it {what}, {_CURE}", FaultKind.HOST_ACCESS)
