"""Rules for security contexts, host namespaces and the operating system."""

from collections.abc import Iterator
from typing import Any

from podoverlay.schema.containers import containers_in
from podoverlay.schema.validity import gates
from podoverlay.schema.validity.checks import (
    Fault,
    Rules,
    Text,
    each,
    never_both,
    one_of,
    when,
)
from podoverlay.schema.validity.formats import (
    LONG_NAME,
    NOT_EMPTY,
    RELATIVE_PATH,
    USER_ID,
    matching,
)
from podoverlay.tree import Json, Location, dig

_SYSCTL_PART = r"[a-z0-9](?:[a-z0-9_-]*[a-z0-9])?"
_IPC_SYSCTLS = (
    *("kernel.sem", "kernel.shm", "kernel.shmall", "kernel.shmmax", "kernel.shmmni"),
    *("kernel.shm_rmid_forced", "kernel.msg", "kernel.msgmax", "kernel.msgmnb", "kernel.msgmni"),
)
_DNS_PART = r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_WINDOWS_DOMAIN = rf'(?!\.)[^\\/:*?"<>|\x00-\x1f\x7f]{{1,15}}|{_DNS_PART}(?:\.{_DNS_PART})*'
_WINDOWS_USER = r'(?![. ]+$)[^"/\\:;|=,+*?<>@\[\]\x00-\x1f\x7f]{1,104}'
_LINUX_ONLY = (
    *("appArmorProfile", "seLinuxOptions", "seccompProfile", "runAsUser", "runAsGroup"),
    *("fsGroup", "fsGroupChangePolicy", "sysctls", "supplementalGroups"),
    *("supplementalGroupsPolicy", "seLinuxChangePolicy", "capabilities", "privileged"),
    *("readOnlyRootFilesystem", "allowPrivilegeEscalation", "procMount"),
)


def _escalation(context: Json) -> Iterator[Fault]:
    if context.get("allowPrivilegeEscalation") is False and (
        context.get("privileged") or "CAP_SYS_ADMIN" in (dig(context, "capabilities", "add") or ())
    ):
        message = "can't be false beside privileged or CAP_SYS_ADMIN; leave one of them out"
        yield Fault(("allowPrivilegeEscalation",), message)


def _profile(profile: Json) -> Iterator[Fault]:
    kind, named = profile.get("type"), profile.get("localhostProfile") is not None
    if kind == "Localhost" and not named:
        yield Fault(("localhostProfile",), "is required for type Localhost; set it", mendable=True)
    elif kind and kind != "Localhost" and named:
        yield Fault(("localhostProfile",), "is only for type Localhost; leave it out")


def _mount_option(policy: Any) -> Iterator[Fault]:
    if policy == "MountOption":
        yield Fault((), "MountOption is not allowed; use Recursive", gate=gates.SELINUX_MOUNT)


def _user_namespace(spec: Json) -> Iterator[Fault]:
    if spec.get("hostUsers") is not False:
        return
    places: list[Location] = [(k,) for k in ("hostNetwork", "hostPID", "hostIPC") if spec.get(k)]
    places += [(*at, "volumeDevices") for at, c in containers_in(spec) if c.get("volumeDevices")]
    for place in places:
        yield Fault(place, "can't be combined with hostUsers: false; leave one of them out")


def _host_sysctls(spec: Json) -> Iterator[Fault]:
    for index, sysctl in enumerate(spec["securityContext"].get("sysctls") or ()):
        name = str(sysctl.get("name")).replace("/", ".")
        shared = "hostNetwork" if name.startswith("net.") else ""
        if name in _IPC_SYSCTLS or name.startswith("fs.mqueue."):
            shared = "hostIPC"
        if spec.get(shared):
            message = f"would change the host, as the pod has {shared}; leave one of them out"
            yield Fault(("securityContext", "sysctls", index), message)


def _operating_system(spec: Json) -> Iterator[Fault]:
    system = spec["os"].get("name")
    foreign = {"linux": ("windowsOptions",), "windows": _LINUX_ONLY}.get(system, ())
    places: list[Location] = [
        (*at, "securityContext", key)
        for at, owner in (((), spec), *containers_in(spec))
        for key in foreign
        if dig(owner, "securityContext", key) not in (None, [])
    ]
    if system == "windows":
        optional = ("hostUsers", "shareProcessNamespace", "resources")
        places += [(key,) for key in optional if spec.get(key) is not None]
        places += [(key,) for key in ("hostPID", "hostIPC") if spec.get(key)]
    for place in places:
        yield Fault(place, f"is not for a pod whose os is {system}; leave it out")


RULES: Rules = {
    "PodSpec": [
        _user_namespace,
        never_both("shareProcessNamespace", "hostPID"),
        when("securityContext", _host_sysctls),
        when("os", _operating_system),
    ],
    "PodOS.name": [one_of("linux", "windows")],
    "PodSecurityContext.runAsUser": [USER_ID],
    "PodSecurityContext.runAsGroup": [USER_ID],
    "PodSecurityContext.fsGroup": [USER_ID],
    "PodSecurityContext.supplementalGroups": [each(USER_ID)],
    "PodSecurityContext.fsGroupChangePolicy": [NOT_EMPTY],
    "PodSecurityContext.supplementalGroupsPolicy": [NOT_EMPTY],
    "PodSecurityContext.seLinuxChangePolicy": [one_of("Recursive", "MountOption"), _mount_option],
    "Sysctl.name": [
        Text(
            matching(rf"(?:{_SYSCTL_PART}[./])*{_SYSCTL_PART}", 253),
            "not a sysctl's name; write one such as net.core.somaxconn",
        )
    ],
    "SecurityContext": [_escalation],
    "SecurityContext.runAsUser": [USER_ID],
    "SecurityContext.runAsGroup": [USER_ID],
    "SecurityContext.procMount": [NOT_EMPTY],
    "SeccompProfile": [_profile],
    "SeccompProfile.localhostProfile": [RELATIVE_PATH],
    "AppArmorProfile": [_profile],
    "AppArmorProfile.localhostProfile": [
        Text(
            lambda name: name == name.strip() and 0 < len(name.encode()) < 4096,
            "not a profile's name; use 1 to 4095 bytes, with no white space at an end",
        ).strict
    ],
    "WindowsSecurityContextOptions.gmsaCredentialSpecName": [LONG_NAME.strict],
    "WindowsSecurityContextOptions.gmsaCredentialSpec": [
        Text(
            lambda text: 0 < len(text.encode()) <= 2**16, "wrong size; use 1 byte to 64 KiB"
        ).strict
    ],
    "WindowsSecurityContextOptions.runAsUserName": [
        Text(
            matching(rf"(?:(?=[^\\]{{1,255}}\\)(?:{_WINDOWS_DOMAIN})\\)?{_WINDOWS_USER}"),
            "not a Windows account; write USER or DOMAIN\\USER",
        ).strict
    ],
}
