"""The presets that a namespace offers, and the mistakes that authors make in our annotations."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from podoverlay.engine.context import Context
from podoverlay.engine.record.peek import selector_input_of
from podoverlay.engine.select.match import can_be_skipped, names_in, overlay_miss, presets_named
from podoverlay.errors import nearest, suggest
from podoverlay.kinds.workload import Workload
from podoverlay.names import (
    APPLIED,
    CHANGED,
    EVERY_KIND,
    GROUP,
    LIMIT_RANGED,
    PATCH,
    RECORD,
    REFRESH,
    SKIP,
    STANDALONE,
    USE,
)
from podoverlay.spec.overlay import Overlay, key_of
from podoverlay.spec.version import CLUSTER_PREFIX
from podoverlay.tree import Json, annotations_of, labels_of

_FOR_AUTHORS = (SKIP, USE, PATCH)
_KNOWN = (*_FOR_AUTHORS, APPLIED, RECORD, CHANGED, REFRESH, STANDALONE, LIMIT_RANGED)
_PREFIX = f"{GROUP}/"
# Finding the nearest name is slow, and an annotation has room for thousands.
_MOST_WARNINGS = 8
_QUOTED = 100


def offered_presets(context: Context) -> list[Overlay]:
    labels = context.namespace_labels
    return [
        preset
        for preset in context.index.presets(context.namespace)
        if _is_offered(preset, labels) and not preset.dry_run
    ]


def preset_entry(preset: Overlay) -> Json:
    """Returns the entry that `presets -o json` prints."""
    conditions = [str(each) for each in preset.labels.requirements]
    conditions += (f"pod {it}" for it in preset.version.content.pod_selector.requirements)
    if preset.names:
        conditions.insert(0, f"named {preset.names}")
    if preset.kinds and EVERY_KIND not in preset.kinds:
        conditions.insert(0, " or ".join(preset.kinds))
    if preset.replaced and preset.replaced.opt_in:
        conditions.append(f"users of {preset.replaced.id}")
    if preset.percent is not None:
        conditions.append(f"{preset.percent}% of workloads")
    return {"overlay": preset.id, "description": preset.description, "onlyFor": conditions}


def annotation_warnings(workload: Workload, context: Context) -> list[str]:
    """Returns warnings about our annotations, but none for a task's Job, whose owner has had
    them."""
    if workload.selected_through:
        return []
    # A launcher that puts one on a template puts it on all of them.
    some = workload.annotations, *workload.template_annotations[:_MOST_WARNINGS]
    keys = {key: None for it in some for key in it if key.startswith(_PREFIX)}
    is_plain = keys.keys() <= {APPLIED, RECORD} and labels_of(workload.obj).keys().isdisjoint(
        _FOR_AUTHORS
    )
    if is_plain and not workload.on_templates(USE):
        return []
    wishes = _unmet_wishes(workload, context), _vain_skips(workload, context)
    found = _misnamed(keys), _misplaced(workload), *wishes
    return [warning for some in found for warning in islice(some, _MOST_WARNINGS)]


def _is_offered(preset: Overlay, labels: Mapping[str, str]) -> bool:
    if preset.namespaces.miss(labels) or preset.stall(labels):
        return False
    return not preset.version.replaces or bool(
        preset.replaced and _is_offered(preset.replaced, labels)
    )


def _misnamed(keys: Iterable[str]) -> Iterator[str]:
    for key in keys:
        if key not in _KNOWN:
            close = nearest(key.removeprefix(_PREFIX), (it.removeprefix(_PREFIX) for it in _KNOWN))
            hint = (
                f'did you mean "{_PREFIX}{close}"?'
                if close
                else f"expected {SKIP}, {USE} or {PATCH}"
            )
            yield f"the annotation {key[:_QUOTED]} means nothing on a workload; {hint}"


def _misplaced(workload: Workload) -> Iterator[str]:
    places = {key: "as a label" for key in _FOR_AUTHORS if key in labels_of(workload.obj)}
    for target in islice(workload.targets.values(), _MOST_WARNINGS):
        if SKIP in annotations_of(target.value):
            places.setdefault(SKIP, f"in the template of {target.key}")
    for key, where in places.items():
        if key not in workload.annotations:
            yield f"{key} does nothing {where}; it must be an annotation of the workload itself"


def _unmet_wishes(workload: Workload, context: Context) -> Iterator[str]:
    selected, recorded = (
        selector_input_of(workload, context),
        names_in(workload.annotations, APPLIED),
    )
    namespace, labels, index = context.namespace, context.namespace_labels, context.index
    names = dict.fromkeys(presets_named(selected))
    for name in names:
        context.checkpoint()
        ids, overlays = _ids(name), _called(name, context)
        misses = [overlay_miss(it, selected, namespace, labels) for it in overlays]
        if overlays and all(misses):
            yield f"{USE} names {name}, which does not reach this workload: {misses[0]}"
        elif overlays or any(it in recorded for it in ids):
            continue
        elif any(index.is_invalid(key_of(it, namespace)) for it in ids):
            yield f"{USE} names {name}, which is invalid; its status says why"
        else:
            offered = dict.fromkeys(it.version.name for it in offered_presets(context))
            bare = name.removeprefix(CLUSTER_PREFIX)
            hint = suggest(bare, offered) if offered else f"namespace {namespace} offers no preset"
            if len(name.split()) > 1:
                hint = "put commas between the names"
            yield f'{USE} names "{name[:_QUOTED]}", and there is no such overlay; {hint}'


def _vain_skips(workload: Workload, context: Context) -> Iterator[str]:
    if not (names := names_in(workload.annotations, SKIP)):
        return
    selected = selector_input_of(workload, context)
    for name in names:
        context.checkpoint()
        for it in _called(name, context):
            if not can_be_skipped(it.version, it.required) and not overlay_miss(
                it, selected, context.namespace, context.namespace_labels
            ):
                what = "required" if it.required else "a cluster overlay in Override mode"
                yield f"{SKIP} names {it.id}, which can't be skipped, as it is {what}"


def _ids(name: str) -> tuple[str, str]:
    """Returns the ids that a name may stand for. A bare name means the namespace's overlay and the
    cluster's."""
    return name, CLUSTER_PREFIX + name


def _called(name: str, context: Context) -> list[Overlay]:
    return list(filter(None, map(context.live, _ids(name))))
