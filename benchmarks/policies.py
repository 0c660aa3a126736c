"""Writes a rule in each contender's own language, with no loop or test that it can do without."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from benchmarks.rules import APPEND, MAIN, Expression, Rule
from podoverlay.kube.resources import PODS
from podoverlay.names import API_VERSION, NAMESPACED_KIND
from podoverlay.resource import Resource
from podoverlay.tree import Json, Location, with_values

GROUPS = 4
WORKLOADS = {
    "apiGroups": ["ray.io", "batch.volcano.sh", ""],
    "apiVersions": ["*"],
    "resources": ["rayclusters", "jobs", "pods"],
    "operations": ["CREATE", "UPDATE"],
}


class Subject(NamedTuple):
    """What the rules are for, and where its templates are in each language."""

    resource: Resource
    pointers: tuple[str, ...]
    gatekeeper_location: str
    kinds: Json


RAY_CLUSTER = Subject(
    Resource("ray.io", "v1", "rayclusters", "RayCluster"),
    tuple(f"/spec/workerGroupSpecs/{group}/template" for group in range(GROUPS)),
    ".spec.workerGroupSpecs[groupName: *].template",
    {},
)
POD = Subject(PODS, ("",), "", {"kinds": ["*", "Pod"]})


def only(*namespaces: str) -> Json:
    return {
        "matchExpressions": [
            {"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}
        ]
    }


def overlays(rules: list[Rule], namespace: str = "", subject: Subject = RAY_CLUSTER) -> list[Json]:
    return [_overlay(rule, namespace, subject) for rule in rules]


def _overlay(rule: Rule, namespace: str, subject: Subject) -> Json:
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
    spec: Json = {"selector": subject.kinds, "roles": [with_values(role, changes)]}
    if variables:
        spec["variables"] = [{"name": k, "expression": text} for k, text in variables.items()]
    return _object(API_VERSION, NAMESPACED_KIND, rule.name, spec, namespace)


def admission_policies(
    rules: list[Rule], namespace: str, subject: Subject = RAY_CLUSTER
) -> list[Json]:
    version, kind = "admissionregistration.k8s.io/v1beta1", "MutatingAdmissionPolicy"
    return [
        *(_object(version, kind, it.name, _cel_policy([it], namespace, subject)) for it in rules),
        *(_object(version, f"{kind}Binding", it.name, {"policyName": it.name}) for it in rules),
    ]


def kyverno_mutating_policy(
    rules: list[Rule], namespace: str, subject: Subject = RAY_CLUSTER
) -> list[Json]:
    """One for all rules. Of several that match, Kyverno 1.16.4 applies only the last."""
    spec = _cel_policy(rules, namespace, subject)
    return [_object("policies.kyverno.io/v1alpha1", "MutatingPolicy", namespace, spec)]


def kyverno_cluster_policies(
    rules: list[Rule], namespace: str, subject: Subject = RAY_CLUSTER
) -> list[Json]:
    kind = f"{subject.resource.api_version}/{subject.resource.kind}"
    resources = {"kinds": [kind], "namespaces": [namespace]}
    match = {"any": [{"resources": resources | {"operations": ["CREATE"]}}]}

    def policy(rule: Rule) -> Json:
        steps = [
            {"op": "add", "path": path, "value": value}
            for template in subject.pointers
            for path, value in _pointers(rule, template)
        ]
        body = {"name": rule.name, "match": match, "mutate": {"patchesJson6902": json.dumps(steps)}}
        spec = {"background": False, "rules": [body]}
        return _object("kyverno.io/v1", "ClusterPolicy", rule.name, spec)

    return list(map(policy, rules))


def gatekeeper_mutators(
    rules: list[Rule], namespace: str, subject: Subject = RAY_CLUSTER
) -> list[Json]:
    """A mutator sets one place, so a rule may take several."""
    group, version, _, kind = subject.resource

    def mutator(name: str, place: Location, value: Any) -> Json:
        path = "".join(f".{step}" for step in place).replace(".0", "[name: ray]")
        path = (subject.gatekeeper_location + path).removeprefix(".").removesuffix(f".{APPEND}")
        form, parameters = "Assign", {"assign": {"value": value}}
        spec: Json = {"applyTo": [{"groups": [group], "versions": [version], "kinds": [kind]}]}
        if path.startswith("metadata"):
            form, spec = "AssignMetadata", {}
        elif place[-1] == APPEND and "name" in value:
            path += f"[name: {value['name']}]"
        elif place[-1] == APPEND:
            form, parameters = "ModifySet", {"values": {"fromList": [value]}}
        spec |= {"match": {"namespaces": [namespace]}, "location": path, "parameters": parameters}
        return _object("mutations.gatekeeper.sh/v1", form, name, spec)

    return [
        mutator(f"{rule.name}-{number}", *addition)
        for rule in rules
        for number, addition in enumerate(rule.additions.items())
    ]


def _cel_policy(rules: list[Rule], namespace: str, subject: Subject) -> Json:
    group, version, plural, _ = subject.resource
    requests = {"apiGroups": [group], "apiVersions": [version], "resources": [plural]}
    return {
        "matchConstraints": {
            "resourceRules": [requests | {"operations": ["CREATE"]}],
            "namespaceSelector": only(namespace),
        },
        "reinvocationPolicy": "Never",
        "mutations": [
            {"patchType": "JSONPatch", "jsonPatch": {"expression": _cel_patch(it, subject)}}
            for it in rules
        ],
    }


def _cel_patch(rule: Rule, subject: Subject) -> str:
    """Written out for each group, with no loop."""
    parts = []
    for group, template in enumerate(subject.pointers):
        steps = ", ".join(
            f"JSONPatch{{op: 'add', path: '{path}', value: {_cel(value)}}}"
            for path, value in _pointers(rule, template)
        )
        text = f"({rule.when.peers} ? [{steps}] : [])" if rule.when else steps
        parts.append(text.replace("@", f"object.spec.workerGroupSpecs[{group}]"))
    return " + ".join(parts) if rule.when else f"[{', '.join(parts)}]"


def _pointers(rule: Rule, template: str) -> Iterator[tuple[str, Any]]:
    for place, value in rule.additions.items():
        steps = "/".join(str(step).replace("/", "~1") for step in place)
        yield f"{template}/{steps}", value


def _cel(value: Any) -> str:
    if isinstance(value, Expression):
        return value.peers
    if isinstance(value, dict):
        return "{" + ", ".join(f"'{key}': dyn({_cel(item)})" for key, item in value.items()) + "}"
    return f"[{_cel(value[0])}]" if isinstance(value, list) else json.dumps(value)


def _object(version: str, kind: str, name: str, spec: Json, namespace: str = "") -> Json:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
