"""Takes things out of a template: a path, or all that a clean-up task can do without."""

import json
from typing import Any

from podoverlay.merge.rivals import PATH_KEYS
from podoverlay.merge.target import PROBES, Target, main_container
from podoverlay.schema.containers import cleaned_path
from podoverlay.schema.equality import same
from podoverlay.schema.node import Node
from podoverlay.spec.patch import Patch
from podoverlay.spec.paths import Exactly, Path, Step, Where
from podoverlay.tree import ABSENT, Json, dig, with_value, with_values

_MAY_BE_UNLIMITED = ("cpu", "memory", "ephemeral-storage")


def remove(value: Any, path: Path, node: Node) -> Any:
    """Returns the value without a path, or ABSENT if nothing is left. The same object if the path
    finds nothing."""
    if not path:
        return ABSENT
    step, rest = path[0], path[1:]
    if isinstance(value, list):
        entries = [
            remove(entry, rest, node.item) if selects(step, entry, node.item) else entry
            for entry in value
        ]
        if all(new is old for new, old in zip(entries, value, strict=True)):
            return value
        return [entry for entry in entries if entry is not ABSENT] or ABSENT
    if not isinstance(value, dict) or not isinstance(step, str) or value.get(step) is None:
        return value
    left = with_value(value, step, remove(value[step], rest, node.child(step)))
    return left if left or node.meaningful_when_empty else ABSENT


def keeping_requests(before: Json, after: Json, path: Path, patch: Patch) -> Json:
    """Returns a container that has lost a limit by its own path, with the request that Kubernetes
    would have made of that limit. A patch that removes the request too means both to go."""
    name = path[-1]
    if path[-3:-1] != ("resources", "limits") or name not in _MAY_BE_UNLIMITED or before is after:
        return after
    limit, request = (dig(before, "resources", side, str(name)) for side in ("limits", "requests"))
    stem = (*path[:-2], "requests")
    if limit is None or request is not None or {stem, (*stem, name)} & set(patch.remove):
        return after
    return with_values(after, [(("resources", "requests", str(name)), limit)])


def selects(step: Step, entry: Any, node: Node) -> bool:
    if isinstance(step, Where):
        return all(_has(entry, name, wanted, node) for name, wanted in step.conditions)
    return same(entry, json.loads(step.text) if isinstance(step, Exactly) else step, node)


def _has(value: Any, dotted: str, wanted: str, node: Node) -> bool:
    for key in dotted.split("."):
        value, node = value.get(key) if isinstance(value, dict) else None, node.child(key)
    if value is None or value == "":
        value = "" if node.default is None else node.default
    if dotted in PATH_KEYS.values():
        return cleaned_path(wanted) == cleaned_path(value)
    return wanted == (value if isinstance(value, str) else json.dumps(value))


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
