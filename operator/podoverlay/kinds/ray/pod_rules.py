"""What KubeRay adds to pods, and what its controller refuses."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from podoverlay.merge.target import (
    PlatformRules,
    Target,
    TemplateCheck,
    main_container,
    main_location,
    mount_paths,
)
from podoverlay.schema.validity.checks import Fault
from podoverlay.spec.content import AUTOSCALER_FIELDS
from podoverlay.tree import Json, dig, labels_of

RESERVED_LABELS = (
    *("app.kubernetes.io/created-by", "ray.io/identifier"),
    *("ray.io/cluster", "ray.io/node-type", "ray.io/group"),
)
# The head's Service selects by it, with the value that it had when KubeRay made that Service.
NAME_LABEL = "app.kubernetes.io/name"
_HEAD_PORTS = {
    "client": 10001,
    "gcs-server": 6379,
    "dashboard": 8265,
    "metrics": 8080,
    "serve": 8000,
}
_DEFAULT_PORTS = tuple({"name": name, "containerPort": n} for name, n in _HEAD_PORTS.items())
_AUTOSCALER_SIZE = {"cpu": "500m", "memory": "512Mi"}
_AUTOSCALER_RESOURCES = {"limits": _AUTOSCALER_SIZE, "requests": _AUTOSCALER_SIZE}
_WAIT_FOR_GCS = {
    "name": "wait-gcs-ready",
    "resources": {"limits": {"cpu": "200m", "memory": "256Mi"}},
}
SUBMITTER_CONTAINER: Json = {
    "name": "ray-job-submitter",
    "resources": {
        "limits": {"cpu": "1", "memory": "1Gi"},
        "requests": {"cpu": "500m", "memory": "200Mi"},
    },
}
_SHARED_MEMORY = ("shared-mem", "/dev/shm")
_LOGS = ("ray-logs", "/tmp/ray")
_TLS = ("ray-tls", "/etc/ray/tls")
_GCS_STORAGE = ("gcs-storage", "/data/gcs")
_TLS_ENV = ("RAY_USE_TLS", "RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_CA_CERT")
AUTOSCALER_V2 = "RAY_enable_autoscaler_v2"
_NEVER: Json = {"restart_policies": ("", "Never"), "forced_restart_policy": "Never"}


class _Features(NamedTuple):
    """The few facts about a cluster that the rules of all its pods follow from."""

    tls: bool
    history: bool
    token: bool
    never_restarts: bool


class _HeadFeatures(NamedTuple):
    """The same for the head alone."""

    # Whether it has gcsFaultToleranceOptions, keeps its state in RocksDB, and may name Redis.
    has_options: bool
    rocksdb: bool
    fault_tolerant: bool
    scales: bool
    autoscaler_mounts_logs: bool
    autoscaler_has_version: bool
    needs_autoscaler_v2: bool
    runs_submitter: bool


def head_rules(
    cluster: Json, annotations: dict[str, str], runs_submitter: bool, more: Sequence[TemplateCheck]
) -> PlatformRules:
    gcs, scales = (
        cluster.get("gcsFaultToleranceOptions"),
        bool(cluster.get("enableInTreeAutoscaling")),
    )
    options, groups = cluster.get("autoscalerOptions") or {}, cluster.get("workerGroupSpecs") or ()
    head = _HeadFeatures(
        has_options=gcs is not None,
        rocksdb=gcs is not None and gcs.get("backend") == "rocksdb",
        fault_tolerant=asks_for_fault_tolerance(annotations),
        scales=scales,
        autoscaler_mounts_logs=scales and _LOGS[1] in mount_paths(options),
        autoscaler_has_version=bool(options.get("version")),
        needs_autoscaler_v2=scales and any(map(_needs_autoscaler_v2, groups)),
        runs_submitter=runs_submitter,
    )
    rules = group_rules(
        _head_rules(_features(cluster), head, tuple(more)), cluster["headGroupSpec"]
    )
    if not scales:
        return rules
    autoscaler = {key: options[key] for key in ("image", "env", "envFrom") if key in options} | {
        "name": "autoscaler",
        "resources": options.get("resources") or _AUTOSCALER_RESOURCES,
    }
    return replace(rules, added_containers=(*rules.added_containers, autoscaler))


def asks_for_fault_tolerance(annotations: dict[str, str]) -> bool:
    return str(annotations.get("ray.io/ft-enabled")).lower() == "true"


@cache
def _head_rules(
    features: _Features, head: _HeadFeatures, more: tuple[TemplateCheck, ...]
) -> PlatformRules:
    shared = _shared(features)
    env, volumes = ["REDIS_USERNAME", *shared.reserved_env], list(shared.added_volumes)
    containers, mounts = shared.added_containers, shared.reserved_mounts
    sidecar_volumes = shared.sidecar_volumes
    checks: list[TemplateCheck] = [_metrics_port_is_free, _service_ports_differ, *more]
    if head.has_options:
        env += ["RAY_REDIS_ADDRESS", "REDIS_PASSWORD"]
        if head.rocksdb:
            env += ["RAY_gcs_storage", "RAY_gcs_storage_path"]
            volumes.append((_GCS_STORAGE[0], None))
            mounts += (_GCS_STORAGE,)
            checks.append(_gcs_storage_is_free)
    elif not head.fault_tolerant:
        env.append("RAY_REDIS_ADDRESS")
    if head.scales:
        volumes.append(_LOGS)
        if not head.autoscaler_mounts_logs:
            sidecar_volumes = (_LOGS[0],)
        if head.autoscaler_has_version:
            env.append(AUTOSCALER_V2)
        elif head.needs_autoscaler_v2:
            checks.append(_autoscaler_v2_is_on)
    else:
        checks.append(_autoscaler_v2_is_off)
    if head.runs_submitter:
        containers += (SUBMITTER_CONTAINER,)
        shared = replace(shared, **_NEVER)
    return replace(
        shared,
        default_ports=_DEFAULT_PORTS,
        reserved_env=frozenset(env),
        reserved_mounts=mounts,
        added_volumes=tuple(volumes),
        sidecar_volumes=sidecar_volumes,
        added_containers=containers,
        checks=tuple(checks),
    )


def worker_rules(cluster: Json) -> PlatformRules:
    return _worker_rules(_features(cluster))


@cache
def _worker_rules(features: _Features) -> PlatformRules:
    return replace(
        _shared(features), added_init_containers=(_WAIT_FOR_GCS,), checks=(_metrics_port_is_free,)
    )


def group_rules(rules: PlatformRules, group: Json) -> PlatformRules:
    """Returns one group's rules. A group with its own `plasma-directory` gets no volume for shared
    memory."""
    if dig(group, "rayStartParams", "plasma-directory") is None:
        return rules
    volumes = tuple(volume for volume in rules.added_volumes if volume != _SHARED_MEMORY)
    return replace(rules, added_volumes=volumes)


_AUTOSCALER = PlatformRules(
    platform="KubeRay",
    default_resources=_AUTOSCALER_RESOURCES,
    joins="head",
    only_fields=AUTOSCALER_FIELDS,
    reserved_env=frozenset(["KUBERAY_GEN_AUTOSCALER_START_CMD"]),
)


def autoscaler_rules(cluster: Json) -> PlatformRules:
    rules = _AUTOSCALER
    if dig(cluster, "tlsOptions", "enabled"):
        env = rules.reserved_env.union(_TLS_ENV)
        rules = replace(rules, reserved_env=env, reserved_mounts=(_TLS,))
    if context := dig(cluster, "headGroupSpec", "template", "spec", "securityContext"):
        fields = tuple(key for key, value in context.items() if value is not None)
        rules = replace(rules, host_security_fields=fields)
    return rules


def _features(cluster: Json) -> _Features:
    scales = cluster.get("enableInTreeAutoscaling")
    return _Features(
        tls="tlsOptions" in cluster and bool(dig(cluster, "tlsOptions", "enabled")),
        history=cluster.get("historyServerOptions") is not None,
        token="authOptions" in cluster and bool(dig(cluster, "authOptions", "enableK8sTokenAuth")),
        never_restarts=bool(scales and dig(cluster, "autoscalerOptions", "version") == "v2"),
    )


@cache
def _shared(features: _Features) -> PlatformRules:
    """Returns the rules that heads and workers have in common."""
    tls, history, token, never_restarts = features
    volumes = {
        _SHARED_MEMORY: True,
        _LOGS: history,
        (_TLS[0], None): tls,
        ("ray-token", None): token,
    }
    return PlatformRules(
        platform="KubeRay",
        reserved_labels=RESERVED_LABELS,
        reserved_env=frozenset(_TLS_ENV if tls else ()),
        reserved_mounts=(_TLS,) if tls else (),
        added_volumes=tuple(volume for volume, added in volumes.items() if added),
        sidecar_volumes=(_LOGS[0],) if history else (),
        added_containers=({"name": "ray-history-collector"},) if history else (),
        **(_NEVER if never_restarts else {}),
    )


def _needs_autoscaler_v2(group: Json) -> bool:
    return group.get("idleTimeoutSeconds") is not None or bool(group.get("priority"))


def _asks_for_autoscaler_v2(target: Target, template: Json) -> bool:
    env = main_container(template, target.main).get("env") or ()
    values = (variable.get("value") for variable in env if variable.get("name") == AUTOSCALER_V2)
    return next(values, None) in ("1", "true")


def _autoscaler_v2_is_on(target: Target, template: Json) -> Iterator[Fault]:
    if not _asks_for_autoscaler_v2(target, template):
        cause = "KubeRay needs autoscaler v2 for a group's idleTimeoutSeconds or priority"
        place = (*main_location(template, target.main), "env")
        yield Fault(place, f"{cause}; keep {AUTOSCALER_V2} at 1")


def _autoscaler_v2_is_off(target: Target, template: Json) -> Iterator[Fault]:
    if _asks_for_autoscaler_v2(target, template):
        cause = f"KubeRay refuses {AUTOSCALER_V2} without enableInTreeAutoscaling"
        yield Fault((*main_location(template, target.main), "env"), f"{cause}; leave it out")


def _gcs_storage_is_free(_: Target, template: Json) -> Iterator[Fault]:
    for index, volume in enumerate(dig(template, "spec", "volumes") or ()):
        if volume.get("name") == _GCS_STORAGE[0]:
            message = "KubeRay adds a volume of this name; choose another"
            yield Fault(("spec", "volumes", index), message)


def _port_numbers(target: Target, template: Json) -> dict[Any, Any]:
    """Returns the main container's ports by name, as KubeRay gives them to the head's Service."""
    ports = main_container(template, target.main).get("ports") or ()
    return {
        port.get("name") or port.get("containerPort"): port.get("containerPort") for port in ports
    }


_METRICS_PORT = "KubeRay adds port 8080 unless one is named metrics; name one so, or move this one"


def _metrics_port_is_free(target: Target, template: Json) -> Iterator[Fault]:
    if not dig(template, "spec", "hostNetwork") or "metrics" in _port_numbers(target, template):
        return
    for at, container in enumerate(template["spec"].get("containers") or ()):
        for index, port in enumerate(container.get("ports") or ()):
            plain = (port.get("protocol") or "TCP") == "TCP" and not port.get("hostIP")
            if plain and port.get("containerPort") == _HEAD_PORTS["metrics"]:
                yield Fault(("spec", "containers", at, "ports", index), _METRICS_PORT)


def _service_ports_differ(target: Target, template: Json) -> Iterator[Fault]:
    numbers = _port_numbers(target, template)
    if len(set(numbers.values())) < len(numbers):
        message = "the head's Service can't have one number under two names; keep one of them"
    elif "metrics" not in numbers and _HEAD_PORTS["metrics"] in numbers.values():
        message = _METRICS_PORT
    else:
        return
    yield Fault((*main_location(template, target.main), "ports"), message)


def keeps_dashboard_port(target: Target, template: Json) -> Iterator[Fault]:
    if "dashboard" not in (_port_numbers(target, template) or _HEAD_PORTS):
        message = "KubeRay needs a port named dashboard here; keep that name"
        yield Fault((*main_location(template, target.main), "ports"), message)


def keeps_serve_port(target: Target, template: Json) -> Iterator[Fault]:
    names = map(str, _port_numbers(target, template) or _HEAD_PORTS)
    if not any(name.partition("-")[0] == "serve" for name in names):
        message = "KubeRay needs a port named serve, or serve-something, here; keep that name"
        yield Fault((*main_location(template, target.main), "ports"), message)


def keeps_name_label(_: Target, template: Json) -> Iterator[Fault]:
    if name_label(template) != name_label({}):
        message = "a RayService's head Service selects by this label; leave it as it is"
        yield Fault(("metadata", "labels", NAME_LABEL), message)


def name_label(template: Json) -> Any:
    return labels_of(template).get(NAME_LABEL, "kuberay")
