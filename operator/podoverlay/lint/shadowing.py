"""Finds the fields that an overlay can never win, as a stronger one sets them wherever it acts.

It goes by the overlays alone, and says nothing where that takes a workload or an expression.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from podoverlay.engine import OverlayIndex
from podoverlay.errors import Problem, abridge
from podoverlay.merge.env import extends_itself
from podoverlay.merge.leaves import Leaves, differ_at, leaves_under
from podoverlay.names import DEFAULT_KINDS, EVERY_KIND, NAME_LABEL
from podoverlay.schema.node import FREE, PodSchema
from podoverlay.schema.rules import ListRule
from podoverlay.spec.overlay import Overlay
from podoverlay.spec.patch import Patch
from podoverlay.spec.paths import (
    ALL_CONTAINERS,
    MAIN_CONTAINER,
    ROLE_SPEC,
    WORKLOAD,
    Path,
    format_path,
)
from podoverlay.spec.selectors import Globs

_Labels = Mapping[str, str]


class _Wishes(NamedTuple):
    """What one patch sets, in those of its parts that are not computed."""

    patch: Patch
    leaves: Leaves


def shadowed_fields(
    index: OverlayIndex, schema: PodSchema, namespaces: Mapping[str, _Labels]
) -> Iterator[tuple[Overlay, Problem]]:
    """Yields each overlay with a warning. `namespaces` has the labels of those that are known."""

    @cache
    def wishes(overlay: Overlay) -> list[_Wishes]:
        return [_Wishes(it, _leaves(it, schema)) for it in overlay.version.content.patches]

    rivals: dict[str, list[Overlay]] = {}
    for overlay in (it for it in index if _is_unconditional(it) and not index.canaries(it.key)):
        rivals.setdefault(overlay.namespace, []).append(overlay)
    for weak in (it for it in index if not it.version.replaces):
        near = (it for scope in dict.fromkeys(("", weak.namespace)) for it in rivals.get(scope, ()))
        for strong in (it for it in near if _reaches_all_of(it, weak, namespaces)):
            for own in wishes(weak):
                theirs = [it for it in wishes(strong) if _reaches_its_roles(it.patch, own.patch)]
                adds = any(it.patch.adds for it in wishes(strong))
                lost = (path for path in own.leaves if _is_lost(path, own, theirs, adds))
                if fields := abridge(map(format_path, lost)):
                    message = (
                        f"what this sets for {fields} never takes effect, as overlay {strong.id} "
                        "takes precedence and applies everywhere that this one does"
                    )
                    yield weak, Problem(weak.version.content.locations[own.patch.number], message)


def _is_unconditional(overlay: Overlay) -> bool:
    is_for_some = overlay.opt_in or overlay.percent not in (None, 100) or overlay.version.replaces
    return not (is_for_some or overlay.dry_run or overlay.version.content.when)


def _reaches_all_of(strong: Overlay, weak: Overlay, namespaces: Mapping[str, _Labels]) -> bool:
    if strong.version.strength <= weak.version.strength or not strong.labels.covers(weak.labels):
        return False
    if weak.namespace:
        is_known = weak.namespace in namespaces or all(
            it.key == NAME_LABEL for it in strong.namespaces.requirements
        )
        labels = {**namespaces.get(weak.namespace, {}), NAME_LABEL: weak.namespace}
        is_everywhere = is_known and strong.reaches_namespace(weak.namespace, labels)
    else:
        is_everywhere = strong.namespaces.covers(weak.namespaces)
    if strong.kinds:
        has_its_kinds = all(map(strong.names_kind, weak.kinds or [EVERY_KIND]))
    else:
        has_its_kinds = set(weak.kinds or ()) <= set(DEFAULT_KINDS)
    pods = strong.version.content.pod_selector.covers(weak.version.content.pod_selector)
    return is_everywhere and has_its_kinds and pods and _covers(strong.names, weak.names)


def _reaches_its_roles(strong: Patch, weak: Patch) -> bool:
    has_its_tasks = set(weak.tasks) <= set(strong.tasks) if weak.tasks else not strong.tasks
    spares_no_more = not strong.without_resources or (
        weak.without_resources and weak.without_resources.covers(strong.without_resources)
    )
    return bool(
        has_its_tasks
        and not strong.when
        and spares_no_more
        and _covers(strong.names, weak.names)
        and _covers(strong.with_resources, weak.with_resources)
    )


def _covers(wide: Globs | None, narrow: Globs | None) -> bool:
    return not wide or bool(narrow and wide.covers(narrow))


def _is_lost(path: Path, own: _Wishes, theirs: list[_Wishes], adds_containers: bool) -> bool:
    """`allContainers` has the main container too, but none that its own overlay adds."""
    if path[0] == ALL_CONTAINERS and adds_containers:
        return False
    places = [path, (ALL_CONTAINERS, *path[1:])] if path[0] == MAIN_CONTAINER else [path]
    for patch, leaves in reversed(theirs):
        for place in (it for it in places if not (it[0] == ALL_CONTAINERS and patch.selector)):
            if place in leaves:
                return differ_at(own.leaves, {path: leaves[place]}, path)
            if any(place[: len(removed)] == removed for removed in patch.remove):
                return True
    return False


def _leaves(patch: Patch, schema: PodSchema) -> Leaves:
    """Returns the values that take the place of others. Some narrow or extend those instead."""
    parts = {
        "template": ((), patch.template, schema.template),
        MAIN_CONTAINER: ((MAIN_CONTAINER,), patch.main_container, schema.container),
        ALL_CONTAINERS: ((ALL_CONTAINERS,), patch.all_containers, schema.container),
        WORKLOAD: ((WORKLOAD,), patch.workload, FREE),
        ROLE_SPEC: ((ROLE_SPEC,), patch.role_spec, FREE),
    }
    return {
        path: (value, node)
        for key, part in parts.items()
        if key not in patch.computed
        for path, (value, node) in leaves_under(*part).items()
        if node.list_rule is not ListRule.NARROW
        and not (node.type_name == "EnvVar" and extends_itself(value))
    }
