"""batch/v1 Jobs: auxiliary tasks, and plain Jobs in namespaces that opted in."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

from podoverlay.kinds import ray
from podoverlay.kinds.ray_rules import RESERVED_LABELS
from podoverlay.kinds.workload import (
    Move,
    Reason,
    SelectorInput,
    Workload,
    choose_main,
    default_container,
    selected_name,
)
from podoverlay.merge.target import PlatformRules, Target, containers_of
from podoverlay.schema.validity.checks import Fault
from podoverlay.schema.validity.scheduling_rules import selector_keys
from podoverlay.spec.content import GC, SUBMITTER
from podoverlay.tree import Json, annotations_of, dig, labels_of

# The labels by which Jobs are known as auxiliary tasks.
REDIS_CLEANUP = ("ray.io/node-type", "redis-cleanup")
CHECKPOINT_GC = ("determined.ai/task_type", "CHECKPOINT_GC")
RAY_SUBMITTER = ("ray.io/originated-from-crd", "RayJob")

_JOB_LABELS = ("job-name", "controller-uid")
_PLAIN = PlatformRules(
    implied_dns_policy="ClusterFirst",
    restart_policies=("Never", "OnFailure"),
    reserved_labels=(*_JOB_LABELS, *(f"batch.kubernetes.io/{name}" for name in _JOB_LABELS)),
)
_MARKS = {
    REDIS_CLEANUP: (GC, replace(_PLAIN, reserved_labels=_PLAIN.reserved_labels + RESERVED_LABELS)),
    CHECKPOINT_GC: (
        GC,
        replace(_PLAIN, reset_keeps_node_keys="determined.ai/", reset_drops_resources=True),
    ),
    RAY_SUBMITTER: (SUBMITTER, _PLAIN),
}
_OWNER_KINDS = {REDIS_CLEANUP: "RayCluster", RAY_SUBMITTER: "RayJob"}


class BatchJob(Workload):
    kind = "BatchJob"
    group = "batch"
    version = "v1"
    api_kind = "Job"
    plural = "jobs"
    structure: ClassVar[dict[str, type]] = {
        "spec.template": dict,
        "spec.selector": dict,
        "spec.selector.matchLabels": dict,
        "spec.selector.matchExpressions": list,
        "spec.selector.matchExpressions.*": dict,
        "spec.podFailurePolicy.rules": list,
    }
    watched_expressions = ("@.?spec.?template",)
    reconciled = False
    moves_with_author = False

    @property
    def _mark(self) -> tuple[str, str] | None:
        labels = labels_of(self.obj)
        return next((mark for mark in _MARKS if labels.get(mark[0]) == mark[1]), None)

    def find_roles(self) -> Iterator[Target]:
        if (template := dig(self.obj, "spec", "template")) is not None:
            task, rules = _MARKS[self._mark] if self._mark else (None, _PLAIN)
            rules = _under_job_rules(rules, self.obj["spec"])
            main = choose_main(template, default_container(template), "determined-container")
            yield Target(task or "job", ("job",), ("spec", "template"), template, main, rules, task)

    @property
    def selected_through(self) -> Json | None:
        kind = _OWNER_KINDS.get(self._mark) if self._mark else None
        references = self.metadata.get("ownerReferences") or ()
        return next((entry for entry in references if kind and entry.get("kind") == kind), None)

    def selector_input(self, owner: Json | None = None) -> SelectorInput:
        own = super().selector_input()
        if self._mark not in _OWNER_KINDS:
            return own._replace(opt_in=self._mark is None)
        kind = _OWNER_KINDS[self._mark]
        if owner is None:
            return own._replace(kind=kind, name=dig(self.selected_through, "name") or own.name)
        parent = ray.ray_parent(owner) or {"kind": kind, "name": selected_name(owner)}
        return SelectorInput(
            parent["kind"], parent["name"], labels_of(owner), annotations_of(owner)
        )

    def hold(self, move: Move) -> Reason | None:
        return Reason("Immutable", "the template of a batch Job can't change")


def _under_job_rules(rules: PlatformRules, spec: Json) -> PlatformRules:
    """A Job's selector and its podFailurePolicy each bind its template."""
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


def fails_open(obj: Json) -> bool:
    """A clean-up task with no overlay is better than none at all."""
    marked = any(dig(obj, "metadata", "labels", k) == v for k, v in (REDIS_CLEANUP, CHECKPOINT_GC))
    return marked and obj.get("apiVersion") == "batch/v1"
