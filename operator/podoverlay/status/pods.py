"""Which of a workload's pods are behind its templates, and which of those may be replaced."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from podoverlay.engine import Change, Context
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.lineage import api_kind_of, controller_of
from podoverlay.kinds.workload import Workload
from podoverlay.merge.leaves import Leaves, differ_at, differing, leaves_of
from podoverlay.merge.target import Target
from podoverlay.names import refresh_command
from podoverlay.schema.node import PodSchema
from podoverlay.spec.paths import format_path
from podoverlay.timestamps import seconds_of
from podoverlay.tree import Json, annotations_of, dig, labels_of

STUCK_PODS = "StuckPods"
_MARKED = (
    "it is marked for Volcano to replace, which Volcano does from 1.14 on; "
    "with an older one, delete the pod yourself"
)

# The kubelet gives these with no message. The second is for a pod with init containers.
BEING_MADE = ("ContainerCreating", "PodInitializing")
_REWRITTEN = ("command", "args", "restartPolicy", "name", "generateName", "namespace")
_STATUS_LISTS = ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")


@dataclass(frozen=True, slots=True)
class Pod:
    """What is kept of a pod once it has been judged."""

    # The workload that controls it, which may be a child or an auxiliary task's Job.
    owner: Workload
    name: str
    uid: str
    version: str
    role: str
    created: int
    started: bool
    gated: bool
    # Its controller has been asked to replace it.
    marked: bool
    # What its controller would do wrong if it were asked to.
    harm: str
    # It shares its fate with the pods that have the same.
    fate: str
    # The changes that it lacks.
    behind: tuple[Change, ...]

    @property
    def stuck(self) -> bool:
        return bool(self.behind) and not self.started

    @property
    def is_of_a_task(self) -> bool:
        return bool(self.owner.hooks.task(self.owner))


class PodsBehind(NamedTuple):
    """A workload's pods that are behind, and why some of them must stay."""

    pods: list[Pod]
    # The values of `fate` that a pod has which has started, or is gated.
    bound_to_others: frozenset[str]

    @staticmethod
    def among(pods: Sequence[Pod]) -> "PodsBehind":
        bound = frozenset(it.fate for it in pods if it.fate and (it.started or it.gated))
        return PodsBehind([pod for pod in pods if pod.behind], bound)

    def why_it_stays(self, pod: Pod) -> str:
        """Returns why a stuck pod stays. Empty if it may be replaced."""
        if pod.gated:
            return "it has a scheduling gate, and a gated pod is never replaced"
        if pod.marked:
            return _MARKED
        if pod.fate in self.bound_to_others:
            return "KubeRay would also delete the other hosts of its replica, and one has started"
        return pod.harm

    def is_to_be_replaced(self, pod: Pod, context: Context) -> bool:
        """Returns whether an operator that may would replace it. `diff` asks this too, so that the
        two agree."""
        return pod.stuck and not self.why_it_stays(pod) and asks_for_replacement(pod, context)


def has_started(pod: Json) -> bool:
    status = pod.get("status") or {}
    return status.get("phase", "Pending") != "Pending" or any(
        each.get("restartCount")
        or each.get("started")
        or each.get("lastState")
        or {"running", "terminated"} & (each.get("state") or {}).keys()
        for key in _STATUS_LISTS
        for each in status.get(key) or ()
    )


def holdup(pod: Json) -> tuple[str, Json]:
    """Returns the scheduler's condition, or else the state of the container that holds the pod up,
    with that container's name."""
    status = pod["status"]
    for condition in status.get("conditions", ()):
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
            return "", condition
    for init in status.get("initContainerStatuses", ()):
        if dig(init, "state", "running") is not None and not init.get("ready"):
            return init["name"], {"message": f"its init container {init['name']} is running"}
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    causes = [(it["name"], cause) for it in containers if (cause := dig(it, "state", "waiting"))]
    return min(causes, key=lambda it: it[1].get("reason") in BEING_MADE, default=("", {}))


def why_it_waits(pod: Json) -> Json:
    return holdup(pod)[1]


def is_gated(pod: Json) -> bool:
    return bool(dig(pod, "spec", "schedulingGates"))


def is_over(pod: Json) -> bool:
    phase = dig(pod, "status", "phase")
    return "deletionTimestamp" in pod["metadata"] or phase in ("Succeeded", "Failed")


def owner_name(pod: Json, kind: Kind) -> str:
    """Returns the name of the workload of this kind that controls a pod, or nothing."""
    is_controlled = api_kind_of(controller_of(pod)) == (kind.resource.group, kind.resource.kind)
    return labels_of(pod).get(kind.pod_label, "") if is_controlled else ""


def role_of(pod: Json, owner: Workload) -> str:
    return owner.hooks.task(owner) or owner.hooks.role_of_pod(labels_of(pod))


