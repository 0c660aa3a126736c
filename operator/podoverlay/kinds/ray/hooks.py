"""Hooks for RayCluster, RayJob and RayService."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from podoverlay.kinds.hooks import (
    WOULD_BREAK,
    KindHooks,
    Move,
    Reason,
    RulesOfRole,
    TargetChange,
    choose_main,
    whole_number,
)
from podoverlay.kinds.kind import Kind, RoleSource
from podoverlay.kinds.ray.field_rules import cluster_faults, group_faults, job_faults
from podoverlay.kinds.ray.pod_rules import (
    AUTOSCALER_V2,
    NAME_LABEL,
    SUBMITTER_CONTAINER,
    autoscaler_rules,
    group_rules,
    head_rules,
    keeps_dashboard_port,
    keeps_name_label,
    keeps_serve_port,
    name_label,
    worker_rules,
)
from podoverlay.kinds.ray.tasks import redis_cleanup_job, submitter_job
from podoverlay.kinds.workload import Workload
from podoverlay.merge.target import (
    WORKLOAD_KEY,
    PlatformRules,
    Target,
    TemplateCheck,
    main_container,
)
from podoverlay.schema.equality import same
from podoverlay.schema.node import PodSchema
from podoverlay.schema.quantity import parse_quantity
from podoverlay.schema.validity.checks import Fault
from podoverlay.spec.content import SUBMITTER
from podoverlay.tree import Json, dig

# KubeRay leaves these out when it asks whether a template has changed.
_IGNORED_BY_KUBERAY = ("tolerations", "schedulingGates")
NEXT_CLUSTER = Reason("NextCluster", "KubeRay gives this change only to the next cluster it builds")
_INITIALIZING = Reason(
    "Started",
    "a started RayJob ignores changes; while it is Initializing, set `pendingPods: Replace` in the "
    "overlay to apply them",
)


class _RayHooks(KindHooks):
    """What the three kinds share, as each holds a cluster's spec."""

    variables_read = (AUTOSCALER_V2,)

    def platform_rules(self, workload: Workload) -> RulesOfRole:
        cluster = _cluster(workload)
        workers = worker_rules(cluster)

        def rules_of(source: RoleSource, group: Json) -> PlatformRules:
            if source.is_list:
                return group_rules(workers, group)
            submits, checks = self._submits_from_head(workload), self._head_checks(workload)
            return head_rules(cluster, workload.annotations, submits, checks)

        return rules_of

    def sidecar_rules(self, workload: Workload) -> PlatformRules:
        return autoscaler_rules(_cluster(workload))

    def main_container(self, kind: Kind, role: str, template: Json) -> Any:
        return choose_main(template)

    def cautions(self, workload: Workload, target: Target, merged: Json) -> Iterator[str]:
        pinned = dig(workload.obj, *target.location[:-1], "rayStartParams", "num-gpus") == "0"
        if pinned and _gpus(merged, target) > _gpus(target.value, target):
            yield 'Ray will not see the added GPUs, as rayStartParams has num-gpus: "0"'

    def future_tasks(self, workload: Workload) -> Iterator[Json]:
        if job := redis_cleanup_job(workload):
            yield job

    def pod_count(self, role: Json) -> int:
        replicas = 0 if role.get("suspend") else super().pod_count(role)
        return replicas * whole_number(role, "numOfHosts")

    def field_faults(self, workload: Workload) -> Iterator[Fault]:
        return cluster_faults(workload)

    def role_faults(self, workload: Workload, entry: Json) -> Iterator[Fault]:
        return group_faults(entry, _cluster(workload))

    def _submits_from_head(self, workload: Workload) -> bool:
        return False

    def _head_checks(self, workload: Workload) -> list[TemplateCheck]:
        """Returns what this kind's own controller needs of the head."""
        ports = dig(_cluster(workload), "headGroupSpec", "headService", "spec", "ports") or ()
        named_there = any(port.get("name") == "dashboard" for port in ports)
        return [] if named_there else [keeps_dashboard_port]


class RayClusterHooks(_RayHooks):
    """KubeRay makes some things from the head only once, and may be told to recreate all pods."""

    def hold(self, workload: Workload, move: Move) -> Reason | None:
        return _hold_for_the_head(workload, move) or super().hold(workload, move)

    def role_of_pod(self, labels: Mapping[str, str]) -> str:
        is_head = labels.get("ray.io/node-type") == "head"
        return "head" if is_head else f"worker/{labels.get('ray.io/group')}"

    def restart_cause(self, workload: Workload, move: Move) -> str | None:
        if dig(_cluster(workload), "upgradeStrategy", "type") == "Recreate":
            return "upgradeStrategy is Recreate"
        return super().restart_cause(workload, move)

    def _head_checks(self, workload: Workload) -> list[TemplateCheck]:
        serves = workload.annotations.get("ray.io/enable-serve-service") == "true"
        return [keeps_serve_port] if serves else []


class RayJobHooks(_RayHooks):
    """In SidecarMode the submitter runs in the head's pod."""

    def hold(self, workload: Workload, move: Move) -> Reason | None:
        # Its cluster can follow only in its templates.
        is_fixed = workload.queued or any(change.target.fields for change in move.changes)
        if workload.phase != "Initializing" or workload.suspended or is_fixed:
            return super().hold(workload, move)
        if not move.replaces_pods:
            return _INITIALIZING
        return _hold_for_the_head(workload, move) or self.hold_beside_running_pods(workload, move)

    def field_faults(self, workload: Workload) -> Iterator[Fault]:
        yield from super().field_faults(workload)
        yield from job_faults(workload)

    def awaits_child(self, workload: Workload) -> bool:
        return workload.phase == "Initializing"

    def added_to_child(self, workload: Workload) -> Mapping[str, str]:
        return {"head": SUBMITTER_CONTAINER["name"]} if self._submits_from_head(workload) else {}

    def future_tasks(self, workload: Workload) -> Iterator[Json]:
        yield from super().future_tasks(workload)
        if job := submitter_job(workload):
            yield job

    def missing_task(self, workload: Workload, task: str) -> str | None:
        if task == SUBMITTER and self._submits_from_head(workload):
            return "in SidecarMode there is no submitter Job to patch; patch the role head"
        return None

    def _submits_from_head(self, workload: Workload) -> bool:
        return dig(workload.obj, "spec", "submissionMode") == "SidecarMode"


