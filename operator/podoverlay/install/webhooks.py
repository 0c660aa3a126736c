"""Which requests the API server sends us. The chart adds where to, and the operator's namespace."""

from collections.abc import Iterator, Sequence

from podoverlay.kinds import batch
from podoverlay.kinds.kind import FieldPath, Kind
from podoverlay.kinds.registry import KindRegistry
from podoverlay.kube.resources import CLUSTER_OVERLAYS, NAMESPACES, OVERLAYS
from podoverlay.names import (
    APPLIED,
    BATCH_JOBS_LABEL,
    CHANGED,
    GROUP,
    RECONCILE_MANAGER,
    RECORD,
    RECORD_ONLY_MANAGER,
    SKIP,
    USE,
)
from podoverlay.resource import Resource
from podoverlay.tree import Json

_MANAGER = "request.options.?fieldManager.orValue('')"
_GC_MARKS = {"redis-cleanup": batch.REDIS_CLEANUP, "checkpoint-gc": batch.CHECKPOINT_GC}


def mutating_webhooks(kinds: KindRegistry) -> list[Json]:
    hooks = [hook for kind in kinds.reconciled for hook in _workload_hooks(kind)]
    hooks += _job_hooks(kinds["BatchJob"])
    return [hook | {"reinvocationPolicy": "IfNeeded"} for hook in hooks]


def _workload_hooks(kind: Kind) -> Iterator[Json]:
    """Creates have entries of their own, since any CEL at all costs the API server time."""
    name, resources = kind.name.lower(), [kind.resource]
    creates = _webhook(f"create.{name}", resources, ["CREATE"], {})
    on_update = _update_conditions(kind)
    if kind.parent_kinds:
        has_a_parent = (
            "object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false)"
            f" && o.apiVersion.startsWith('{kind.resource.group}/')"
            f" && o.kind in {list(kind.parent_kinds)})"
        )
        top_level = {"is-top-level": f"!({has_a_parent})"}
        # The reconciler has a child follow its parent.
        on_update["is-top-level"] = f"!({has_a_parent}) || {_MANAGER} == '{RECONCILE_MANAGER}'"
        labelled = _webhook(f"create-labelled.{name}", resources, ["CREATE"], top_level)
        for hook, operator in ((creates, "DoesNotExist"), (labelled, "Exists")):
            selector = {"matchExpressions": [{"key": kind.child_label, "operator": operator}]}
            yield hook | {"objectSelector": selector}
    else:
        yield creates
    yield _webhook(f"update.{name}", resources, ["UPDATE"], on_update)


def _job_hooks(kind: Kind) -> Iterator[Json]:
    jobs = [kind.resource]
    for name, mark in _GC_MARKS.items():
        selects = {"objectSelector": _selector([mark], [])}
        fails_open = {"failurePolicy": "Ignore", "timeoutSeconds": 5}
        yield _webhook(name, jobs, ["CREATE"], {}) | selects | fails_open
    gc_marks = list(_GC_MARKS.values())
    submitters = {"objectSelector": _selector([batch.RAY_SUBMITTER], gc_marks)}
    yield _webhook("submitter", jobs, ["CREATE"], {}) | submitters

    opted_in = {
        "objectSelector": _selector([], [*gc_marks, batch.RAY_SUBMITTER]),
        "namespaceSelector": {"matchLabels": {BATCH_JOBS_LABEL: "enabled"}},
    }
    has_record = f".metadata.?annotations[?'{RECORD}'].hasValue()"
    conditions = {"is-patched": f"object{has_record} || oldObject{has_record}"}
    conditions |= _update_conditions(kind)
    yield _webhook("create.batchjob", jobs, ["CREATE"], {}) | opted_in
    yield _webhook("update.batchjob", jobs, ["UPDATE"], conditions) | opted_in


def validating_webhooks() -> list[Json]:
    overlays = [OVERLAYS, CLUSTER_OVERLAYS]
    changes = {"changes-the-spec": "oldObject == null || object.spec != oldObject.spec"}
    maps = (
        f"object.metadata.?{it} != oldObject.metadata.?{it}" for it in ("labels", "annotations")
    )
    relabels = {"changes-the-metadata": " || ".join(maps)}
    # During an upgrade, an older replica would refuse a namespace at /validate as a bad overlay.
    apart = {"clientConfig": {"service": {"path": "/notice"}}}
    # The last two refuse nothing. We ask only to hear of a change before the next workload does.
    fails_open = {"failurePolicy": "Ignore", "timeoutSeconds": 2}
    return [
        _webhook("overlays", overlays, ["CREATE", "UPDATE"], changes),
        _webhook("overlay-deletions", overlays, ["DELETE"], {}) | fails_open,
        _webhook("namespace-labels", [NAMESPACES], ["UPDATE"], relabels) | fails_open | apart,
    ]


def _update_conditions(kind: Kind) -> dict[str, str]:
    watched = [
        "@.metadata.?labels",
        *(f"@.metadata.?annotations[?'{key}']" for key in (RECORD, APPLIED, CHANGED, SKIP, USE)),
        *_watched_values(kind),
    ]
    managers = f"['{RECONCILE_MANAGER}', '{RECORD_ONLY_MANAGER}']"
    concerns_us = [
        f"{_MANAGER} in {managers}",
        *(f"{each.replace('@', 'object')} != {each.replace('@', 'oldObject')}" for each in watched),
        # So that a misspelt one gets its warning.
        f"object.metadata.?annotations.orValue({{}}).exists(k, k.startsWith('{GROUP}/')"
        " && !oldObject.metadata.?annotations[?k].hasValue())",
    ]
    # A controller that removes its finalizer also rewrites the templates through its structs.
    keeps_finalizers = "object.metadata.?finalizers == oldObject.metadata.?finalizers"
    return {
        "concerns-us": " || ".join(concerns_us),
        "is-no-clean-up": f"!has(object.metadata.deletionTimestamp) || {keeps_finalizers}",
    }


def _watched_values(kind: Kind) -> Iterator[str]:
    """CEL on an object `@`, for its targets and for what decides about them. Replicas are not."""
    for role in kind.roles:
        inner = [*([(role.name_from,)] if role.name_from else []), role.template, *role.watches]
        if role.is_list:
            values = ", ".join(_optional("e", path) for path in inner)
            yield f"{_optional('@', role.path)}.orValue([]).map(e, [{values}])"
        else:
            yield from (_optional("@", role.path + path) for path in inner)
    for sidecar in kind.sidecars:
        yield from (_optional("@", path) for path in (sidecar.options, sidecar.enabled_by))
    yield from (_optional("@", path) for path in kind.watches)


def _optional(start: str, path: FieldPath) -> str:
    return start + "".join(f".?{key}" if key.isidentifier() else f"[?'{key}']" for key in path)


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


def workload_rules(kinds: KindRegistry) -> list[Json]:
    """The RBAC rules for the kinds that the reconciler follows."""
    verbs = ["get", "list", "watch", "patch"]
    return [
        {"apiGroups": [kind.resource.group], "resources": [kind.resource.plural], "verbs": verbs}
        for kind in kinds.reconciled
    ]
