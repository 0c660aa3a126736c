"""The parts of a patch that are for the fields beside the template: `workload` and `roleSpec`.

These checks need no kind. `kinds/overlay_checks.py` has those that do.
"""

from collections.abc import Iterator
from typing import Any

from podoverlay.errors import Problem, suggest, type_of
from podoverlay.names import GROUP, PATCH, SKIP, TASK_LABELS, USE
from podoverlay.schema.crd import value_problems
from podoverlay.schema.validity.formats import ANNOTATION_KEY, KEY, LABEL_VALUE
from podoverlay.spec.paths import FIELD_PARTS
from podoverlay.spec.references import has_references, is_whole, pieces_of
from podoverlay.tree import Json, Location, dig

_SCALING = "replica counts and bounds are for the workload's author and its autoscaler"
# By name, the fields that no overlay may set in any kind, each with the reason.
RESERVED = {
    **dict.fromkeys(("replicas", "minReplicas", "maxReplicas", "numOfHosts"), _SCALING),
    **dict.fromkeys(("minAvailable", "scaleStrategy", "parallelism", "completions"), _SCALING),
    "suspend": "suspension is for the workload's author and its queue",
    "submitterPodTemplate": "patch it in `auxiliary`, as the task submitter",
    "autoscalerOptions": "patch them in `auxiliary`, as the task autoscaler",
}
SAYS_WHAT_IT_IS = "it identifies the workload to its controllers"
# Maps whose keys are the user's words, not fields.
_FREE_FORM = ("labels", "annotations", "matchLabels", "nodeSelector", "rayStartParams")

_TEXTS = {"type": "object", "additionalProperties": {"type": "string"}}
METADATA_SCHEMA: Json = {"type": "object", "properties": {"labels": _TEXTS, "annotations": _TEXTS}}
_WORKLOAD_SCHEMA = {
    "type": "object",
    "properties": {"metadata": METADATA_SCHEMA, "spec": {"type": "object"}},
}


def why_reserved(key: str, holder: object) -> str | None:
    """Returns why no overlay may set a key, or nothing. For a key at any depth, in a map of this
    name. A kind may hand a map on to its Jobs."""
    if holder == "labels" and key in TASK_LABELS:
        return SAYS_WHAT_IT_IS
    if holder == "annotations" and key in (SKIP, USE, PATCH):
        return "only the workload's author may set this annotation"
    return None if holder in _FREE_FORM else RESERVED.get(key)


def is_a_reference(value: Any) -> bool:
    return isinstance(value, str) and has_references(value)


def workload_problems(part: Json, location: Location, has_variables: bool) -> Iterator[Problem]:
    def is_unknown(value: Any) -> bool:
        return has_variables and is_a_reference(value) and is_whole(pieces_of(value))

    for key, value in part.items():
        place = (*location, key)
        if key in METADATA_SCHEMA["properties"]:
            yield Problem(place, "unknown field; it belongs under metadata")
        elif key not in _WORKLOAD_SCHEMA["properties"]:
            hint = suggest(key, _WORKLOAD_SCHEMA["properties"])
            yield Problem(place, f"unknown field; {hint}")
        elif not isinstance(value, dict):
            yield Problem(place, f"expected a map, got {type_of(value)}")
        elif key == "spec":
            yield from spec_problems(value, place, has_variables)
        elif problems := list(value_problems(value, METADATA_SCHEMA, place, is_unknown=is_unknown)):
            yield from problems
        else:
            yield from metadata_problems(value, place, has_variables)


def metadata_problems(
    metadata: Json, location: Location, has_variables: bool = False
) -> Iterator[Problem]:
    for field, entries in metadata.items():
        for key, value in entries.items() if isinstance(entries, dict) else ():
            place = (*location, field, key)
            faults = [*(KEY.strict if field == "labels" else ANNOTATION_KEY)(key)]
            if field == "labels" and not (has_variables and is_a_reference(value)):
                faults += LABEL_VALUE(value)
            yield from (Problem(place, fault.message) for fault in faults)
            if field == "annotations" and key.startswith(f"{GROUP}/"):
                yield Problem(place, "an overlay can't set podoverlay's own annotations")


def nested_metadata_problems(fields: Json, location: Location = ()) -> Iterator[Problem]:
    """Yields the problems in labels and annotations deep in a spec. No CRD checks the labels that a
    controller will give to what it makes."""
    for key, value in fields.items():
        if isinstance(value, dict) and key == "metadata":
            place = (*location, key)
            texts = {it: value[it] for it in METADATA_SCHEMA["properties"] if it in value}
            problems = list(value_problems(texts, METADATA_SCHEMA, place))
            yield from problems or metadata_problems(texts, place)
        elif isinstance(value, dict):
            yield from nested_metadata_problems(value, (*location, key))


def spec_problems(part: Json, location: Location, has_variables: bool) -> Iterator[Problem]:
    for key, value in part.items():
        place = (*location, key)
        if has_variables and has_references(key):
            yield Problem(place, "a key can't hold a variable; compute the whole map instead")
        elif key.startswith("$"):
            yield Problem(place, "patch directives are not supported")
        elif why := why_reserved(key, location[-1]):
            yield Problem(place, f"an overlay can't set this; {why}")
        elif isinstance(value, dict):
            yield from spec_problems(value, place, has_variables)


def keys_in(part: Any) -> Iterator[str]:
    """Yields the keys at any depth, but for those within a list, which is one value."""
    for key, value in part.items() if isinstance(part, dict) else ():
        yield key
        yield from keys_in(value)


def sets_fields(overlay: Json) -> bool:
    """Returns whether a manifest that has not been checked has a `workload` or `roleSpec`."""
    lists = (dig(overlay, "spec", key) for key in ("roles", "auxiliary"))
    patches = [overlay.get("spec"), *(it for some in lists if type(some) is list for it in some)]
    return any(dig(patch, key) for patch in patches for key in FIELD_PARTS)
