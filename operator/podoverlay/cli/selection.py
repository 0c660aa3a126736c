"""Which workloads a command is given: one, all that one overlay concerns, or everything."""

from collections.abc import Callable, Sequence
from functools import partial

from podoverlay.engine import names_in, read_changes
from podoverlay.errors import UserError
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.registry import KindRegistry
from podoverlay.kinds.workload import Workload
from podoverlay.names import APPLIED, CHANGED
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.lookup import find_workload, overlay_id, parse_reference, split_reference
from podoverlay.plan.sources import Sources
from podoverlay.spec.version import CLUSTER_PREFIX

# Gives their kinds, and the name if it is only one.
Needed = Callable[[KindRegistry], tuple[Sequence[Kind], str]]


def all_workloads(kinds: KindRegistry) -> tuple[Sequence[Kind], str]:
    return kinds.reconciled, ""


def workload_named(reference: str) -> Needed:
    """Returns what must be read for one workload. What is wrong with its form is said before any
    cluster is asked."""
    split_reference(reference)
    return partial(parse_reference, reference)


class Selection:
    """The overlay need not exist, as workloads and pods outlast it."""

    def __init__(self, reference: str, sources: Sources) -> None:
        if not (reference or sources.all_namespaces):
            raise UserError("give KIND/NAME, pto/NAME or cpto/NAME, or -A for every workload")
        self._reference, self._overlay = reference, overlay_id(reference) or ""
        self.sources = sources.for_overlay(self._overlay)
        self.is_one_workload = bool(reference and not self._overlay)
        self.needed = workload_named(reference) if self.is_one_workload else all_workloads
        # For messages.
        self.of_what = f" of {reference}" if reference else ""

    def includes(self, overlay: str) -> bool:
        return self._overlay in ("", overlay)

    def _if_nothing_has_the_overlay(self, inputs: Inputs) -> list[str]:
        """Returns a warning for a name that is probably wrong."""
        if not self._overlay or any(key[1] == self._overlay for key in inputs.cluster_overlays):
            return []
        for workload in inputs.existing.values():
            changes = read_changes(workload.annotations.get(CHANGED))
            if self._overlay in (
                *names_in(workload.annotations, APPLIED),
                *(it.overlay for it in changes),
            ):
                return []
        name = self._overlay.removeprefix(CLUSTER_PREFIX)
        hint = f"for a namespaced overlay, give pto/{name} -n NAMESPACE"
        if name == self._overlay:
            hint = f"check -n, and for a cluster overlay give cpto/{name}"
        return [f"no workload has overlay {self._overlay}, or pods from before its change; {hint}"]

    def workloads(self, inputs: Inputs) -> list[Workload]:
        if not self.is_one_workload:
            inputs.warnings += self._if_nothing_has_the_overlay(inputs)
            return [it for it in inputs.existing.values() if inputs.stands_alone(it)]
        workload = find_workload(self._reference, inputs, self.sources)
        if not inputs.stands_alone(workload) and (parent := workload.parent):
            top = f"{parent['kind'].lower()}/{parent['name']}"
            raise UserError(f"{self._reference} belongs to {top}; name that instead")
        return [workload]
