"""What a pod asks of a node, as kube-scheduler reads it. `tests/oracle` holds the two together."""

from collections import Counter
from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

from podoverlay.schema.containers import containers_in, is_sidecar
from podoverlay.schema.quantity import parse_quantity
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
    # A node must meet all requirements of any one term. None if there is no affinity.
    terms: tuple[tuple[Requirement, ...], ...] | None
    tolerations: frozenset[Toleration]
    # By resource, in thousandths.
    requests: frozenset[tuple[str, int]]
    node_name: str

    def but_for_taints(self) -> "Needs":
        return self._replace(tolerations=_EVERY_TAINT)

    def changed_like(self, old: "Needs", new: "Needs") -> "Needs":
        """Returns a pod's needs, had its template been `new` and not `old`. What the pod got from
        elsewhere, as from Kueue or at admission, stays."""
        requests, before, after = (Counter(dict(it.requests)) for it in (self, old, new))
        for name in before | after:
            if requests[name] >= before[name]:
                requests[name] += after[name] - before[name]
        return Needs(
            self.selector - (old.selector - new.selector) | (new.selector - old.selector),
            new.terms if self.terms == old.terms else self.terms,
            self.tolerations - (old.tolerations - new.tolerations)
            | (new.tolerations - old.tolerations),
            frozenset((+requests).items()),
            new.node_name if self.node_name == old.node_name else self.node_name,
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


_EVERY_TAINT = frozenset([Toleration()])


def needs_of(spec: Json, runtime_class: Json | None = None) -> Needs:
    """Returns what a pod asks for, with what its RuntimeClass adds when it is admitted."""
    labels, tolerated = [*(spec.get("nodeSelector") or {}).items()], spec.get("tolerations") or []
    overhead = spec.get("overhead")
    if runtime_class:
        labels += (dig(runtime_class, "scheduling", "nodeSelector") or {}).items()
        tolerated = tolerated + (dig(runtime_class, "scheduling", "tolerations") or [])
        overhead = dig(runtime_class, "overhead", "podFixed")
    terms = dig(spec, *NODE_AFFINITY[1:], "nodeSelectorTerms")
    requests = _requests(spec) + thousandths(overhead)
    requests["pods"] = 1000
    return Needs(
        frozenset(labels),
        None if terms is None else tuple(tuple(_requirements(term)) for term in terms),
        frozenset(Toleration(*(it.get(k) or "" for k in Toleration._fields)) for it in tolerated),
        frozenset(requests.items()),
        spec.get("nodeName") or "",
    )


def thousandths(quantities: Json | None) -> Counter[str]:
    amounts = ((name, parse_quantity(it)) for name, it in (quantities or {}).items())
    return Counter({name: ceil(1000 * (amount or 0)) for name, amount in amounts})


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


def _requests(spec: Json) -> Counter[str]:
    """Returns the most that the pod needs at any one time."""
    sidecars, peak = Counter[str](), Counter[str]()
    for container in spec.get("initContainers") or ():
        beside = sidecars + asked_by(container)
        peak |= beside
        if is_sidecar(container):
            sidecars = beside
    total = sum(map(asked_by, spec.get("containers") or ()), sidecars) | peak
    if own := spec.get(RESOURCES):
        # The pod's own limit stands for a request only where no container names the resource.
        named = {name for _, it in containers_in(spec) for name in asked_by(it)}
        limits = {k: it for k, it in (own.get("limits") or {}).items() if k not in named}
        for name, amount in thousandths(limits | (own.get("requests") or {})).items():
            total[name] = amount
    return total


def asked_by(container: Json) -> Counter[str]:
    resources = container.get(RESOURCES) or {}
    return thousandths((resources.get("limits") or {}) | (resources.get("requests") or {}))
