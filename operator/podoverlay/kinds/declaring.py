"""From a WorkloadKind to a kind, or to every problem that it has."""

import re
from collections.abc import Iterable, Iterator

from pydantic import ValidationError

from podoverlay.errors import InvalidObject, Problem, suggest, type_of
from podoverlay.expressions.outcomes import BadExpression
from podoverlay.expressions.reads import OBJECT
from podoverlay.kinds.conditions import field_of, paths_read
from podoverlay.kinds.kind import FieldPath, Kind, RoleSource, read_kind
from podoverlay.kinds.model import WorkloadKindSpec
from podoverlay.kinds.registry import catalogue
from podoverlay.limits import NESTING
from podoverlay.names import API_VERSION, GROUP, POD, WORKLOAD_KIND
from podoverlay.resource import Resource
from podoverlay.schema.crd import EACH, POD_TEMPLATE_KEY, child_schema, field_names
from podoverlay.schema.node import bundled_schema
from podoverlay.schema.validity.formats import KEY, is_domain
from podoverlay.spec.model_errors import problems_of
from podoverlay.spec.reading import without_nulls
from podoverlay.tree import Json, Location, dig, nests_deeper_than

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*")
_API_NAME = re.compile(r"[a-z]([a-z0-9-]*[a-z0-9])?")
_STEP = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)
_CONDITIONS = ("suspended", "finished")
_LISTS_OF_PATHS = ("claimedVolumes", "reserved", "fixed")


def is_workload_kind(obj: Json) -> bool:
    return obj.get("kind") == WORKLOAD_KIND and str(obj.get("apiVersion")).startswith(f"{GROUP}/")


def name_of(obj: Json) -> str:
    """Returns the kind's name as selectors spell it, also for one that can't be read."""
    return str(dig(obj, "spec", "name") or dig(obj, "spec", "resource", "kind"))


def read_workload_kind(obj: Json) -> Kind:
    """Returns the kind. Raises InvalidObject. Its paths are for `path_problems` to check."""
    if obj.get("apiVersion") != API_VERSION:
        raise InvalidObject([Problem(("apiVersion",), f"expected {API_VERSION}")])
    if not isinstance(spec := obj.get("spec"), dict) or nests_deeper_than(spec, NESTING):
        raise InvalidObject([Problem(("spec",), f"expected a shallow map, got {type_of(spec)}")])
    spec = without_nulls(spec, (), [])
    try:
        WorkloadKindSpec.model_validate(spec)
    except ValidationError as error:
        raise InvalidObject(problems_of(error, WorkloadKindSpec, bundled_schema())) from None
    if spec["resource"] == catalogue()[POD].description["resource"]:
        found: Iterable[Problem] = _pod_problems(spec)
    else:
        found = (*_name_problems(spec), *_role_problems(spec), *_form_problems(spec))
    if problems := [*found, *_expression_problems(spec)]:
        raise InvalidObject(Problem(("spec", *it.location), it.message) for it in problems)
    return read_kind(spec)


def _pod_problems(spec: Json) -> Iterator[Problem]:
    known = {"name": POD, "changes": "Never"} | catalogue()[POD].description
    for key in sorted(spec.keys() - {"mainContainer", "shortNames"}):
        if spec[key] != known.get(key):
            yield Problem((key,), "for pods, this must be as in the catalogue's file")


def _name_problems(spec: Json) -> Iterator[Problem]:
    resource = spec["resource"]
    if resource["group"] in ("", "core", "v1"):
        yield Problem(
            ("resource", "group"), "of the core group, only the catalogue's Pod is served"
        )
    elif resource["group"] == GROUP or not is_domain(resource["group"]):
        yield Problem(
            ("resource", "group"), "expected a workload's API group, such as kubeflow.org"
        )
    for key in ("version", "plural"):
        if not _API_NAME.fullmatch(resource[key]):
            yield Problem(("resource", key), "expected lower-case letters, digits and -")
    for place, name in ((("resource", "kind"), resource["kind"]), (("name",), spec.get("name"))):
        if name and not _NAME.fullmatch(name):
            yield Problem(place, "expected letters and digits, such as JobSet")
    if spec.get("name", resource["kind"]) == "Job":
        yield Problem(("name",), '"Job" is ambiguous; give the kind a name of its own')
    elif spec.get("name", resource["kind"]) == POD and resource["group"]:
        yield Problem(("name",), "this is the name of Kubernetes' own pods; choose another")
    yield from (Problem(("childLabel",), it.message) for it in KEY(spec.get("childLabel")))


