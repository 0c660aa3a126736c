"""The CEL with which the API server decides whether an update concerns us. In the pieces that are
compared, `@` stands for the object, and for the old one."""

from collections.abc import Iterator

from podoverlay.kinds.field_targets import role_guard, workload_guard
from podoverlay.kinds.kind import FieldPath, Kind, RoleSource
from podoverlay.kinds.lineage import Lineage
from podoverlay.merge.target import Guard
from podoverlay.names import (
    ANSWERED_AT,
    APPLIED,
    CHANGED,
    GROUP,
    KUEUE_QUEUE,
    LAST_APPLIED,
    PATCH,
    RECONCILE_MANAGER,
    RECORD,
    RECORD_ONLY_MANAGER,
    REFUSED_MANAGER,
    SKIP,
    STANDALONE,
    USE,
)

MANAGER = "request.options.?fieldManager.orValue('')"
_OWNERS = "@.metadata.?ownerReferences.orValue([])"
_MANAGERS = "object.metadata.?managedFields.orValue([])"
_OLD_RECORD = f"oldObject.metadata.?annotations[?'{RECORD}'].orValue('')"

# A record with fields has their names between its format and its body; see `record/codec.py`.
_HAS_FIELDS = f"{_OLD_RECORD}.matches('^[0-9]+:[^:]*:')"
# Past this many comparisons we are called in any case, or the API server's cost limit would be met.
_MOST_COMPARISONS = 10_000
_CEL_WORDS = {
    *("true", "false", "null", "in", "as", "break", "const", "continue", "else", "for", "function"),
    *("if", "import", "let", "loop", "package", "namespace", "return", "var", "void", "while"),
}


def update_conditions(kind: Kind) -> dict[str, str]:
    """Returns by name the conditions that must all hold for an update to reach the webhook."""
    watched = [
        "@.metadata.?labels",
        *(
            f"@.metadata.?annotations[?'{key}']"
            for key in (RECORD, APPLIED, CHANGED, STANDALONE, SKIP, USE, PATCH)
        ),
    ]
    managers = f"['{RECONCILE_MANAGER}', '{RECORD_ONLY_MANAGER}', '{REFUSED_MANAGER}']"
    concerns_us = [
        # The API server asks again after our answer, in case a later webhook has changed that.
        f"{_MANAGERS}.exists(e, e.?time.orValue('') == '{ANSWERED_AT}'"
        f" && e.?manager.orValue('') == {MANAGER})",
        # Next, as a re-apply from Git is the most frequent request that is sent.
        *_changes_to_targets(kind),
        f"{MANAGER} in {managers}",
        *map(_differs, watched),
        # So that a misspelt one gets its warning.
        f"object.metadata.?annotations.orValue({{}}).exists(k, k.startsWith('{GROUP}/')"
        " && !oldObject.metadata.?annotations[?k].hasValue())",
        _changes_a_recorded_field(kind),
        controlled_by("object", f"!(o in {_OWNERS.replace('@', 'oldObject')})"),
        *_resumes_what_we_queued(kind),
    ]
    # A controller that removes its finalizer also rewrites the templates through its structs.
    keeps_finalizers = "object.metadata.?finalizers == oldObject.metadata.?finalizers"
    return {
        "concerns-us": " || ".join(concerns_us),
        "is-no-clean-up": f"!has(object.metadata.deletionTimestamp) || {keeps_finalizers}",
    }


def only_applies(on_update: dict[str, str]) -> dict[str, str]:
    """Returns the condition for an apply that changes nothing else that concerns us. Its manifest
    may have adopted a value of ours, or dropped a field that an overlay had removed. It is one
    expression, as the API server would evaluate several to the end."""
    is_server_side = (
        f"{_MANAGERS}.exists(e, e.?operation.orValue('') == 'Apply'"
        f" && e.?manager.orValue('') == {MANAGER} && !e.?subresource.hasValue())"
    )
    is_client_side = _differs(f"@.metadata.?annotations[?'{LAST_APPLIED}']")
    others = (f"{'!' * (name == 'concerns-us')}({it})" for name, it in on_update.items())
    is_an_apply = f"{_OLD_RECORD} != '' && ({is_server_side} || {is_client_side})"
    return {"only-applies": " && ".join((is_an_apply, *others))}


def controlled_by(side: str, condition: str) -> str:
    """Returns the condition that `object` or `oldObject` has a controller `o` that meets
    another."""
    return f"{_OWNERS.replace('@', side)}.exists(o, o.?controller.orValue(false) && {condition})"


