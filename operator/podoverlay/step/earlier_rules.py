"""Lets what an earlier release merged stand, where today's rules would merge it otherwise."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations, islice

from podoverlay.merge.faults import FlawFinder, Version
from podoverlay.merge.layers import merge_role
from podoverlay.overlay.content import Layer
from podoverlay.schema.equality import same
from podoverlay.schema.node import PodSchema
from podoverlay.step.composition import Composition, compose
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
    if replayed.left_out:
        flaws = _stored_flaws(stored, untouched, schema)
        if any(flaws.values()):
            layers = [replace(layer, stored_flaws=flaws) for layer in layers]
            replayed = compose(base, layers, schema)
    earlier = {key: _merged_earlier(replayed, key, stored, schema) for key in untouched}
    if not any(earlier.values()):
        return replayed
    layers = [
        replace(layer, merged_earlier=frozenset(k for k in earlier if layer.id in earlier[k]))
        for layer in layers
    ]
    return compose(base, layers, schema)


def _stored_flaws(
    stored: Workload, keys: Collection[str], schema: PodSchema
) -> dict[str, Collection[object]]:
    finder, flaws = FlawFinder(schema), dict[str, Collection[object]]()
    for key in keys:
        role = stored.roles[key]
        host = stored.roles.get(role.habits.joins or "")
        joined = (host, host.template) if host else None
        flaws[key] = finder.all(role, Version(role.template, joined))
    return flaws


def _merged_earlier(
    replayed: Composition, key: str, stored: Workload, schema: PodSchema
) -> Collection[str]:
    """The overlays that, under the first release's rules, give the stored template."""
    draft, template = replayed.drafts.get(key), stored.roles[key].template
    if not draft or not (suspects := sorted(draft.extending.union(o for o, _, _ in draft.implied))):
        return ()
    if same(draft.template, template, schema.template):
        return ()
    choices = (c for size in range(len(suspects), 0, -1) for c in combinations(suspects, size))
    for chosen in islice(choices, _TRIALS):
        reaches = [
            (
                replace(layer, merged_earlier=frozenset([key])) if layer.id in chosen else layer,
                patches,
            )
            for layer, patches in replayed.reaches[key]
        ]
        if same(merge_role(draft.role, reaches, schema).template, template, schema.template):
            return chosen
    return ()
