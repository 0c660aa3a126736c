"""Runs the engine, and checks on each run what must always hold."""

import json
from dataclasses import replace
from functools import lru_cache

import jsonpatch

from podoverlay.engine.assessment import assess
from podoverlay.engine.context import Context, Intent, Requester
from podoverlay.engine.create import admit_create
from podoverlay.engine.field_targets import with_field_targets
from podoverlay.engine.original.undo import original_of
from podoverlay.engine.record.codec import annotated
from podoverlay.engine.record.read import read_record
from podoverlay.engine.required import lacking_overlays
from podoverlay.engine.select.index import OverlayIndex
from podoverlay.engine.update import admit_update
from podoverlay.schema.node import bundled_schema
from podoverlay.spec.reading import read_overlay
from podoverlay.webhook.review import json_patch
from tests.support.builders import HOST_ACCESS, as_workload, fresh

# Whether an update is Kueue's then depends on what it changes alone.
ADMIN, TENANT = (
    Requester(claims_are_trusted=True, is_kueue=True),
    Requester(claims_are_trusted=False),
)


def compiled(manifest, stored=False):
    return read_overlay(fresh(manifest), bundled_schema(), stored=stored)


@lru_cache(maxsize=32)
def _compiled_once(text, stored):
    """The operator, too, keeps an overlay for many requests."""
    return compiled(json.loads(text), stored)


def context(overlays, labels=HOST_ACCESS, owner=None, index=None, from_before=False, **more):
    """`from_before` is for overlays that an earlier release stored."""
    more.setdefault("requester", ADMIN)
    more.setdefault("workload_of", as_workload)
    index = index or OverlayIndex(_compiled_once(json.dumps(it), from_before) for it in overlays)
    return Context(index, bundled_schema(), "default", labels, owner and as_workload(owner), **more)


def _checked(obj, run):
    given = fresh(obj)
    result = run(as_workload(given))
    assert given == obj, "the engine changed its input"
    assert jsonpatch.apply_patch(given, fresh(json_patch(given, result.obj))) == result.obj
    return replace(result, obj=fresh(result.obj), warnings=list(result.warnings))


def create(obj, *overlays, **options):
    return _checked(obj, lambda workload: admit_create(workload, context(overlays, **options)))


def update(obj, stored, *overlays, intent=Intent.AUTHOR, **options):
    old, known = as_workload(fresh(stored)), context(overlays, **options)
    return _checked(obj, lambda workload: admit_update(workload, old, known, intent))


def reconcile(stored, *overlays, intent=Intent.RECONCILE, **options):
    return update(stored, stored, *overlays, intent=intent, **options)


def assessed(stored, *overlays, **options):
    return assess(as_workload(fresh(stored)), context(overlays, **options))


def standing(stored, *overlays, **options):
    """By overlay, the state and the reason that status would give."""
    return {k: it[:2] for k, it in assessed(stored, *overlays, **options).outcomes.items()}


def lacking(stored, *overlays, **options):
    """The required overlays that `status` would list it for."""
    found = assessed(stored, *overlays, **options)
    return lacking_overlays(found.outcomes, found.result, context(overlays, **options))


def settled(stored, *overlays, after=lambda obj: obj, **options):
    """What the reconciler makes of it in the end. `after` is what happens to each of our answers."""
    for _ in range(4):
        if not (intent := assessed(stored, *overlays, **options).intent):
            return stored
        stored = after(reconcile(stored, *overlays, intent=intent, **options).obj)
    raise AssertionError("the reconciler does not come to rest")


def record_of(obj):
    return read_record(as_workload(obj), context(()))


def undone(obj):
    """A copy with no overlay gives the same, unless it needs their values and says so."""
    copy = create(obj)
    if not any("keeps what earlier overlays added" in warning for warning in copy.warnings):
        return copy.obj
    workload = with_field_targets(as_workload(fresh(obj)), context(()))
    return annotated(original_of(workload, context(())).obj, {})
