"""Says in a sentence why no node fits a pod."""

from collections.abc import Iterable
from typing import NamedTuple

from podoverlay.errors import abridge, nearest
from podoverlay.scheduling.needs import (
    NODE_AFFINITY,
    NODE_NAME,
    RESOURCES,
    TOLERATIONS,
    Needs,
    Requirement,
)
from podoverlay.scheduling.nodes import CORDON, Demand, Nodes
from podoverlay.schema.quantity import FACTORS
from podoverlay.spec.paths import Path

TAINT, NODE_LABELS, SIZE = "Taint", "NodeLabels", "Size"
# Looking for the nearest among more, such as the names of all hosts, would take too long.
_MOST_COMPARED = 200
# Keys and resources share long prefixes, so only one that is this alike is a hint.
_CLOSE = 0.8


class Misfit(NamedTuple):
    """The need that rules out the last of the nodes."""

    reason: str
    field: Path
    message: str


def misfit_of(needs: Needs, nodes: Nodes) -> Misfit | None:
    """Returns None if a node fits. A need that no node meets by itself is named before others."""
    if not nodes.all:
        return Misfit(NODE_LABELS, (), "the cluster has no node")
    left, narrowed = nodes.all, list[str]()
    for demand in sorted(nodes.demands(needs), key=lambda it: bool(it.nodes or not it.wanted)):
        if not left & demand.nodes:
            which = f" with {' and '.join(narrowed)}" if narrowed else ""
            if demand.field == TOLERATIONS:
                return Misfit(TAINT, TOLERATIONS, _taints_in_words(needs, left, which, nodes))
            if demand.field[0] == RESOURCES:
                return Misfit(SIZE, demand.field, _size_in_words(demand, left, which, nodes))
            message = f"no node{which} has {_in_words(demand)}{_hint(demand, left, nodes)}"
            return Misfit(NODE_LABELS, demand.field, message)
        if left & ~demand.nodes:
            narrowed.append(_in_words(demand))
        left &= demand.nodes
    return None


def nearest_hint(word: str, known: Iterable[str]) -> str:
    """Returns the end of a message that names the nearest, or else what there is."""
    names = sorted(known)
    start = word[: len(word) // 2]
    candidates = sorted(names, key=lambda it: not it.startswith(start))[:_MOST_COMPARED]
    if close := nearest(word, candidates):
        return f' (did you mean "{close}"?)'
    return f" (there {'is' if len(names) == 1 else 'are'} {abridge(names, 4)})" if names else ""


def quantity_in_words(resource: str, thousandths: int) -> str:
    is_bytes = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
    amount = thousandths / 1000
    units = (it for it in ("Ti", "Gi", "Mi") if is_bytes and amount >= FACTORS[it])
    unit = next(units, "")
    return f"{amount / float(FACTORS[unit]):.6g}{unit}"


def some_nodes(nodes: Nodes, which: int) -> str:
    return abridge(nodes.names(which), 2)


def _in_words(demand: Demand) -> str:
    field, wanted, _ = demand
    if field == NODE_NAME:
        return f"the name {wanted}"
    if field == NODE_AFFINITY:
        terms = " or ".join(" and ".join(map(str, term)) or "an empty term" for term in wanted)
        return f"labels for the affinity `{terms}`"
    if field[0] == RESOURCES:
        return f"{quantity_in_words(str(field[1]), wanted)} {field[1]}"
    return f"the label {field[-1]}={wanted}"


def _hint(demand: Demand, left: int, nodes: Nodes) -> str:
    if demand.field == NODE_NAME:
        return nearest_hint(demand.wanted, nodes.names(left))
    if demand.field == NODE_AFFINITY:
        asked = (it for term in demand.wanted for it in term if it.operator in ("In", "Exists"))
        unmet = next((it for it in asked if not it.is_of_a_field and not nodes.meeting(it)), None)
    else:
        unmet = Requirement(str(demand.field[-1]), "In", (demand.wanted,))
    if not unmet:
        return ""
    if not (values := nodes.labelled(unmet.key)):
        close = nearest(unmet.key, nodes.label_keys()[:_MOST_COMPARED], _CLOSE)
        return f' (did you mean the key "{close}"?)' if close else ""
    return nearest_hint("".join(unmet.values[:1]), (k for k, it in values.items() if it & left))


def _size_in_words(demand: Demand, left: int, which: str, nodes: Nodes) -> str:
    resource = str(demand.field[1])
    asked = f"it asks for {_in_words(demand)}"
    if most := max((size for size, it in nodes.sizes(resource).items() if it & left), default=0):
        return f"{asked}, and the largest node{which} has {quantity_in_words(resource, most)}"
    close = None if nodes.sizes(resource) else nearest(resource, nodes.resources(), _CLOSE)
    return f"{asked}, and no node{which} has any" + (f' (did you mean "{close}"?)' if close else "")


def _taints_in_words(needs: Needs, left: int, which: str, nodes: Nodes) -> str:
    found = {k: it & left for k, it in sorted(nodes.untolerated(needs).items()) if it & left}
    # A cordoned node has a taint for that, and no toleration is meant to get past it.
    cordoned, clauses = found.get(CORDON, 0), []
    if cordoned:
        verb = "is" if cordoned.bit_count() == 1 else "are"
        clauses.append(
            f"the node{'s' * (verb == 'are')} {some_nodes(nodes, cordoned)} {verb} cordoned"
        )
    taints = [
        f"{k} on {some_nodes(nodes, it & ~cordoned)}" for k, it in found.items() if it & ~cordoned
    ]
    if taints:
        more = ", among others" * (len(taints) > 3)
        clauses.append(f"it does not tolerate the taint {' or '.join(taints[:3])}{more}")
    if not which:
        return f"{', and '.join(clauses)}, and there is no other node"
    return f"{', and '.join(clauses)}, the only node{'s' * (left.bit_count() > 1)}{which}"
