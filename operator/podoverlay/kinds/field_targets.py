"""The targets for the fields beside a workload's templates, and what overlays can't set there."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from podoverlay.errors import Problem
from podoverlay.kinds.conditions import rule_faults
from podoverlay.kinds.kind import FieldPath, Kind, RoleSource, misshapen
from podoverlay.merge.field_merger import changes_to_paste, cut_out
from podoverlay.merge.target import (
    FIELDS,
    POD_TEMPLATE,
    ROLE_SPEC_SUFFIX,
    WORKLOAD_KEY,
    FieldRules,
    Guard,
    PlatformRules,
    Target,
)
from podoverlay.names import (
    APPLIED,
    CHANGED,
    LAST_APPLIED,
    MULTIKUEUE_ORIGIN,
    PATCH,
    RECORD,
    REFRESH,
    SKIP,
    STANDALONE,
    TASK_LABELS,
    USE,
)
from podoverlay.schema.crd import schema_at, value_problems
from podoverlay.schema.validity.checks import Fault
from podoverlay.spec.field_checks import (
    METADATA_SCHEMA,
    RESERVED,
    SAYS_WHAT_IT_IS,
    nested_metadata_problems,
)
from podoverlay.tree import ABSENT, Json, Location, dig, with_values

if TYPE_CHECKING:
    from podoverlay.kinds.workload import Workload

IS_A_TEMPLATE = "it is a pod template; patch it with `template`"
# The reason for a role's entry within the workload's own target.
OWN_TARGET = ""

_PLAIN = PlatformRules()
_METADATA_GUARD: Guard = {
    "labels": dict.fromkeys((*TASK_LABELS, MULTIKUEUE_ORIGIN), SAYS_WHAT_IT_IS),
    "annotations": dict.fromkeys(
        (APPLIED, RECORD, CHANGED, REFRESH, STANDALONE, SKIP, USE, PATCH, LAST_APPLIED),
        "podoverlay or kubectl manages this annotation",
    ),
}


class FieldScope(NamedTuple):
    """With one, a workload has targets for its fields too."""

    # Of the whole object.
    schema: Json
    # As in `FieldRules`.
    queue: Any = ABSENT
    # The sidecars that run because an overlay turns them on.
    tasks: frozenset[str] = frozenset()
    # As in `FieldRules`.
    is_written: Callable[[Location, object], bool] = lambda *_: False


@lru_cache(maxsize=64)
def workload_guard(kind: Kind) -> Guard:
    reasons = dict.fromkeys(kind.reserved, f"a {kind.name} relies on it as its author wrote it")
    reasons |= dict.fromkeys((kind.suspend_field, *kind.also_suspended_by), RESERVED["suspend"])
    reasons |= {it.options: f"patch it as the task {it.task}" for it in kind.sidecars}
    for source in kind.roles:
        if source.has_entry:
            reasons[source.path] = OWN_TARGET
        else:
            reasons[source.path + source.template or ("spec",)] = IS_A_TEMPLATE
    return {"spec": {}} | _tree(reasons) | {"metadata": _METADATA_GUARD}


@lru_cache(maxsize=64)
def role_guard(source: RoleSource) -> Guard:
    return _tree({source.template: IS_A_TEMPLATE, source.name_from: "it is the role's name"})


def _tree(reasons: dict[FieldPath, str]) -> Json:
    tree: Json = {}
    for path, reason in sorted(reasons.items(), reverse=True):
        branch = tree
        for key in path[:-1]:
            branch = branch.setdefault(key, {})
        branch.update(dict.fromkeys(path[-1:], reason))
    return tree


def workload_schema(whole: Json) -> Json:
    """Returns what `workload` may hold, of a whole object's schema."""
    spec = schema_at(whole, ("spec",)) or {}
    return {"type": "object", "properties": {"metadata": METADATA_SCHEMA, "spec": spec}}


def field_targets(
    workload: "Workload", scope: FieldScope, roles: Sequence[tuple[RoleSource, Target]]
) -> Iterator[Target]:
    pods = [pod for _, pod in roles]
    task = workload.hooks.task(workload)
    # A RayJob that borrows a cluster has no template, and still a time to live.
    about = pods or [Target(WORKLOAD_KEY, (), POD_TEMPLATE, {}, (), None, _PLAIN, {}, task)]
    guard, schema = workload_guard(workload.kind), workload_schema(scope.schema)
    metadata = {key: workload.metadata.get(key) for key in _METADATA_GUARD}
    value = cut_out({"metadata": metadata, "spec": workload.obj.get("spec")}, guard)
    judge = partial(_judge_workload, workload, value, schema)
    rules = FieldRules(guard, schema, about, judge, scope.is_written, queue=scope.queue)
    yield Target(WORKLOAD_KEY, (), FIELDS, value, (), None, _PLAIN, {}, task, fields=rules)

    schemas = {it: schema_at(scope.schema, it.entry_path) or {} for it in workload.kind.roles}
    for source, pod in roles:
        if source.has_entry:
            place, guard = pod.location[: -len(source.template)], role_guard(source)
            value = cut_out(dig(workload.obj, *place), guard)
            judge = partial(_judge_role, workload, source, pod, value, schemas[source])
            rules = FieldRules(guard, schemas[source], [pod], judge, scope.is_written, place)
            key = pod.key + ROLE_SPEC_SUFFIX
            yield Target(key, place, FIELDS, value, (), None, _PLAIN, {}, fields=rules)


_Judgement = tuple[Iterable[Fault], Sequence[Target]]


def _judge_workload(workload: "Workload", own: Json, schema: Json, value: Json) -> _Judgement:
    guard = workload_guard(workload.kind)
    obj = with_values(workload.obj, changes_to_paste(workload.obj, own, value, guard, ()))
    if faults := _schema_faults(obj, workload.obj, schema):
        return faults, ()
    changed = workload.with_fields(None).with_obj(obj)
    if problems := misshapen(obj, workload.kind.shape()):
        return _as_faults(problems), ()
    faults = [*_as_faults(nested_metadata_problems(value)), *changed.hooks.field_faults(changed)]
    if changed.maker and not workload.maker:
        why = "these labels would mark the workload as created by another workload"
        faults.append(Fault(("metadata", "labels"), why))
    return faults, [it for it in changed.targets.values() if it.shape is POD_TEMPLATE]


def _judge_role(
    workload: "Workload", source: RoleSource, pod: Target, own: Json, schema: Json, value: Json
) -> _Judgement:
    written = dig(workload.obj, *pod.location[: -len(source.template)])
    entry = with_values(written, changes_to_paste(written, own, value, role_guard(source), ()))
    if faults := _schema_faults(entry, written, schema):
        return faults, ()
    depth = len(source.entry_path)
    shape = (
        (it[depth:], types)
        for it, types in workload.kind.shape()
        if it[:depth] == source.entry_path
    )
    if faults := _as_faults(misshapen(entry, shape) or nested_metadata_problems(value)):
        return faults, ()
    rules = workload.hooks.platform_rules(workload)(source, entry)
    changed = Target(pod.key, (), pod.shape, pod.value, pod.names, pod.main, rules, pod.pod_labels)
    return workload.hooks.role_faults(workload, entry), [changed]


def _schema_faults(value: Json, written: Json, schema: Json) -> list[Fault]:
    problems = _as_faults(value_problems(value, schema, (), written))
    return problems or list(rule_faults(value, written, schema))


def _as_faults(problems: Iterable[Problem]) -> list[Fault]:
    return [Fault(it.location, it.message) for it in problems]