def _role_problems(spec: Json) -> Iterator[Problem]:
    places: list[str] = []
    for index, role in enumerate(spec["roles"]):
        at: Location = ("roles", index)
        if "each" in role and "entry" in role:
            yield Problem(at, "give only one of each and entry")
        elif "each" not in role and "nameFrom" in role:
            yield Problem((*at, "nameFrom"), "this is for the entries of `each`; give `name`")
        elif "each" not in role and "name" not in role:
            yield Problem(at, "a single role needs a name")
        if not _STEP.fullmatch(role.get("name", "any")):
            yield Problem((*at, "name"), "expected letters, digits, - and _")
        start = next(key for key in ("each", "entry", "template") if key in role)
        for key in role.keys() - {"name"}:
            yield from _path_form(role[key], (*at, key), from_the_object=key == start)
        place = f"{role[start]}."
        if any(place.startswith(other) or other.startswith(place) for other in places):
            yield Problem((*at, start), "an earlier role is kept at, in or around this path")
        places.append(place)
    if spec.get("changes") == "WhileSuspended" and not spec.get("suspended"):
        yield Problem(("changes",), "WhileSuspended needs `suspended`")


def _form_problems(spec: Json) -> Iterator[Problem]:
    for location, text in _other_paths(spec):
        may_repeat = location[0] not in ("reserved", "selector")
        yield from _path_form(text, location, from_the_object=True, may_repeat=may_repeat)


def _other_paths(spec: Json) -> Iterator[tuple[Location, str]]:
    for key in _LISTS_OF_PATHS:
        yield from (((key, index), text) for index, text in enumerate(spec.get(key, ())))
    yield from ((("defaults", text), text) for text in spec.get("defaults", ()))
    if "selector" in spec:
        yield ("selector",), spec["selector"]


def _path_form(
    text: str, location: Location, from_the_object: bool, may_repeat: bool = False
) -> Iterator[Problem]:
    steps = text.split(".")
    if not all(_STEP.fullmatch(step) or (may_repeat and step == EACH) for step in steps):
        yield Problem(location, "expected names with dots between them, such as spec.template")
    elif from_the_object and (steps[0] != "spec" or (len(steps) < 2 and "fixed" not in location)):
        yield Problem(location, "this path starts at the object, so it must lead into spec")


def _expression_problems(spec: Json) -> Iterator[Problem]:
    texts: dict[Location, str] = {(key,): spec[key] for key in _CONDITIONS if key in spec}
    for index, rule in enumerate(spec.get("rules", ())):
        texts["rules", index, "rule"] = re.sub(r"\bself\b", OBJECT, rule["rule"])
    # Tests check the catalogue's, which spares an idle operator the memory of the CEL library.
    known = catalogue().get(spec.get("name") or spec["resource"]["kind"])
    if known and all(spec.get(it) == known.description.get(it) for it in (*_CONDITIONS, "rules")):
        return
    for location, text in texts.items():
        if not field_of(text) and (cause := _why_it_is_no_condition(text)):
            yield Problem(location, cause)


def _why_it_is_no_condition(text: str) -> str:
    from podoverlay.expressions.checking import Types
    from podoverlay.expressions.program import compiled

    try:
        program = compiled(text)
        if others := sorted(program.read_tree.keys() - {OBJECT}):
            return f"it can read only {OBJECT}, and not {others[0]}"
        Types({}).check_condition(program)
    except BadExpression as error:
        return str(error)
    return ""


def clash(kind: Kind, served: Iterable[Kind]) -> Problem | None:
    for other in served:
        if other.name.lower() == kind.name.lower():
            return Problem(("spec", "name"), f"{other.name} is served already; choose another name")
        ours, theirs = kind.resource, other.resource
        if ours.crd_name == theirs.crd_name or (ours.group, ours.kind) == (
            theirs.group,
            theirs.kind,
        ):
            return Problem(("spec", "resource"), f"it is served already, as {other.name}")
    return None


def crd_mismatch(resource: Resource, crd: Json) -> Problem | None:
    kind, scope = dig(crd, "spec", "names", "kind"), dig(crd, "spec", "scope")
    return resource_mismatch(resource, kind or resource.kind, scope != "Cluster")


