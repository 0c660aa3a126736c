"""A cluster's nodes, indexed by what a pod can ask of them.

A set of nodes is a number, with one bit for each. So all nodes that share a label, a taint or a
size are judged in one step, and nothing else of a node is kept.
"""

import re
import sys
import threading
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import lru_cache, reduce
from itertools import accumulate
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
_REMEMBERED = 1024
_INTEGER = re.compile(r"[+-]?[0-9]{1,25}")


# A facet, a key and a value.
_Trait = tuple[int, str, Any]


class NodeTraits(NamedTuple):
    """All that matters of one node. A heartbeat changes none of it."""

    name: str
    traits: tuple[_Trait, ...]


def traits_of(node: Json) -> NodeTraits:
    spec, sizes = node.get("spec") or {}, thousandths(dig(node, "status", "allocatable"))
    taints = {
        Taint(it["key"], it.get("value", ""), it["effect"])
        for it in spec.get("taints") or ()
        if it["effect"] != "PreferNoSchedule"
    }
    traits = (
        *(_shared(_LABEL, *it) for it in labels_of(node).items()),
        *(_shared(_SIZE, *it) for it in sizes.items()),
        *(
            _shared(_TAINT, "", it)
            for it in sorted(taints | {CORDON} if spec.get("unschedulable") else taints)
        ),
    )
    return NodeTraits(node["metadata"]["name"], traits)


@lru_cache(maxsize=4096)
def _shared(facet: int, key: str, value: Any) -> _Trait:
    """Returns the trait that other nodes hold already."""
    return facet, sys.intern(key), value


class Demand(NamedTuple):
    """One of a pod's needs, and the nodes that meet it."""

    field: Path
    # The label's value, the terms, the node's name or the amount; for taints, nothing.
    wanted: Any
    nodes: int


class _Ladder:
    """The nodes that have one label or resource, in the order of its values that are numbers."""

    def __init__(self, by_value: dict[Any, int]) -> None:
        self.any_value = reduce(or_, by_value.values(), 0)
        rungs = sorted((int(k), it) for k, it in by_value.items() if _INTEGER.fullmatch(str(k)))
        self._numbers = [number for number, _ in rungs]
        self._below = list(accumulate((nodes for _, nodes in rungs), or_, initial=0))

    def below(self, number: int) -> int:
        return self._below[bisect_left(self._numbers, number)]

    def at_least(self, number: int) -> int:
        return self._below[-1] & ~self.below(number)


class Nodes:
    """One thread may change it while others read."""

    def __init__(self, nodes: Iterable[NodeTraits] = ()) -> None:
        self.all = 0
        # By name: its bit's position, and its traits.
        self._known: dict[str, tuple[int, tuple[_Trait, ...]]] = {}
        # By facet and key, then by value. One node alone is kept as its negative position, since a
        # number for each host name would take memory by the square of the nodes.
        self._having: dict[tuple[int, str], dict[Any, int]] = {}
        # Until a node changes: by placement the nodes, and by facet and key the ladder.
        self._remembered = RecentResults[Any](_REMEMBERED)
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

    def _flip(self, bit: int, traits: tuple[_Trait, ...]) -> None:
        self.all ^= bit
        for facet, key, value in traits:
            values = self._having.setdefault((facet, key), {})
            if value not in values:
                values[value] = -bit.bit_length()
            elif nodes := _unpacked(values[value]) ^ bit:
                values[value] = nodes
            elif values.pop(value) and not values:
                del self._having[facet, key]
        self._remembered = RecentResults(_REMEMBERED)

    def any_fits(self, needs: Needs) -> bool:
        """Returns whether a node could take the pod if it were empty."""
        return bool(self.fitting(needs))

    def fitting(self, needs: Needs) -> int:
        """Jobs differ in size far more than in where they may run, so that part is remembered."""
        placement = needs.selector, needs.terms, needs.tolerations, needs.node_name
        with self._lock:
            if (nodes := self._remembered.get(placement)) is None:
                demands = self.demands(needs._replace(requests=frozenset()))
                nodes = reduce(and_, (it.nodes for it in demands), self.all)
                self._remembered.put(placement, nodes, 1)
            for resource, amount in needs.requests:
                nodes &= self._ladder(_SIZE, resource).at_least(amount)
        return nodes

    def demands(self, needs: Needs) -> Iterator[Demand]:
        """Yields first those that choose a pool, and the taints last."""
        if name := needs.node_name:
            yield Demand(NODE_NAME, name, self._named([name]))
        for key, value in sorted(needs.selector):
            yield Demand((*NODE_SELECTOR, key), value, self._with_label(key, value))
        if needs.terms is not None:
            terms = (reduce(and_, map(self.meeting, term)) for term in needs.terms if term)
            yield Demand(NODE_AFFINITY, needs.terms, reduce(or_, terms, 0))
        for key, amount in sorted(needs.requests):
            yield Demand((RESOURCES, key), amount, self._ladder(_SIZE, key).at_least(amount))
        barred = reduce(or_, self.untolerated(needs).values(), 0)
        yield Demand(TOLERATIONS, None, self.all & ~barred)

    def meeting(self, requirement: Requirement) -> int:
        key, operator, values, is_of_a_field = requirement
        if is_of_a_field:
            nodes = self._named(values)
        elif operator in ("In", "NotIn"):
            nodes = reduce(or_, (self._with_label(key, it) for it in values), 0)
        elif operator not in ("Gt", "Lt"):
            nodes = self._ladder(_LABEL, key).any_value
        elif len(values) == 1 and _INTEGER.fullmatch(values[0]):
            ladder, bound = self._ladder(_LABEL, key), int(values[0])
            nodes = ladder.at_least(bound + 1) if operator == "Gt" else ladder.below(bound)
        else:
            nodes = 0
        return self.all & ~nodes if operator in ("NotIn", "DoesNotExist") else nodes

    def _ladder(self, facet: int, key: str) -> _Ladder:
        remembered = self._remembered
        if (ladder := remembered.get((facet, key))) is None:
            ladder = _Ladder(self._values(facet, key))
            if ladder.any_value:
                remembered.put((facet, key), ladder, 1)
        return ladder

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

    def _with_label(self, key: str, value: str) -> int:
        return _unpacked(self._having.get((_LABEL, key), {}).get(value, 0))

    def _values(self, facet: int, key: str) -> dict[Any, int]:
        values = self._having.get((facet, key), {}).copy()
        return {value: _unpacked(nodes) for value, nodes in values.items()}

    def _named(self, names: Iterable[str]) -> int:
        return sum({1 << known[0] for known in map(self._known.get, names) if known})


def _unpacked(nodes: int) -> int:
    return 1 << -nodes - 1 if nodes < 0 else nodes
