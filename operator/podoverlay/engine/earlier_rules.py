"""Lets what an earlier release merged stand, where today's rules would merge it otherwise."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations, islice

from podoverlay.engine.merging import MergedWorkload, compose, reaches_of
from podoverlay.kinds.workload import Workload
from podoverlay.merge.applying import merge_target, merging_order
from podoverlay.merge.draft import Draft
from podoverlay.merge.faults import FaultFinder
from podoverlay.merge.target import Target
from podoverlay.merge.walker import OverLimit
from podoverlay.schema.equality import same
from podoverlay.schema.node import PodSchema
from podoverlay.spec.content import OverlayVersion
from podoverlay.tree import Json

_TRIALS = 16


def replay(
    base: Workload,
    versions: Sequence[OverlayVersion],
    stored: Workload,
    untouched: Collection[str],
    schema: PodSchema,
) -> MergedWorkload:
    """Composes recorded overlays so that the untouched roles come out as they are stored."""
    replayed = compose(base, versions, schema)
    # The earlier rules may have let in what today's leave out, so all layers are tried.
    ordered, earlier = merging_order(list(versions)), {}
    for key in untouched:
        target, draft = base.targets[key], None if replayed.left_out else replayed.drafts.get(key)
        with contextlib.suppress(OverLimit):
            earlier[key] = _merged_earlier(
                target, ordered, draft, stored.targets[key].value, schema
            )
    if not replayed.left_out and not any(earlier.values()):
        return replayed
    flaws = _stored_flaws(stored, untouched, schema)
    versions = [
        replace(
            version,
            stored_flaws=flaws if any(flaws.values()) else None,
            merged_earlier=frozenset(key for key in earlier if version.id in earlier[key]),
        )
        for version in versions
    ]
    return compose(base, versions, schema)


def _stored_flaws(
    stored: Workload, keys: Collection[str], schema: PodSchema
) -> dict[str, Collection[object]]:
    finder, roles = FaultFinder(schema), (stored.targets[key] for key in keys)
    return {target.key: finder.all(target, stored.pod_of(target)) for target in roles}


def _merged_earlier(
    target: Target,
    versions: Sequence[OverlayVersion],
    draft: Draft | None,
    stored: Json,
    schema: PodSchema,
) -> Collection[str]:
    """The overlays that, under the first release's rules, give the stored template."""

    def merged(chosen: Collection[str]) -> Draft:
        earlier = frozenset([target.key])
        some = [replace(it, merged_earlier=earlier) if it.id in chosen else it for it in versions]
        return merge_target(target, reaches_of(target, some), schema)

    draft = draft or merged(())
    suspects = sorted(draft.extending.union(overlay for overlay, _, _ in draft.implied))
    if not suspects or same(draft.template, stored, schema.template):
        return ()
    choices = (c for size in range(len(suspects), 0, -1) for c in combinations(suspects, size))
    for chosen in islice(choices, _TRIALS):
        if same(merged(chosen).template, stored, schema.template):
            return chosen
    return ()
