"""The kinds that a command's files declare, and the CRDs among them."""

from collections.abc import Collection, Sequence

from podoverlay.errors import BadShape, InvalidObject, Problem
from podoverlay.files.manifests import Manifest
from podoverlay.kinds.declaring import (
    clash,
    crd_mismatch,
    is_workload_kind,
    path_problems,
    read_workload_kind,
)
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.lineage import api_kind_of
from podoverlay.kinds.registry import KindRegistry, catalogue
from podoverlay.schema.crd import crd_schema
from podoverlay.tree import Json, dig

_CRD = ("apiextensions.k8s.io", "CustomResourceDefinition")


def add_kinds_from(
    manifests: Sequence[Manifest], kinds: KindRegistry, replaceable: Collection[str]
) -> list[str]:
    """Returns the errors. A WorkloadKind takes the place of a `replaceable` kind that it
    repeats."""
    errors: list[str] = []
    declared: dict[str, Manifest] = {}
    for manifest in (it for it in manifests if is_workload_kind(it.obj)):
        try:
            kind = read_workload_kind(manifest.obj)
            if kind.name not in declared or kind.description != kinds[kind.name].description:
                _put(kind, kinds, set(replaceable) - declared.keys())
                declared[kind.name] = manifest
        except InvalidObject as error:
            errors += map(manifest.describe, error.problems)
    for manifest in (it for it in manifests if api_kind_of(it.obj) == _CRD):
        name = dig(manifest.obj, "metadata", "name")
        for kind in (it for it in kinds if it.resource.crd_name == name):
            try:
                schema = crd_schema(manifest.obj, kind.resource.version)
            except (AttributeError, BadShape, LookupError, TypeError):
                errors.append(manifest.describe(Problem(("spec", "versions"), "no valid schema")))
                continue
            if schema is not None:
                kinds.use_schema(kind.name, schema)
            if own := declared.get(kind.name):
                unserved = Problem(
                    ("spec", "resource", "version"), "the CRD does not serve this version"
                )
                problems = [unserved] if schema is None else path_problems(kind, schema)
                mismatch = crd_mismatch(kind.resource, manifest.obj)
                errors += map(own.describe, [mismatch] if mismatch else problems)
    return errors


def declares_a_kind(obj: Json) -> bool:
    return is_workload_kind(obj) or api_kind_of(obj) == _CRD


def _put(kind: Kind, kinds: KindRegistry, replaceable: Collection[str]) -> None:
    if problem := clash(kind, (it for it in kinds if it.name not in replaceable)):
        raise InvalidObject([problem])
    for other in [it for it in kinds if clash(kind, [it])]:
        kinds.drop(other.name)
    kinds.put(kind)
    kinds.broken.pop(kind.name, None)


def why_it_is_no_workload(obj: Json, kinds: KindRegistry) -> Problem | None:
    """Returns a problem for an object that its author may well take for one."""
    if kind := kinds.kind_of(obj):
        served = kind.resource.api_version
        return Problem(
            ("apiVersion",), f"no overlay is applied; a {kind.name} needs apiVersion {served}"
        )
    for kind in catalogue().values():
        if api_kind_of(obj) == (kind.resource.group, kind.resource.kind):
            return Problem(
                ("kind",), f"no overlay is applied; {kind.name} is not enabled in this cluster"
            )
    meant = kinds.misspelt(obj)
    return Problem(("kind",), f'no overlay is applied; did you mean "{meant}"?') if meant else None


def kinds_named_by(overlay: Json) -> list[str]:
    """Returns the kinds in the selector of a manifest that has not been checked."""
    names = dig(overlay, "spec", "selector", "kinds")
    return list(map(str, names)) if isinstance(names, list) else []