def resource_mismatch(resource: Resource, kind: str, is_namespaced: bool) -> Problem | None:
    """Returns why a WorkloadKind can't be right about a resource that is so served."""
    at = "spec", "resource"
    if kind != resource.kind:
        return Problem((*at, "kind"), f'{resource.plural} are of the kind "{kind}"')
    return None if is_namespaced else Problem(at, "a workload must be in a namespace")


def path_problems(kind: Kind, schema: Json) -> list[Problem]:
    """Returns where the paths of a declared kind do not fit its CRD."""
    problems: list[Problem] = []
    for index, source in enumerate(kind.roles):
        problems += _role_path_problems(source, schema, ("spec", "roles", index))
    paths = [(at, tuple(text.split("."))) for at, text in _other_paths(kind.description)]
    for key in _CONDITIONS:
        text = kind.description.get(key, "")
        is_known = kind.name in catalogue() and catalogue()[kind.name].description.get(key) == text
        reads = [field_of(text)] if field_of(text) else [] if is_known else paths_read(text)
        paths += (((key,), read) for read in reads if read[:1] != ("metadata",))
    for location, path in paths:
        if isinstance(found := _follow(schema, path, ()), str):
            problems.append(Problem(("spec", *location), found))
    return problems


def _role_path_problems(source: RoleSource, schema: Json, at: Location) -> Iterator[Problem]:
    start = (*at, "each" if source.is_list else "entry")
    if isinstance(holder := _follow(schema, source.path, ()), str):
        yield Problem(start, holder)
        return
    is_a_list = holder.get("type") == "array"
    if source.is_list and not is_a_list and holder.get("type", "object") != "object":
        yield Problem(start, f"{'.'.join(source.path)} is neither a list nor a map")
    elif source.is_list and field_names(holder):
        yield Problem(
            start, f"{'.'.join(source.path)} has fixed fields; give each role its `entry`"
        )
    elif is_a_list and not source.is_list:
        yield Problem(start, f"{'.'.join(source.path)} is a list; write `each`")
    elif is_a_list and not (source.name or source.name_from):
        yield Problem(at, "the entries of a list need `nameFrom` or `name`")
    else:
        entry = (child_schema(holder, EACH) or {}) if source.is_list else holder
        if isinstance(name := _follow(entry, source.name_from, source.entry_path), str):
            yield Problem((*at, "nameFrom"), name)
        elif source.name_from and name.get("type", "string") != "string":
            yield Problem((*at, "nameFrom"), "this field holds no string")
        if cause := _why_it_is_no_template(entry, source):
            yield Problem((*at, "template"), cause)


def _why_it_is_no_template(entry: Json, source: RoleSource) -> str:
    holder = entry
    for depth, key in enumerate(source.template):
        if POD_TEMPLATE_KEY in holder:
            return f"the pod template is {'.'.join(source.template[:depth])}; end the path there"
        if isinstance(
            found := _follow(holder, (key,), source.entry_path + source.template[:depth]), str
        ):
            return found
        holder = found
    is_unknown = holder.get("type", "object") == "object" and child_schema(holder, "spec") == {}
    if POD_TEMPLATE_KEY in holder or is_unknown:
        return ""
    inner = next(_templates_in(entry, ()), None)
    hint = f'did you mean "{".".join(inner)}"?' if inner else "one has spec.containers"
    return f"{'.'.join(source.entry_path + source.template)} is no pod template; {hint}"


def _templates_in(schema: Json, path: FieldPath) -> Iterator[FieldPath]:
    if POD_TEMPLATE_KEY in schema:
        yield path
    for key in field_names(schema):
        yield from _templates_in(schema["properties"][key], (*path, key))


def _follow(schema: Json, path: FieldPath, start: FieldPath) -> Json | str:
    """Returns the schema at the path, or why there is none."""
    for depth, key in enumerate(path):
        if (child := child_schema(schema, key)) is None:
            place, names = ".".join(start + path[:depth]) or "the object", field_names(schema)
            if schema.get("type") == "array":
                return f"{place} is a list, which a role can pass only through `each`"
            return f'{place} has no field "{key}"' + (f"; {suggest(key, names)}" if names else "")
        schema = child
    return schema
