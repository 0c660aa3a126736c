"""Tries an overlay's expressions on workloads that exist, since a misspelt label compiles."""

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

_MOST_TRIED = 10


class FailureSearch:
    """Is shown workloads that the overlay selects, until `settled`."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay, self._version = overlay, overlay.version
        self._left = _MOST_TRIED if overlay.version.content.expressions else 0
        self.warnings: list[Problem] = []

    @property
    def settled(self) -> bool:
        return not self._left or bool(self.warnings)

    def look_at(self, workload: Workload, context: Context) -> None:
        overlay, selected = self._overlay, selector_input_of(workload, context)
        miss = overlay_miss(overlay, selected, context.namespace, context.namespace_labels)
        if self.settled or miss or is_opted_out(self._version, selected, overlay.required):
            return
        self._left -= 1
        merger = WorkloadMerger(
            original_of(with_field_targets(workload, context), context), context
        )
        if failure := merger.failure(with_todays_inputs(self._version, selected, context)):
            title = f"{workload.kind.name} {context.namespace}/{workload.name}"
            self.warnings.append(Problem((), f"it is left out of {title}: {failure}"))
