"""The objects that a pod names, and can't start without."""

from collections.abc import Iterator
from typing import NamedTuple

from podoverlay.schema.containers import containers_in
from podoverlay.spec.paths import Path, Where
from podoverlay.tree import Json, dig

PRIORITY_CLASS, RUNTIME_CLASS, SERVICE_ACCOUNT = "PriorityClass", "RuntimeClass", "ServiceAccount"
SECRET, CONFIG_MAP, CLAIM = "Secret", "ConfigMap", "PersistentVolumeClaim"
CLUSTER_WIDE = (PRIORITY_CLASS, RUNTIME_CLASS)

_IN_A_VOLUME = {
    ("secret", "secretName"): SECRET,
    ("configMap", "name"): CONFIG_MAP,
    ("persistentVolumeClaim", "claimName"): CLAIM,
}
_PROJECTED = {"secret": SECRET, "configMap": CONFIG_MAP}
_IN_ENV_FROM = {"secretRef": SECRET, "configMapRef": CONFIG_MAP}
_IN_A_VARIABLE = {"secretKeyRef": SECRET, "configMapKeyRef": CONFIG_MAP}


class Reference(NamedTuple):
    """One name in a pod."""

    kind: str
    name: str
    field: Path


def named(value: object, key: str = "name") -> Where:
    return Where(((key, str(value)),))


def admission_references(spec: Json) -> Iterator[Reference]:
    """Yields those without which the API server refuses the pod. Each namespace gets the account
    `default` a moment after it is made."""
    if name := spec.get("priorityClassName"):
        yield Reference(PRIORITY_CLASS, name, ("spec", "priorityClassName"))
    if name := spec.get("runtimeClassName"):
        yield Reference(RUNTIME_CLASS, name, ("spec", "runtimeClassName"))
    key = "serviceAccountName" if spec.get("serviceAccountName") else "serviceAccount"
    if (name := spec.get(key)) and name != "default":
        yield Reference(SERVICE_ACCOUNT, name, ("spec", key))


def data_references(spec: Json) -> Iterator[Reference]:
    """Yields the Secrets, ConfigMaps and claims that the pod waits for."""
    for volume in spec.get("volumes") or ():
        at: Path = ("spec", "volumes", named(volume.get("name")))
        for (source, key), kind in _IN_A_VOLUME.items():
            yield from _unless_optional(kind, volume.get(source), (*at, source), key)
        for part in dig(volume, "projected", "sources") or ():
            for source, kind in _PROJECTED.items():
                entry = named(dig(part, source, "name"), f"{source}.name")
                place = (*at, "projected", "sources", entry, source)
                yield from _unless_optional(kind, part.get(source), place)
    for (group, _), container in containers_in(spec):
        at = ("spec", str(group), named(container.get("name")))
        for part in container.get("envFrom") or ():
            for source, kind in _IN_ENV_FROM.items():
                place = (*at, "envFrom", named(dig(part, source, "name"), f"{source}.name"), source)
                yield from _unless_optional(kind, part.get(source), place)
        for variable in (it for it in container.get("env") or () if it.get("valueFrom")):
            for source, kind in _IN_A_VARIABLE.items():
                place = (*at, "env", named(variable.get("name")), "valueFrom", source)
                yield from _unless_optional(kind, variable["valueFrom"].get(source), place)


def pull_secrets(spec: Json) -> list[Reference]:
    """Returns those that the kubelet tries, and goes on without."""
    names = filter(None, (it.get("name") for it in spec.get("imagePullSecrets") or ()))
    return [Reference(SECRET, it, ("spec", "imagePullSecrets", named(it))) for it in names]


def all_references(spec: Json) -> list[Reference]:
    return [*admission_references(spec), *data_references(spec), *pull_secrets(spec)]


def _unless_optional(
    kind: str, source: Json | None, at: Path, key: str = "name"
) -> Iterator[Reference]:
    if source and source.get(key) and not source.get("optional"):
        yield Reference(kind, source[key], (*at, key))
