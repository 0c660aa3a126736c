"""Hooks for batch/v1 Jobs: auxiliary tasks, and plain Jobs in namespaces that opted in."""

from collections.abc import Iterator
from dataclasses import replace

from podoverlay.kinds.hooks import KindHooks, RulesOfRole
from podoverlay.kinds.ray.pod_rules import RESERVED_LABELS
from podoverlay.kinds.ray.tasks import submitter_inherits
from podoverlay.kinds.workload import SelectorInput, Workload
from podoverlay.merge.target import PlatformRules, Target, containers_of
from podoverlay.names import CHECKPOINT_GC, RAY_SUBMITTER, REDIS_CLEANUP
from podoverlay.schema.validity.checks import Fault
from podoverlay.schema.validity.scheduling_rules import selector_keys
from podoverlay.spec.content import GC, SUBMITTER
from podoverlay.tree import ABSENT, Json, Location, dig, labels_of, with_values

# The API server puts these on a Job's template.
_JOB_LABELS = tuple(
    prefix + name
    for prefix in ("", "batch.kubernetes.io/")
    for name in ("job-name", "controller-uid")
)
_PLAIN = PlatformRules(
    implied_dns_policy="ClusterFirst",
    restart_policies=("Never", "OnFailure"),
    reserved_labels=_JOB_LABELS,
)
_MARKS = {
    REDIS_CLEANUP: (GC, replace(_PLAIN, reserved_labels=_PLAIN.reserved_labels + RESERVED_LABELS)),
    CHECKPOINT_GC: (
        GC,
        replace(_PLAIN, reset_keeps_node_keys="determined.ai/", reset_drops_resources=True),
    ),
    RAY_SUBMITTER: (SUBMITTER, replace(_PLAIN, from_top_level=submitter_inherits)),
}
_OWNER_KINDS = {REDIS_CLEANUP: "RayCluster", RAY_SUBMITTER: "RayJob"}


class BatchJobHooks(KindHooks):
    """A Job's labels say whether it is an auxiliary task, and whose."""

    def platform_rules(self, workload: Workload) -> RulesOfRole:
        mark = _mark(workload)
        return lambda _, spec: _under_job_rules(_MARKS[mark][1] if mark else _PLAIN, spec)

    def task(self, workload: Workload) -> str | None:
        return _MARKS[mark][0] if (mark := _mark(workload)) else None

    def selected_through(self, workload: Workload) -> Json | None:
        kind = _OWNER_KINDS.get(mark) if (mark := _mark(workload)) else None
        references = workload.metadata.get("ownerReferences") or ()
        return next((entry for entry in references if kind and entry.get("kind") == kind), None)

    def selector_input(
        self, workload: Workload, own: SelectorInput, owner: Workload | None
    ) -> SelectorInput:
        if (mark := _mark(workload)) is None:
            return own._replace(opt_in=True)
        if mark not in _OWNER_KINDS:
            return own
        if owner is None:
            name = dig(workload.selected_through, "name") or own.name
            return own._replace(kind=_OWNER_KINDS[mark], name=name)
        owners = owner.selector_input()._replace(controller_kind="")
        if parent := owner.parent:
            return owners._replace(kind=parent["kind"], name=parent["name"])
        return owners

    def field_faults(self, workload: Workload) -> Iterator[Fault]:
        for key in ("backoffLimit", "ttlSecondsAfterFinished", "activeDeadlineSeconds"):
            if isinstance(number := dig(workload.obj, "spec", key), int) and number < 0:
                yield Fault(("spec", key), "must not be negative")

    def quota_counted_by(self, workload: Workload, owner: Workload | None) -> str:
        if owner and owner.queued and self.task(workload) == SUBMITTER:
            return owner.kind.name
        return super().quota_counted_by(workload, owner)

    def fails_open(self, workload: Workload) -> bool:
        """Returns true for a clean-up task, which is better with no overlay than not run."""
        return _mark(workload) in (REDIS_CLEANUP, CHECKPOINT_GC)


def as_new(job: Workload) -> Workload:
    """Returns a stored Job as it could be created again: without what the API server gave it."""
    kept = ("name", "namespace", "labels", "annotations", "ownerReferences")
    metadata = {key: job.metadata[key] for key in kept if key in job.metadata}
    obj = {key: job.obj[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": metadata}
    if obj["spec"].get("manualSelector"):
        return job.with_obj(obj)
    changes: list[tuple[Location, object]] = [(("spec", "selector"), ABSENT)]
    for place in ((), ("spec", "template")):
        labels = {k: v for k, v in labels_of(dig(obj, *place)).items() if k not in _JOB_LABELS}
        changes.append(((*place, "metadata", "labels"), labels))
    return job.with_obj(with_values(obj, changes))


def _mark(workload: Workload) -> tuple[str, str] | None:
    labels = labels_of(workload.obj)
    return next((mark for mark in _MARKS if dig(labels, mark[0]) == mark[1]), None)


def _under_job_rules(rules: PlatformRules, spec: Json) -> PlatformRules:
    """Returns the rules with those of the Job added. A Job's selector and its podFailurePolicy each
    bind its template."""
    if selector := spec.get("selector"):
        keys = tuple(str(key) for key in selector_keys(selector))
        rules = replace(rules, reserved_labels=rules.reserved_labels + keys)
    if spec.get("podFailurePolicy") is None:
        return rules
    policy = dig(spec, "podFailurePolicy", "rules") or ()
    watched = [name for rule in policy if (name := dig(rule, "onExitCodes", "containerName"))]

    def keeps_watched_containers(_: Target, template: Json) -> Iterator[Fault]:
        present = [container.get("name") for container in containers_of(template)]
        for name in watched:
            if name not in present:
                yield Fault(("spec",), f"podFailurePolicy names the container {name}; keep it")

    return replace(rules, restart_policies=("Never",), checks=(keeps_watched_containers,))