def judge_pods(
    workload: Workload, changes: Sequence[Change], pods: Iterable[Json], schema: PodSchema
) -> Iterator[Pod]:
    """Yields the pods that the workload controls, and that are not over."""
    source, by_role = workload.kind.pods, dict[str, dict[str, Change]]()
    task = workload.hooks.task(workload)
    for change in changes:
        for role in change.roles:
            by_role.setdefault(role, {})[change.overlay] = change
    harms = workload.hooks.why_pending_pods_stay(workload)
    for pod in pods:
        if is_over(pod) or controller_of(pod).get("uid") != workload.metadata["uid"]:
            continue
        metadata, role = pod["metadata"], role_of(pod, workload)
        if task and has_started(pod):
            continue
        created = seconds_of(metadata["creationTimestamp"])
        behind = [it for it in by_role.get(role, {}).values() if created < it.settles]
        if any(created >= it.time for it in behind) and (target := workload.targets.get(role)):
            fields = _differing_fields(pod, target, schema)
            behind = [
                it
                for it in behind
                if created < it.time or not it.fields or not fields.isdisjoint(it.fields)
            ]
        yield Pod(
            owner=workload,
            name=metadata["name"],
            uid=metadata["uid"],
            version=metadata["resourceVersion"],
            role=role,
            created=created,
            started=has_started(pod),
            gated=is_gated(pod),
            marked=bool(source and source.replace_annotation in annotations_of(pod)),
            harm=harms.get(role, "") if dig(pod, "status", "phase") == "Pending" else "",
            fate=labels_of(pod).get(source.fate_label, "") if source else "",
            behind=tuple(behind),
        )


def _differing_fields(pod: Json, target: Target, schema: PodSchema) -> set[str]:
    return set(map(format_path, differing(*_leaves(pod, target, schema))))


def fields_lacking(pod: Json, target: Target, schema: PodSchema) -> list[str]:
    """Returns the template's values that the pod does not have. Controllers add many of their own,
    and rewrite a few."""
    has, should = _leaves(pod, target, schema)
    kept = (path for path in should if path[-1] not in _REWRITTEN)
    return [format_path(path) for path in kept if differ_at(has, should, path)]


def _leaves(pod: Json, target: Target, schema: PodSchema) -> tuple[Leaves, Leaves]:
    template = {
        "metadata": {"labels": labels_of(pod), "annotations": annotations_of(pod)},
        "spec": pod["spec"],
    }
    return leaves_of(template, target, schema), leaves_of(target.value, target, schema)


def asks_for_replacement(pod: Pod, context: Context) -> bool:
    def asks(change: Change) -> bool:
        live = context.live(change.overlay)
        dry_run = live and live.dry_run
        return not dry_run and context.replaces_pods(change.overlay, change.replaces_pods)

    return not pod.is_of_a_task and any(map(asks, pod.behind))


class StuckPods(NamedTuple):
    """Those of one workload that lack one overlay's change."""

    number: int
    message: str
    # All of them are about to be replaced.
    in_hand: bool
    # The Job of an auxiliary task lacks the change.
    of_a_task: bool


def stuck_by_overlay(
    behind: PodsBehind, kind: Kind, name: str, context: Context, hindrance: str = ""
) -> dict[str, StuckPods]:
    """Returns by overlay the count of its stuck pods, and the cure. `kind` and `name` are the
    top-level workload's. `hindrance` is what stops the operator."""
    by_overlay: dict[str, list[Pod]] = {}
    for pod in behind.pods:
        for change in pod.behind if pod.stuck else ():
            by_overlay.setdefault(change.overlay, []).append(pod)
    refresh = f"run {refresh_command(kind.name, name, context.namespace)}"
    found = {}
    for overlay, pods in by_overlay.items():
        free = [pod for pod in pods if not behind.why_it_stays(pod)]
        in_hand, task = False, next((pod.role for pod in free if pod.is_of_a_task), "")
        if task:
            cure = (
                f"the template of the {task}'s Job can't change, so {refresh} to recreate the Job"
            )
        elif not free:
            cure = f"{pods[0].name} is not replaced, as {behind.why_it_stays(pods[0])}"
            in_hand = all(pod.marked for pod in pods)
        elif not all(asks_for_replacement(pod, context) for pod in free):
            cure = f"set `pendingPods: Replace` in the overlay, or {refresh}"
            cure = cure if context.live(overlay) else refresh
        elif hindrance:
            cure = f"{hindrance}; or {refresh}"
        else:
            cure, in_hand = "the operator is about to replace them", len(free) == len(pods)
        what = "1 Pending pod was" if len(pods) == 1 else f"{len(pods)} Pending pods were"
        message = f"{what} made before the template changed; {cure}"
        found[overlay] = StuckPods(len(pods), message, in_hand, bool(task))
    return found
