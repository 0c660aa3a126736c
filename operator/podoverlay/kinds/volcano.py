"""Hooks for Volcano Jobs: what Volcano adds to pods, and what its webhook refuses."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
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
from podoverlay.kinds.workload import Workload
from podoverlay.merge.target import PlatformRules, Target
from podoverlay.schema.containers import CONTAINER_LISTS, cleaned_path, containers_in
from podoverlay.schema.quantity import parse_quantity
from podoverlay.schema.validity import gates
from podoverlay.schema.validity.checks import Fault
from podoverlay.tree import Json, dig, labels_of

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

    def cure_for_immutable(self, checks_in_the_way: Sequence[str]) -> str:
        where = " and ".join(checks_in_the_way) or "the check that refuses them"
        return (
            f"it follows once an admin exempts podoverlay from {where}. `podoverlay doctor` prints "
            "the command; the patch for Volcano's own webhook is manifests/volcano-exemption.yaml"
        )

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


_INHERITED = ("priorityClassName", "schedulerName")
# Its webhook validates each template with these turned off, whatever the cluster allows.
_GATES_OFF = frozenset(
    {
        *(gates.RESTART_RULES, gates.ANY_ENV_NAME, gates.ANY_DNS_SEARCH),
        *(gates.ZERO_SLEEP, gates.SIDECAR_RESIZE, gates.SPREAD_KEYS_MERGE),
    }
)
_SSH_PATH = re.compile(r"--?ssh-key-file-path[= ](\S+)")


def job_rules(spec: Json) -> PlatformRules:
    volumes = spec.get("volumes") or ()
    mounted = {("containers", cleaned_path(volume.get("mountPath"))) for volume in volumes}
    for path in _plugin_paths(spec.get("plugins") or {}):
        mounted.update((key, cleaned_path(path)) for key in CONTAINER_LISTS)
    opens_ports = not (spec.get("plugins") or {}).keys().isdisjoint(("pytorch", "mpi"))
    return PlatformRules(
        platform="Volcano",
        inherited_fields=tuple(key for key in _INHERITED if spec.get(key)),
        mounted_paths=frozenset(mounted),
        gates_off=_GATES_OFF,
        checks=(_images_have_a_pull_policy, *([_alone_on_the_host] if opens_ports else [])),
    )


def task_rules(job: PlatformRules, task: Json) -> PlatformRules:
    pinned = task.get("topologyPolicy") not in (None, "", "none")
    return replace(job, checks=(*job.checks, _whole_cpus)) if pinned else job


def _plugin_paths(plugins: Json) -> Iterator[str]:
    # Volcano's webhook turns `svc` and `ssh` on for the plugins that need them.
    if not plugins.keys().isdisjoint(("svc", "mpi", "tensorflow", "pytorch", "ray")):
        yield "/etc/volcano"
    if "ssh" in plugins or "mpi" in plugins:
        moved = _SSH_PATH.search(" ".join(map(str, plugins.get("ssh") or ())))
        yield moved[1] if moved else "/root/.ssh"


def _whole_cpus(_: Target, template: Json) -> Iterator[Fault]:
    for at, container in containers_in(template.get("spec") or {}):
        asked = dig(container, "resources", "requests") or dig(container, "resources", "limits")
        cpus = parse_quantity(dig(asked, "cpu"))
        if not cpus or cpus != cpus.to_integral_value():
            message = "Volcano needs a whole number of CPUs under a topologyPolicy; request one"
            yield Fault(("spec", *at, "resources"), message)


def _images_have_a_pull_policy(_: Target, template: Json) -> Iterator[Fault]:
    for index, volume in enumerate(dig(template, "spec", "volumes") or ()):
        if volume.get("image") is not None and not volume["image"].get("pullPolicy"):
            place = ("spec", "volumes", index, "image", "pullPolicy")
            yield Fault(place, "Volcano gives this no default; set it")


def _alone_on_the_host(_: Target, template: Json) -> Iterator[Fault]:
    spec = template.get("spec") or {}
    for index in range(1, len(spec.get("containers") or ())) if spec.get("hostNetwork") else ():
        cause = "Volcano's plugin opens one port in every container, which hostNetwork forbids"
        cure = "make this an init container with restartPolicy: Always"
        yield Fault(("spec", "containers", index), f"{cause}; {cure}")
