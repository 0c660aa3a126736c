"""Hooks for Volcano Jobs, which TorchX also makes."""

from collections.abc import Mapping
from typing import Any

from podoverlay.kinds.hooks import (
    KindHooks,
    Move,
    Reason,
    RulesOfRole,
    choose_main,
    default_container,
)
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.volcano_rules import job_rules, task_rules
from podoverlay.kinds.workload import Workload
from podoverlay.tree import Json, labels_of

_TORCHX_ROLE = "torchx.pytorch.org/role-name"


class VolcanoJobHooks(KindHooks):
    """Tasks are named as Volcano's webhook names them, and a Job follows by its phase."""

    def platform_rules(self, workload: Workload) -> RulesOfRole:
        rules = job_rules(workload.obj.get("spec") or {})
        return lambda _, task: task_rules(rules, task)

    def own_names(self, name: str, index: int, template: Json) -> tuple[str, ...]:
        name, torchx_role = name or f"default{index}", labels_of(template).get(_TORCHX_ROLE)
        return (name, str(torchx_role)) if torchx_role else (name,)

    def main_container(self, kind: Kind, role: str, template: Json) -> Any:
        return choose_main(template, default_container(template), role)

    def role_of_pod(self, labels: Mapping[str, str]) -> str:
        return labels.get("volcano.sh/task-spec", "")

    def hold(self, workload: Workload, move: Move) -> Reason | None:
        phase = workload.phase or "Pending"
        if phase == "Pending" or (move.always and phase == "Running"):
            return None
        return Reason("Started", f"the Job is {phase}")
