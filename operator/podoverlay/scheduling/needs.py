"""What a pod asks of a node, as kube-scheduler reads it. `tests/oracle` holds the two together."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from math import ceil
from typing import NamedTuple

from podoverlay.limits import KIB
from podoverlay.recent import RecentResults
from podoverlay.schema.containers import CONTAINER_LISTS, containers_in, is_sidecar
from podoverlay.schema.quantity import parse_quantity
from podoverlay.sizes import exact_json
from podoverlay.spec.paths import Path
from podoverlay.tree import Json, dig

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NODE_SELECTOR: Path = ("spec", "nodeSelector")
NODE_AFFINITY = ("spec", "affinity", "nodeAffinity", _REQUIRED)
NODE_NAME: Path = ("spec", "nodeName")
TOLERATIONS: Path = ("spec", "tolerations")
# A request is the sum of several containers', so it has no one path.
RESOURCES = "resources"


class Requirement(NamedTuple):
    """One expression of a node affinity."""

    key: str
    operator: str
    values: tuple[str, ...]
    # It is about the node's name, and not about a label.
    is_of_a_field: bool = False

    def __str__(self) -> str:
        return f"{self.key} {self.operator} {', '.join(self.values)}".rstrip()


# A node must meet all requirements of any one term.
Terms = tuple[tuple[Requirement, ...], ...]


class Taint(NamedTuple):
    """One that keeps pods off a node."""

    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}{'=' * bool(self.value)}{self.value}:{self.effect}"


class Toleration(NamedTuple):
    """An empty key or effect matches any."""

    key: str = ""
    operator: str = "Exists"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        is_named = self.key in ("", taint.key) and self.effect in ("", taint.effect)
        return is_named and (self.operator == "Exists" or self.value == taint.value)


class Needs(NamedTuple):
    """Pods that ask alike have equal needs, so each is judged once."""

    selector: frozenset[tuple[str, str]]
    # None if there is no required affinity.
    terms: Terms | None
    tolerations: frozenset[Toleration]
    # By resource, in thousandths.
    requests: frozenset[tuple[str, int]]
    node_name: str

    def tolerating(self, more: frozenset[Toleration]) -> "Needs":
        return self._replace(tolerations=self.tolerations | more) if more else self

    def eased_like(self, old: "Needs", new: "Needs") -> "Needs":
        """Returns a pod's needs without what its template, `old`, asks beyond `new`. What helps it
        stays, so an overlay's toleration is no excuse for that overlay's wrong label."""
        requests, before, after = (Counter(dict(it.requests)) for it in (self, old, new))
        return Needs(
            self.selector - (old.selector - new.selector),
            new.terms if self.terms and self.terms == old.terms else self.terms,
            self.tolerations | new.tolerations,
            frozenset((requests - (before - after)).items()),
            new.node_name if self.node_name and self.node_name == old.node_name else self.node_name,
        )

    def stricter_than(self, other: "Needs") -> Iterator[Path]:
        """Yields the fields in which it asks for more."""
        yield from ((*NODE_SELECTOR, key) for key, _ in sorted(self.selector - other.selector))
        if self.terms is not None and self.terms != other.terms:
            yield NODE_AFFINITY
        if self.node_name and self.node_name != other.node_name:
            yield NODE_NAME
        asked = dict(other.requests)
        yield from ((RESOURCES, k) for k, it in sorted(self.requests) if it > asked.get(k, 0))
        if other.tolerations - self.tolerations:
            yield TOLERATIONS


NO_TAINT, EVERY_TAINT = frozenset[Toleration](), frozenset([Toleration()])
_CONDITIONS = (
    *("unschedulable", "not-ready", "unreachable", "network-unavailable"),
    *("memory-pressure", "disk-pressure", "pid-pressure"),
)
# A node that has one of these is cordoned, unwell or leaving.
PASSING_TAINTS = frozenset(
    Toleration(key)
    for key in (
        *(f"node.kubernetes.io/{it}" for it in _CONDITIONS),
        *("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"),
    )
)
_FIELDS_READ = ("nodeSelector", "affinity", "tolerations", "nodeName", "overhead", RESOURCES)
# The roles of a job, and the jobs of a fleet, mostly ask alike.
_recent = RecentResults[Needs](128 * KIB)


def needs_of(spec: Json, runtime_class: Json | None = None) -> Needs:
    """Returns what a pod asks for, with what its RuntimeClass adds when it is admitted."""
    read = [*map(spec.get, _FIELDS_READ), runtime_class]
    for key in CONTAINER_LISTS:
        read.append([(it.get(RESOURCES), it.get("restartPolicy")) for it in spec.get(key) or ()])
    if (needs := _recent.get(text := exact_json(read))) is None:
        _recent.put(text, needs := _read_needs(spec, runtime_class), len(text))
    return needs


def _read_needs(spec: Json, runtime_class: Json | None) -> Needs:
    labels, tolerated = [*(spec.get("nodeSelector") or {}).items()], spec.get("tolerations") or []
    overhead = spec.get("overhead")
    if runtime_class:
        labels += (dig(runtime_class, "scheduling", "nodeSelector") or {}).items()
        tolerated = tolerated + (dig(runtime_class, "scheduling", "tolerations") or [])
        overhead = dig(runtime_class, "overhead", "podFixed")
    terms = dig(spec, *NODE_AFFINITY[1:], "nodeSelectorTerms")
    requests = _sum(_requests(spec), thousandths(overhead))
    return Needs(
        frozenset(labels),
        None if terms is None else tuple(tuple(_requirements(term)) for term in terms),
        frozenset(map(_toleration, tolerated)),
        frozenset([("pods", 1000), *[it for it in requests.items() if it[1] > 0]]),
        spec.get("nodeName") or "",
    )


def thousandths(quantities: Json | None) -> dict[str, int]:
    return {name: _thousandths(it) for name, it in quantities.items()} if quantities else {}


def asked_by(container: Json) -> dict[str, int]:
    """Returns its requests. A limit stands for one that is missing."""
    resources = container.get(RESOURCES) or {}
    return thousandths((resources.get("limits") or {}) | (resources.get("requests") or {}))


def unjudged(spec: Json) -> list[str]:
    """Returns in words what else narrows a pod's nodes. A node that fits may fail on these."""
    volumes, spreads = (spec.get(key) or () for key in ("volumes", "topologySpreadConstraints"))
    ports = (port for _, it in containers_in(spec) for port in it.get("ports") or ())
    found = {
        "resource claims": spec.get("resourceClaims"),
        "volumes": any(it.get("persistentVolumeClaim") or it.get("ephemeral") for it in volumes),
        "pod affinity": dig(spec, "affinity", "podAffinity", _REQUIRED),
        "pod anti-affinity": dig(spec, "affinity", "podAntiAffinity", _REQUIRED),
        "topology spread": any(it.get("whenUnsatisfiable") != "ScheduleAnyway" for it in spreads),
        "host ports": any(it.get("hostPort") for it in ports),
    }
    return [words for words, is_there in found.items() if is_there]


