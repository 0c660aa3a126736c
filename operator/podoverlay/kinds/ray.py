"""RayCluster, RayJob and RayService."""

from collections.abc import Iterator
from typing import Any, ClassVar

from podoverlay.kinds.ray_rules import (
    NAME_LABEL,
    autoscaler_rules,
    group_rules,
    head_rules,
    keeps_dashboard_port,
    keeps_name_label,
    keeps_serve_port,
    name_label,
    worker_rules,
)
from podoverlay.kinds.workload import Move, Reason, Workload, choose_main, controller_of
from podoverlay.merge.target import PlatformRules, Target, TemplateCheck, main_container
from podoverlay.schema.equality import same
from podoverlay.schema.quantity import parse_quantity
from podoverlay.spec.content import AUTOSCALER, AUTOSCALER_FIELDS, SUBMITTER
from podoverlay.tree import ABSENT, Json, Location, dig

GROUP = "ray.io"
PARENT_KINDS = ("RayJob", "RayService")

# KubeRay leaves these out when it asks whether a template has changed.
_IGNORED_BY_KUBERAY = ("tolerations", "schedulingGates")
# Beside the templates, these decide what an overlay does, or may do.
_DECIDING_FIELDS = (
    *("autoscalerOptions", "enableInTreeAutoscaling"),
    *("gcsFaultToleranceOptions", "tlsOptions", "authOptions", "historyServerOptions"),
)
_PLASMA = "?rayStartParams[?'plasma-directory']"
_IMAGE_SKEW = Reason(
    "ImageSkew", "old and new pods would differ in image; rollout Always allows that"
)
NEXT_CLUSTER = Reason("NextCluster", "KubeRay gives this change only to the next cluster it builds")


def _structure(root: str) -> dict[str, type]:
    groups = (f"{root}.headGroupSpec", f"{root}.workerGroupSpecs.*")
    inside = {f"{group}{part}": dict for group in groups for part in ("", ".template")}
    top = {root: dict, f"{root}.workerGroupSpecs": list, f"{root}.autoscalerOptions": dict}
    lists = (
        f"{root}.headGroupSpec.headService.spec.ports",
        f"{root}.autoscalerOptions.volumeMounts",
    )
    listed = dict.fromkeys(lists, list) | {f"{place}.*": dict for place in lists}
    return {**top, **inside, **listed, f"{root}.workerGroupSpecs.*.groupName": str}


def _watched(root: str) -> tuple[str, ...]:
    cluster = "@" + "".join(f".?{step}" for step in root.split("."))
    return (
        f"{cluster}.?headGroupSpec.?template",
        f"{cluster}.?headGroupSpec.{_PLASMA}",
        f"{cluster}.?workerGroupSpecs.orValue([]).map(g, [g.?groupName, g.?template, g.{_PLASMA}])",
        *(f"{cluster}.?{key}" for key in _DECIDING_FIELDS),
    )


class RayWorkload(Workload):
    group = GROUP
    version = "v1"
    # Where the cluster's spec is.
    root: ClassVar[Location]

    @property
    def cluster(self) -> Json:
        return dig(self.obj, *self.root) or {}

    @property
    def submits_from_head(self) -> bool:
        return False

    def head_checks(self) -> list[TemplateCheck]:
        """What this kind's own controller needs of the head."""
        ports = dig(self.cluster, "headGroupSpec", "headService", "spec", "ports") or ()
        named_there = any(port.get("name") == "dashboard" for port in ports)
        return [] if named_there else [keeps_dashboard_port]

    def find_roles(self) -> Iterator[Target]:
        cluster = self.cluster
        if (template := dig(cluster, "headGroupSpec", "template")) is not None:
            rules = head_rules(
                cluster, self.annotations, self.submits_from_head, self.head_checks()
            )
            yield self._role("head", ("head",), ("headGroupSpec",), template, rules)
        workers = worker_rules(cluster)
        for index, group in enumerate(cluster.get("workerGroupSpecs") or ()):
            if (template := group.get("template")) is not None:
                name, place = group.get("groupName") or "", ("workerGroupSpecs", index)
                rules = group_rules(workers, group)
                yield self._role(f"worker/{name}", ("worker", name), place, template, rules)
        # Also while autoscaling is off, so that what an overlay did to it can still be undone.
        if cluster:
            options = cluster.get("autoscalerOptions") or {}
            # Merged as a pod with one container, so that every rule holds for it too.
            container = {k: v for k, v in options.items() if k in AUTOSCALER_FIELDS}
            yield Target(
                key=AUTOSCALER,
                names=(),
                location=(*self.root, "autoscalerOptions"),
                value={"spec": {"containers": [{"name": AUTOSCALER, **container}]}},
                main=AUTOSCALER,
                rules=autoscaler_rules(cluster),
                task=AUTOSCALER,
                runs=bool(cluster.get("enableInTreeAutoscaling")),
            )

    def _role(
        self,
        key: str,
        names: tuple[str, ...],
        group: Location,
        template: Json,
        rules: PlatformRules,
    ) -> Target:
        location = (*self.root, *group, "template")
        return Target(key, names, location, template, choose_main(template), rules)

    def stored_form(self, target: Target, template: Json) -> Any:
        if target.task != AUTOSCALER:
            return template
        options, container = (
            dig(self.obj, *target.location) or {},
            main_container(template, target.main),
        )
        kept = {k: v for k, v in options.items() if k not in AUTOSCALER_FIELDS or k in container}
        return kept | {k: v for k, v in container.items() if k != "name"} or ABSENT

    def cautions(self, target: Target, merged: Json) -> Iterator[str]:
        pinned = dig(self.obj, *target.location[:-1], "rayStartParams", "num-gpus")
        if (
            pinned == "0"
            and not target.task
            and _gpus(merged, target) > _gpus(target.value, target)
        ):
            yield 'Ray will not see the added GPUs, as rayStartParams has num-gpus: "0"'


