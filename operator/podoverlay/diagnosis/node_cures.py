"""The smallest changes to a template that would let some node take its pods."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from podoverlay.diagnosis.findings import Cure, is_a_typo_of, joined
from podoverlay.merge.target import Target, main_container
from podoverlay.scheduling.misfit import quantity_in_words, some_nodes
from podoverlay.scheduling.needs import (
    EVERY_TAINT,
    NODE_AFFINITY,
    NODE_NAME,
    NODE_SELECTOR,
    PASSING_TAINTS,
    RESOURCES,
    Needs,
    Requirement,
    Taint,
    Terms,
    asked_by,
)
from podoverlay.scheduling.nodes import Demand, Nodes
from podoverlay.schema.quantity import must_be_equal
from podoverlay.spec.paths import MAIN_CONTAINER, format_path
from podoverlay.tree import Json, dig, with_values

# These say that a node is unwell, leaving, or for Kubernetes' own parts.
_NOT_TO_TOLERATE = (
    *("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "node-role.kubernetes.io/"),
    *("ToBeDeletedByClusterAutoscaler", "karpenter.sh/", "CriticalAddonsOnly"),
)
# An image runs on one architecture and system.
_FOR_THE_IMAGE = ("kubernetes.io/arch", "kubernetes.io/os")
_MOST_VALUES, _MOST_STEPS = 20, 3
_MEBIBYTE = 1000 * 2**20


class _Step(NamedTuple):
    """One change, and the needs that it leaves."""

    cure: Cure
    needs: Needs


class _Label(NamedTuple):
    """One that some nodes have."""

    key: str
    values: tuple[str, ...]
    mends_a_typo: bool


def node_cures(needs: Needs, role: Target, nodes: Nodes, steps: int = _MOST_STEPS) -> list[Cure]:
    """Returns tolerations alone, if some nodes fit in every other way."""
    if fitting := nodes.fitting(needs.tolerating(EVERY_TAINT)):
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
    # It may only have to wait for its own nodes to come back.
    may_pass = nodes.any_fits(needs.tolerating(PASSING_TAINTS))
    return [
        Cure(
            f"tolerate {' and '.join(map(str, taints))} to run on {some_nodes(nodes, some)}",
            {"template": {"spec": {"tolerations": list(map(_toleration, taints))}}},
            is_a_guess=may_pass,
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
    elif field == NODE_AFFINITY:
        yield from _other_affinities(demand.wanted, needs, nodes)
    elif field == NODE_NAME:
        cure = Cure("drop nodeName", {"remove": [format_path(field)]}, is_a_guess=True)
        yield _Step(cure, needs._replace(node_name=""))
    elif field[:2] == NODE_SELECTOR:
        yield from _other_selectors(str(field[2]), demand.wanted, needs, nodes)


def _other_labels(key: str, wanted: Sequence[str], nodes: Nodes) -> Iterator[_Label | None]:
    """Yields the labels to ask for in place of one, and None if it may be dropped."""
    if key in _FOR_THE_IMAGE:
        return
    values = nodes.labelled(key)
    unknown = [it for it in wanted if it not in values]
    for value in sorted(values.keys() - {*wanted}) if wanted else ():
        is_a_typo = any(is_a_typo_of(it, value) for it in unknown)
        if is_a_typo or len(values) <= _MOST_VALUES:
            yield _Label(key, (value,), is_a_typo)
    if not values and (close := [it for it in nodes.label_keys() if is_a_typo_of(key, it)]):
        yield _Label(close[0], tuple(wanted), True)
    elif not (wanted and 0 < len(values) <= _MOST_VALUES):
        yield None


def _other_selectors(key: str, value: str, needs: Needs, nodes: Nodes) -> Iterator[_Step]:
    others = needs.selector - {(key, value)}
    dropping = {"remove": [format_path((*NODE_SELECTOR, key))]}
    for label in _other_labels(key, [value], nodes):
        if not label:
            yield _Step(Cure(f"drop the selector {key}", dropping), needs._replace(selector=others))
            continue
        new = label.key, label.values[0]
        patch = {"template": {"spec": {"nodeSelector": dict([new])}}}
        cure = Cure(
            f"select {'='.join(new)}",
            patch | (dropping if label.key != key else {}),
            label.mends_a_typo,
        )
        yield _Step(cure, needs._replace(selector=others | {new}))


def _other_affinities(terms: Terms, needs: Needs, nodes: Nodes) -> Iterator[_Step]:
    """Yields changes to one requirement each, so that the others still hold."""
    asked = list(dict.fromkeys(it for term in terms for it in term))
    unmet = [it for it in asked if not nodes.meeting(it)]
    for old in (unmet or asked)[:_MOST_VALUES]:
        is_of_values = old.operator == "In" and not old.is_of_a_field
        for label in _other_labels(old.key, old.values if is_of_values else (), nodes):
            new = (old._replace(key=label.key, values=label.values or old.values),) if label else ()
            changed = tuple(
                tuple(it for each in term for it in (new if each == old else (each,)))
                for term in terms
            )
            left = changed if all(changed) else None
            words = f"require `{new[0]}`" if new else f"drop the requirement `{old}`"
            cure = Cure(words, _with_affinity(left), bool(label and label.mends_a_typo), not unmet)
            yield _Step(cure, needs._replace(terms=left))


def _with_affinity(terms: Terms | None) -> Json:
    def term(requirements: Sequence[Requirement]) -> Json:
        parts: Json = {}
        for key, operator, values, is_of_a_field in requirements:
            entry = {"key": key, "operator": operator} | ({"values": [*values]} if values else {})
            part = "matchFields" if is_of_a_field else "matchExpressions"
            parts.setdefault(part, []).append(entry)
        return parts

    patch: Json = {"remove": [format_path(NODE_AFFINITY)]}
    place = "template", *NODE_AFFINITY, "nodeSelectorTerms"
    return with_values(patch, [(place, list(map(term, terms)))]) if terms else patch


def _smaller(demand: Demand, needs: Needs, role: Target, nodes: Nodes) -> Iterator[_Step]:
    """Yields a size for the main container that leaves room for a node's own pods."""
    name, main = str(demand.field[1]), main_container(role.value, role.main)
    others = needs._replace(requests=needs.requests - {(name, demand.wanted)})
    fitting = nodes.fitting(others.tolerating(EVERY_TAINT)) or nodes.all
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
