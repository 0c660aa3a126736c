"""Finds the test files, and reads them into cases that are ready to run."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import ValidationError

from podoverlay.cases.fragments import has_problems, lacks_problems
from podoverlay.cases.model import CaseSpec, Expectation, TestFile
from podoverlay.errors import InvalidObject, Problem, nearest, type_of
from podoverlay.files.manifests import (
    BadInput,
    Document,
    Manifest,
    objects_in,
    read_documents,
    read_manifests,
)
from podoverlay.kinds.workload import Workload
from podoverlay.plan.inputs import Inputs
from podoverlay.plan.kinds import declares_a_kind
from podoverlay.plan.sources import from_files, with_more_files
from podoverlay.plan.unknown_namespaces import undecided_rules
from podoverlay.schema.node import bundled_schema
from podoverlay.spec.model_errors import problems_of
from podoverlay.tree import Location, dig

_OF_A_ROLE, _OF_A_WORKLOAD = {"has", "lacks", "applied", "left_out"}, {"equals", "refused"}
_NO_WORKLOAD = (
    "no workload is among these objects; for a custom kind, add its WorkloadKind to the "
    "top-level `objects`"
)
_NOTHING = "it expects nothing; give has, lacks, equals, applied, leftOut or refused"


@dataclass(frozen=True)
class Check:
    """One entry of `expect`."""

    spec: Expectation
    # Its file and line.
    place: str
    equals: list[Workload] | None


@dataclass(frozen=True)
class Case:
    """Its inputs hold its own objects and those of its file."""

    name: str
    file: str
    line: int
    inputs: Inputs
    checks: list[Check]


def read_cases(
    paths: Sequence[str], namespace: str | None, operator_namespace: str | None
) -> tuple[list[Case], list[str]]:
    """Returns the cases and the warnings. Raises BadInput with every problem."""
    reader, cases = _Reader(namespace, operator_namespace), list[Case]()
    for path in paths:
        documents, errors = read_documents([path], recursive=True)
        tests = [it for it in documents if not it.is_in_a_folder or _is_a_test(it.value)]
        reader.errors += errors or [f"{path}: holds no test file"] * (not tests)
        cases += (case for document in tests for case in reader.cases(document))
    if reader.errors:
        raise BadInput(dict.fromkeys(reader.errors))
    return cases, list(dict.fromkeys(reader.warnings))


def _is_a_test(value: Any) -> bool:
    """Either key will do, so that a slip in the other does not hide the file."""
    keys = value.keys() & {"cases", "overlays"} if isinstance(value, dict) else ()
    return len(keys) == 2 or (bool(keys) and "apiVersion" not in value)


class _Reader:
    """Collects every problem, and reads a file that many cases name only once."""

    def __init__(self, namespace: str | None, operator_namespace: str | None) -> None:
        self._namespaces = namespace, operator_namespace
        self._read = cache(lambda path: read_manifests([path], recursive=True))
        self.errors: list[str] = []
        self.warnings: list[str] = []

    def cases(self, document: Document) -> Iterator[Case]:
        if not (file := self._checked(document)):
            return
        known_errors = len(self.errors)
        shared = self._manifests(document, ("overlays",), file.overlays)
        shared += self._manifests(document, ("objects",), file.objects)
        base = self._noted(from_files(shared, self._namespaces[0], (), self._namespaces[1]))
        if len(self.errors) == known_errors and not base.proposed:
            self._refuse(document, ("overlays",), "no overlay is among these files and objects")
        if len(self.errors) == known_errors:
            for at, spec in enumerate(file.cases):
                yield self._case(document, ("cases", at), spec, base)

    def _checked(self, document: Document) -> TestFile | None:
        if dig(document.value, "apiVersion") and not _is_a_test(document.value):
            self._refuse(document, (), "this is a manifest; a test file has overlays and cases")
            return None
        try:
            return TestFile.model_validate(document.value)
        except ValidationError as error:
            self.errors += map(
                document.describe, problems_of(error, TestFile, bundled_schema(), ())
            )
            return None

    def _case(self, document: Document, place: Location, spec: CaseSpec, base: Inputs) -> Case:
        known_errors = len(self.errors)
        own = self._manifests(document, (*place, "objects"), spec.objects)
        for manifest in (it for it in own if declares_a_kind(it.obj)):
            message = "a case can't declare a kind; move this to the top-level `objects`"
            self.errors.append(manifest.describe(Problem((), message)))
        inputs = self._noted(with_more_files(base, own))
        if len(self.errors) == known_errors:
            for message in undecided_rules(inputs) if any(inputs.workloads()) else [_NO_WORKLOAD]:
                self._refuse(document, (*place, "objects"), message)
            bare = (it for it in inputs.workloads() if not it.has_a_template)
            self.warnings += (f"{inputs.title(it)} has no pod template" for it in bare)
        checks = [
            self._check(document, (*place, "expect", at), it, base)
            for at, it in enumerate(spec.expect)
        ]
        return Case(spec.name, document.source, document.line_of(place), inputs, checks)

    def _check(self, document: Document, place: Location, spec: Expectation, base: Inputs) -> Check:
        for problem in _problems(spec):
            self._refuse(document, (*place, *problem.location), problem.message)
        equals = None
        if "equals" in spec.model_fields_set:
            manifests = self._source(document, (*place, "equals"), spec.equals)
            pairs = [(it, found) for it in manifests if (found := base.workload_in(it))]
            for manifest, workload in pairs:
                self.errors += map(manifest.describe, workload.shape_problems(base.schema))
            equals = [workload for _, workload in pairs]
        return Check(spec, f"{document.source}:{document.line_of(place)}", equals)

    def _manifests(self, document: Document, place: Location, some: list[Any]) -> list[Manifest]:
        found = (self._source(document, (*place, at), it) for at, it in enumerate(some))
        return [manifest for manifests in found for manifest in manifests]

    def _source(self, document: Document, place: Location, source: Any) -> list[Manifest]:
        if isinstance(source, dict):
            try:
                return objects_in(source, document.source, document.lines, place)
            except InvalidObject as error:
                self.errors += map(document.describe, error.problems)
        elif not isinstance(source, str) or not source:
            self._refuse(document, place, f"expected a path or an object, got {type_of(source)}")
        elif os.path.exists(path := _beside(document.source, source)):
            manifests, errors = self._read(path)
            self.errors += errors
            return manifests
        else:
            self._refuse(document, place, f"there is no {path}{_nearest_file(path)}")
        return []

    def _noted(self, inputs: Inputs) -> Inputs:
        self.errors += inputs.errors
        self.warnings += inputs.take_warnings()
        return inputs

    def _refuse(self, document: Document, place: Location, message: str) -> None:
        self.errors.append(document.describe(Problem(place, message)))


def _beside(file: str, path: str) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(file), path))


def _nearest_file(path: str) -> str:
    folder, name = os.path.split(path)
    close = os.path.isdir(folder or ".") and nearest(name, os.listdir(folder or "."))
    return f'; did you mean "{close}"?' if close else "; paths start at the test file's folder"


def _problems(spec: Expectation) -> Iterator[Problem]:
    given = spec.model_fields_set
    if not given & (_OF_A_ROLE | _OF_A_WORKLOAD):
        yield Problem((), _NOTHING)
    if spec.role and given & _OF_A_WORKLOAD:
        yield Problem(("role",), "equals and refused are for a whole workload, so remove `role`")
    if spec.refused and given & (_OF_A_ROLE | {"equals"}):
        yield Problem(("refused",), "nothing else can be expected of a workload that is refused")
    if not isinstance(spec.refused, str | bool) or spec.refused == "":
        yield Problem(("refused",), "expected words of the refusal, or true or false")
    if "has" in given:
        yield from has_problems(spec.has, bundled_schema())
    if "lacks" in given:
        yield from lacks_problems(spec.lacks, bundled_schema())
