"""Pod Security's levels as Kubernetes 1.34 has them. `tests/oracle` holds them to its verdicts."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from podoverlay.schema.containers import containers_in
from podoverlay.schema.node import PodSchema
from podoverlay.tree import Json, Location, dig

BASELINE, RESTRICTED = "baseline", "restricted"
_ENFORCE = "pod-security.kubernetes.io/enforce"
_LATEST = 34

_CAPABILITIES = (
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD"),
    *("NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
)
_SELINUX_TYPES = ("container_t", "container_init_t", "container_kvm_t", "container_engine_t")
_SYSCTLS = (
    "kernel.shm_rmid_forced",
    *(
        f"net.ipv4.{name}"
        for name in (
            *("ip_local_port_range", "ip_local_reserved_ports", "ip_unprivileged_port_start"),
            *("ping_group_range", "tcp_syncookies", "tcp_fin_timeout", "tcp_rmem", "tcp_wmem"),
            *("tcp_keepalive_time", "tcp_keepalive_intvl", "tcp_keepalive_probes"),
        )
    ),
)
_VOLUME_KEYS = {
    *("name", "configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image"),
    *("persistentVolumeClaim", "projected", "secret"),
}
_APPARMOR_ANNOTATION = "container.apparmor.security.beta.kubernetes.io/"
# Maps whose keys are the user's words, not fields.
_FREE_FORM = {"labels", "annotations", "nodeSelector", "matchLabels", "volumeAttributes", "options"}


class Control(NamedTuple):
    """What one level asks of one field."""

    level: str
    # With the key above it, where the name alone does not tell. Lists count as no step.
    field: str
    allows: Callable[[Any], object]
    # Each container must have it, or get it from its pod where `inherited`.
    needed: bool = False
    inherited: bool = False
    binds_windows: bool = True
    # The minor version of Kubernetes that brought it.
    since: int = 0
    # For a list, the entry that it must hold. A list without that is no worse than none.
    entry: str = ""


class Breach(NamedTuple):
    """A value that a control does not allow, or None for one that is missing."""

    location: Location
    value: Any
    control: Control


def is_off(value: Any) -> bool:
    """Returns whether a field is turned off. Text is no such field's value."""
    return isinstance(value, str) or (not value and value != {})


def _among(*allowed: str) -> Callable[[Any], bool]:
    return lambda value: value in ("", *allowed)


def _all_among(*allowed: str) -> Callable[[Any], bool]:
    return lambda values: not isinstance(values, list) or all(it in allowed for it in values)


def _is_a_confined_profile(text: Any) -> bool:
    return text in ("", "runtime/default") or str(text).startswith("localhost/")


def _has_only_harmless_volumes(volumes: list[Json]) -> bool:
    return all(key in _VOLUME_KEYS or it[key] is None for it in volumes for key in it)


_CONFINED = _among("RuntimeDefault", "Localhost")

CONTROLS = (
    *(Control(BASELINE, it, is_off) for it in ("hostNetwork", "hostPID", "hostIPC", "hostPort")),
    *(Control(BASELINE, it, is_off) for it in ("hostPath", "hostProcess", "privileged")),
    Control(BASELINE, "capabilities.add", _all_among(*_CAPABILITIES)),
    Control(BASELINE, "httpGet.host", _among(), since=34),
    Control(BASELINE, "tcpSocket.host", _among(), since=34),
    Control(BASELINE, "seccompProfile.type", _CONFINED),
    Control(BASELINE, "appArmorProfile.type", _CONFINED),
    Control(BASELINE, f"annotations.{_APPARMOR_ANNOTATION}", _is_a_confined_profile),
    Control(BASELINE, "seLinuxOptions.type", _among(*_SELINUX_TYPES)),
    Control(BASELINE, "seLinuxOptions.user", _among()),
    Control(BASELINE, "seLinuxOptions.role", _among()),
    Control(BASELINE, "procMount", _among("Default")),
    Control(BASELINE, "sysctls.name", _among(*_SYSCTLS)),
    Control(RESTRICTED, "spec.volumes", _has_only_harmless_volumes),
    Control(RESTRICTED, "runAsUser", lambda user: user != 0, since=23),
    Control(RESTRICTED, "runAsNonRoot", bool, needed=True, inherited=True),
    *(
        control._replace(binds_windows=False)
        for control in (
            Control(RESTRICTED, "allowPrivilegeEscalation", is_off, needed=True, since=8),
            Control(RESTRICTED, "capabilities.add", _all_among("NET_BIND_SERVICE"), since=22),
            Control(
                RESTRICTED,
                "capabilities.drop",
                lambda names: "ALL" in names,
                needed=True,
                since=22,
                entry="ALL",
            ),
            Control(
                RESTRICTED, "seccompProfile.type", _CONFINED, needed=True, inherited=True, since=19
            ),
        )
    ),
)


class Controls:
    """Finds the values that some controls forbid, in a pod template or in any part of one."""

    def __init__(self, controls: Iterable[Control]) -> None:
        self._by_key: dict[str, list[tuple[str, Control]]] = {}
        for control in controls:
            above, dot, key = control.field.partition(".")
            self._by_key.setdefault(key or above, []).append((above if dot else "", control))

    def breaches(self, tree: Any, location: Location = (), above: str = "") -> Iterator[Breach]:
        if isinstance(tree, list):
            for index, entry in enumerate(tree):
                yield from self.breaches(entry, (*location, index), above)
        elif isinstance(tree, dict):
            is_free = above in _FREE_FORM
            for key, value in tree.items():
                name = key[: key.find("/") + 1] if is_free else key
                for needed_above, control in self._by_key.get(name, ()):
                    if needed_above in ("", above) and not (value is None or control.allows(value)):
                        yield Breach((*location, key), None if control.entry else value, control)
                if not is_free and isinstance(value, dict | list):
                    yield from self.breaches(value, (*location, key), key)


class Level(NamedTuple):
    """What a namespace enforces."""

    name: str
    minor_version: int = _LATEST

    def breaches(self, template: Json) -> Iterator[Breach]:
        """Yields why the namespace would refuse the template's pods."""
        spec = template.get("spec") or {}
        finder, needed = _controls(self, dig(spec, "os", "name") == "windows")
        yield from finder.breaches(template)
        for control in needed:
            path = ("securityContext", *control.field.split("."))
            if not control.inherited or dig(spec, *path) is None:
                for at, container in containers_in(spec):
                    if dig(container, *path) is None:
                        yield Breach(("spec", *at, *path), None, control)

    def objection_to(self, breach: Breach) -> str:
        verb = "needs" if breach.value is None else "forbids"
        what = f"{entry} here" if (entry := breach.control.entry) else "this"
        return f"the namespace enforces Pod Security's {self.name} level, which {verb} {what}"


def enforced_level(namespace_labels: Mapping[str, str], schema: PodSchema) -> Level | None:
    if (name := namespace_labels.get(_ENFORCE)) not in (BASELINE, RESTRICTED):
        return None
    # That field came with 1.34, as did the last new control.
    newest = _LATEST if "hostnameOverride" in schema.template.fields["spec"].fields else _LATEST - 1
    pinned = namespace_labels.get(f"{_ENFORCE}-version", "").removeprefix("v1.")
    return Level(name, min(newest, int(pinned)) if pinned.isdecimal() else newest)


@cache
def _controls(level: Level, on_windows: bool) -> tuple[Controls, list[Control]]:
    controls = [
        it
        for it in CONTROLS
        if level.name in (it.level, RESTRICTED) and it.since <= level.minor_version
        if it.binds_windows or not on_windows
    ]
    return Controls(controls), [it for it in controls if it.needed]
