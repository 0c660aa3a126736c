"""Entries with different keys that a pod can't have side by side. An Override's takes the place of
its rival, and a Default's gives way."""

from typing import Any

from podoverlay.names import KUEUE_TOPOLOGY
from podoverlay.schema.containers import cleaned_path
from podoverlay.tree import ABSENT, Json, annotations_of, dig, with_value, with_values

PATH_KEYS = {"volumeMounts": "mountPath", "volumeDevices": "devicePath"}


def without_rivals(container: Json, fragment: Json, override: bool) -> tuple[Json, Json]:
    """Returns a container and a fragment for it, so that merging them by key leaves no rivals."""
    for field, key in PATH_KEYS.items():
        if field in fragment and container.get(field):
            if override:
                container = _with_paths_of(fragment, container, field, key)
            else:
                fragment = _with_paths_of(container, fragment, field, key)
    if "resources" in fragment and fragment["resources"].get("claims"):
        return _with_claims_settled(container, fragment, override)
    return container, fragment


def _with_paths_of(winner: Json, loser: Json, field: str, key: str) -> Json:
    """Returns the loser with the winner's spelling of each path that both have."""
    spellings = {cleaned_path(it.get(key)): it.get(key) for it in winner[field]}
    entries = [
        it | {key: spellings.get(cleaned_path(it.get(key)), it.get(key))} for it in loser[field]
    ]
    return loser if entries == loser[field] else {**loser, field: entries}


def _with_claims_settled(container: Json, fragment: Json, override: bool) -> tuple[Json, Json]:
    """Returns both so that no claim is there whole and also by a request. A request of a claim that
    the container has whole adds nothing."""
    present, asked = dig(container, "resources", "claims") or [], fragment["resources"]["claims"]
    had = {it.get("name") for it in present}
    new = [
        it
        for it in asked
        if it["name"] not in _whole_claims(present)
        and (override or it.get("request") or it["name"] not in had)
    ]
    kept = [it for it in present if it.get("name") not in _whole_claims(new)]
    return _with_claims(container, present, kept), _with_claims(fragment, asked, new)


def _whole_claims(claims: list[Json]) -> set[Any]:
    return {it.get("name") for it in claims if not it.get("request")}


def _with_claims(holder: Json, before: list[Json], claims: list[Json]) -> Json:
    if claims == before:
        return holder
    resources = with_value(holder["resources"], "claims", claims or ABSENT)
    return with_value(holder, "resources", resources or ABSENT)


def without_other_topology(template: Json, fragment: Json) -> Json:
    """Returns a template without the topology annotations that are rivals of an Override's."""
    asked = annotations_of(fragment)
    if asked.keys().isdisjoint(KUEUE_TOPOLOGY):
        return template
    rivals = (it for it in KUEUE_TOPOLOGY if it in annotations_of(template) and it not in asked)
    return with_values(template, ((("metadata", "annotations", it), ABSENT) for it in rivals))
