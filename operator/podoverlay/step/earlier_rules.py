"""Lets what an earlier release merged stand, where today's rules would merge it otherwise."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations, islice

from podoverlay.merge.draft import Draft
from podoverlay.merge.faults import FlawFinder
from podoverlay.merge.layers import merge_role, merging_order
from podoverlay.merge.role import Role
from podoverlay.merge.walker import OverLimit
from podoverlay.overlay.content import Layer
from podoverlay.schema.equality import same
from podoverlay.schema.node import PodSchema
from podoverlay.step.composition import Composition, compose, reaches_of
from podoverlay.tree import Json
from podoverlay.workloads.workload import Workload

_TRIALS = 16


def replay(
    base: Workload,
    layers: Sequence[Layer],
    stored: Workload,
    untouched: Collection[str],
    schema: PodSchema,
) -> Composition:
    """Composes recorded overlays so that the untouched roles come out as they are stored."""
    replayed = compose(base, layers, schema)
    # The earlier rules may have let in what today's leave out, so all layers are tried.
    ordered, earlier = merging_order(list(layers)), {}
    for key in untouched:
        role, draft = base.roles[key], None if replayed.left_out else replayed.drafts.get(key)
        with contextlib.suppress(OverLimit):
            earlier[key] = _merged_earlier(role, ordered, draft, stored.roles[key].template, schema)
    if not replayed.left_out and not any(earlier.values()):
        return replayed
    flaws = _stored_flaws(stored, untouched, schema)
    layers = [
        replace(
            layer,
            stored_flaws=flaws if any(flaws.values()) else None,
            merged_earlier=frozenset(key for key in earlier if layer.id in earlier[key]),
        )
        for layer in layers
    ]
    return compose(base, layers, schema)


def _stored_flaws(
    stored: Workload, keys: Collection[str], schema: PodSchema
) -> dict[str, Collection[object]]:
    finder, roles = FlawFinder(schema), (stored.roles[key] for key in keys)
    return {role.key: finder.all(role, stored.version_of(role)) for role in roles}


def _merged_earlier(
    role: Role, layers: Sequence[Layer], draft: Draft | None, stored: Json, schema: PodSchema
) -> Collection[str]:
    """The overlays that, under the first release's rules, give the stored template."""

    def merged(chosen: Collection[str]) -> Draft:
        earlier = frozenset([role.key])
        some = [replace(it, merged_earlier=earlier) if it.id in chosen else it for it in layers]
        return merge_role(role, reaches_of(role, some), schema)

    draft = draft or merged(())
    suspects = sorted(draft.extending.union(overlay for overlay, _, _ in draft.implied))
    if not suspects or same(draft.template, stored, schema.template):
        return ()
    choices = (c for size in range(len(suspects), 0, -1) for c in combinations(suspects, size))
    for chosen in islice(choices, _TRIALS):
        if same(merged(chosen).template, stored, schema.template):
            return chosen
    return ()
