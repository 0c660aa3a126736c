"""Finds the overlays that can't be judged, because the input lacks a workload's Namespace."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from podoverlay.engine import is_opted_out, overlay_miss, selector_input_of
from podoverlay.errors import abridge
from podoverlay.expressions.reads import NAMESPACE
from podoverlay.kinds.workload import Workload
from podoverlay.names import NAME_LABEL, OPT_IN_LABELS
from podoverlay.plan.inputs import OFFLINE_HINT, Inputs
from podoverlay.spec.overlay import Overlay

_OPTED_IN = dict.fromkeys(OPT_IN_LABELS.values(), "enabled")


class Need(NamedTuple):
    """An overlay, and the namespaces of which it needs to know more than the name."""

    overlay: Overlay
    namespaces: list[str]

    def warning(self, inputs: Inputs) -> str:
        return (
            f"overlay {self.overlay.id} depends on the labels or annotations of namespace "
            f"{abridge(self.namespaces)}, which are unknown and assumed to be empty"
            + OFFLINE_HINT
            * inputs.is_offline
        )


def unmet_needs(inputs: Inputs) -> Iterator[Need]:
    strangers = [
        it
        for it in inputs.workloads()
        if inputs.namespace_of(it) not in inputs.namespaces
        and inputs.is_watched(it)
        and not it.parent
    ]
    for overlay in inputs.index if strangers else ():
        is_always = asks_of_its_namespace(overlay)
        if is_always or any(map(overlay.names_kind, OPT_IN_LABELS)):
            lenient = _whatever_the_labels(overlay)
            reached = (it for it in strangers if _may_reach(lenient, it, inputs, is_always))
            if namespaces := sorted(set(map(inputs.namespace_of, reached))):
                yield Need(overlay, namespaces)


def undecided_rules(inputs: Inputs) -> Iterator[str]:
    """Yields an error for each required overlay among them, which must not be lost unnoticed."""
    for overlay, namespaces in unmet_needs(inputs):
        if overlay.required and not overlay.dry_run:
            yield (
                f"overlay {overlay.id} is required, and can't be applied without namespace "
                f"{abridge(namespaces)}{OFFLINE_HINT}"
            )


def asks_of_its_namespace(overlay: Overlay) -> bool:
    """Returns whether it goes by more of a namespace than the name."""
    reads = (it for each in overlay.version.content.expressions for it in each.program.reads)
    return (
        any(it.key != NAME_LABEL for it in overlay.namespaces.requirements)
        or any(it[0] == NAMESPACE and it[2:] != ("name",) for it in reads)
        or bool(overlay.replaced and asks_of_its_namespace(overlay.replaced))
    )


def _whatever_the_labels(overlay: Overlay) -> Overlay:
    replaced = overlay.replaced and _whatever_the_labels(overlay.replaced)
    return replace(overlay, namespaces=overlay.namespaces.only_on(NAME_LABEL), replaced=replaced)


def _may_reach(overlay: Overlay, workload: Workload, inputs: Inputs, is_always: bool) -> bool:
    context = inputs.context(workload)
    selected, labels = selector_input_of(workload, context), {**context.namespace_labels}
    return (
        (is_always or selected.opt_in)
        and not overlay_miss(overlay, selected, context.namespace, labels | _OPTED_IN)
        and not is_opted_out(overlay.version, selected, overlay.required)
    )
