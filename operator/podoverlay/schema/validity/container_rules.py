"""Rules for a container, apart from its resources and its security context."""

from collections.abc import Iterator
from typing import Any

from podoverlay.errors import suggest
from podoverlay.schema.quantity import parse_quantity
from podoverlay.schema.validity import formats, gates
from podoverlay.schema.validity.checks import (
    Check,
    Fault,
    Rules,
    Text,
    at_least,
    at_most,
    between,
    each,
    inside,
    needs,
    needs_any,
    never_both,
    one_of,
    unique,
    when,
)
from podoverlay.schema.validity.formats import LONG_NAME, SHORT_NAME, matching
from podoverlay.tree import Json, dig

_ENV_NAME = Text(matching(r"[ -<>-~]+", 2**20), "not a valid name; use printable ASCII but for '='")
_OLD_ENV_NAME = Text(
    matching(r"(?!\.$|\.\.)[A-Za-z_.-][\w.-]*", 2**20),
    "not a valid name here; use letters, digits, '_', '-' and '.', and start with no digit",
    gate=gates.ANY_ENV_NAME,
)
_DATA_KEY = Text(
    matching(r"(?!\.$|\.\.)[\w.-]+", 253),
    "not a valid key; use at most 253 letters, digits, '-', '_' and '.'",
)
# Kubernetes checks this name as a prefix, so it may end in a dash.
_SOURCE_NAME = Text(
    lambda name: formats.is_domain(f"{name[:-2]}a" if name[1:].endswith("-") else name),
    LONG_NAME.message,
)
_ENV_FIELDS = (
    *("metadata.name", "metadata.namespace", "metadata.uid", "spec.nodeName"),
    *("spec.serviceAccountName", "status.hostIP", "status.hostIPs", "status.podIP"),
    "status.podIPs",
)
_RESOURCE_FIELDS = tuple(
    f"{side}.{name}"
    for side in ("limits", "requests")
    for name in ("cpu", "memory", "ephemeral-storage")
)
_ONLY_WHILE_RUNNING = ("lifecycle", "livenessProbe", "readinessProbe", "startupProbe")


def pod_field(*known: str) -> Check:
    """Returns a check for the `fieldPath` of the downward API."""
    keys = {"metadata.labels": formats.KEY.strict, "metadata.annotations": formats.ANNOTATION_KEY}

    def check(path: Any) -> Iterator[Fault]:
        path = "spec.nodeName" if path == "spec.host" else str(path)
        field, _, subscript = path.partition("['")
        if field in keys and subscript.endswith("']"):
            yield from keys[field](subscript[:-2])
        elif path and path not in known:
            choices = (*known, *(f"{field}['key']" for field in keys))
            yield Fault((), f"no field that a pod can read here; {suggest(path, choices)}")

    return inside("fieldPath", check)


def _resource_field(selector: Json) -> Iterator[Fault]:
    name, divisor = str(selector.get("resource") or ""), str(selector.get("divisor") or 0)
    if name and not name.startswith(("limits.hugepages-", "requests.hugepages-")):
        yield from (fault.under("resource") for fault in one_of(*_RESOURCE_FIELDS)(name))
    if name and (size := parse_quantity(divisor)):
        base = 1024 if divisor.endswith("i") else 1000
        cpu = name.endswith(".cpu")
        fits = size * 1000 in (1, 1000) if cpu else size in [base**power for power in range(7)]
        if not fits or ("e" in divisor.lower()[:-1] and "Ei" not in divisor and size != 1):
            units = "1m or 1" if cpu else "1, or one of a unit, such as 1k or 1Mi"
            yield Fault(("divisor",), f"not a divisor for this resource; use {units}")


def _read_only_mount(mount: Json) -> Iterator[Fault]:
    plain = mount.get("readOnly") and mount.get("mountPropagation") in (None, "None")
    if mount["recursiveReadOnly"] in ("Enabled", "IfPossible") and not plain:
        message = "works only on a plain read-only mount; set readOnly, and no mountPropagation"
        yield Fault(("recursiveReadOnly",), message)


