"""Manifests from what Python programs pass in: dicts, and the `kubernetes` client's models."""

import datetime
import math
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any, TypeVar

import orjson
from pydantic.alias_generators import to_camel

from podoverlay.errors import InvalidObject, Problem, UserError, abridge
from podoverlay.files.manifests import BadInput, Manifest, objects_in
from podoverlay.kinds.overlay_checks import check_against_kinds, is_misspelt
from podoverlay.kinds.registry import offline_kinds
from podoverlay.limits import ALIASED_VALUES, NESTING
from podoverlay.names import API_VERSION, CLUSTER_KIND, NAMESPACED_KIND, PATCH, USE
from podoverlay.plan.explanation import explanation
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.lookup import find_overlay, find_workload, overlay_id, reference_to
from podoverlay.plan.reach import reach_of
from podoverlay.plan.sources import Sources, from_files
from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.schema.node import bundled_schema
from podoverlay.schema.validity.formats import is_domain
from podoverlay.spec.inline import checked_patch, worded
from podoverlay.spec.overlay import OVERLAY_NAME
from podoverlay.spec.paths import FIELD_PARTS, FRAGMENTS
from podoverlay.spec.reading import read_overlay
from podoverlay.spec.version import CLUSTER_PREFIX
from podoverlay.tree import Json, Location, dig

Tree = TypeVar("Tree")

# Maps in a spec whose keys are not our fields.
_KEPT_AS_WRITTEN = (*FRAGMENTS, *FIELD_PARTS, "matchLabels")
_NO_NAMESPACE = "expected the name of a namespace"


def built_overlay(
    name: str, namespace: str | None, cluster: bool, fields: Mapping[str, Any]
) -> tuple[Json, list[str]]:
    """Returns an overlay's manifest, and its warnings. Whether it may have host access is for its
    namespace to say."""
    metadata = {"name": name} | ({} if namespace is None else {"namespace": namespace})
    kind = CLUSTER_KIND if cluster else NAMESPACED_KIND
    manifest = Manifest({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata})
    try:
        if problems := _metadata_problems(metadata, cluster):
            raise InvalidObject(problems)
        manifest.obj["spec"] = _as_spec(_Converter().plain(fields, ("spec",)))
        overlay, kinds = read_overlay(manifest.obj, bundled_schema()), offline_kinds()
        # The cluster may have kinds of its own.
        own = [name for name in overlay.kinds or () if not is_misspelt(name, kinds)]
        if problems := check_against_kinds(overlay, kinds, own).problems:
            raise InvalidObject(problems)
    except InvalidObject as error:
        raise BadInput(map(manifest.describe, error.problems)) from None
    return manifest.obj, list(map(manifest.describe, overlay.warnings))


def built_annotations(use: Any, fields: Mapping[str, Any]) -> tuple[dict[str, str], list[str]]:
    """Returns the annotations, and the patch's warnings."""
    if isinstance(use, str) or not isinstance(use, Iterable):
        raise UserError(f"use: expected a list of names, got {type(use).__name__}")
    for name in (names := list(use)):
        if not (
            isinstance(name, str) and OVERLAY_NAME.fullmatch(name.removeprefix(CLUSTER_PREFIX))
        ):
            raise UserError(f"use: expected the name of a preset, got {ascii(name)[:80]}")
    built = {USE: ",".join(names)} if names else {}
    try:
        if not (patch := _as_spec(_Converter().plain(fields, ("spec",)))):
            return built, []
        warnings = checked_patch(patch, bundled_schema()).warnings
    except InvalidObject as error:
        raise BadInput(str(worded(it, PATCH)) for it in error.problems) from None
    text = orjson.dumps(patch, option=orjson.OPT_SORT_KEYS).decode()
    return {PATCH: text} | built, [str(worded(it, PATCH)) for it in warnings]


def inputs_from(objects: Iterable[Any], namespace: str | None) -> Inputs:
    if isinstance(objects, Mapping | str | bytes) or not isinstance(objects, Iterable):
        raise UserError(f"objects: expected a list of objects, got {type(objects).__name__}")
    if namespace is not None and not (isinstance(namespace, str) and is_domain(namespace)):
        raise UserError(f"namespace: {_NO_NAMESPACE}, got {ascii(namespace)[:80]}")
    manifests, errors = [], list[str]()
    for index, obj in enumerate(objects):
        try:
            manifests += objects_in(_Converter().plain(obj, ()))
        except InvalidObject as error:
            errors += (f"objects[{index}]: {problem}" for problem in error.problems)
    inputs = from_files(manifests, namespace, errors)
    inputs.raise_errors()
    return inputs


