"""From a manifest to an overlay, or to every problem that it has."""

from collections.abc import Iterator
from typing import Any

import orjson
from pydantic import ValidationError

from podoverlay.errors import InvalidObject, Problem, suggest, type_of
from podoverlay.limits import KIB, NESTING, OVERLAY_BYTES
from podoverlay.names import API_VERSION, CLUSTER_KIND, GROUP, NAMESPACED_KIND, WORKLOAD_KIND
from podoverlay.schema.node import PodSchema
from podoverlay.spec.content import OverlayContent
from podoverlay.spec.model import ClusterOverlaySpec, OverlaySpec
from podoverlay.spec.model_errors import problems_of
from podoverlay.spec.overlay import OVERLAY_NAME, REPLACES, Overlay, overlay_key
from podoverlay.spec.patches import PatchReader
from podoverlay.spec.selectors import Globs, LabelMatcher, selector_faults, selector_problems
from podoverlay.spec.version import CLUSTER_PREFIX, OverlayVersion
from podoverlay.tree import Json, Location, dig, nests_deeper_than

KINDS = (NAMESPACED_KIND, CLUSTER_KIND)
_TOP_LEVEL = ("apiVersion", "kind", "metadata", "spec", "status")
_SELECTORS = (("selector",), ("selector", "podSelector"), ("namespaceSelector",))
_NOTHING = "the overlay changes nothing; give a value, such as in template or mainContainer"
# YAML reads `{pool:gpu}` as a key with no value.
NO_SPACE = "this is one key with no value; put a space after the colon"


def is_overlay(obj: Json) -> bool:
    """Returns whether an object is meant as one. Also for one with a misspelt kind or version,
    which must not pass in silence."""
    is_ours = str(obj.get("apiVersion")).startswith(f"{GROUP}/")
    return obj.get("kind") in KINDS or (is_ours and obj.get("kind") != WORKLOAD_KIND)


def read_overlay(
    obj: Json, schema: PodSchema, default_namespace: str = "default", stored: bool = False
) -> Overlay:
    """Returns a checked and compiled overlay. A `stored` overlay stays in force with its faults,
    and is left out where they arise."""
    namespace, overlay_id = overlay_key(obj, default_namespace)
    problems = list(_envelope_problems(obj, overlay_id.removeprefix(CLUSTER_PREFIX)))
    if unreadable := _unreadable(obj.get("spec")):
        raise InvalidObject([*problems, Problem(("spec",), unreadable)])

    nulls: list[Location] = []
    spec = without_nulls(obj["spec"], ("spec",), nulls)
    model = OverlaySpec if namespace else ClusterOverlaySpec
    faults: list[Problem] = []
    try:
        checked = model.model_validate(spec)
        problems += _control_problems(checked, overlay_id)
        for place in _SELECTORS:
            problems += selector_problems(dig(spec, *place) or {}, ("spec", *place))
            faults += selector_faults(dig(spec, *place) or {}, ("spec", *place))
    except ValidationError as error:
        problems += problems_of(error, model, schema)
    patches = PatchReader(spec, schema)
    problems += patches.problems
    ignored = [
        Problem(
            it, NO_SPACE if ":" in str(it[-1]) else "null is ignored; `remove` takes a field out"
        )
        for it in nulls
    ]
    if not problems and not patches.patches:
        slips = [it for it in ignored if it.message == NO_SPACE]
        problems += slips or [Problem(("spec",), _NOTHING), *patches.warnings]
    faults += patches.faults
    if problems or (faults and not stored):
        raise InvalidObject([*problems, *faults])

    selector = spec.get("selector", {})
    body = {"mode": checked.mode, "priority": checked.priority, "patches": patches.patches}
    if selector.get("podSelector"):
        body["podSelector"] = selector["podSelector"]
    body |= {key: spec[key] for key in ("variables", "when") if spec.get(key)}
    content = OverlayContent(body, patches.locations)
    content.find_sound_parts(schema)
    return Overlay(
        namespace=namespace,
        version=OverlayVersion(
            overlay_id,
            content,
            checked.rollout,
            replaces_pods=checked.pending_pods == "Replace",
            replaces=checked.replaces or "",
        ),
        dry_run=checked.dry_run,
        kinds=tuple(selector["kinds"]) if "kinds" in selector else None,
        names=Globs(selector["names"]) if "names" in selector else None,
        labels=LabelMatcher(selector),
        namespaces=LabelMatcher(spec.get("namespaceSelector")),
        host_grants=tuple(patches.host_grants),
        loosenings=tuple(patches.loosenings),
        warnings=(*ignored, *patches.warnings),
        faults=tuple(faults),
        description=checked.description or "",
        required=bool(checked.required),
        opt_in=bool(checked.opt_in),
        percent=checked.percent,
    )


def is_same_spec(one: Any, other: Any) -> bool:
    """Returns whether two overlays' specs are the same, once the CRD's defaults are filled in."""
    try:
        specs = [
            ClusterOverlaySpec.model_validate(without_nulls(it, (), [])) for it in (one, other)
        ]
    except ValidationError:
        return False
    return specs[0].model_dump() == specs[1].model_dump()


def _control_problems(spec: OverlaySpec, overlay_id: str) -> Iterator[Problem]:
    if spec.required and spec.mode != "Override":
        yield Problem(("spec", "required"), "required needs mode Override; Default only fills in")
    if spec.replaces == overlay_id.removeprefix(CLUSTER_PREFIX):
        yield Problem(REPLACES, "an overlay can't replace itself; name another")
    elif spec.replaces is not None and not OVERLAY_NAME.fullmatch(spec.replaces):
        cure = "give only the name of an overlay of the same kind and namespace"
        yield Problem(REPLACES, f"no overlay can have this name; {cure}")


def _envelope_problems(obj: Json, name: str) -> Iterator[Problem]:
    if obj.get("apiVersion") != API_VERSION:
        yield Problem(("apiVersion",), f"expected {API_VERSION}")
    if obj.get("kind") not in KINDS:
        hint = suggest(str(obj.get("kind")), (*KINDS, WORKLOAD_KIND))
        yield Problem(("kind",), f"unknown kind; {hint}")
    if not OVERLAY_NAME.fullmatch(name):
        yield Problem(("metadata", "name"), "needs a name of lower-case letters, digits, - and .")
    for key in obj:
        if key not in _TOP_LEVEL:
            yield Problem((key,), f"unknown field; {suggest(key, _TOP_LEVEL)}")


def _unreadable(spec: Any) -> str | None:
    if spec is None:
        return _NOTHING
    if not isinstance(spec, dict):
        return f"expected a map, got {type_of(spec)}"
    if nests_deeper_than(spec, NESTING):
        return f"nested more than {NESTING} levels deep"
    if (size := len(orjson.dumps(spec))) > OVERLAY_BYTES:
        return f"{size // KIB} KiB as JSON, and the limit is {OVERLAY_BYTES // KIB} KiB"
    return None


def without_nulls(value: Any, location: Location, nulls: list[Location]) -> Any:
    """Returns a value without its nulls, which `kubectl apply` drops too."""
    if isinstance(value, list):
        return [without_nulls(item, (*location, at), nulls) for at, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    nulls += [(*location, key) for key, item in value.items() if item is None]
    return {
        key: without_nulls(item, (*location, key), nulls)
        for key, item in value.items()
        if item is not None
    }
