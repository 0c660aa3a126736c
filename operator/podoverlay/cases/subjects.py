"""A case's workloads as they are admitted, and the roles that an expectation is for."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from podoverlay.cases.model import Expectation
from podoverlay.engine import Result
from podoverlay.errors import UserError, suggest
from podoverlay.kinds.workload import Workload
from podoverlay.merge.target import Target
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.lookup import parse_reference, reference_to
from podoverlay.plan.prediction import predict_tasks
from podoverlay.spec.selectors import Globs


class Admitted(NamedTuple):
    """A workload or a task's Job as it comes out, with all that the engine said."""

    workload: Workload
    result: Result


class Role(NamedTuple):
    """A role or a task, and what holds it."""

    target: Target
    holder: Admitted

    @property
    def names(self) -> tuple[str, ...]:
        target = self.target
        return (target.task,) if target.task else (*target.names, target.key)

    def before_and_after(self) -> Iterator[tuple[Target, Workload]]:
        """Yields it without its overlays and with them, each time with the workload that has it."""
        workload, result = self.holder
        if result.merged and (original := result.merged.original.targets.get(self.target.key)):
            yield original, result.merged.original
        yield self.target, workload


class Subject(NamedTuple):
    """One workload of a case."""

    written: Workload
    # The workload itself, and then the Jobs that its controller will make.
    admitted: list[Admitted]

    @property
    def refusals(self) -> list[str]:
        return [why for it in self.admitted for why in it.result.refusals]

    def all_roles(self) -> Iterator[Role]:
        for holder in self.admitted:
            yield from (Role(it, holder) for it in holder.workload.targets.values() if it.runs)

    def roles(self, glob: str) -> list[Role]:
        """With no glob, tasks are passed over, unless the workload is itself a task's Job."""
        if glob:
            matches = Globs([glob]).match
            return [it for it in self.all_roles() if any(map(matches, it.names))]
        own = [it for it in self.all_roles() if it.holder is self.admitted[0]]
        return [it for it in own if not it.target.task] or own


def admit_all(inputs: Inputs) -> Iterator[Subject]:
    for workload in inputs.workloads():
        result = inputs.create(workload)
        after = workload.with_obj(result.obj)
        jobs = () if after.parent else predict_tasks(after, inputs, inputs.index).values()
        tasks = (Admitted(job.with_obj(it.obj), it) for job, it in jobs)
        yield Subject(workload, [Admitted(after, result), *tasks])


def chosen(spec: Expectation, subjects: Sequence[Subject], inputs: Inputs) -> Sequence[Subject]:
    """Returns those that an expectation is for. Raises UserError if it is for none, or no role."""
    if namespace := spec.namespace:
        known = dict.fromkeys(inputs.namespace_of(it.written) for it in subjects)
        if namespace not in known:
            raise UserError(f"no workload is in namespace {namespace}; {suggest(namespace, known)}")
        subjects = [it for it in subjects if inputs.namespace_of(it.written) == namespace]
    if reference := spec.workload:
        known = dict.fromkeys(reference_to(it.written) for it in subjects)
        kinds, name = parse_reference(reference, inputs.kinds)
        subjects = [it for it in subjects if it.written.kind in kinds and it.written.name == name]
        if not subjects:
            raise UserError(f"the case has no {reference}; {suggest(reference, known)}")
    if spec.role and not any(it.roles(spec.role) for it in subjects):
        known = dict.fromkeys(n for it in subjects for role in it.all_roles() for n in role.names)
        hint = suggest(spec.role, known) if known else "there is no pod template"
        raise UserError(f"there is no role {spec.role}; {hint}")
    return subjects
