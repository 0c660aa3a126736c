"""The smallest changes to a template that would let some node take its pods."""

from collections.abc import Iterator
from typing import NamedTuple

from podoverlay.diagnosis.findings import Cure, joined
from podoverlay.errors import nearest
from podoverlay.merge.target import Target, main_container
from podoverlay.scheduling.misfit import TYPO, quantity_in_words, some_nodes
from podoverlay.scheduling.needs import (
    NODE_AFFINITY,
    NODE_NAME,
    NODE_SELECTOR,
    RESOURCES,
    Needs,
    Taint,
    asked_by,
)
from podoverlay.scheduling.nodes import Demand, Nodes
from podoverlay.schema.quantity import must_be_equal
from podoverlay.spec.paths import MAIN_CONTAINER, format_path
from podoverlay.tree import Json, dig

# These say that a node is unwell, leaving, or for Kubernetes' own parts.
_NOT_TO_TOLERATE = (
    *("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "node-role.kubernetes.io/"),
    *("ToBeDeletedByClusterAutoscaler", "karpenter.sh/", "CriticalAddonsOnly"),
)
_MOST_VALUES, _MOST_STEPS = 20, 3
_MEBIBYTE = 1000 * 2**20


class _Step(NamedTuple):
    """One change, and the needs that it leaves."""

    cure: Cure
    needs: Needs


def node_cures(needs: Needs, role: Target, nodes: Nodes, steps: int = _MOST_STEPS) -> list[Cure]:
    """Returns tolerations alone, if some nodes fit in every other way."""
    if fitting := nodes.fitting(needs.but_for_taints()):
        return _tolerating(needs, fitting, nodes)
    demands = list(nodes.demands(needs))
    # A need that no node meets must go in any case. Of needs that clash, any one may.
    unmet = [it for it in demands if not it.nodes and it.wanted][:1]
    cures = []
    for demand in (unmet or demands) if steps else ():
        for first, left in _steps(demand, needs, role, nodes):
            for then in node_cures(left, role, nodes, steps - 1 if unmet else 0):
                words = ", and ".join(filter(None, (first.words, then.words)))
                is_a_guess = first.is_a_guess or then.is_a_guess
                patch = joined(first.patch, then.patch)
                cures.append(Cure(words, patch, first.mends_a_typo, is_a_guess))
    return cures


def _tolerating(needs: Needs, fitting: int, nodes: Nodes) -> list[Cure]:
    pools: dict[frozenset[Taint], int] = {frozenset(): fitting}
    for taint, tainted in nodes.untolerated(needs).items():
        spared = {taints: some & ~tainted for taints, some in pools.items()}
        if not taint.key.startswith(_NOT_TO_TOLERATE):
            spared |= {taints | {taint}: some & tainted for taints, some in pools.items()}
        pools = {taints: some for taints, some in spared.items() if some}
    if frozenset() in pools:
        return [Cure("", {})]
    return [
        Cure(
            f"tolerate {' and '.join(map(str, taints))} to run on {some_nodes(nodes, some)}",
            {"template": {"spec": {"tolerations": list(map(_toleration, taints))}}},
        )
        for taints, some in sorted(
            (sorted(k), it) for k, it in pools.items() if not any(other < k for other in pools)
        )
    ]


def _toleration(taint: Taint) -> Json:
    how = {"value": taint.value} if taint.value else {"operator": "Exists"}
    return {"key": taint.key, **how, "effect": taint.effect}


def _steps(demand: Demand, needs: Needs, role: Target, nodes: Nodes) -> Iterator[_Step]:
    field = demand.field
    if field[0] == RESOURCES:
        yield from _smaller(demand, needs, role, nodes)
    elif dig(role.value, *map(str, field)) is None:
        return  # it is not the template's
    elif field[:2] == NODE_SELECTOR:
        yield from _relabelled(str(field[2]), demand.wanted, needs, nodes)
    elif field in (NODE_AFFINITY, NODE_NAME):
        left = (
            needs._replace(terms=None) if field == NODE_AFFINITY else needs._replace(node_name="")
        )
        words = "drop the required node affinity" if field == NODE_AFFINITY else "drop nodeName"
        yield _Step(Cure(words, {"remove": [format_path(field)]}), left)


def _relabelled(key: str, value: str, needs: Needs, nodes: Nodes) -> Iterator[_Step]:
    def selecting(new_key: str, new: str, is_a_typo: bool) -> _Step:
        patch = {"template": {"spec": {"nodeSelector": {new_key: new}}}}
        cure = Cure(
            f"select {new_key}={new}", patch | (dropping if new_key != key else {}), is_a_typo
        )
        return _Step(cure, needs._replace(selector=others | {(new_key, new)}))

    others, dropping = (
        needs.selector - {(key, value)},
        {"remove": [format_path((*NODE_SELECTOR, key))]},
    )
    values = nodes.labelled(key)
    is_a_slip = value not in values
    alike = [it for it in values if is_a_slip and nearest(value, [it], TYPO)]
    for other in sorted(values.keys() - {value} if len(values) <= _MOST_VALUES else alike)[
        :_MOST_VALUES
    ]:
        yield selecting(key, other, other in alike)
    close = None if values else nearest(key, nodes.label_keys(), TYPO)
    if close and value in nodes.labelled(close):
        yield selecting(close, value, True)
    elif not 0 < len(values) <= _MOST_VALUES:
        yield _Step(Cure(f"drop the selector {key}", dropping), needs._replace(selector=others))


def _smaller(demand: Demand, needs: Needs, role: Target, nodes: Nodes) -> Iterator[_Step]:
    """Yields a size for the main container that leaves room for a node's own pods."""
    name, main = str(demand.field[1]), main_container(role.value, role.main)
    others = needs._replace(requests=needs.requests - {(name, demand.wanted)})
    fitting = nodes.fitting(others.but_for_taints()) or nodes.all
    most = max((size for size, some in nodes.sizes(name).items() if some & fitting), default=0)
    if not must_be_equal(name):
        unit = 100 if name == "cpu" else _MEBIBYTE
        most = most * 3 // 4 // unit * unit
    if most >= demand.wanted or (amount := asked_by(main).get(name, 0) - demand.wanted + most) <= 0:
        return
    text = quantity_in_words(name, amount)
    sizes = {key: {name: text} for key in ("requests", "limits") if dig(main, RESOURCES, key, name)}
    cure = Cure(f"ask for {text} {name}", {MAIN_CONTAINER: {RESOURCES: sizes}}, is_a_guess=True)
    yield _Step(cure, others._replace(requests=others.requests | {(name, most)}))