def _requirements(term: Json) -> Iterator[Requirement]:
    for key in ("matchExpressions", "matchFields"):
        for it in term.get(key) or ():
            values = tuple(it.get("values") or ())
            yield Requirement(it.get("key"), it.get("operator"), values, key == "matchFields")


def _toleration(it: Json) -> Toleration:
    get = it.get
    return Toleration(
        get("key") or "", get("operator") or "", get("value") or "", get("effect") or ""
    )


def _requests(spec: Json) -> dict[str, int]:
    """Returns the most that the pod needs at any one time."""
    total: dict[str, int] = {}
    peaks = []
    for container in spec.get("initContainers") or ():
        peaks.append(_sum(total, asked_by(container)))
        if is_sidecar(container):
            total = peaks[-1]
    for container in spec.get("containers") or ():
        total = _sum(total, asked_by(container))
    for peak in peaks:
        total = total | {name: it for name, it in peak.items() if it >= total.get(name, 0)}
    if own := spec.get(RESOURCES):
        # The pod's own limit stands for a request only where no container names the resource.
        return thousandths(own.get("limits")) | total | thousandths(own.get("requests"))
    return total


def _sum(some: dict[str, int], more: dict[str, int]) -> dict[str, int]:
    if not (some and more):
        return some or more
    return some | {name: some.get(name, 0) + amount for name, amount in more.items()}


@lru_cache(maxsize=1024)
def _thousandths(quantity: object) -> int:
    return ceil(min(1000 * (parse_quantity(quantity) or 0), 2**80))
