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
# Only an event of the old pod stops that timer, and a pod that is marked gives none.
_TIMED = (
    "Volcano would still fire the Job's timed PodPending policy on its successor; delete the pod "
    "yourself, which stops that timer and counts as PodEvicted"
)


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

    def why_pending_pods_stay(self, workload: Workload) -> Mapping[str, str]:
        spec = workload.obj["spec"]
        every_task = _times_pending_pods(spec)
        tasks = spec.get("tasks") or ()
        return {it.get("name", ""): _TIMED for it in tasks if every_task or _times_pending_pods(it)}

    def hold(self, workload: Workload, move: Move) -> Reason | None:
        phase = workload.phase or "Pending"
        if phase == "Pending" or (move.always and phase == "Running"):
            return None
        return Reason("Started", f"the Job is {phase}")


def _times_pending_pods(job_or_task: Json) -> bool:
    return any(
        policy.get("timeout")
        and {"PodPending", "*"} & {policy.get("event"), *(policy.get("events") or ())}
        for policy in job_or_task.get("policies") or ()
    )
