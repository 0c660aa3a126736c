"""What the author set without writing the field, which a Default therefore leaves alone."""

from collections.abc import Iterator, Mapping
from typing import Any

from podoverlay.merge.resource_fit import SIDES
from podoverlay.merge.target import Target
from podoverlay.names import KUEUE_TOPOLOGY
from podoverlay.schema.containers import CONTAINER_LISTS, cleaned_path, containers_in
from podoverlay.schema.validity.pod_rules import CONTAINER_APPARMOR, CONTAINER_SECCOMP, POD_SECCOMP
from podoverlay.spec.paths import Path, Where
from podoverlay.tree import Json, annotations_of, dig

# The field within the fragment, and what of the author's sets it.
Implied = tuple[Path, str]

_REQUIRED = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
# By pod field, another that decides the same.
_DECIDED_BY = {
    "serviceAccountName": "serviceAccount",
    **dict.fromkeys(("nodeSelector", "affinity", "schedulingGates"), "nodeName"),
}
_PROFILES = {"seccompProfile": CONTAINER_SECCOMP, "appArmorProfile": CONTAINER_APPARMOR}


def set_on_template(fragment: Json, own: Json, merged: Json, target: Target) -> Iterator[Implied]:
    """Yields the fields of a template that are set indirectly. `own` is the author's template, and
    `merged` also has what stronger Defaults set."""
    for key in (it for it in annotations_of(fragment) if it in KUEUE_TOPOLOGY):
        if other := next((it for it in KUEUE_TOPOLOGY if it in annotations_of(merged)), None):
            yield from [(("metadata", "annotations", key), other)] * (other != key)
    if spec := fragment.get("spec"):
        yield from ((("spec", *path), why) for path, why in _on_pod(spec, own, target))


def _on_pod(fragment: Json, template: Json, target: Target) -> Iterator[Implied]:
    own = template.get("spec") or {}
    yield from _requests(fragment, own)
    for key in fragment:
        if key in target.rules.inherited_fields and not own.get(key):
            yield (key,), f"the Job's {key}"
        elif key in _DECIDED_BY and own.get(_DECIDED_BY[key]):
            yield (key,), _DECIDED_BY[key]
    if context := fragment.get("securityContext"):
        if "seccompProfile" in context and POD_SECCOMP in annotations_of(template):
            yield ("securityContext", "seccompProfile"), POD_SECCOMP
        if context.get("runAsUser") == 0 and _an_heir_must_not_be_root(own):
            yield ("securityContext", "runAsUser"), "runAsNonRoot"
    if "affinity" in own or "affinity" in fragment:
        yield from _placement(fragment, own)
    if not fragment.keys().isdisjoint(CONTAINER_LISTS):
        lists = {container.get("name"): at[0] for at, container in containers_in(own)}
        for (listed, _), container in containers_in(fragment):
            if lists.get(name := container["name"], listed) != listed:
                yield (str(listed), Where((("name", name),))), f"its entry in {lists[name]}"


def _an_heir_must_not_be_root(spec: Json) -> bool:
    pods = spec.get("securityContext") or {}
    contexts = (it.get("securityContext") or {} for _, it in containers_in(spec))
    heirs = (it for it in contexts if it.get("runAsUser") is None)
    return any(it.get("runAsNonRoot") for it in (pods, *heirs))


def _placement(fragment: Json, own: Json) -> Iterator[Implied]:
    """Yields a node selector or required affinity that no node could meet beside the author's."""
    for key, value in fragment.get("nodeSelector", {}).items():
        if _rules_out(own, {key: value}):
            yield ("nodeSelector", key), "required node affinity"
    if _rules_out(fragment, own.get("nodeSelector") or {}):
        yield _REQUIRED, "nodeSelector"


def _rules_out(spec: Json, labels: Mapping[str, str]) -> bool:
    def refuses(expression: Json) -> bool:
        is_listed = labels[expression["key"]] in (expression.get("values") or ())
        verdicts: dict[Any, bool] = {"In": not is_listed, "NotIn": is_listed, "DoesNotExist": True}
        return verdicts.get(expression.get("operator"), False)

    terms = dig(spec, *_REQUIRED, "nodeSelectorTerms") or ()
    return bool(terms) and all(
        any(it.get("key") in labels and refuses(it) for it in term.get("matchExpressions") or ())
        for term in terms
    )


def set_on_container(
    fragment: Json, own: Json | None, container_list: str, template: Json, target: Target
) -> Iterator[Implied]:
    """Yields the container fields that are set indirectly. `own` is the container as the author or
    a stronger overlay wrote it, and None for the overlay's own. `template` is the author's."""
    for mount in fragment.get("volumeMounts", ()) if target.rules.mounted_paths else ():
        if (container_list, cleaned_path(path := mount["mountPath"])) in target.rules.mounted_paths:
            yield ("volumeMounts", Where((("mountPath", path),))), "the Job's volumes or plugins"
    if own is None:
        return
    pod = template.get("spec") or {}
    if "resources" in fragment:
        yield from _requests(fragment, own)
        yield from _within_the_pods_resources(fragment["resources"], own, pod)
    if own and "restartPolicy" in fragment and not own.get("restartPolicy"):
        for key in fragment.keys() & {"restartPolicy", "restartPolicyRules"}:
            yield (key,), "the container's type"
    for key, value in fragment.get("securityContext", {}).items():
        if dig(own, "securityContext", key) is None and (
            why := _in_a_security_context(key, value, own, template, target)
        ):
            yield ("securityContext", key), why


def _in_a_security_context(key: str, value: Any, own: Json, template: Json, target: Target) -> str:
    """Returns what sets a field that a container's securityContext lacks, if anything."""
    context, pods = own.get("securityContext") or {}, dig(template, "spec", "securityContext") or {}
    if pods.get(key) is not None or key in target.rules.host_security_fields:
        return "the pod's securityContext"
    if key in _PROFILES and f"{_PROFILES[key]}{own.get('name')}" in annotations_of(template):
        return "an annotation"
    if key == "runAsUser" and value == 0 and (pods | context).get("runAsNonRoot"):
        return "runAsNonRoot"
    if key == "allowPrivilegeEscalation" and value is False:
        added = dig(context, "capabilities", "add") or ()
        if context.get("privileged") or "SYS_ADMIN" in added or "CAP_SYS_ADMIN" in added:
            return "privileged or SYS_ADMIN"
    return ""


def _requests(fragment: Json, own: Json) -> Iterator[Implied]:
    if "resources" in fragment and (limits := dig(own, "resources", "limits")):
        for name in fragment["resources"].get("requests", ()):
            if limits.get(name) is not None and dig(own, "resources", "requests", name) is None:
                yield ("resources", "requests", name), "its limit"


def _within_the_pods_resources(asked: Json, own: Json, pod: Json) -> Iterator[Implied]:
    sized = {name for side in SIDES for name in dig(pod, "resources", side) or ()}
    for side in SIDES if sized else ():
        for name in asked.get(side, ()):
            if name in sized and dig(own, "resources", side, name) is None:
                yield ("resources", side, name), "the pod's resources"
