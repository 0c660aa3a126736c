"""An overlay's content as it is for a pod. Its record holds that, and so repeats just as much."""

from collections.abc import Callable, Collection
from functools import lru_cache, partial

from podoverlay.schema.containers import CONTAINER_LISTS
from podoverlay.spec.content import ENTRY_CONDITIONS, OverlayContent
from podoverlay.spec.paths import ALL_CONTAINERS, FIELD_PARTS, WORKLOAD, Where, parse_path
from podoverlay.spec.selectors import Globs
from podoverlay.tree import Json, Location, dig

_REMEMBERED = 256


def for_a_pod(content: OverlayContent) -> OverlayContent:
    """Returns it with the labels and annotations of `workload` in `template`, as a pod is both."""
    return _for_a_pod(content) if content.field_names else content


@lru_cache(maxsize=_REMEMBERED)
def _for_a_pod(content: OverlayContent) -> OverlayContent:
    return _narrowed(content, _with_the_workloads_metadata)


@lru_cache(maxsize=_REMEMBERED)
def for_containers(content: OverlayContent, names: frozenset[str]) -> OverlayContent:
    """Returns what it does to these containers alone, by `allContainers` or by name."""
    return _narrowed(content, partial(_for_containers, sorted(names)))


def _narrowed(content: OverlayContent, parts_of: Callable[[Json], Json]) -> OverlayContent:
    patches, locations = [], list[Location]()
    for at, patch in enumerate(content.body["patches"]):
        if "tasks" not in patch and (parts := parts_of(patch)):
            patches.append({key: patch[key] for key in ENTRY_CONDITIONS if key in patch} | parts)
            locations += content.locations[at : at + 1]
    narrowed = OverlayContent(content.body | {"patches": patches}, locations)
    narrowed.sound_parts = content.sound_parts
    return narrowed


def _with_the_workloads_metadata(patch: Json) -> Json:
    parts = {k: it for k, it in patch.items() if k not in (*ENTRY_CONDITIONS, *FIELD_PARTS)}
    template, metadata = parts.get("template", {}), dig(patch, WORKLOAD, "metadata")
    if not (isinstance(metadata, dict) and isinstance(own := template.get("metadata", {}), dict)):
        return parts
    # A map that is a variable as a whole can't be joined with another.
    both = (k for k in own.keys() & metadata.keys() if type(own[k]) is type(metadata[k]) is dict)
    joined = metadata | own | {key: metadata[key] | own[key] for key in sorted(both)}
    return parts | {"template": template | {"metadata": joined}}


def _for_containers(names: list[str], patch: Json) -> Json:
    selector = patch.get("containerSelector", {})
    selected = list(filter(Globs(selector.get("names") or ["*"]).match, names))
    spec = {
        key: named
        for key in CONTAINER_LISTS
        if isinstance(listed := dig(patch, "template", "spec", key), list)
        and (named := [it for it in listed if dig(it, "name") in names])
    }
    parts: Json = {
        "remove": [it for it in patch.get("remove", ()) if _is_within(it, names, selected)],
        "template": {"spec": spec} if spec else None,
        ALL_CONTAINERS: selected and patch.get(ALL_CONTAINERS),
    }
    parts = {key: part for key, part in parts.items() if part}
    selects = parts and selected
    return parts | {"containerSelector": selector | {"names": selected}} if selects else parts


def _is_within(text: str, names: Collection[str], selected: Collection[str]) -> bool:
    """Returns whether a path of `remove` is of a field of these containers."""
    if (path := parse_path(text))[0] == ALL_CONTAINERS:
        return bool(selected)
    named = [Where((("name", name),)) for name in names]
    return len(path) > 3 and path[1] in CONTAINER_LISTS and path[2] in named
