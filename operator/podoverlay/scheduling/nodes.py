"""A cluster's nodes, indexed by what a pod can ask of them.

A set of nodes is a number, with one bit for each. So all nodes that share a label, a taint or a
size are judged in one step, and nothing else of a node is kept.
"""

import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from operator import and_, or_
from typing import Any, NamedTuple

from podoverlay.recent import RecentResults
from podoverlay.scheduling.needs import (
    NODE_AFFINITY,
    NODE_NAME,
    NODE_SELECTOR,
    RESOURCES,
    TOLERATIONS,
    Needs,
    Requirement,
    Taint,
    thousandths,
)
from podoverlay.spec.paths import Path
from podoverlay.tree import Json, dig, labels_of

CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
_LABEL, _SIZE, _TAINT = range(3)
_REMEMBERED_NEEDS = 4096
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")


class NodeTraits(NamedTuple):
    """All that matters of one node. A heartbeat changes none of it."""

    name: str
    # Flat, as a tuple for each would take several times the memory: facet, key, value, and so on.
    traits: tuple[Any, ...]


def traits_of(node: Json) -> NodeTraits:
    spec = node.get("spec") or {}
    taints = {
        Taint(it["key"], it.get("value", ""), it["effect"])
        for it in spec.get("taints") or ()
        if it["effect"] != "PreferNoSchedule"
    }
    traits: list[Any] = []
    for key, value in labels_of(node).items():
        traits += _LABEL, sys.intern(key), sys.intern(value)
    for key, amount in thousandths(dig(node, "status", "allocatable")).items():
        traits += _SIZE, sys.intern(key), amount
    for taint in sorted(taints | {CORDON} if spec.get("unschedulable") else taints):
        traits += _TAINT, "", taint
    return NodeTraits(node["metadata"]["name"], tuple(traits))


class Demand(NamedTuple):
    """One of a pod's needs, and the nodes that meet it."""

    field: Path
    # The label's value, the terms, the node's name or the amount; for taints, nothing.
    wanted: Any
    nodes: int


class Nodes:
    """One thread may change it while others read."""

    def __init__(self, nodes: Iterable[NodeTraits] = ()) -> None:
        self.all = 0
        # By name: its bit's position, and its traits.
        self._known: dict[str, tuple[int, tuple[Any, ...]]] = {}
        # By facet and key, then by value.
        self._having: dict[tuple[int, str], dict[Any, int]] = {}
        self._verdicts = RecentResults[bool](_REMEMBERED_NEEDS)
        self._lock = threading.RLock()
        for node in nodes:
            self.put(node)

    def put(self, node: NodeTraits) -> bool:
        """Returns whether that is news."""
        if node.name in self._known and self._known[node.name][1] == node.traits:
            return False
        with self._lock:
            self.drop(node.name)
            lowest_free = (self.all + 1) & ~self.all
            self._known[node.name] = lowest_free.bit_length() - 1, node.traits
            self._flip(lowest_free, node.traits)
        return True

    def drop(self, name: str) -> bool:
        """Returns whether it was there."""
        with self._lock:
            if known := self._known.pop(name, None):
                self._flip(1 << known[0], known[1])
        return bool(known)

    def _flip(self, bit: int, traits: tuple[Any, ...]) -> None:
        self.all ^= bit
        for facet, key, value in zip(traits[::3], traits[1::3], traits[2::3], strict=True):
            values = self._having.setdefault((facet, key), {})
            if nodes := values.get(value, 0) ^ bit:
                values[value] = nodes
            elif values.pop(value) and not values:
                del self._having[facet, key]
        self._verdicts = RecentResults(_REMEMBERED_NEEDS)

    def any_fits(self, needs: Needs) -> bool:
        """Returns whether a node could take the pod if it were empty."""
        if (verdict := self._verdicts.get(needs)) is None:
            with self._lock:
                verdict = bool(self.fitting(needs))
                self._verdicts.put(needs, verdict, 1)
        return verdict

    def fitting(self, needs: Needs) -> int:
        return reduce(and_, (demand.nodes for demand in self.demands(needs)), self.all)

    def demands(self, needs: Needs) -> Iterator[Demand]:
        """Yields first those that choose a pool, and the taints last."""
        if name := needs.node_name:
            yield Demand(NODE_NAME, name, self._named([name]))
        for key, value in sorted(needs.selector):
            yield Demand((*NODE_SELECTOR, key), value, self.labelled(key).get(value, 0))
        if needs.terms is not None:
            terms = (reduce(and_, map(self.meeting, term)) for term in needs.terms if term)
            yield Demand(NODE_AFFINITY, needs.terms, reduce(or_, terms, 0))
        for key, amount in sorted(needs.requests):
            yield Demand((RESOURCES, key), amount, _where(self.sizes(key), amount.__le__))
        barred = reduce(or_, self.untolerated(needs).values(), 0)
        yield Demand(TOLERATIONS, None, self.all & ~barred)

    def meeting(self, requirement: Requirement) -> int:
        key, operator, values, is_of_a_field = requirement
        if is_of_a_field:
            nodes = self._named(values)
        elif operator in ("In", "NotIn"):
            nodes = reduce(or_, map(self.labelled(key).get, values, [0] * len(values)), 0)
        elif operator in ("Gt", "Lt"):
            nodes = _where(self.labelled(key), lambda it: _compares(it, operator, values))
        else:
            nodes = reduce(or_, self.labelled(key).values(), 0)
        return self.all & ~nodes if operator in ("NotIn", "DoesNotExist") else nodes

    def untolerated(self, needs: Needs) -> dict[Taint, int]:
        """Returns the nodes by each taint that keeps the pod off. One that names its node meets no
        scheduler, and the kubelet minds only NoExecute."""
        return {
            taint: nodes
            for taint, nodes in self._values(_TAINT, "").items()
            if taint.effect == "NoExecute" or not needs.node_name
            if not any(it.tolerates(taint) for it in needs.tolerations)
        }

    def labelled(self, key: str) -> dict[str, int]:
        """Returns the nodes by their value of a label."""
        return self._values(_LABEL, key)

    def sizes(self, resource: str) -> dict[int, int]:
        """Returns the nodes by how many thousandths of a resource they can give to pods."""
        return self._values(_SIZE, resource)

    def label_keys(self) -> list[str]:
        return [key for facet, key in list(self._having) if facet == _LABEL]

    def resources(self) -> list[str]:
        return [key for facet, key in list(self._having) if facet == _SIZE]

    def names(self, nodes: int) -> list[str]:
        return sorted(name for name, (at, _) in self._known.copy().items() if nodes >> at & 1)

    def _values(self, facet: int, key: str) -> dict[Any, int]:
        return self._having.get((facet, key), {}).copy()

    def _named(self, names: Iterable[str]) -> int:
        return sum({1 << known[0] for known in map(self._known.get, names) if known})


def _where(by_value: dict[Any, int], holds: Callable[[Any], bool]) -> int:
    return reduce(or_, (nodes for value, nodes in by_value.items() if holds(value)), 0)


def _compares(value: str, operator: str, bounds: tuple[str, ...]) -> bool:
    if len(bounds) != 1 or not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(bounds[0])):
        return False
    return int(value) > int(bounds[0]) if operator == "Gt" else int(value) < int(bounds[0])
