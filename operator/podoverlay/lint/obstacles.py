"""Warns of what would keep pods from starting, as an overlay is written."""

import contextlib
from collections.abc import Iterator, Mapping

from podoverlay.engine import (
    Context,
    UnreadableRecord,
    WorkloadMerger,
    added_obstacles,
    replayed,
)
from podoverlay.errors import Problem, abridge, format_location
from podoverlay.kinds.workload import Workload
from podoverlay.merge.target import containers_of
from podoverlay.scheduling.obstacles import POOL_AT_ZERO, Obstacle, Site
from podoverlay.scheduling.references import all_references
from podoverlay.schema.pod_security import Level, enforced_level
from podoverlay.schema.quantity import must_be_equal
from podoverlay.spec.overlay import Overlay
from podoverlay.spec.paths import ALL_CONTAINERS, MAIN_CONTAINER, format_path
from podoverlay.spec.version import OverlayVersion
from podoverlay.tree import Json, Location, dig

_MOST_NAMESPACES = 50


def written_obstacles(
    overlay: Overlay, context: Context, namespaces: Mapping[str, Mapping[str, str]]
) -> Iterator[Problem]:
    """Yields those that its own values would bring to any pod. `namespaces` has the labels of
    those that are known."""
    if overlay.namespace:
        reached = [overlay.namespace]
    else:
        reached = [k for k, it in namespaces.items() if overlay.reaches_namespace(k, it)]
    levels: dict[Level, list[str]] = {}
    for name in reached:
        if level := enforced_level(namespaces.get(name, {}), context.schema):
            levels.setdefault(level, []).append(name)
    searched = reached if 0 < len(reached) <= _MOST_NAMESPACES else [""]
    sites = [Site(context.surroundings, name) for name in searched]
    for location, template, depth in _parts(overlay):
        context.checkpoint()
        for obstacle in _obstacles(template.get("spec") or {}, sites):
            field = obstacle.field[depth if obstacle.field[:1] == ("spec",) else 0 :]
            place = ".".join(filter(None, (format_location(location), format_path(field))))
            doubt = f"; {POOL_AT_ZERO}" * obstacle.is_of_nodes
            yield Problem((), f"{place}: {obstacle.message}{doubt}")
        for level, names in levels.items():
            for breach in (it for it in level.breaches(template) if it.value is not None):
                yield Problem(
                    (*location, *breach.location[depth:]),
                    f"Pod Security's {level.name} level forbids this in {abridge(names)}, "
                    "so the overlay is left out of workloads there",
                )


def _parts(overlay: Overlay) -> Iterator[tuple[Location, Json, int]]:
    """Yields the place of each fragment, it as a pod template, and how deep it lies in that."""
    content = overlay.version.content
    for location, patch in zip(content.locations, content.patches, strict=True):
        if patch.template:
            yield (*location, "template"), patch.template, 0
        parts = {ALL_CONTAINERS: patch.all_containers, MAIN_CONTAINER: patch.main_container}
        for part, fragment in parts.items():
            if fragment:
                yield (*location, part), {"spec": {"containers": [fragment]}}, 3


def _obstacles(spec: Json, sites: list[Site]) -> Iterator[Obstacle]:
    """Yields an object only if no namespace has it. Most may have no workload that needs it."""
    for reference in all_references(spec):
        if all(any(site.missing([reference])) for site in sites):
            yield from sites[0].missing([reference])
    sure = [{"resources": {"requests": _surely_asked(it)}} for it in spec.get("containers") or ()]
    placed = {
        k: spec[k]
        for k in ("nodeSelector", "affinity", "nodeName", "runtimeClassName")
        if spec.get(k)
    }
    if placed or any(map(_surely_asked, containers_of({"spec": spec}))):
        # The workload, or another overlay, may bring the tolerations.
        yield from sites[0].no_node(
            placed | {"containers": sure, "tolerations": [{"operator": "Exists"}]}
        )


def _surely_asked(container: Json) -> Json:
    """Returns its requests. A limit of CPU or memory may meet a smaller one of the author's."""
    limits, requests = (dig(container, "resources", key) or {} for key in ("limits", "requests"))
    return {name: it for name, it in limits.items() if must_be_equal(name)} | requests


def obstacle_on(workload: Workload, version: OverlayVersion, context: Context) -> str:
    """Returns one that arises only beside a workload's own values, and quotes none of those."""
    with contextlib.suppress(UnreadableRecord):
        now = replayed(workload, context)
        others = (it for it in now.versions.values() if it.slot != version.slot)
        then = WorkloadMerger(now.original, context).merge([*others, version], start=now)
        before, after = now.values(), then.values()
        for role, obstacle in added_obstacles(now.original, before, after, before | after, context):
            missing = obstacle.reference
            what = (
                f"the {missing.kind} that it names does not exist"
                if missing
                else "no node would fit"
            )
            title = f"{workload.kind.name} {context.namespace}/{workload.name}"
            return f"on {role} of {title}, {what}; `podoverlay diff` says more"
    return ""
