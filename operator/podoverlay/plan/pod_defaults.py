"""Turns Kubeflow's PodDefaults into overlays. docs/comparison.md describes the result.

Wherever Kubeflow's webhook admits a pod, the overlays give it the same values. That webhook only
adds, which is mode Default, but for the three fields in `_OVERRIDING`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from podoverlay.errors import InvalidObject, Problem, suggest, type_of
from podoverlay.files.manifests import Manifest
from podoverlay.limits import DESCRIPTION_LENGTH
from podoverlay.names import (
    API_VERSION,
    BUILT_IN_KINDS,
    HOST_ACCESS_LABEL,
    LAST_APPLIED,
    NAMESPACED_KIND,
)
from podoverlay.schema.node import bundled_schema
from podoverlay.spec.content import AUTOSCALER, GC, SUBMITTER
from podoverlay.spec.overlay import OVERLAY_NAME, Overlay
from podoverlay.spec.paths import ALL_CONTAINERS, MAIN_CONTAINER
from podoverlay.spec.reading import read_overlay
from podoverlay.tree import Json, Location, dig, with_values

_API_VERSION, _KIND = "kubeflow.org/v1alpha1", "PodDefault"
_POD = ("template", "spec")
# Kept apart from the other container fields, as they are for fewer containers.
_ENTRY_POINT = MAIN_CONTAINER
# Where each field of a PodDefault's spec goes in an overlay's.
_PLACES: dict[str, Location] = {
    "desc": ("description",),
    "selector": ("selector", "podSelector"),
    **{key: ("template", "metadata", key) for key in ("labels", "annotations")},
    **{key: (*_POD, key) for key in ("serviceAccountName", "automountServiceAccountToken")},
    **{key: (*_POD, key) for key in ("imagePullSecrets", "tolerations", "volumes")},
    "initContainers": (*_POD, "initContainers"),
    "sidecars": (*_POD, "containers"),
    **{key: (ALL_CONTAINERS, key) for key in ("env", "envFrom", "volumeMounts")},
    **{key: (_ENTRY_POINT, key) for key in ("command", "args")},
}
# It replaces the first two. It puts the third last, where those sources beat the pod's own.
_OVERRIDING = ("serviceAccountName", "automountServiceAccountToken", "envFrom")
_ABOUT_IT = ("desc", "selector")
_SET_BY_THE_SERVER = {"uid", "resourceVersion", "generation", "creationTimestamp"}
_SET_BY_THE_SERVER |= {"managedFields", "selfLink"}
_CARRIED_METADATA = ("name", "namespace", "labels", "annotations")
# No PodDefault reaches a sidecar that one adds.
_THE_PODS_OWN = "original.template.spec.containers.exists(c, c.name == container.name)"
_NOT_EXCLUDED = (
    "template.metadata.annotations[?'poddefault.admission.kubeflow.org/exclude'].orValue('') "
    "!= 'true'"
)
# Controllers and launchers' operators put these on a pod as they make it.
_POD_ONLY_LABELS = (
    *("ray.io/", "volcano.sh/", "batch.kubernetes.io/", "job-name", "controller-uid"),
    *("app.kubernetes.io/created-by", "notebook-name", "statefulset"),
)
_DIFFERENCES = (
    "overlays reach Ray workloads and Volcano Jobs, and batch Jobs where the namespace allows; "
    "for Notebooks and other pods, add Pod to selector.kinds, or keep the PodDefaults",
    "where a pod has its own value for a variable, volume, mount, label or container, a PodDefault "
    "refuses the pod; these overlays admit the pod, and keep its value",
)


@dataclass
class Imported:
    """The overlays, and all that there is to say about what became of the input."""

    overlays: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def import_pod_defaults(manifests: list[Manifest], default_namespace: str | None) -> Imported:
    imported, by_namespace = Imported(), dict[Any, list[Manifest]]()
    for manifest in manifests:
        if manifest.obj["kind"] != _KIND:
            passed_over = Problem((), f"this is no {_KIND}, so it is left out")
            imported.warnings.append(manifest.describe(passed_over))
            continue
        try:
            checked = _checked(manifest.obj)
        except InvalidObject as error:
            imported.errors += map(manifest.describe, map(_in_the_pod_default, error.problems))
        else:
            imported.warnings += map(manifest.describe, _not_carried(manifest.obj, checked))
            namespace = manifest.obj["metadata"].get("namespace") or default_namespace
            by_namespace.setdefault(namespace, []).append(manifest)
    for namespace, some in by_namespace.items():
        names: set[str] = set()
        # Kubeflow applies them by name, and the first to set a command keeps it.
        for rank, manifest in enumerate(sorted(some, key=lambda it: it.obj["metadata"]["name"])):
            for overlay in _overlays(manifest.obj, namespace, priority=-rank):
                if why := _why_not_usable(name := overlay["metadata"]["name"], names):
                    imported.errors.append(manifest.describe(Problem(("metadata", "name"), why)))
                names.add(name)
                imported.overlays.append(overlay)
    if not by_namespace and not imported.errors:
        imported.errors.append(f"the input holds no {_KIND}")
    imported.warnings += _DIFFERENCES if imported.overlays else ()
    return imported


def _why_not_usable(name: str, taken: set[str]) -> str:
    if not OVERLAY_NAME.fullmatch(name):
        return "the name is too long to take the suffix -override; shorten it"
    return f"another {_KIND} also becomes the overlay {name}" if name in taken else ""


def _given(pod_default: Json) -> Json:
    """Returns the fields that Kubeflow acts on. An entry that is there twice counts once."""
    given = {}
    for key, value in pod_default["spec"].items():
        if key in _PLACES and (value not in (None, "", [], {}) or key == "selector"):
            repeats = isinstance(value, list) and key not in ("command", "args")
            given[key] = list({repr(it): it for it in value}.values()) if repeats else value
    if isinstance(given.get("desc"), str):
        given["desc"] = given["desc"][:DESCRIPTION_LENGTH]
    return given


def _spec_of(fields: Json) -> Json:
    return with_values({}, ((_PLACES[key], value) for key, value in fields.items()))


def _envelope_problems(pod_default: Json) -> Iterator[Problem]:
    if pod_default["apiVersion"] != _API_VERSION:
        yield Problem(("apiVersion",), f"expected {_API_VERSION}")
    for location, expected in ((("metadata", "name"), str), (("spec", "selector"), dict)):
        if not isinstance(value := dig(pod_default, *location), expected):
            yield Problem(location, f"expected {type_of(expected())}, got {type_of(value)}")
            return
    if not isinstance(dig(pod_default, "metadata", "namespace"), str | None):
        yield Problem(("metadata", "namespace"), "expected a string")


def _checked(pod_default: Json) -> Overlay:
    """Returns a PodDefault with all of its fields in one overlay, whose own checks raise
    InvalidObject."""
    if problems := list(_envelope_problems(pod_default)):
        raise InvalidObject(problems)
    # With an entry that keeps it from being empty.
    spec = _spec_of(_given(pod_default)) | {"auxiliary": [{"tasks": [GC], "strategy": "Reset"}]}
    manifest = _manifest({"name": pod_default["metadata"]["name"]}, spec)
    return read_overlay(manifest, bundled_schema())


def _in_the_pod_default(problem: Problem) -> Problem:
    for key, place in _PLACES.items():
        if problem.location[1 : len(place) + 1] == place:
            return Problem(("spec", key, *problem.location[len(place) + 1 :]), problem.message)
    return problem


def _not_carried(pod_default: Json, overlay: Overlay) -> Iterator[Problem]:
    spec = pod_default["spec"]
    for key in pod_default.keys() - {"apiVersion", "kind", "metadata", "spec", "status"}:
        yield Problem((key,), f"not carried over, as a {_KIND} has no such field")
    for key in pod_default["metadata"]:
        if key not in _CARRIED_METADATA and key not in _SET_BY_THE_SERVER:
            yield Problem(("metadata", key), f"not carried over, as it is about the {_KIND} itself")
    for key in spec:
        if key not in _PLACES:
            why = f"a {_KIND} has no such field; {suggest(key, _PLACES)}"
            yield Problem(("spec", key), f"not carried over, as {why}")
    if len(spec.get("desc") or "") > DESCRIPTION_LENGTH:
        yield Problem(
            ("spec", "desc"), f"only its first {DESCRIPTION_LENGTH:,} characters are kept"
        )
    if _given(pod_default).keys() <= {*_ABOUT_IT}:
        yield Problem(("spec",), "nothing is set here, so no overlay is written")
    for wanted in overlay.version.content.pod_selector.requirements:
        if wanted.key.startswith(_POD_ONLY_LABELS):
            why = f"a controller puts {wanted.key} on pods, and an overlay sees only their template"
            yield Problem(("spec", "selector"), f"{why}; select with `names` or `roles` instead")
    for location in overlay.host_grants:
        need = f"its namespace needs the label {HOST_ACCESS_LABEL}=allowed"
        yield _in_the_pod_default(Problem(location, f"gives access to the host, so {need}"))
    yield from map(_in_the_pod_default, overlay.warnings)


def _overlays(pod_default: Json, namespace: str | None, priority: int) -> Iterator[Json]:
    given, own = _given(pod_default), pod_default["metadata"]
    about = _spec_of({key: given.pop(key) for key in _ABOUT_IT if key in given})
    selector = {"kinds": list(BUILT_IN_KINDS), **about["selector"]}
    about["selector"] = {key: value for key, value in selector.items() if value}
    annotations = own.get("annotations")
    if isinstance(annotations, dict):
        annotations = {key: text for key, text in annotations.items() if key != LAST_APPLIED}
    metadata = {"namespace": namespace, "labels": own.get("labels"), "annotations": annotations}
    metadata = {key: value for key, value in metadata.items() if value}
    overriding = {key: given.pop(key) for key in _OVERRIDING if key in given}
    name = own["name"]
    if given:
        mode = {"mode": "Default"} | ({"priority": priority} if priority else {})
        yield _manifest({"name": name} | metadata, about | mode | _patches(given))
    if overriding:
        name = f"{name}-override" if given else name
        # Among Overrides the last to be applied is the strongest.
        mode = {"mode": "Override"} | ({"priority": -priority} if priority else {})
        yield _manifest({"name": name} | metadata, about | mode | _patches(overriding))


def _patches(fields: Json) -> Json:
    """Returns the patches for some of its fields. A PodDefault is for each regular container of
    each pod, helpers' pods among them."""
    patch, regular = _spec_of(fields), {"types": ["Regular"], "when": _THE_PODS_OWN}
    roles, autoscaler = [], []
    if entry_point := patch.pop(_ENTRY_POINT, None):
        not_istio = regular | {"when": f"container.name != 'istio-proxy' && {_THE_PODS_OWN}"}
        roles = [{ALL_CONTAINERS: entry_point, "containerSelector": not_istio}]
    if ALL_CONTAINERS in patch:
        autoscaler = [{"tasks": [AUTOSCALER], MAIN_CONTAINER: patch[ALL_CONTAINERS]}]
        patch["containerSelector"] = regular
    jobs = [{"tasks": [GC, SUBMITTER]} | each for each in (patch, *roles) if each]
    spec = {"when": _NOT_EXCLUDED, **patch, "roles": roles, "auxiliary": jobs + autoscaler}
    return {key: value for key, value in spec.items() if value}


def _manifest(metadata: Json, spec: Json) -> Json:
    return {"apiVersion": API_VERSION, "kind": NAMESPACED_KIND, "metadata": metadata, "spec": spec}
