"""The fields of a test file. Its JSON Schema is generated from these models."""

from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from podoverlay.spec.model import Fragment, Model

Source = Annotated[Any, WithJsonSchema({"type": ["string", "object"]})]


class Has(Model):
    """Parts of a role, written as in an overlay."""

    template: Fragment = Field({}, description="Any part of the pod template.")
    main_container: Fragment = Field({}, description="Any part of the main container.")
    all_containers: Fragment = Field({}, description="Any part of each container.")
    role_spec: Fragment = Field({}, description="Fields of the role's own entry.")
    workload: Fragment = Field({}, description="The workload's own metadata and spec.")


class Expectation(Model):
    """What must hold for some of a case's workloads."""

    workload: str = Field("", description="KIND/NAME, such as rayjob/train. If omitted: all.")
    namespace: str = Field("", description="Only the workloads in this namespace.")
    role: str = Field(
        "",
        description="A glob on the role, as in an overlay, or the task gc, submitter or "
        "autoscaler. If omitted: every role, and no task.",
    )
    has: Has = Field(
        default_factory=Has.model_construct, description="Values that the role has, among others."
    )
    lacks: list[str] = Field([], description="Paths that the role lacks, written as for `remove`.")
    equals: Source = Field(
        None, description="The whole workload as it must come out, or the path of a file with it."
    )
    applied: list[str] = Field([], description="All the overlays that are applied.")
    left_out: list[str] = Field([], description="All the overlays that are left out.")
    refused: Annotated[Any, WithJsonSchema({"type": ["string", "boolean"]})] = Field(
        False, description="Words that the refusal holds, or true for any refusal."
    )


class CaseSpec(Model):
    """Some objects, and what must become of them."""

    name: str = Field(min_length=1, description="What it shows.")
    objects: list[Source] = Field([], description="Objects, or the paths of files and folders.")
    expect: list[Expectation] = Field(min_length=1, description="All of these must hold.")


class TestFile(Model):
    """Overlays, and the cases that they must pass."""

    overlays: list[Source] = Field(
        min_length=1,
        description="Overlays, or the paths of files and folders. Paths start at this file.",
    )
    objects: list[Source] = Field(
        [], description="What every case has, such as Namespaces and WorkloadKinds."
    )
    cases: list[CaseSpec] = Field(min_length=1, description="Each runs by itself.")
