"""Drops what a clean-up task inherits from a training pod and can do without."""

from typing import Any

from podoverlay.merge.target import PROBES, Target, main_container
from podoverlay.tree import Json, dig

_POD_FIELDS = {
    *("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints"),
    *("priority", "preemptionPolicy", "priorityClassName"),
    *("overhead", "runtimeClassName", "resourceClaims"),
}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def reset(target: Target) -> Json:
    inherited = target.value.get("spec") or {}
    spec = _without(inherited, _POD_FIELDS)
    if main := main_container(target.value, target.main):
        dropped = {*PROBES, "resources"} if target.rules.reset_drops_resources else set(PROBES)
        spec["containers"] = [_without_claims(_without(main, dropped))]
    if spec.get("initContainers"):
        spec["initContainers"] = [_without_claims(entry) for entry in spec["initContainers"]]
    if (prefix := target.rules.reset_keeps_node_keys) and (terms := _own_terms(inherited, prefix)):
        spec["affinity"] = {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": terms}}}
    return target.value if spec == inherited else {**target.value, "spec": spec}


def _without(value: Json, keys: set[str]) -> Json:
    return {key: item for key, item in value.items() if key not in keys}


def _without_claims(container: Json) -> Json:
    if not dig(container, "resources", "claims"):
        return container
    resources = _without(container["resources"], {"claims"})
    return _without(container, {"resources"}) | ({"resources": resources} if resources else {})


def _own_terms(spec: Json, prefix: str) -> list[Json]:
    terms: list[Any] = []
    for term in dig(spec, "affinity", "nodeAffinity", _REQUIRED, "nodeSelectorTerms") or ():
        expressions = term.get("matchExpressions") or ()
        kept = [entry for entry in expressions if str(entry.get("key")).startswith(prefix)]
        if kept and {"matchExpressions": kept} not in terms:
            terms.append({"matchExpressions": kept})
    return terms
