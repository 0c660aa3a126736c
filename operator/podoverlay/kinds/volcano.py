"""Volcano Jobs, which TorchX also makes."""

from collections.abc import Iterator
from typing import ClassVar

from podoverlay.kinds.volcano_rules import job_rules, task_rules
from podoverlay.kinds.workload import Move, Reason, Workload, choose_main, default_container
from podoverlay.merge.target import Target
from podoverlay.tree import dig, labels_of

_TORCHX_ROLE = "torchx.pytorch.org/role-name"
_ENDS = ("Completing", "Completed", "Terminating", "Terminated", "Failed")


class VolcanoJob(Workload):
    kind = "VolcanoJob"
    group = "batch.volcano.sh"
    version = "v1alpha1"
    api_kind = "Job"
    plural = "jobs"
    structure: ClassVar[dict[str, type]] = {
        "spec.plugins": dict,
        "spec.plugins.ssh": list,
        "spec.volumes": list,
        "spec.volumes.*": dict,
        "spec.volumes.*.mountPath": str,
        "spec.tasks": list,
        "spec.tasks.*": dict,
        "spec.tasks.*.name": str,
        "spec.tasks.*.template": dict,
    }
    watched_expressions = ("@.?spec.?tasks.orValue([]).map(t, [t.?name, t.?template])",)
    status_fields = ("state",)
    # Volcano's own webhook would refuse the author's whole update for our change.
    moves_with_author = False

    def find_roles(self) -> Iterator[Target]:
        rules = job_rules(self.obj.get("spec") or {})
        for index, task in enumerate(dig(self.obj, "spec", "tasks") or ()):
            if (template := task.get("template")) is None:
                continue
            name = task.get("name") or f"default{index}"
            torchx_role = labels_of(template).get(_TORCHX_ROLE)
            yield Target(
                key=name,
                names=(name, str(torchx_role)) if torchx_role else (name,),
                location=("spec", "tasks", index, "template"),
                value=template,
                main=choose_main(template, default_container(template), name),
                rules=task_rules(rules, task),
            )

    @property
    def _phase(self) -> str:
        return dig(self.obj, "status", "state", "phase") or "Pending"

    @property
    def finished(self) -> bool:
        return self._phase in _ENDS

    def hold(self, move: Move) -> Reason | None:
        if self._phase == "Pending" or (move.always and self._phase == "Running"):
            return None
        return Reason("Started", f"the Job is {self._phase}")