def is_a_strangers_child(kind: str, lineage: Lineage) -> str:
    """Returns the condition that an object between pods and their workload is to be marked, as the
    sender gives it an owner or a template without being that owner's controller. What controllers
    send passes without us."""

    def is_denied(group: str, plural: str) -> str:
        return (
            f"!authorizer.group({group}).resource({plural}).subresource('status')"
            ".namespace(request.namespace).check('update').allowed()"
        )

    served = (lineage.resources[name] for name in sorted(lineage.by_api.values()))
    plurals = {f"{it.group}/{it.kind}": it.plural for it in served if it.group}
    group = "o.apiVersion.split('/')[0]"
    key = f"{group} + '/' + o.kind"
    claims = [
        controlled_by("object", f"{key} in {plurals} && {is_denied(group, f'{plurals}[{key}]')}")
    ]
    watched = ["@.spec.?template", f"{_OWNERS}.filter(o, o.?controller.orValue(false))"]
    for label, name in sorted(lineage.by_child_label.items()):
        made_by, value = lineage.resources[name], f".metadata.?labels[?'{label}']"
        claims.append(
            f"object{value}.hasValue() && {is_denied(repr(made_by.group), repr(made_by.plural))}"
        )
        watched.append(f"@{value}")
    is_new = " || ".join(("oldObject == null", *map(_differs, watched)))
    is_marked = f".metadata.?annotations[?'{STANDALONE}'].orValue('') == '{kind}'"
    was_marked = f"oldObject != null && oldObject{is_marked}"
    return f"!(object{is_marked}) && ({was_marked} || ({is_new}) && ({' || '.join(claims)}))"


def _resumes_what_we_queued(kind: Kind) -> Iterator[str]:
    if kind.suspend_field:
        is_suspended = f"{_steps(kind.suspend_field)}.orValue(false)"
        yield (
            f"oldObject{is_suspended} && !object{is_suspended}"
            f" && oldObject.metadata.?labels[?'{KUEUE_QUEUE}'].hasValue()"
            f" && {_HAS_FIELDS}"
        )


def _changes_to_targets(kind: Kind) -> Iterator[str]:
    """Yields the conditions that a target changes, or what decides about it. Replicas are
    neither."""
    for role in sorted(kind.roles, key=lambda it: not it.is_list):
        inner = [_steps(path) for path in (role.name_from, role.template, *role.watches) if path]
        yield from _changes_in_entries(kind, role, inner)
    for sidecar in kind.sidecars:
        yield from (_differs(f"@{_steps(path)}") for path in (sidecar.options, sidecar.enabled_by))
    yield from (_differs(f"@{_steps(path)}") for path in kind.watches)
    for path in kind.task_templates:
        yield _differs(f"@{_steps((*path, 'metadata', 'annotations', PATCH))}")


def _changes_a_recorded_field(kind: Kind) -> str:
    """Returns the condition that one of the fields changes whose names `k` the record lists."""

    def for_any(names: str, changes: list[str], count: str = "1") -> str:
        too_many = f"size({names}) * ({count}) > {_MOST_COMPARISONS // len(changes)}"
        return f"{too_many} || {names}.exists(k, {' || '.join(changes)})"

    own = [
        f"{unguarded}{_differs(f'@{place}[?k]')}"
        for place, unguarded in _holders(workload_guard(kind), ())
        if place not in ("", ".?metadata", ".?metadata.?labels")
    ]
    # Format 5 has one list for both.
    conditions = [for_any("parts[1].split(',')", own)]
    for role in (it for it in kind.roles if it.has_entry):
        changes = [
            unguarded + it
            for place, unguarded in _holders(role_guard(role), ())
            for it in _changes_in_entries(kind, role, [f"{place}[?k]"])
        ]
        count = f"size(object{_steps(role.path)}.orValue([]))" if role.is_list else "1"
        names = "parts[size(parts) - 2].split(',').filter(k, k != '')"
        conditions.append(for_any(names, changes, count))
    return (
        f"[{_OLD_RECORD}.split(':')].exists(parts, size(parts) > 2 && ({' || '.join(conditions)}))"
    )


def _holders(guard: Guard, path: FieldPath) -> Iterator[tuple[str, str]]:
    """Yields each map in which an overlay may set a field, and the condition that `k` is such a
    field."""
    yield _steps(path), f"!(k in {sorted(guard)}) && " if guard else ""
    for key, inner in guard.items():
        if not isinstance(inner, str):
            yield from _holders(inner, (*path, key))


def _changes_in_entries(kind: Kind, role: RoleSource, inner: list[str]) -> Iterator[str]:
    holder = f"@{_steps(role.path)}"
    if not role.is_list:
        yield from (_differs(holder + steps) for steps in inner)
        return
    in_a_list = _differs(f"{holder}.orValue([]).map(e, [{', '.join(f'e{it}' for it in inner)}])")
    if not kind.is_declared:
        yield in_a_list
        return
    # CEL goes through a map in any order, so its entries are compared key by key.
    new, old = (holder.replace("@", side) for side in ("object", "oldObject"))
    pairs = " || ".join(_differs(f"{holder}[?e]{steps}") for steps in inner)
    in_a_map = " || ".join(f"{side}.orValue({{}}).exists(e, {pairs})" for side in (new, old))
    yield f"(type({new}.or({old}).orValue([])) == list ? {in_a_list} : {in_a_map})"


def _differs(value: str) -> str:
    return f"{value.replace('@', 'object')} != {value.replace('@', 'oldObject')}"


def _steps(path: FieldPath) -> str:
    plain = [key.isidentifier() and key not in _CEL_WORDS for key in path]
    return "".join(
        f".?{k}" if is_plain else f"[?'{k}']" for k, is_plain in zip(path, plain, strict=True)
    )
