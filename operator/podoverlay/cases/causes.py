"""Says which overlay is behind a failure, and what has become of it."""

from collections.abc import Iterator

from podoverlay.cases.subjects import Role, Subject
from podoverlay.engine import provenance_of
from podoverlay.errors import abridge, suggest
from podoverlay.merge.target import ROLE_SPEC_SUFFIX, WORKLOAD_KEY
from podoverlay.plan.explanation import why_not
from podoverlay.plan.findings import is_left_out
from podoverlay.plan.inputs import Inputs
from podoverlay.spec.overlay import Overlay
from podoverlay.spec.paths import FIELD_PARTS, ROLE_SPEC, WORKLOAD, Path, Where


def cause_of(path: Path, role: Role, subject: Subject, inputs: Inputs) -> str:
    """Returns the overlays that changed a field, or else those that name it and did not arrive."""
    if setters := dict.fromkeys(_setters(path, role, inputs)):
        return f"by overlay {abridge(setters)}"
    namespace, applied = inputs.namespace_of(subject.written), applied_to(role)
    absent = (it for it in inputs.index if it.namespace in ("", namespace) and it.id not in applied)
    fates = (
        f"overlay {it.id} {fate_of(it.id, subject, inputs)}" for it in absent if _names(it, path)
    )
    return abridge(fates, 2) or "no overlay changes it"


def applied_to(role: Role) -> list[str]:
    merged, key = role.holder.result.merged, role.target.key
    parts = (merged.targets.get(it) for it in (key, key + ROLE_SPEC_SUFFIX)) if merged else ()
    return list(dict.fromkeys(it.version.id for part in parts if part for it in part.matches))


def fate_of(overlay: str, subject: Subject, inputs: Inputs) -> str:
    """Returns why an overlay is missing from a workload, or from one of its roles."""
    outcomes = [it for each in subject.admitted if (it := each.result.outcomes.get(overlay))]
    for outcome in filter(is_left_out, outcomes):
        return f"is left out: {outcome.message}"
    for state, reason, message in outcomes:
        return "is for other roles" if state == "applied" else f"is {state} ({reason}): {message}"
    if live := inputs.context(subject.written).live(overlay):
        return f"does not reach it: {why_not(live, subject.written, inputs)}"
    return f"does not exist; {suggest(overlay, (it.id for it in inputs.index))}"


def _setters(path: Path, role: Role, inputs: Inputs) -> Iterator[str]:
    (workload, result), own = role.holder, role.target.key
    key = {WORKLOAD: WORKLOAD_KEY, ROLE_SPEC: own + ROLE_SPEC_SUFFIX}.get(str(path[0]), own)
    if result.merged and key in result.merged.targets:
        for change in provenance_of(result.merged, key, inputs.context(workload)).changes():
            if all(one == other for one, other in zip(change.path, path, strict=False)):
                yield change.overlay


def _names(overlay: Overlay, path: Path) -> bool:
    """Returns whether its text has the last words of a path. That is enough for a hint."""
    steps = path[1:] if path[0] in FIELD_PARTS else path[1:][-2:]
    words = (it.conditions[0][1] if isinstance(it, Where) else it for it in steps)
    text = overlay.version.content.json.decode()
    return all(it in text for it in words if isinstance(it, str))
