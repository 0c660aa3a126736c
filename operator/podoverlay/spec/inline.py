"""A job's own patch: from the text of its annotations to one overlay version."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from podoverlay.errors import InvalidObject, Problem, type_of
from podoverlay.files.json_reader import read_json
from podoverlay.files.yaml_reader import SyntaxProblem, read_yaml
from podoverlay.limits import INLINE_ALIASED_VALUES, INLINE_BYTES, KIB, MIB
from podoverlay.names import API_VERSION, INLINE, NAMESPACED_KIND, PATCH
from podoverlay.recent import RecentResults
from podoverlay.schema.node import PodSchema
from podoverlay.sizes import parsed_size
from podoverlay.spec.content import ON_TEMPLATE, OverlayContent, digest_of
from podoverlay.spec.model import OverlaySpec
from podoverlay.spec.overlay import Overlay
from podoverlay.spec.paths import FIELD_PARTS, FRAGMENTS
from podoverlay.spec.reading import NO_SPACE, read_overlay
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import Json, Location, dig

PATCH_KEYS = ("remove", *FRAGMENTS, "containerSelector", "initContainersFirst")
ENTRY_LISTS = ("roles", "auxiliary")
_OF_AN_OVERLAY = {info.alias for info in OverlaySpec.model_fields.values()}
# Below that of any overlay.
_PRIORITY = -(2**31) - 1
_TOO_LARGE = f"is larger than {INLINE_BYTES // KIB} KiB, with those of all roles"
_NO_EXPRESSION = "an inline patch holds no expression"
_ONLY_PODS = "an inline patch reaches only pods; write this field in the workload itself"


class InlinePatches(NamedTuple):
    """All of one workload's."""

    version: OverlayVersion | None
    # Each as if it were an overlay, by the words for where it stands.
    parts: Mapping[str, Overlay]


# A launcher gives job after job the same patches.
_RECENT = RecentResults[InlinePatches](room=2 * MIB)


def read_inline(
    own: str, of_roles: Mapping[str, str], schema: PodSchema, checkpoint: Callable[[], None]
) -> InlinePatches:
    """Returns the patches of a workload and its templates. `of_roles` has each distinct text on a
    template with the key of a role that has it. Raises InvalidObject."""
    if known := _RECENT.get(key := (schema, own, *of_roles.items())):
        return known
    if len(text := "".join((own, *of_roles)).encode()) > INLINE_BYTES:
        raise InvalidObject([Problem((), f"{PATCH} {_TOO_LARGE}")])
    parts, patches, locations = {}, list[Json](), list[Location]()
    for written, role in ((own, ""), *sorted(of_roles.items())):
        checkpoint()
        where = f"{PATCH} on {role}" if role else PATCH
        try:
            overlay = _read(written, bool(role), schema)
        except InvalidObject as error:
            raise InvalidObject(worded(it, where) for it in error.problems) from None
        if overlay:
            parts[where], content = overlay, overlay.version.content
            condition = {ON_TEMPLATE: digest_of(written.encode())} if role else {}
            patches += (patch | condition for patch in content.body["patches"])
            locations += (it[1:] for it in content.locations)
    body = {"mode": "Override", "priority": _PRIORITY, "patches": patches}
    version = OverlayVersion(INLINE, OverlayContent(body, locations)) if patches else None
    found = InlinePatches(version, parts)
    _RECENT.put(key, found, 2 * parsed_size(text + (version.content.json if version else b"")))
    return found


def worded(problem: Problem, where: str) -> Problem:
    """Returns a problem of a part, placed in its annotation. That has no `spec` above it."""
    return Problem((), f"{where}: {replace(problem, location=problem.location[1:])}")


def _read(text: str, is_on_a_template: bool, schema: PodSchema) -> Overlay | None:
    try:
        found = read_json(text) if text.lstrip().startswith("{") else None
        documents = [it[0] for it in found or read_yaml(text, INLINE_ALIASED_VALUES)]
    except SyntaxProblem as error:
        raise InvalidObject([Problem((), f"line {error.line}: {error.message}")]) from None
    if len(documents := [it for it in documents if it not in (None, {})]) > 1:
        raise InvalidObject([Problem((), f"holds {len(documents)} documents; make them one")])
    return checked_patch(documents[0], schema, is_on_a_template) if documents else None


def checked_patch(patch: Any, schema: PodSchema, is_on_a_template: bool = False) -> Overlay:
    """Returns one patch as an overlay, with all the checks of one. Raises InvalidObject."""
    if problems := list(_beyond_a_patch(patch, is_on_a_template)):
        raise InvalidObject(problems)
    head = {"apiVersion": API_VERSION, "kind": NAMESPACED_KIND, "metadata": {"name": "inline"}}
    overlay = read_overlay(head | {"spec": patch}, schema)
    if slips := [it for it in overlay.warnings if it.message == NO_SPACE]:
        raise InvalidObject(slips)
    return overlay


def _beyond_a_patch(patch: Any, is_on_a_template: bool) -> Iterator[Problem]:
    """Yields what an overlay may have, and an inline patch may not."""
    if not isinstance(patch, dict):
        yield Problem((), f"expected a map with {', '.join(FRAGMENTS)}, got {type_of(patch)}")
        return
    if "apiVersion" in patch or "kind" in patch:
        yield Problem((), "it is a whole manifest; give only what an overlay has under spec")
        return
    entries: list[tuple[Location, Json]] = [(("spec",), patch)]
    for key, value in patch.items():
        if key in ENTRY_LISTS and is_on_a_template:
            cause = "a patch on a pod template is for that role alone; put this one on the workload"
            yield Problem(("spec", key), cause)
        elif key in ENTRY_LISTS and isinstance(value, list):
            entries += ((("spec", key, at), it) for at, it in enumerate(value) if type(it) is dict)
        elif key in _OF_AN_OVERLAY - {*PATCH_KEYS, *ENTRY_LISTS, *FIELD_PARTS, "when"}:
            cause = _NO_EXPRESSION if key == "variables" else "only an overlay has this field"
            yield Problem(("spec", key), cause)
    for location, entry in entries:
        for place in (("when",), ("containerSelector", "when")):
            if dig(entry, *place) is not None:
                yield Problem((*location, *place), _NO_EXPRESSION)
        yield from (Problem((*location, key), _ONLY_PODS) for key in FIELD_PARTS if key in entry)
