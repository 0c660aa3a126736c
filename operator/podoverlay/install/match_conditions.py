"""The CEL with which the API server decides whether an update concerns us. In the pieces that are
compared, `@` stands for the object, and for the old one."""

from collections.abc import Iterator

from podoverlay.engine import FIELDS_FORMAT
from podoverlay.kinds.field_targets import role_guard, workload_guard
from podoverlay.kinds.kind import FieldPath, Kind, RoleSource
from podoverlay.merge.target import Guard
from podoverlay.names import (
    APPLIED,
    CHANGED,
    GROUP,
    KUEUE_QUEUE,
    RECONCILE_MANAGER,
    RECORD,
    RECORD_ONLY_MANAGER,
    SKIP,
    STANDALONE,
    USE,
)

MANAGER = "request.options.?fieldManager.orValue('')"
_OWNERS = "@.metadata.?ownerReferences.orValue([])"
_OLD_RECORD = f"oldObject.metadata.?annotations[?'{RECORD}'].orValue('')"

_CEL_WORDS = {
    *("true", "false", "null", "in", "as", "break", "const", "continue", "else", "for", "function"),
    *("if", "import", "let", "loop", "package", "namespace", "return", "var", "void", "while"),
}


def update_conditions(kind: Kind) -> dict[str, str]:
    watched = [
        "@.metadata.?labels",
        *(
            f"@.metadata.?annotations[?'{key}']"
            for key in (RECORD, APPLIED, CHANGED, STANDALONE, SKIP, USE)
        ),
    ]
    managers = f"['{RECONCILE_MANAGER}', '{RECORD_ONLY_MANAGER}']"
    concerns_us = [
        f"{MANAGER} in {managers}",
        *map(_differs, watched),
        *_changes_to_targets(kind),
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


def controlled_by(side: str, condition: str) -> str:
    """Whether `object` or `oldObject` has a controller `o` that meets the condition."""
    return f"{_OWNERS.replace('@', side)}.exists(o, o.?controller.orValue(false) && {condition})"


def _resumes_what_we_queued(kind: Kind) -> Iterator[str]:
    if kind.suspend_field:
        is_suspended = f"{_steps(kind.suspend_field)}.orValue(false)"
        yield (
            f"oldObject{is_suspended} && !object{is_suspended}"
            f" && oldObject.metadata.?labels[?'{KUEUE_QUEUE}'].hasValue()"
            f" && {_OLD_RECORD}.startsWith('{FIELDS_FORMAT}:')"
        )


def _changes_to_targets(kind: Kind) -> Iterator[str]:
    """And to what decides about them. Replicas are neither."""
    for role in kind.roles:
        inner = [_steps(path) for path in (role.name_from, role.template, *role.watches) if path]
        yield from _changes_in_entries(kind, role, inner)
    for sidecar in kind.sidecars:
        yield from (_differs(f"@{_steps(path)}") for path in (sidecar.options, sidecar.enabled_by))
    yield from (_differs(f"@{_steps(path)}") for path in kind.watches)


def _changes_a_recorded_field(kind: Kind) -> str:
    """The record lists the names `k` of the fields that its overlays set."""
    changes = [
        f"{unguarded}{_differs(f'@{place}[?k]')}"
        for place, unguarded in _holders(workload_guard(kind), ())
        if place not in ("", ".?metadata", ".?metadata.?labels")
    ]
    for role in (it for it in kind.roles if it.has_entry):
        for place, unguarded in _holders(role_guard(role), ()):
            changes += (unguarded + it for it in _changes_in_entries(kind, role, [f"{place}[?k]"]))
    names, has_some = f"{_OLD_RECORD}.split(':')[1].split(',')", f"startsWith('{FIELDS_FORMAT}:')"
    return f"{_OLD_RECORD}.{has_some} && {names}.exists(k, {' || '.join(changes)})"


def _holders(guard: Guard, path: FieldPath) -> Iterator[tuple[str, str]]:
    """Each map in which an overlay may set a field, and the condition that `k` is such a field."""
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
