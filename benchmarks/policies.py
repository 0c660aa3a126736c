"""Writes a rule in each contender's own language, with no loop or test that it can do without."""

import json
from collections.abc import Iterator
from typing import Any

from benchmarks.rules import APPEND, MAIN, Expression, Rule
from podoverlay.names import API_VERSION, NAMESPACED_KIND
from podoverlay.tree import Json, Location, with_values

GROUPS = 4
WORKLOADS = {
    "apiGroups": ["ray.io", "batch.volcano.sh"],
    "apiVersions": ["*"],
    "resources": ["rayclusters", "jobs"],
    "operations": ["CREATE", "UPDATE"],
}
_RAY_CLUSTERS = {
    "apiGroups": ["ray.io"],
    "apiVersions": ["v1"],
    "resources": ["rayclusters"],
    "operations": ["CREATE"],
}


def only(*namespaces: str) -> Json:
    return {
        "matchExpressions": [
            {"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}
        ]
    }


def overlays(rules: list[Rule], namespace: str = "") -> list[Json]:
    return [_overlay(rule, namespace) for rule in rules]


def _overlay(rule: Rule, namespace: str) -> Json:
    variables: dict[str, str] = {}

    def with_references(value: Any) -> Any:
        if isinstance(value, Expression):
            variables[value.name] = value.ours
            return f"$(variables.{value.name})"
        if isinstance(value, dict):
            return {key: with_references(item) for key, item in value.items()}
        return value

    changes: list[tuple[Location, Any]] = []
    for place, value in rule.additions.items():
        in_main = place[: len(MAIN)] == MAIN
        place = ("mainContainer", *place[len(MAIN) :]) if in_main else ("template", *place)
        value = with_references(value)
        changes.append((place[:-1], [value]) if place[-1] == APPEND else (place, value))
    role: Json = {"names": ["worker", "server"]} | ({"when": rule.when.ours} if rule.when else {})
    spec: Json = {"selector": {}, "roles": [with_values(role, changes)]}
    if variables:
        spec["variables"] = [{"name": k, "expression": text} for k, text in variables.items()]
    return _object(API_VERSION, NAMESPACED_KIND, rule.name, spec, namespace)


def admission_policies(rules: list[Rule], namespace: str) -> list[Json]:
    version, kind = "admissionregistration.k8s.io/v1beta1", "MutatingAdmissionPolicy"
    return [
        *(_object(version, kind, it.name, _cel_policy([it], namespace)) for it in rules),
        *(_object(version, f"{kind}Binding", it.name, {"policyName": it.name}) for it in rules),
    ]


def kyverno_mutating_policy(rules: list[Rule], namespace: str) -> list[Json]:
    """One for all rules. Of several that match, Kyverno 1.16.4 applies only the last."""
    spec = _cel_policy(rules, namespace)
    return [_object("policies.kyverno.io/v1alpha1", "MutatingPolicy", namespace, spec)]


def kyverno_cluster_policies(rules: list[Rule], namespace: str) -> list[Json]:
    resources = {"kinds": ["ray.io/v1/RayCluster"], "namespaces": [namespace]}
    match = {"any": [{"resources": resources | {"operations": ["CREATE"]}}]}

    def policy(rule: Rule) -> Json:
        steps = [
            {"op": "add", "path": path, "value": value}
            for group in range(GROUPS)
            for path, value in _pointers(rule, group)
        ]
        body = {"name": rule.name, "match": match, "mutate": {"patchesJson6902": json.dumps(steps)}}
        spec = {"background": False, "rules": [body]}
        return _object("kyverno.io/v1", "ClusterPolicy", rule.name, spec)

    return list(map(policy, rules))


def gatekeeper_mutators(rules: list[Rule], namespace: str) -> list[Json]:
    """An Assign sets one place, so a rule may take several."""

    def spec(place: Location, value: Any) -> Json:
        path = "".join(f".{step}" for step in place).replace(".0", "[name: ray]")
        if place[-1] == APPEND:
            path = f"{path.removesuffix(f'.{APPEND}')}[name: {value['name']}]"
        return {
            "applyTo": [{"groups": ["ray.io"], "versions": ["v1"], "kinds": ["RayCluster"]}],
            "match": {"namespaces": [namespace]},
            "location": f"spec.workerGroupSpecs[groupName: *].template{path}",
            "parameters": {"assign": {"value": value}},
        }

    return [
        _object("mutations.gatekeeper.sh/v1", "Assign", f"{rule.name}-{number}", spec(*addition))
        for rule in rules
        for number, addition in enumerate(rule.additions.items())
    ]


def _cel_policy(rules: list[Rule], namespace: str) -> Json:
    return {
        "matchConstraints": {
            "resourceRules": [_RAY_CLUSTERS],
            "namespaceSelector": only(namespace),
        },
        "reinvocationPolicy": "Never",
        "mutations": [
            {"patchType": "JSONPatch", "jsonPatch": {"expression": _cel_patch(it)}} for it in rules
        ],
    }


def _cel_patch(rule: Rule) -> str:
    """Written out for each group, with no loop."""
    parts = []
    for group in range(GROUPS):
        steps = ", ".join(
            f"JSONPatch{{op: 'add', path: '{path}', value: {_cel(value)}}}"
            for path, value in _pointers(rule, group)
        )
        text = f"({rule.when.peers} ? [{steps}] : [])" if rule.when else steps
        parts.append(text.replace("@", f"object.spec.workerGroupSpecs[{group}]"))
    return " + ".join(parts) if rule.when else f"[{', '.join(parts)}]"


def _pointers(rule: Rule, group: int) -> Iterator[tuple[str, Any]]:
    for place, value in rule.additions.items():
        steps = "/".join(str(step).replace("/", "~1") for step in place)
        yield f"/spec/workerGroupSpecs/{group}/template/{steps}", value


def _cel(value: Any) -> str:
    if isinstance(value, Expression):
        return value.peers
    if isinstance(value, dict):
        return "{" + ", ".join(f"'{key}': dyn({_cel(item)})" for key, item in value.items()) + "}"
    return f"[{_cel(value[0])}]" if isinstance(value, list) else json.dumps(value)


def _object(version: str, kind: str, name: str, spec: Json, namespace: str = "") -> Json:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
