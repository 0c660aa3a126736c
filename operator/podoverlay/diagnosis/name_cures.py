"""The changes to a template that would have it name an object which exists."""

import difflib
from collections.abc import Collection
from typing import Any

from podoverlay.diagnosis.findings import Cure, is_a_typo_of
from podoverlay.merge.target import Target
from podoverlay.scheduling.obstacles import usable
from podoverlay.scheduling.references import CLUSTER_WIDE, Reference
from podoverlay.spec.paths import MAIN_CONTAINER, Path, Where, format_path
from podoverlay.tree import Json, dig, with_value

_MOST_NAMES = 5


def name_cures(reference: Reference, known: Collection[str], role: Target) -> list[Cure]:
    """Returns the nearest names. Which data a job gets is never for us to say."""
    kind, name, field = reference
    is_of_the_pod = len(field) == 2
    cures = []
    for other in difflib.get_close_matches(name, usable(known), _MOST_NAMES, 0) if field else ():
        is_a_typo = is_of_the_pod and is_a_typo_of(name, other)
        if patch := _naming(other, field, role):
            cures.append(Cure(f"use the {kind} {other}", patch, is_a_typo, not is_a_typo))
    if kind in CLUSTER_WIDE and dig(role.value, *map(str, field)):
        cures.append(Cure(f"use no {kind}", {"remove": [format_path(field)]}, is_a_guess=True))
    return cures


def _naming(name: str, field: Path, role: Target) -> Json | None:
    """Returns a patch that puts a name at a field, or None if that is not in the role's own
    template."""
    if len(field) == 2:
        key = "serviceAccountName" if field[1] == "serviceAccount" else str(field[1])
        return {"template": {"spec": {key: name}}}
    # The volume, variable or source that holds it is written whole.
    depth = 3 if field[1] == "volumes" else 5
    if (entry := _at(role.value, field[:depth])) is None:
        return None
    part = {str(field[depth - 2]): [_with(entry, field[depth:], name)]}
    patch: Json = {"remove": [format_path(field[:depth])]} if "envFrom" in part else {}
    if field[1] == "volumes":
        return patch | {"template": {"spec": part}}
    if (container := _at(role.value, field[:3])["name"]) == role.main:
        return patch | {MAIN_CONTAINER: part}
    return patch | {"template": {"spec": {str(field[1]): [{"name": container, **part}]}}}


def _at(value: Any, path: Path) -> Any:
    for step in path:
        if isinstance(step, Where):
            value = next((it for it in value or () if _matches(it, step)), None)
        else:
            value = dig(value, str(step))
    return value


def _with(value: Any, path: Path, name: str) -> Any:
    if not path:
        return name
    if isinstance(step := path[0], Where):
        return [_with(it, path[1:], name) if _matches(it, step) else it for it in value]
    return with_value(value, str(step), _with(value.get(step), path[1:], name))


def _matches(entry: Json, step: Where) -> bool:
    return all(dig(entry, *key.split(".")) == wanted for key, wanted in step.conditions)
