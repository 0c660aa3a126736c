"""Rules for the fields that decide where a pod runs."""

from collections.abc import Iterator

from podoverlay.schema.validity import gates
from podoverlay.schema.validity.checks import (
    Fault,
    Rules,
    at_least,
    between,
    each,
    inside,
    never_both,
    one_of,
    when,
)
from podoverlay.schema.validity.formats import (
    KEY,
    LABEL_VALUE,
    LABELS,
    LONG_NAME,
    NOT_EMPTY,
    SHORT_NAME,
)
from podoverlay.tree import Json


def _toleration(toleration: Json) -> Iterator[Fault]:
    operator = toleration.get("operator") or "Equal"
    if operator == "Exists" and toleration.get("value"):
        yield Fault(("value",), "operator Exists takes no value; leave it out, or use Equal")
    if operator != "Exists" and not toleration.get("key"):
        yield Fault((), "needs a key, or operator Exists")
    if operator == "Equal":
        yield from inside("value", LABEL_VALUE)(toleration)
    if toleration.get("tolerationSeconds") is not None and toleration.get("effect") != "NoExecute":
        message = "works only with effect NoExecute; use that effect, or leave this out"
        yield Fault(("tolerationSeconds",), message)


def _values_fit_operator(requirement: Json) -> Iterator[Fault]:
    operator, count = requirement.get("operator"), len(requirement.get("values") or ())
    if operator in ("In", "NotIn") and not count:
        yield Fault(("values",), f"{operator} needs at least one value; list them, or use Exists")
    elif operator in ("Exists", "DoesNotExist") and count:
        yield Fault(("values",), f"{operator} takes no values; leave them out")
    elif operator in ("Gt", "Lt") and count != 1:
        yield Fault(("values",), f"{operator} compares with one number; list exactly one")


def _node_field(requirement: Json) -> Iterator[Fault]:
    yield from inside("key", one_of("metadata.name"))(requirement)
    yield from inside("operator", one_of("In", "NotIn"))(requirement)
    yield from inside("values", each(LONG_NAME.strict))(requirement)
    if len(requirement.get("values") or ()) > 1:
        yield Fault(("values",), "a field is compared with one value; use one term for each")


def selector_keys(selector: Json) -> list[object]:
    expressions = selector.get("matchExpressions") or ()
    return [*(selector.get("matchLabels") or ()), *(entry.get("key") for entry in expressions)]


def _label_keys(term: Json) -> Iterator[Fault]:
    selector, matching = term.get("labelSelector"), term.get("matchLabelKeys") or ()
    for key in ("matchLabelKeys", "mismatchLabelKeys"):
        if term.get(key) and selector is None:
            yield Fault((key,), "narrows a labelSelector; set one, even {}", mendable=True)
    for index, key in enumerate(matching):
        if key in (term.get("mismatchLabelKeys") or ()):
            yield Fault(("matchLabelKeys", index), "is in mismatchLabelKeys too; keep one of them")
        if selector_keys(selector or {}).count(key) > 1:
            yield Fault(("matchLabelKeys", index), IN_SELECTOR_TOO)


def _spread_keys(constraint: Json) -> Iterator[Fault]:
    for index, key in enumerate(constraint["matchLabelKeys"]):
        if key in selector_keys(constraint.get("labelSelector") or {}):
            yield Fault(("matchLabelKeys", index), IN_SELECTOR_TOO, gate=gates.SPREAD_KEYS_MERGE)


def _min_domains(constraint: Json) -> Iterator[Fault]:
    if constraint.get("whenUnsatisfiable") == "ScheduleAnyway":
        yield Fault(("minDomains",), "works only with DoNotSchedule; use that, or leave this out")


IN_SELECTOR_TOO = "labelSelector has this key too; keep one of them"

RULES: Rules = {
    "PodSpec": [never_both("nodeName", "schedulingGates")],
    "PodSpec.nodeName": [LONG_NAME],
    "PodSpec.nodeSelector": LABELS,
    "PodSpec.priorityClassName": [LONG_NAME],
    "PodSpec.runtimeClassName": [LONG_NAME.strict],
    "PodSpec.preemptionPolicy": [NOT_EMPTY],
    "PodSchedulingGate.name": [KEY],
    "Toleration": [_toleration],
    "Toleration.key": [KEY],
    # Preferred terms may hold any value.
    "NodeSelector.nodeSelectorTerms": [
        each(inside("matchExpressions", each(inside("values", each(LABEL_VALUE)))))
    ],
    "NodeSelectorTerm.matchFields": [each(_node_field)],
    "NodeSelectorRequirement": [_values_fit_operator],
    "NodeSelectorRequirement.key": [KEY],
    "PreferredSchedulingTerm.weight": [between(1, 100)],
    "WeightedPodAffinityTerm.weight": [between(1, 100)],
    "PodAffinityTerm": [_label_keys],
    "PodAffinityTerm.topologyKey": [KEY],
    "PodAffinityTerm.namespaces": [each(SHORT_NAME.strict)],
    "PodAffinityTerm.matchLabelKeys": [each(KEY.strict)],
    "PodAffinityTerm.mismatchLabelKeys": [each(KEY.strict)],
    "LabelSelector.matchLabels": LABELS,
    "LabelSelectorRequirement": [_values_fit_operator],
    "LabelSelectorRequirement.key": [KEY],
    "LabelSelectorRequirement.operator": [one_of("In", "NotIn", "Exists", "DoesNotExist")],
    "LabelSelectorRequirement.values": [each(LABEL_VALUE)],
    "TopologySpreadConstraint": [
        _label_keys,
        when("matchLabelKeys", _spread_keys),
        when("minDomains", _min_domains),
    ],
    "TopologySpreadConstraint.maxSkew": [at_least(1)],
    "TopologySpreadConstraint.minDomains": [at_least(1)],
    "TopologySpreadConstraint.matchLabelKeys": [each(KEY.strict)],
    "TopologySpreadConstraint.nodeAffinityPolicy": [NOT_EMPTY],
    "TopologySpreadConstraint.nodeTaintsPolicy": [NOT_EMPTY],
}
