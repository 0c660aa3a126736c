"""Tries an overlay on workloads that exist, since a misspelt label compiles, and a node selector
may clash only with a workload's own."""

from collections.abc import Callable

from podoverlay.engine import (
    Context,
    WorkloadMerger,
    is_opted_out,
    original_of,
    overlay_miss,
    selector_input_of,
    with_field_targets,
    with_todays_inputs,
)
from podoverlay.errors import Problem
from podoverlay.kinds.workload import Workload
from podoverlay.spec.overlay import Overlay
from podoverlay.spec.version import OverlayVersion

_MOST_TRIED = 10


# Says what is wrong with a version on a workload, or nothing.
Trial = Callable[[Workload, OverlayVersion, Context], str]


class Trials:
    """Is shown workloads that the overlay selects, until `settled`. Each trial warns once."""

    def __init__(self, overlay: Overlay, *others: Trial) -> None:
        self._overlay, self._left = overlay, _MOST_TRIED
        self._trials = [_failing_expression] * bool(overlay.version.content.expressions) + [*others]
        self.warnings: list[Problem] = []

    @property
    def settled(self) -> bool:
        return not (self._left and self._trials)

    def look_at(self, workload: Workload, context: Context) -> None:
        overlay, selected = self._overlay, selector_input_of(workload, context)
        miss = overlay_miss(overlay, selected, context.namespace, context.namespace_labels)
        if self.settled or miss or is_opted_out(overlay.version, selected, overlay.required):
            return
        self._left -= 1
        version = with_todays_inputs(overlay.version, selected, context)
        for trial in list(self._trials):
            if warning := trial(workload, version, context):
                self.warnings.append(Problem((), warning))
                self._trials.remove(trial)


def _failing_expression(workload: Workload, version: OverlayVersion, context: Context) -> str:
    merger = WorkloadMerger(original_of(with_field_targets(workload, context), context), context)
    title = f"{workload.kind.name} {context.namespace}/{workload.name}"
    return f"it is left out of {title}: {failure}" if (failure := merger.failure(version)) else ""
