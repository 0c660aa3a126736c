"""The rules that every contender enforces, as data. `policies` writes them in each one's language.

No rule needs what another adds, so a JSON Patch can add each value without a test for its parent.
"""

from typing import Any, NamedTuple

from podoverlay.tree import Location

APPEND = "-"
MAIN: Location = ("spec", "containers", 0)


class Expression(NamedTuple):
    """A computed value or a condition. In `peers`, `@` stands for the worker group."""

    name: str
    ours: str
    peers: str


class Rule(NamedTuple):
    """What one policy, or one overlay, adds to the pod template of each worker."""

    name: str
    additions: dict[Location, Any]
    when: Expression | None = None


TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
_PROBE = {"httpGet": {"path": "/health", "port": 8000}, "periodSeconds": 10}


def _env(name: str, value: str | Expression) -> dict[Location, Any]:
    return {(*MAIN, "env", APPEND): {"name": name, "value": value}}


def _volume(name: str, source: dict[str, Any]) -> dict[Location, Any]:
    return {
        ("spec", "volumes", APPEND): {"name": name, **source},
        (*MAIN, "volumeMounts", APPEND): {"name": name, "mountPath": f"/{name}"},
    }


def gpu_workers(pool: str = "gpu") -> Rule:
    placement: dict[Location, Any] = {
        ("spec", "tolerations"): [TOLERATION],
        ("spec", "nodeSelector"): {"pool": pool},
    }
    return Rule("main", placement | _env("NCCL_DEBUG", "WARN") | {(*MAIN, "livenessProbe"): _PROBE})


ONE = [gpu_workers()]

TEN = [
    Rule("r0-toleration", {("spec", "tolerations"): [TOLERATION]}),
    Rule("r1-pool", {("spec", "nodeSelector"): {"pool": "gpu"}}),
    Rule("r2-nccl", _env("NCCL_DEBUG", "WARN")),
    Rule("r3-probe", {(*MAIN, "livenessProbe"): _PROBE}),
    Rule("r4-pull-secret", {("spec", "imagePullSecrets"): [{"name": "registry"}]}),
    Rule("r5-priority", {("spec", "priorityClassName"): "training"}),
    Rule("r6-billing", {("metadata",): {"labels": {"billing": "ml"}}}),
    Rule("r7-cache", _volume("cache", {"persistentVolumeClaim": {"claimName": "cache"}})),
    Rule("r8-user", {("spec", "securityContext"): {"runAsUser": 1000, "fsGroup": 1000}}),
    Rule("r9-proxy", _env("HTTPS_PROXY", "http://proxy.example.com:3128")),
]

# A pod has tolerations and metadata already. Its priority is worked out before any peer is asked,
# so none of them can give it a class by adding one value.
_ON_A_POD: dict[Location, dict[Location, Any]] = {
    ("spec", "tolerations"): {("spec", "tolerations", APPEND): TOLERATION},
    ("metadata",): {("metadata", "labels", "billing"): "ml"},
    ("spec", "priorityClassName"): {("spec", "schedulerName"): "packing"},
}


def for_a_pod(rules: list[Rule]) -> list[Rule]:
    def additions(rule: Rule) -> dict[Location, Any]:
        parts = (_ON_A_POD.get(place, {place: it}) for place, it in rule.additions.items())
        return {place: value for part in parts for place, value in part.items()}

    return [rule._replace(additions=additions(rule)) for rule in rules]


_CONTAINER = "@.template.spec.containers[0]"
_CPUS = f"quantity({_CONTAINER}.resources.limits['cpu']).asInteger()"
_GPUS = f"quantity({_CONTAINER}.resources.limits[?'nvidia.com/gpu'].orValue('0')).asInteger()"
_OUR_GPUS, _TEAM = "container.limit('nvidia.com/gpu')", "object.metadata.labels['team']"


def _alike(name: str, text: str) -> Expression:
    return Expression(name, text, text.replace("container.", f"{_CONTAINER}."))


TEN_COMPUTED = [
    Rule(
        "r0-toleration",
        {("spec", "tolerations"): [TOLERATION]},
        Expression("when", f"{_OUR_GPUS} > 0", f"{_GPUS} > 0"),
    ),
    Rule("r1-pool", {("spec", "nodeSelector"): {"team": _alike("team", _TEAM)}}),
    Rule(
        "r2-threads",
        _env("OMP_NUM_THREADS", Expression("cpus", "container.limit('cpu')", f"string({_CPUS})")),
        Expression("when", "container.limit('cpu') > 1", f"{_CPUS} > 1"),
    ),
    Rule(
        "r3-probe",
        {(*MAIN, "livenessProbe"): _PROBE},
        _alike("when", "!has(container.livenessProbe)"),
    ),
    Rule(
        "r4-mirror",
        {(*MAIN, "image"): _alike("mirrored", "'mirror.example.com/' + container.image")},
        _alike("when", "!container.image.startsWith('mirror.example.com/')"),
    ),
    Rule(
        "r5-priority",
        {("spec", "priorityClassName"): "training"},
        _alike("when", f"{_TEAM} != 'platform'"),
    ),
    Rule("r6-billing", {("metadata",): {"labels": {"billing": _alike("team", _TEAM)}}}),
    Rule(
        "r7-cache",
        _volume(
            "cache",
            {"persistentVolumeClaim": {"claimName": _alike("claim", f"{_TEAM} + '-cache'")}},
        ),
    ),
    Rule(
        "r8-network",
        {
            (*MAIN, "resources", "limits", "vpc.amazonaws.com/efa"): Expression(
                "devices", f"{_OUR_GPUS} * 4", f"{_GPUS} * 4"
            )
        },
        Expression("when", f"{_OUR_GPUS} == 8", f"{_GPUS} == 8"),
    ),
    Rule("r9-group", _env("RAY_GROUP", Expression("group", "role.name", "@.groupName"))),
]
