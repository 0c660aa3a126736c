"""Rules for a pod's metadata, names and DNS."""

from collections.abc import Iterator
from typing import Any

from podoverlay.schema.validity import gates
from podoverlay.schema.validity.checks import (
    Check,
    Fault,
    Rules,
    Text,
    at_most,
    between,
    each,
    each_key,
    inside,
    needs,
    never_both,
)
from podoverlay.schema.validity.formats import (
    ANNOTATION_KEY,
    IP,
    KEY,
    LABELS,
    LONG_NAME,
    RELATIVE_PATH,
    SHORT_NAME,
    is_domain,
    matching,
)
from podoverlay.tree import Json, dig

POD_SECCOMP = "seccomp.security.alpha.kubernetes.io/pod"
CONTAINER_SECCOMP = "container.seccomp.security.alpha.kubernetes.io/"
CONTAINER_APPARMOR = "container.apparmor.security.beta.kubernetes.io/"

_SEARCH_PART = r"_?[a-z0-9](?:[a-z0-9_-]*[a-z0-9])?"
_is_search = matching(rf"{_SEARCH_PART}(?:\.{_SEARCH_PART})*", 253)
_is_integer = matching(r"0|-\d+|[1-9]\d*", 20)
_PROFILES = "use runtime/default, unconfined or localhost/<name>"


def _is_seccomp_profile(text: str) -> bool:
    if text.startswith("localhost/"):
        return bool(RELATIVE_PATH.accepts(text.removeprefix("localhost/")))
    return text in ("runtime/default", "docker/default", "unconfined")


_SECCOMP = Text(_is_seccomp_profile, f"not a seccomp profile; {_PROFILES}").strict
# The annotations that Kubernetes reads, by key or by the start of their keys.
_ANNOTATIONS: dict[str, Check] = {
    POD_SECCOMP: _SECCOMP,
    CONTAINER_SECCOMP: _SECCOMP,
    CONTAINER_APPARMOR: Text(
        lambda text: text in ("runtime/default", "unconfined") or text.startswith("localhost/"),
        f"not an AppArmor profile; {_PROFILES}",
    ),
    "controller.kubernetes.io/pod-deletion-cost": Text(
        lambda text: _is_integer(text) and -(2**31) <= int(text) < 2**31,
        "not a cost; write a whole number of 32 bits",
    ).strict,
    "kubernetes.io/config.mirror": Text(
        lambda _: False, "only a kubelet marks its own pods so; leave it out"
    ).strict,
}


def _annotations(annotations: Json) -> Iterator[Fault]:
    for key, value in annotations.items():
        if check := _ANNOTATIONS.get(key) or _ANNOTATIONS.get(key.partition("/")[0] + "/"):
            yield from (fault.under(key) for fault in check(value))


def _own_nameserver(spec: Json) -> Iterator[Fault]:
    if spec.get("dnsPolicy") == "None" and not dig(spec, "dnsConfig", "nameservers"):
        message = "dnsPolicy None needs a nameserver; list one, or use another dnsPolicy"
        yield Fault(("dnsConfig", "nameservers"), message, mendable=True)


def _search_length(searches: list[Any]) -> Iterator[Fault]:
    if len(" ".join(map(str, searches))) > 2048:
        yield Fault((), "the search list passes 2048 characters; list fewer domains")


RULES: Rules = {
    "ObjectMeta.labels": LABELS,
    "ObjectMeta.annotations": [each_key(ANNOTATION_KEY)],
    "PodTemplateSpec.metadata": [inside("annotations", _annotations)],
    "PodSpec": [
        _own_nameserver,
        never_both("hostnameOverride", "hostNetwork"),
        never_both("hostnameOverride", "setHostnameAsFQDN"),
    ],
    "PodSpec.serviceAccountName": [LONG_NAME],
    "PodSpec.activeDeadlineSeconds": [between(1, 2**31 - 1)],
    "PodSpec.hostname": [SHORT_NAME],
    "PodSpec.subdomain": [SHORT_NAME],
    "PodSpec.hostnameOverride": [
        Text(
            lambda name: len(name) <= 64 and is_domain(name), LONG_NAME.message.replace("253", "64")
        ).strict
    ],
    "PodSpec.serviceAccount": [LONG_NAME],
    "PodReadinessGate.conditionType": [KEY],
    "HostAlias.ip": [IP],
    "HostAlias.hostnames": [each(LONG_NAME.strict)],
    "PodDNSConfig.nameservers": [at_most(3, "nameservers"), each(IP.strict)],
    "PodDNSConfig.searches": [
        at_most(32, "search domains"),
        _search_length,
        each(
            Text(
                lambda name: name == "." or _is_search(name.removesuffix(".")),
                "not a domain; use lower-case letters, digits, '-', '_' and '.'",
            ).strict
        ),
        each(
            Text(
                lambda name: name != "." and "_" not in name,
                "a search domain can't be '.' or hold '_' here; leave it out",
                gate=gates.ANY_DNS_SEARCH,
            )
        ),
    ],
    "PodDNSConfigOption": [needs("name")],
}
