"""What `refresh` is given: one workload, all that one overlay concerns, or everything."""

from podoverlay.cli.needs import all_workloads, workload_named
from podoverlay.errors import UserError
from podoverlay.kinds.workload import Workload
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.lookup import find_workload, overlay_id
from podoverlay.plan.sources import Sources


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

    def workloads(self, inputs: Inputs) -> list[Workload]:
        if not self.is_one_workload:
            return [it for it in inputs.existing.values() if inputs.stands_alone(it)]
        workload = find_workload(self._reference, inputs, self.sources)
        if not inputs.stands_alone(workload) and (parent := workload.parent):
            top = f"{parent['kind'].lower()}/{parent['name']}"
            raise UserError(f"{self._reference} belongs to {top}; name that instead")
        return [workload]
