"""Runs the pure step, and checks on each run what must always hold."""

import jsonpatch

from podoverlay.engine.context import Context
from podoverlay.engine.create import admit_create
from podoverlay.engine.overlay_index import OverlayIndex
from podoverlay.engine.record import annotated, read_record
from podoverlay.engine.undoing import undo
from podoverlay.engine.update import Intent, admit_update
from podoverlay.kinds.registry import as_workload
from podoverlay.schema.node import bundled_schema
from podoverlay.spec.reading import read_overlay
from podoverlay.webhook.json_patch import json_patch
from tests.builders import HOST_ACCESS, fresh


def compiled(manifest, stored=False):
    return read_overlay(fresh(manifest), bundled_schema(), stored=stored)


def context(overlays, labels=HOST_ACCESS, owner=None, index=None, from_before=False):
    index = index or OverlayIndex(compiled(each, from_before) for each in overlays)
    return Context(index, bundled_schema(), "default", labels, owner)


def _checked(obj, step):
    given = fresh(obj)
    result = step(as_workload(given))
    assert given == obj, "the step changed its input"
    assert jsonpatch.apply_patch(given, fresh(json_patch(given, result.obj))) == result.obj
    result.obj = fresh(result.obj)
    return result


def create(obj, *overlays, **options):
    return _checked(obj, lambda workload: admit_create(workload, context(overlays, **options)))


def update(obj, stored, *overlays, intent=Intent.AUTHOR, **options):
    old, known = as_workload(fresh(stored)), context(overlays, **options)
    return _checked(obj, lambda workload: admit_update(workload, old, known, intent))


def reconcile(stored, *overlays, intent=Intent.RECONCILE, **options):
    return update(stored, stored, *overlays, intent=intent, **options)


def undone(obj):
    """A copy with no overlay gives the same, unless it needs their values and says so."""
    workload, copy = as_workload(fresh(obj)), create(obj)
    if not any("keeps what earlier overlays added" in warning for warning in copy.warnings):
        return copy.obj
    edits = read_record(workload.annotations).edits
    return annotated(undo(workload, edits, bundled_schema(), lenient=False).base.obj, {})
