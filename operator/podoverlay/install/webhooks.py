"""Which requests the API server sends us. The chart adds where to, and the operator's namespace."""

from collections.abc import Iterator, Sequence

from podoverlay.kinds import batch
from podoverlay.kinds.registry import ADAPTERS
from podoverlay.kinds.workload import Workload
from podoverlay.kube.resources import CLUSTER_OVERLAYS, NAMESPACES, OVERLAYS, Resource, resource_of
from podoverlay.names import (
    APPLIED,
    BATCH_JOBS_LABEL,
    GROUP,
    RECONCILE_MANAGER,
    RECORD,
    RECORD_ONLY_MANAGER,
    SKIP,
)
from podoverlay.tree import Json

_JOBS = resource_of(batch.BatchJob)
_GC_MARKS = {"redis-cleanup": batch.REDIS_CLEANUP, "checkpoint-gc": batch.CHECKPOINT_GC}


def mutating_webhooks() -> list[Json]:
    hooks = [
        hook for adapter in ADAPTERS if adapter.reconciled for hook in _workload_hooks(adapter)
    ]
    return [hook | {"reinvocationPolicy": "IfNeeded"} for hook in (*hooks, *_job_hooks())]


def _workload_hooks(adapter: type[Workload]) -> Iterator[Json]:
    """Creates have entries of their own, since any CEL at all costs the API server time."""
    name, resources = adapter.kind.lower(), [resource_of(adapter)]
    creates = _webhook(f"create.{name}", resources, ["CREATE"], {})
    top_level = {}
    if label := adapter.left_alone_label:
        top_level = {"is-top-level": f"!({adapter.left_alone_expression})"}
        labelled = _webhook(f"create-labelled.{name}", resources, ["CREATE"], top_level)
        for hook, operator in ((creates, "DoesNotExist"), (labelled, "Exists")):
            selector = {"matchExpressions": [{"key": label, "operator": operator}]}
            yield hook | {"objectSelector": selector}
    else:
        yield creates
    yield _webhook(f"update.{name}", resources, ["UPDATE"], _update_conditions(adapter) | top_level)


def _job_hooks() -> Iterator[Json]:
    for name, mark in _GC_MARKS.items():
        selects = {"objectSelector": _selector([mark], [])}
        fails_open = {"failurePolicy": "Ignore", "timeoutSeconds": 5}
        yield _webhook(name, [_JOBS], ["CREATE"], {}) | selects | fails_open
    gc_marks = list(_GC_MARKS.values())
    submitters = {"objectSelector": _selector([batch.RAY_SUBMITTER], gc_marks)}
    yield _webhook("submitter", [_JOBS], ["CREATE"], {}) | submitters

    opted_in = {
        "objectSelector": _selector([], [*gc_marks, batch.RAY_SUBMITTER]),
        "namespaceSelector": {"matchLabels": {BATCH_JOBS_LABEL: "enabled"}},
    }
    has_record = f".metadata.?annotations[?'{RECORD}'].hasValue()"
    conditions = {"is-patched": f"object{has_record} || oldObject{has_record}"}
    conditions |= _update_conditions(batch.BatchJob)
    yield _webhook("create.batchjob", [_JOBS], ["CREATE"], {}) | opted_in
    yield _webhook("update.batchjob", [_JOBS], ["UPDATE"], conditions) | opted_in


def validating_webhooks() -> list[Json]:
    overlays = [OVERLAYS, CLUSTER_OVERLAYS]
    changes = {"changes-the-spec": "oldObject == null || object.spec != oldObject.spec"}
    relabels = {"changes-the-labels": "object.metadata.?labels != oldObject.metadata.?labels"}
    # During an upgrade, an older replica would refuse a namespace at /validate as a bad overlay.
    apart = {"clientConfig": {"service": {"path": "/notice"}}}
    # The last two refuse nothing. We ask only to hear of a change before the next workload does.
    fails_open = {"failurePolicy": "Ignore", "timeoutSeconds": 2}
    return [
        _webhook("overlays", overlays, ["CREATE", "UPDATE"], changes),
        _webhook("overlay-deletions", overlays, ["DELETE"], {}) | fails_open,
        _webhook("namespace-labels", [NAMESPACES], ["UPDATE"], relabels) | fails_open | apart,
    ]


def _update_conditions(adapter: type[Workload]) -> dict[str, str]:
    watched = [
        "@.metadata.?labels",
        *(f"@.metadata.?annotations[?'{key}']" for key in (RECORD, APPLIED, SKIP)),
        *adapter.watched_expressions,
    ]
    managers = f"['{RECONCILE_MANAGER}', '{RECORD_ONLY_MANAGER}']"
    concerns_us = [
        f"request.options.?fieldManager.orValue('') in {managers}",
        *(f"{each.replace('@', 'object')} != {each.replace('@', 'oldObject')}" for each in watched),
    ]
    # A controller that removes its finalizer also rewrites the templates through its structs.
    keeps_finalizers = "object.metadata.?finalizers == oldObject.metadata.?finalizers"
    return {
        "concerns-us": " || ".join(concerns_us),
        "is-no-clean-up": f"!has(object.metadata.deletionTimestamp) || {keeps_finalizers}",
    }


def _selector(marks: Sequence[tuple[str, str]], not_marks: Sequence[tuple[str, str]]) -> Json:
    return {
        "matchExpressions": [
            {"key": key, "operator": operator, "values": [value]}
            for operator, some in (("In", marks), ("NotIn", not_marks))
            for key, value in some
        ]
    }


def _webhook(
    name: str, resources: list[Resource], operations: list[str], conditions: dict[str, str]
) -> Json:
    rule = {
        "apiGroups": [resources[0].group],
        "apiVersions": [resources[0].version],
        "resources": [resource.plural for resource in resources],
        "operations": operations,
    }
    hook = {
        "name": f"{name}.{GROUP}",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "timeoutSeconds": 10,
        "rules": [rule],
    }
    listed = [{"name": key, "expression": expression} for key, expression in conditions.items()]
    return hook | ({"matchConditions": listed} if listed else {})


def workload_rules() -> list[Json]:
    """The RBAC rules for the kinds that the reconciler follows."""
    return [
        {
            "apiGroups": [a.group],
            "resources": [a.plural],
            "verbs": ["get", "list", "watch", "patch"],
        }
        for a in ADAPTERS
        if a.reconciled
    ]
