"""The kind Pod, whose one template is the object itself."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from podoverlay.kinds.field_targets import FieldScope
from podoverlay.kinds.hooks import KindHooks, RulesOfRole
from podoverlay.kinds.lineage import api_kind_of
from podoverlay.kinds.server_defaults import FILLED_IN
from podoverlay.kinds.workload import FROM_KUEUE, Claim, Workload
from podoverlay.merge.target import POD_TEMPLATE, PlatformRules, Target, containers_of
from podoverlay.names import (
    APPLIED,
    KUEUE_PARENT,
    LIMIT_RANGED,
    MULTIKUEUE_ORIGIN,
    RECORD,
    STANDALONE,
)
from podoverlay.tree import ABSENT, Json, annotations_of, dig, labels_of, with_value, with_values

_OURS = (APPLIED, RECORD, STANDALONE, LIMIT_RANGED)
_RAY_CLUSTER = ("ray.io", "RayCluster")
_ADDED_BY_KUBERAY = ("wait-gcs-ready", "ray-job-submitter", "ray-history-collector")
_ROLE_LABELS = ("spark-role", "ray.io/node-type", "ray.io/group")
_COUNTED = ("resources", "nodeSelector", "affinity", "tolerations", "runtimeClassName")
_BARE = PlatformRules(
    implied_dns_policy=FILLED_IN["dnsPolicy"], filled_in=FILLED_IN | {"enableServiceLinks": True}
)


class PodHooks(KindHooks):
    """A pod's labels and owner say who has made it."""

    def platform_rules(self, workload: Workload) -> RulesOfRole:
        rules = _BARE
        if controller := workload.controller:
            # A ReplicaSet would disown a pod whose label had changed, and make another for ever.
            rules = replace(
                rules,
                platform=f"its {controller.get('kind')}",
                reserved_labels=tuple(labels_of(workload.obj)),
                restart_policies=("", dig(workload.obj, "spec", "restartPolicy") or "Always"),
            )
        return lambda source, entry: rules

    def containers_in_no_template(self, workload: Workload) -> frozenset[str]:
        if api_kind_of(workload.controller) != _RAY_CLUSTER:
            return frozenset()
        names = (str(it.get("name")) for it in containers_of(workload.obj))
        return frozenset(name for name in names if name in _ADDED_BY_KUBERAY)

    def quota_counted_by(self, workload: Workload, owner: Workload | None) -> str:
        return ""

    def cautions(self, workload: Workload, target: Target, merged: Json) -> Iterator[str]:
        if (queue := _counted_by(target.value)) and _counted(merged) != _counted(target.value):
            yield f"its resources or placement change after {queue} has counted the workload above"


class Pod(Workload):
    """It has no fields beside its template, and is no workload's child: `engine/pods.py` tells
    which overlays it has from above."""

    __slots__ = ()

    def with_fields(self, scope: FieldScope | None) -> Workload:
        return self

    def with_targets(self, values: Mapping[str, Json]) -> Workload:
        obj = self.obj
        for key, value in values.items():
            if value is not self.targets[key].value:
                ours = {k: text for k, text in self.annotations.items() if k in _OURS}
                maps = {"labels": labels_of(value), "annotations": annotations_of(value) | ours}
                changes = ((("metadata", name), it or ABSENT) for name, it in maps.items())
                spec = value.get("spec") or {}
                if self._has_the_account_twice and "serviceAccountName" in spec:
                    spec = spec | {"serviceAccount": spec["serviceAccountName"]}
                obj = with_values(obj | {"spec": spec}, changes)
        return self.with_obj(obj)

    @property
    def _has_the_account_twice(self) -> bool:
        """Returns whether it has the API server's copy of that field under an older name, which
        would pass for the author's."""
        spec = self.obj.get("spec") or {}
        return spec.get("serviceAccount", ABSENT) == spec.get("serviceAccountName")

    @property
    def claims(self) -> list[Claim]:
        owner = self.kind.lineage.named_owner(self.obj)
        claims = [Claim(owner.resource.group, owner.resource.plural, owner.name)] if owner else []
        return claims + [FROM_KUEUE] * (MULTIKUEUE_ORIGIN in labels_of(self.obj))

    @property
    def _claimed_maker(self) -> None:
        return None

    def _find_targets(self) -> Iterator[Target]:
        labels, [role] = labels_of(self.obj), self.kind.roles
        authors = {key: text for key, text in self.annotations.items() if key not in _OURS}
        metadata = {k: it for k, it in (("labels", labels), ("annotations", authors)) if it}
        spec = self.obj.get("spec") or {}
        spec = with_value(spec, "serviceAccount", ABSENT) if self._has_the_account_twice else spec
        value = ({"metadata": metadata} if metadata else {}) | {"spec": spec}
        names = tuple(dict.fromkeys((role.name, *filter(None, map(labels.get, _ROLE_LABELS)))))
        yield Target(
            key=role.name,
            location=(),
            shape=POD_TEMPLATE,
            value=value,
            names=names,
            main=self.hooks.main_container(self.kind, role.name, value),
            rules=self.hooks.platform_rules(self)(role, self.obj),
            pod_labels=labels,
            name=names[-1],
        )


def _counted_by(pod: Json) -> str:
    """Returns the queue that has counted a pod from its workload's template. Kueue counts a
    Deployment's pods one by one, as they are admitted."""
    annotations = annotations_of(pod)
    is_counted_alone = annotations.get(KUEUE_PARENT, "deployment") == "deployment"
    if "kueue.x-k8s.io/podset" in labels_of(pod) or not is_counted_alone:
        return "Kueue"
    return "Volcano" if "scheduling.k8s.io/group-name" in annotations else ""


def _counted(pod: Json) -> list[object]:
    sizes = filter(None, (it.get("resources") for it in containers_of(pod)))
    return [*(dig(pod, "spec", key) or None for key in _COUNTED), *sizes]