class RayCluster(RayWorkload):
    kind = api_kind = "RayCluster"
    plural = "rayclusters"
    root = ("spec",)
    structure = _structure("spec")
    watched_expressions = _watched("spec")
    left_alone_label = "ray.io/originated-from-crd"
    left_alone_expression = (
        "object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false)"
        f" && o.apiVersion.startsWith('{GROUP}/') && o.kind in {list(PARENT_KINDS)})"
    )

    @property
    def left_alone(self) -> bool:
        """Its parent carries the overlays, which is also where Kueue counts quota."""
        return ray_parent(self.obj) is not None

    def head_checks(self) -> list[TemplateCheck]:
        serves = self.annotations.get("ray.io/enable-serve-service") == "true"
        return [keeps_serve_port] if serves else []

    def hold(self, move: Move) -> Reason | None:
        for target, before, after in move.changes:
            if target.key == "head" and (stale := self._made_only_once(before, after)):
                return Reason("WouldBreak", f"KubeRay never updates {stale}; recreate the cluster")
        if move.always or self.suspended:
            return None
        recreates = dig(self.obj, "spec", "upgradeStrategy", "type") == "Recreate"
        if recreates or self.queued:
            cause = "upgradeStrategy is Recreate" if recreates else "Kueue would evict it"
            return None if move.rolls_anyway else _would_restart(cause)
        for target, before, after in move.changes:
            images = {main_container(t, target.main).get("image") for t in (before, after)}
            if len(images) > 1 and not target.task:
                return _IMAGE_SKEW
        return None

    def _made_only_once(self, before: Json, after: Json) -> str | None:
        """What KubeRay made from the head's template, and this change would no longer fit."""
        if name_label(before) != name_label(after):
            return f"the head's Service, which selects by the label {NAME_LABEL}"
        default = self.metadata.get("name")
        accounts = {dig(t, "spec", "serviceAccountName") or default for t in (before, after)}
        if len(accounts) > 1 and self.cluster.get("enableInTreeAutoscaling"):
            return "the autoscaler's RoleBinding, which names the head's serviceAccountName"
        return None


class RayJob(RayWorkload):
    kind = api_kind = "RayJob"
    plural = "rayjobs"
    root = ("spec", "rayClusterSpec")
    structure = _structure("spec.rayClusterSpec")
    watched_expressions = (*_watched("spec.rayClusterSpec"), "@.?spec.?submissionMode")
    status_fields = ("jobDeploymentStatus",)

    @property
    def submits_from_head(self) -> bool:
        return dig(self.obj, "spec", "submissionMode") == "SidecarMode"

    @property
    def finished(self) -> bool:
        ends = ("Complete", "Failed", "ValidationFailed")
        return dig(self.obj, "status", "jobDeploymentStatus") in ends

    def hold(self, move: Move) -> Reason | None:
        return None if self.suspended else Reason("Started", "a started RayJob ignores changes")

    def missing_task(self, task: str) -> str | None:
        if task == SUBMITTER and self.submits_from_head:
            return "in SidecarMode there is no submitter Job to patch; patch the role head"
        return None


class RayService(RayWorkload):
    kind = api_kind = "RayService"
    plural = "rayservices"
    root = ("spec", "rayClusterConfig")
    structure = _structure("spec.rayClusterConfig")
    watched_expressions = _watched("spec.rayClusterConfig")

    def head_checks(self) -> list[TemplateCheck]:
        serve = [keeps_serve_port] if dig(self.obj, "spec", "serveService") is None else []
        return [*super().head_checks(), *serve, keeps_name_label]

    def hold(self, move: Move) -> Reason | None:
        if move.always or move.rolls_anyway or self.suspended or _ignored_by_kuberay(move):
            return None
        return _would_restart("KubeRay would build a second cluster")

    def note(self, move: Move) -> Reason | None:
        rebuilt = move.rolls_anyway or self.suspended or not _ignored_by_kuberay(move)
        return None if rebuilt else NEXT_CLUSTER

    def cautions(self, target: Target, merged: Json) -> Iterator[str]:
        yield from super().cautions(target, merged)
        probes = [
            main_container(t, target.main).get("readinessProbe") for t in (target.value, merged)
        ]
        if target.key != "head" and probes[1] and not probes[0]:
            yield "a readinessProbe on a RayService worker displaces KubeRay's Serve check"


def ray_parent(cluster: Json) -> Json | None:
    owner = controller_of(cluster) or {}
    is_ray = str(owner.get("apiVersion")).startswith(f"{GROUP}/")
    return owner if is_ray and owner.get("kind") in PARENT_KINDS else None


def _would_restart(cause: str) -> Reason:
    return Reason("WouldRestart", f"{cause}; it waits for a container change, or rollout Always")


def _ignored_by_kuberay(move: Move) -> bool:
    def hashed(template: Json) -> Json:
        spec = template.get("spec") or {}
        return {**template, "spec": {k: v for k, v in spec.items() if k not in _IGNORED_BY_KUBERAY}}

    node = move.schema.template
    return all(same(hashed(before), hashed(after), node) for _, before, after in move.changes)


def _gpus(template: Json, target: Target) -> float:
    limits = dig(main_container(template, target.main), "resources", "limits") or {}
    return float(sum(parse_quantity(n) or 0 for name, n in limits.items() if name.endswith("gpu")))
