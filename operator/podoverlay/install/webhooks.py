"""Which requests the API server sends us. The chart adds where to, and the operator's namespace."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from podoverlay.install.match_conditions import (
    MANAGER,
    controlled_by,
    is_a_strangers_child,
    only_applies,
    update_conditions,
)
from podoverlay.kinds.kind import Kind
from podoverlay.kinds.lineage import IN_BETWEEN
from podoverlay.kinds.registry import KindRegistry, builtin_kinds
from podoverlay.kube.resources import (
    CLUSTER_OVERLAYS,
    NAMESPACES,
    OVERLAYS,
    WORKLOAD_KINDS,
    WORKLOAD_VERBS,
)
from podoverlay.names import (
    BATCH_JOBS_LABEL,
    CHECKPOINT_GC,
    GROUP,
    PODS_LABEL,
    RAY_SUBMITTER,
    RECONCILE_MANAGER,
    RECORD,
    REDIS_CLEANUP,
    STANDALONE,
)
from podoverlay.resource import Resource
from podoverlay.spec.selectors import both_selectors
from podoverlay.tree import Json, dig

_FAILS_OPEN = {"failurePolicy": "Ignore", "timeoutSeconds": 5}
_OWNERS = "owners."
_GC_MARKS = {"redis-cleanup": REDIS_CLEANUP, "checkpoint-gc": CHECKPOINT_GC}


def mutating_webhooks(kinds: KindRegistry) -> list[Json]:
    hooks = [hook for kind in kinds.reconciled for hook in _workload_hooks(kind)]
    hooks += _job_hooks(kinds["BatchJob"])
    return [hook | {"reinvocationPolicy": "IfNeeded"} for hook in hooks]


def declared_webhooks(kind: Kind) -> list[Json]:
    """Returns a kind's entries for the second configuration. The API server converts a request for
    any other version."""
    hooks = _pod_hooks(kind) if kind.is_pod else _workload_hooks(kind)
    return [_namespaced(it) | {"reinvocationPolicy": "IfNeeded"} for it in hooks]


def first_calls(ours: Iterable[Json], earlier: Iterable[Json]) -> list[Json]:
    """Returns copies of our entries, to go ahead of those `earlier` webhooks that would never see
    what we add, such as Kueue's. A wildcard is a policy engine's, and does not count."""
    called_once = [it for it in earlier if it.get("reinvocationPolicy") != "IfNeeded"]
    copies = []
    for hook in (it for it in ours if not it["name"].startswith(_OWNERS)):
        requests = set(_requests(hook))
        if others := [it for it in called_once if not requests.isdisjoint(_requests(it))]:
            namespaces, theirs = hook["namespaceSelector"], others[0]["namespaceSelector"]
            if all(it["namespaceSelector"] == theirs for it in others):
                namespaces = both_selectors(namespaces, theirs)
            client = calling(hook["clientConfig"], _first_path(hook))
            own = {"clientConfig": client, "namespaceSelector": namespaces}
            copies.append(_namespaced(hook) | own | {"reinvocationPolicy": "Never"})
    return copies


def calling(client: Json, path: str | None) -> Json:
    """Returns a `clientConfig` with another path of its Service."""
    if not (path and "service" in client):
        return client
    return client | {"service": client["service"] | {"path": path}}


def _first_path(hook: Json) -> str | None:
    return "/first" if dig(hook, "clientConfig", "service", "path") == "/mutate" else None


def _requests(hook: Json) -> Iterator[tuple[str, ...]]:
    for rule in hook.get("rules") or ():
        operations = ("CREATE", "UPDATE") if "*" in rule["operations"] else rule["operations"]
        yield from product(rule["apiGroups"], rule["resources"], operations)


def _namespaced(hook: Json) -> Json:
    return hook | {"rules": [rule | {"scope": "Namespaced"} for rule in hook["rules"]]}


def _workload_hooks(kind: Kind) -> Iterator[Json]:
    """Yields a kind's entries. Creates have entries of their own, since any CEL at all costs the
    API server time."""
    name, resources = kind.name.lower(), [kind.resource]
    creates = _webhook(f"create.{name}", resources, ["CREATE"], {})
    on_update = update_conditions(kind)
    if kind.parent_kinds:
        plurals = {it: builtin_kinds()[it].resource.plural for it in kind.parent_kinds}
        group = kind.resource.group
        is_a_parent = f"o.apiVersion.startsWith('{group}/') && o.kind in {list(plurals)}"
        # What a parent's controller sends passes without us, also while we are down.
        from_its_controller = controlled_by(
            "object",
            f"{is_a_parent} && authorizer.group('{group}').resource({plurals}[o.kind])"
            ".subresource('status').namespace(request.namespace).check('update').allowed()",
        )
        top_level = {"is-top-level": f"!{from_its_controller}"}
        # The reconciler has a child follow its parent.
        on_update["is-top-level"] = (
            f"{MANAGER} == '{RECONCILE_MANAGER}'"
            f" || oldObject.metadata.?annotations[?'{STANDALONE}'].orValue('') == '{kind.name}'"
            f" || !{from_its_controller}"
        )
        labelled = _webhook(f"create-labelled.{name}", resources, ["CREATE"], top_level)
        for hook, operator in ((creates, "DoesNotExist"), (labelled, "Exists")):
            selector = {"matchExpressions": [{"key": kind.parents_label, "operator": operator}]}
            yield hook | {"objectSelector": selector}
    else:
        yield creates
    # It comes first, as after our answer to any other apply its condition would hold.
    on_apply = only_applies(on_update)
    yield _webhook(f"apply.{name}", resources, ["UPDATE"], on_apply) | _at("/apply") | _FAILS_OPEN
    yield _webhook(f"update.{name}", resources, ["UPDATE"], on_update)


def _pod_hooks(kind: Kind) -> Iterator[Json]:
    opted_in = {"namespaceSelector": {"matchLabels": {PODS_LABEL: "enabled"}}}
    is_mirrored = "object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()"
    yield (
        _webhook("create.pod", [kind.resource], ["CREATE"], {"is-no-mirror": f"!{is_mirrored}"})
        | opted_in
    )
    for name, resource in IN_BETWEEN.items():
        conditions = {"is-a-strangers": is_a_strangers_child(name, kind.lineage)}
        hook = _webhook(f"{_OWNERS}{name.lower()}", [resource], ["CREATE", "UPDATE"], conditions)
        yield hook | opted_in | _at("/standalone")


def _job_hooks(kind: Kind) -> Iterator[Json]:
    jobs = [kind.resource]
    for name, mark in _GC_MARKS.items():
        selects = {"objectSelector": _selector([mark], [])}
        yield _webhook(name, jobs, ["CREATE"], {}) | selects | _FAILS_OPEN
    gc_marks = list(_GC_MARKS.values())
    submitters = {"objectSelector": _selector([RAY_SUBMITTER], gc_marks)}
    yield _webhook("submitter", jobs, ["CREATE"], {}) | submitters

    opted_in = {
        "objectSelector": _selector([], [*gc_marks, RAY_SUBMITTER]),
        "namespaceSelector": {"matchLabels": {BATCH_JOBS_LABEL: "enabled"}},
    }
    has_record = f".metadata.?annotations[?'{RECORD}'].hasValue()"
    conditions = {"is-patched": f"object{has_record} || oldObject{has_record}"}
    conditions |= update_conditions(kind)
    yield _webhook("create.batchjob", jobs, ["CREATE"], {}) | opted_in
    yield _webhook("update.batchjob", jobs, ["UPDATE"], conditions) | opted_in


def validating_webhooks() -> list[Json]:
    overlays = [OVERLAYS, CLUSTER_OVERLAYS]
    changes = {"changes-the-spec": "oldObject == null || object.spec != oldObject.spec"}
    maps = (
        f"object.metadata.?{it} != oldObject.metadata.?{it}" for it in ("labels", "annotations")
    )
    relabels = {"changes-the-metadata": " || ".join(maps)}
    # The chart makes WorkloadKinds before a replica runs, and status says what we would have.
    lenient = {"failurePolicy": "Ignore"}
    # The last two refuse nothing. We ask only to hear of a change before the next workload does.
    fails_open = {"failurePolicy": "Ignore", "timeoutSeconds": 2}
    return [
        _webhook("overlays", overlays, ["CREATE", "UPDATE"], changes),
        _webhook("workload-kinds", [WORKLOAD_KINDS], ["CREATE", "UPDATE"], changes) | lenient,
        _webhook("overlay-deletions", overlays, ["DELETE"], {}) | fails_open,
        _webhook("namespace-labels", [NAMESPACES], ["UPDATE"], relabels)
        | fails_open
        | _at("/notice"),
    ]


def _at(path: str) -> Json:
    return {"clientConfig": {"service": {"path": path}}}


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
        # The list is atomic, so a server-side apply would conflict over a filled-in default.
        "scope": "*",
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
    """Returns the RBAC rules for the kinds that the reconciler follows."""
    verbs = list(WORKLOAD_VERBS)
    return [
        {"apiGroups": [kind.resource.group], "resources": [kind.resource.plural], "verbs": verbs}
        for kind in kinds.reconciled
    ]