def _mounts(container: Json) -> Iterator[Fault]:
    for index, mount in enumerate(container["volumeMounts"]):
        if mount.get("mountPropagation") == "Bidirectional":
            privileged = dig(container, "securityContext", "privileged")
            if not privileged:
                message = "Bidirectional needs a privileged container; use HostToContainer"
                place = ("volumeMounts", index, "mountPropagation")
                yield Fault(place, message, mendable=privileged is None)


def _devices(container: Json) -> Iterator[Fault]:
    mounts = container.get("volumeMounts") or ()
    names, paths = {m.get("name") for m in mounts}, {m.get("mountPath") for m in mounts}
    for index, device in enumerate(container["volumeDevices"]):
        if device.get("name", "") in names or device.get("devicePath", "") in paths:
            message = "volumeMounts has this volume or path too; use it in only one of the lists"
            yield Fault(("volumeDevices", index), message)


_RESTART_RULE = (
    needs("exitCodes"),
    inside("action", one_of("Restart", "RestartAllContainers")),
    inside("exitCodes", inside("operator", one_of("In", "NotIn"))),
    inside("exitCodes", inside("values", at_most(255, "exit codes"))),
)


def _restart_rules(container: Json) -> Iterator[Fault]:
    if not container.get("restartPolicyRules"):
        return
    if container.get("restartPolicy") is None:
        yield Fault(("restartPolicy",), "is required beside restartPolicyRules; set it", True)
    for check in (at_most(20, "rules"), *map(each, _RESTART_RULE)):
        yield from inside("restartPolicyRules", check)(container)


def regular_container(container: Json) -> Iterator[Fault]:
    yield from _restart_rules(container)
    if container.get("restartPolicy") is not None:
        message = "only an init container may have one; use the pod's spec.restartPolicy"
        yield Fault(("restartPolicy",), message, gate=gates.RESTART_RULES)


def _init_container(container: Json) -> Iterator[Fault]:
    policy = container.get("restartPolicy")
    # With no policy, Kubernetes does not read an init container's rules.
    if policy is not None:
        yield from _restart_rules(container)
    if policy not in (None, "Always"):
        message = "an init container takes only Always; use that, or leave it out"
        yield Fault(("restartPolicy",), message, gate=gates.RESTART_RULES)
    if policy == "Always" and container.get("restartPolicyRules"):
        message = "a sidecar always restarts; leave these out"
        yield Fault(("restartPolicyRules",), message, gate=gates.SIDECAR_RULES)
    if container.get("resizePolicy"):
        message = "an init container can't be resized; leave it out"
        yield Fault(("resizePolicy",), message, gate=gates.SIDECAR_RESIZE)
    for key in _ONLY_WHILE_RUNNING if policy != "Always" else ():
        if container.get(key) is not None:
            message = "an init container has this only as a sidecar; set its restartPolicy: Always"
            yield Fault((key,), message, mendable=policy is None)


def _first_success_counts(threshold: Any) -> Iterator[Fault]:
    if threshold not in (0, 1):
        yield Fault((), "only a readinessProbe can wait for more than one success; use 1")


def _not_for_readiness(_: Any) -> Iterator[Fault]:
    yield Fault((), "a readinessProbe stops no container; leave it out")


def _no_zero_sleep(seconds: Any) -> Iterator[Fault]:
    if seconds == 0:
        yield Fault((), "a sleep of 0 is not allowed here; use 1 or more", gate=gates.ZERO_SLEEP)


def _no_env_files(_: Any) -> Iterator[Fault]:
    yield Fault((), "variables can't come from files; use another source", gate=gates.ENV_FILES)


def host_port_of(port: Json) -> tuple[Any, ...]:
    return port.get("hostPort"), port.get("protocol") or "TCP", port.get("hostIP") or ""