def explained(inputs: Inputs, target: str | None, namespace: str | None) -> Json:
    if not isinstance(target, str | None):
        raise UserError(f"target: expected a string, got {type(target).__name__}")
    sources = Sources(namespace=namespace)
    if target and (overlay := overlay_id(target)):
        return reach_of(find_overlay(overlay, inputs, sources), inputs)
    if target:
        return explanation(find_workload(target, inputs, sources), inputs)
    workloads = list(inputs.workloads())
    if (
        len(workloads := [it for it in workloads if not inputs.is_a_bystander(it)] or workloads)
        == 1
    ):
        return explanation(workloads[0], inputs)
    if not workloads:
        raise UserError("the input holds no workload, so there is nothing to explain")
    choices = abridge(map(reference_to, workloads))
    raise UserError(f"the input holds {len(workloads)} workloads; give a target, such as {choices}")


def unshared(tree: Tree) -> Tree:
    """Returns a deep copy. Results share their parts with each other and with our caches, and a
    caller may edit them."""
    return orjson.loads(orjson.dumps(tree))


class _Converter:
    """Copies one object as plain JSON. Raises InvalidObject."""

    def __init__(self) -> None:
        self._values = 0

    def plain(self, value: Any, location: Location) -> Any:
        self._values += 1
        if len(location) > NESTING:
            raise _bad(location[:3], f"nested more than {NESTING} levels deep, or holds itself")
        if self._values > ALIASED_VALUES:
            raise _bad((), f"holds more than {ALIASED_VALUES:,} values")
        if type(value) is str:
            return _scalar(value, location)
        if isinstance(names := getattr(value, "attribute_map", None), Mapping):
            # Read by its attributes, as `to_dict` differs between the client's releases.
            found = {key: getattr(value, attribute) for attribute, key in names.items()}
            value = {key: item for key, item in found.items() if item is not None}
        if isinstance(value, Mapping):
            if odd := [key for key in value if not isinstance(key, str)]:
                raise _bad(location, f"a key must be a string, got {type(odd[0]).__name__}")
            return {
                _scalar(key, location): self.plain(item, (*location, key))
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.plain(item, (*location, index)) for index, item in enumerate(value)]
        return _scalar(value, location)


def _scalar(value: Any, location: Location) -> Any:
    if type(value) is str and value.isascii():
        return value
    if isinstance(value, float) and not math.isfinite(value):
        raise _bad(location, "a manifest can't hold this number")
    if isinstance(value, str | int | float | datetime.date | Enum | None):
        try:
            return orjson.loads(orjson.dumps(value, option=orjson.OPT_UTC_Z))
        except TypeError as error:
            raise _bad(location, f"a manifest can't hold this: {error}") from None
    raise _bad(location, f"a manifest can't hold a {type(value).__name__}")


def _bad(location: Location, message: str) -> InvalidObject:
    return InvalidObject([Problem(location, message)])


def _metadata_problems(metadata: Json, cluster: bool) -> list[Problem]:
    problems = [
        Problem(("metadata", key), f"expected a string, got {type(value).__name__}")
        for key, value in metadata.items()
        if not isinstance(value, str)
    ]
    if not problems and not is_domain(metadata.get("namespace", "default")):
        problems.append(Problem(("metadata", "namespace"), _NO_NAMESPACE))
    if cluster and "namespace" in metadata:
        cure = "choose its namespaces with namespace_selector"
        problems.append(
            Problem(("metadata", "namespace"), f"a {CLUSTER_KIND} has no namespace; {cure}")
        )
    return problems


def _as_spec(value: Any, location: Location = ("spec",)) -> Any:
    """Returns a value with our own fields in camelCase, and without those that are None."""
    if isinstance(value, list):
        return [_as_spec(entry, (*location, index)) for index, entry in enumerate(value)]
    if not isinstance(value, dict):
        return value
    spec: Json = {}
    for key, item in value.items():
        field = to_camel(key) if "_" in key else key
        if item is None:
            continue
        if field in spec:
            raise _bad((*location, field), "it is given twice, in two spellings")
        if field in FRAGMENTS and isinstance(item, dict):
            item = _without_placeholders(item)
        spec[field] = item if field in _KEPT_AS_WRITTEN else _as_spec(item, (*location, field))
    return spec


def _without_placeholders(fragment: Json) -> Json:
    """Returns a fragment without empty names and container lists. The client's models can't be made
    without a container's name, or a pod's containers."""
    for named in (fragment, dig(fragment, "metadata")):
        if dig(named, "name") == "":
            del named["name"]
    for key in CONTAINER_LISTS:
        if dig(fragment, "spec", key) == []:
            del fragment["spec"][key]
    return fragment