class RayServiceHooks(_RayHooks):
    """KubeRay builds a second cluster for any change but those that it ignores. Until the service
    first serves, that disturbs nobody, and a cluster that KubeRay would keep follows in place."""

    notes: ClassVar[Mapping[str, Reason]] = {NEXT_CLUSTER.name: NEXT_CLUSTER}

    def hold(self, workload: Workload, move: Move) -> Reason | None:
        if not _is_starting(workload):
            return super().hold(workload, move)
        if _is_rebuilt(workload, move.changes, move.schema):
            return None
        return _hold_for_the_head(workload, move) or super().hold(workload, move)

    def restart_cause(self, workload: Workload, move: Move) -> str | None:
        is_harmless = _is_starting(workload) or _ignored_by_kuberay(move.changes, move.schema)
        return None if is_harmless else "KubeRay would build a second cluster"

    def note(self, workload: Workload, move: Move) -> Reason | None:
        changes = _in_the_cluster(workload, move.changes)
        if workload.suspended or not changes or _is_rebuilt(workload, changes, move.schema):
            return None
        # A cluster can follow only in its templates.
        follows = _is_starting(workload) and not any(it.target.fields for it in changes)
        return (
            None
            if follows or (move.with_a_container_change and _upgrades(workload))
            else NEXT_CLUSTER
        )

    def keeps_its_pods(
        self, workload: Workload, changes: list[TargetChange], schema: PodSchema
    ) -> bool:
        return _is_starting(workload) and not _is_rebuilt(workload, changes, schema)

    def awaits_child(self, workload: Workload) -> bool:
        return _is_starting(workload)

    def cautions(self, workload: Workload, target: Target, merged: Json) -> Iterator[str]:
        yield from super().cautions(workload, target, merged)
        before, after = (main_container(value, target.main) for value in (target.value, merged))
        if (
            target.key != "head"
            and after.get("readinessProbe")
            and not before.get("readinessProbe")
        ):
            yield "a readinessProbe on a RayService worker displaces KubeRay's Serve check"

    def _head_checks(self, workload: Workload) -> list[TemplateCheck]:
        serve = [keeps_serve_port] if dig(workload.obj, "spec", "serveService") is None else []
        return [*super()._head_checks(workload), *serve, keeps_name_label]


def _cluster(workload: Workload) -> Json:
    return dig(workload.obj, *workload.kind.root) or {}


def _hold_for_the_head(workload: Workload, move: Move) -> Reason | None:
    for target, before, after in move.changes:
        if target.key == "head" and (stale := _made_only_once(workload, before, after)):
            return Reason(WOULD_BREAK, f"KubeRay never updates {stale}; recreate the cluster")
    return None


def _made_only_once(workload: Workload, before: Json, after: Json) -> str | None:
    """Returns what KubeRay made from the head's template, and this change would no longer fit."""
    if name_label(before) != name_label(after):
        return f"the head's Service, which selects by the label {NAME_LABEL}"
    default = workload.metadata.get("name")
    accounts = {dig(t, "spec", "serviceAccountName") or default for t in (before, after)}
    if len(accounts) > 1 and _cluster(workload).get("enableInTreeAutoscaling"):
        return "the autoscaler's RoleBinding, which names the head's serviceAccountName"
    return None


def _is_starting(service: Workload) -> bool:
    """Returns whether it has never served. One that Kueue has admitted would lose its quota by a
    change."""
    return not (service.suspended or service.queued) and any(
        (it.get("type"), it.get("status"), it.get("reason")) == ("Ready", "False", "Initializing")
        for it in dig(service.obj, "status", "conditions") or ()
    )


def _upgrades(service: Workload) -> bool:
    return dig(service.obj, "spec", "upgradeStrategy", "type") != "None"


def _is_rebuilt(service: Workload, changes: list[TargetChange], schema: PodSchema) -> bool:
    return _upgrades(service) and not _ignored_by_kuberay(_in_the_cluster(service, changes), schema)


def _in_the_cluster(service: Workload, changes: list[TargetChange]) -> list[TargetChange]:
    """Returns the changes but for those to the service's own fields, which KubeRay does not
    hash."""
    root = service.kind.root
    return [
        it
        for it in changes
        if it.target.key != WORKLOAD_KEY or dig(it.before, *root) != dig(it.after, *root)
    ]


def _ignored_by_kuberay(changes: list[TargetChange], schema: PodSchema) -> bool:
    def hashed(value: Json) -> Json:
        spec = value.get("spec") or {}
        return {**value, "spec": {k: v for k, v in spec.items() if k not in _IGNORED_BY_KUBERAY}}

    return all(
        same(hashed(before), hashed(after), target.node(schema))
        for target, before, after in changes
    )


def _gpus(template: Json, target: Target) -> float:
    limits = dig(main_container(template, target.main), "resources", "limits") or {}
    return float(sum(parse_quantity(n) or 0 for name, n in limits.items() if name.endswith("gpu")))