RULES: Rules = {
    "PodSpec.containers": [each(regular_container)],
    "PodSpec.initContainers": [each(_init_container)],
    "Container": [
        when("volumeMounts", _mounts),
        when("volumeDevices", _devices),
    ],
    "Container.name": [SHORT_NAME],
    "Container.image": [
        Text(lambda image: image == image.strip(), "has white space at an end; take it out")
    ],
    "Container.ports": [unique("name"), unique("hostPort", host_port_of)],
    "ContainerPort.name": [formats.PORT_NAME],
    "ContainerPort.containerPort": [formats.PORT_NUMBER],
    "ContainerPort.hostPort": [between(0, 65535)],
    # Variables.
    "EnvVar": [never_both("value", "valueFrom")],
    "EnvVar.name": [_ENV_NAME, _OLD_ENV_NAME],
    "EnvVarSource": [
        needs_any("fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef", "fileKeyRef")
    ],
    "EnvVarSource.fieldRef": [pod_field(*_ENV_FIELDS)],
    "EnvVarSource.fileKeyRef": [_no_env_files],
    "ObjectFieldSelector.apiVersion": [Text("v1".__eq__, "unknown version; use v1")],
    "ResourceFieldSelector": [_resource_field],
    "ConfigMapKeySelector": [needs("name")],
    "ConfigMapKeySelector.name": [LONG_NAME],
    "ConfigMapKeySelector.key": [_DATA_KEY],
    "SecretKeySelector": [needs("name")],
    "SecretKeySelector.name": [LONG_NAME],
    "SecretKeySelector.key": [_DATA_KEY],
    "FileKeySelector.key": [_ENV_NAME],
    "FileKeySelector.volumeName": [SHORT_NAME],
    "FileKeySelector.path": [formats.NO_BACKSTEPS],
    "EnvFromSource": [needs_any("configMapRef", "secretRef")],
    "EnvFromSource.prefix": [_ENV_NAME, _OLD_ENV_NAME],
    "ConfigMapEnvSource": [needs("name")],
    "ConfigMapEnvSource.name": [_SOURCE_NAME],
    "SecretEnvSource": [needs("name")],
    "SecretEnvSource.name": [_SOURCE_NAME],
    # Mounts.
    "Container.volumeMounts": [unique("mountPath")],
    "VolumeMount": [
        never_both("subPath", "subPathExpr"),
        when("recursiveReadOnly", _read_only_mount),
    ],
    "VolumeMount.name": [SHORT_NAME],
    "VolumeMount.subPath": [formats.RELATIVE_PATH],
    "VolumeMount.subPathExpr": [formats.RELATIVE_PATH],
    "VolumeMount.mountPropagation": [formats.NOT_EMPTY],
    "VolumeMount.recursiveReadOnly": [one_of("Disabled", "IfPossible", "Enabled")],
    "Container.volumeDevices": [unique("name")],
    "VolumeDevice.name": [SHORT_NAME],
    "VolumeDevice.devicePath": [formats.NO_BACKSTEPS],
    # Probes and hooks.
    "Container.livenessProbe": [inside("successThreshold", _first_success_counts)],
    "Container.startupProbe": [inside("successThreshold", _first_success_counts)],
    "Container.readinessProbe": [inside("terminationGracePeriodSeconds", _not_for_readiness)],
    "Probe": [needs_any("exec", "httpGet", "tcpSocket", "grpc")],
    "Probe.initialDelaySeconds": [at_least(0)],
    "Probe.timeoutSeconds": [at_least(0)],
    "Probe.periodSeconds": [at_least(0)],
    "Probe.successThreshold": [at_least(0)],
    "Probe.failureThreshold": [at_least(0)],
    "Probe.terminationGracePeriodSeconds": [at_least(1)],
    "LifecycleHandler": [needs_any("exec", "httpGet", "tcpSocket", "sleep")],
    "Lifecycle.stopSignal": [formats.NOT_EMPTY],
    "ExecAction": [needs("command")],
    "HTTPGetAction.port": [formats.port_number_or_name],
    "HTTPHeader.name": [
        Text(matching("[A-Za-z0-9-]+", 2**20), "not a header's name; use letters, digits and '-'")
    ],
    "TCPSocketAction.port": [formats.port_number_or_name],
    "GRPCAction.port": [formats.PORT_NUMBER],
    "SleepAction.seconds": [at_least(0), _no_zero_sleep],
    # Restarts.
    "Container.restartPolicy": [one_of("Always", "Never", "OnFailure")],
    "Container.resizePolicy": [unique("resourceName")],
    "ContainerResizePolicy.resourceName": [one_of("cpu", "memory")],
    "ContainerResizePolicy.restartPolicy": [one_of("NotRequired", "RestartContainer")],
}
