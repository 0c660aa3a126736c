"""Holds each expectation of a case against its workloads."""

import json
from collections.abc import Collection, Iterator, Sequence

from podoverlay.cases.causes import applied_to, cause_of, fate_of
from podoverlay.cases.fragments import mismatches, unknown_entries, unknown_fields
from podoverlay.cases.model import Expectation
from podoverlay.cases.reading import Case, Check
from podoverlay.cases.subjects import Admitted, Role, Subject, chosen
from podoverlay.cases.whole import whole_difference
from podoverlay.errors import UserError
from podoverlay.plan.findings import is_left_out
from podoverlay.plan.folding import fold, roles_title
from podoverlay.plan.inputs import Inputs
from podoverlay.spec.paths import format_path
from podoverlay.spec.version import CLUSTER_PREFIX


def failures_of(case: Case, subjects: Sequence[Subject]) -> Iterator[str]:
    """Yields each with its file and line. A refusal fails a case that does not expect it."""
    inputs, unexpected = case.inputs, {id(it): it for it in subjects if it.refusals}
    unjudged = []
    for check in case.checks:
        try:
            some = chosen(check.spec, subjects, inputs)
        except UserError as error:
            yield f"{check.place}: {error}"
            continue
        if not check.spec.refused and all(it.refusals for it in some):
            unjudged.append((check, some))
        for subject in some:
            if check.spec.refused:
                unexpected.pop(id(subject), None)
                texts = _unrefused(check.spec.refused, subject)
            else:
                texts = _unmet(check, subject, inputs)
            yield from (f"{check.place}: {inputs.title(subject.written)}{it}" for it in texts)
        yield from (f"{check.place}: {it}" for it in _never_checked(check.spec, some, inputs))
    for check, some in unjudged:
        if not any(id(it) in unexpected for it in some):
            yield f"{check.place}: nothing was checked, as every workload selected here is refused"
    for subject in unexpected.values():
        title = inputs.title(subject.written)
        yield from (f"{case.file}:{case.line}: {title} is refused: {it}" for it in subject.refusals)


def _never_checked(spec: Expectation, subjects: Sequence[Subject], inputs: Inputs) -> Iterator[str]:
    """Roles differ in their containers, so one role that has an entry is enough for a path."""
    roles = (role for it in subjects if not it.refusals for role in it.roles(spec.role))
    if spec.lacks and (sides := [side for it in roles for side in it.before_and_after()]):
        yield from unknown_entries(spec.lacks, sides, inputs.schema)


def _unrefused(words: str | bool, subject: Subject) -> Iterator[str]:
    if not subject.refusals:
        yield " is admitted, and should be refused"
    elif words is not True and not any(str(words) in it for it in subject.refusals):
        yield f' is refused without the words "{words}": {subject.refusals[0]}'


def _unmet(check: Check, subject: Subject, inputs: Inputs) -> Iterator[str]:
    """Yields what follows the workload's title in each message."""
    if subject.refusals:
        return
    spec, roles = check.spec, subject.roles(check.spec.role)
    if not (roles or spec.role) and spec.model_fields_set & {"has", "lacks"}:
        yield " has no role"
    context = inputs.context(subject.written)
    yield from (f": {it}" for it in unknown_fields(spec.lacks, subject.written, context))
    for keys, texts in fold(
        (it.target.key, [*_of_a_role(spec, it, subject, inputs)]) for it in roles
    ):
        yield from (f", {roles_title(keys)}: {it}" for it in texts)
    if not spec.role:
        applied = [k for _, it in subject.admitted if it.merged for k in it.merged.versions]
        overlays = _other_overlays(spec, applied, subject.admitted, subject, inputs)
        yield from (f": {it}" for it in (*overlays, *_unequal(check, subject, inputs)))


def _of_a_role(spec: Expectation, role: Role, subject: Subject, inputs: Inputs) -> Iterator[str]:
    found = mismatches(spec.has, spec.lacks, role.target, role.holder.workload, inputs.schema)
    for path, expected, value in found:
        cause = cause_of(path, role, subject, inputs)
        yield f"{format_path(path)}: expected {_shown(expected)}, found {_shown(value)} ({cause})"
    if spec.role:
        yield from _other_overlays(spec, applied_to(role), [role.holder], subject, inputs)


def _shown(value: object) -> str:
    return "nothing" if value is None else json.dumps(value, ensure_ascii=False)


def _other_overlays(
    spec: Expectation,
    applied: Collection[str],
    holders: Sequence[Admitted],
    subject: Subject,
    inputs: Inputs,
) -> Iterator[str]:
    """Yields how the overlays that are applied and left out differ from those expected."""
    live = inputs.context(subject.written).live
    left_out = [k for _, it in holders for k, its in it.outcomes.items() if is_left_out(its)]
    for field, found in (("applied", applied), ("left_out", left_out)):
        if field not in spec.model_fields_set:
            continue
        # A cluster overlay may go by its bare name.
        expected = [
            CLUSTER_PREFIX + it if live(CLUSTER_PREFIX + it) and not live(it) else it
            for it in getattr(spec, field)
        ]
        for overlay in sorted({*expected} ^ {*found}):
            is_applied = overlay in applied and overlay not in left_out
            fate = "is applied" if is_applied else fate_of(overlay, subject, inputs)
            wanted = "expected" if overlay in expected else "not expected"
            yield f"overlay {overlay} is {wanted} to be {field.replace('_', ' ')}, and {fate}"


def _unequal(check: Check, subject: Subject, inputs: Inputs) -> Iterator[str]:
    if check.equals is None:
        return
    found = subject.admitted[0].workload
    named = [it for it in check.equals if (it.kind.name, it.name) == (found.kind.name, found.name)]
    # Its namespace matters only where several have that name.
    same = [it for it in named if inputs.namespace_of(it) == inputs.namespace_of(found)]
    if not named:
        yield "`equals` has no object with this workload's kind and name"
    elif lines := whole_difference((same or named)[0], found, inputs.schema):
        yield "\n".join(["the result differs from `equals` (- expected, + found)", *lines])
