"""The WorkloadKind resource's fields. Its CRD is generated from these models."""

from typing import Annotated, Any, Literal

from pydantic import Field

from podoverlay.limits import EXPRESSION_LENGTH, KIND_ENTRIES
from podoverlay.spec.model import Model
from podoverlay.spec.status import Condition

Name = Annotated[str, Field(min_length=1, max_length=63)]
Path = Annotated[str, Field(min_length=1, max_length=253)]
Paths = Annotated[list[Path], Field(max_length=KIND_ENTRIES)]
Expression = Annotated[str, Field(max_length=EXPRESSION_LENGTH)]


class ApiResource(Model):
    """How the Kubernetes API names the kind."""

    group: str = Field(description="The API group, such as jobset.x-k8s.io.", max_length=253)
    version: Name = Field(description="The version that the paths are written for.")
    kind: Name = Field(description="The kind, such as JobSet.")
    plural: Name = Field(description="The name in URLs and in RBAC rules, such as jobsets.")


class RoleDeclaration(Model):
    """Where the kind keeps one role, or a list or map of roles."""

    each: Path | None = Field(None, description="The path of a list or map of roles.")
    entry: Path | None = Field(
        None, description="For a single role, the path of the map that roleSpec patches."
    )
    name: Name | None = Field(None, description="The name that each of these roles answers to.")
    name_from: Path | None = Field(
        None, description="The field of an entry that holds its name. In a map, the key is that."
    )
    template: Path = Field(
        description="The path of the pod template: from the entry, or else from the object."
    )


class Rule(Model):
    """A rule that the kind's webhook or controller has, and its CRD lacks."""

    rule: Expression = Field(description="CEL that must be true, in which self is the spec.")
    message: str = Field(description="What is wrong if it is false.", max_length=253)


class WorkloadKindSpec(Model):
    """The spec of a WorkloadKind."""

    name: Name | None = Field(
        None, description="As selector.kinds spells it. If omitted: resource.kind."
    )
    resource: ApiResource = Field(description="How the Kubernetes API names the kind.")
    short_names: list[Name] = Field(
        [], max_length=KIND_ENTRIES, description="Other names that podoverlay's commands take."
    )
    roles: list[RoleDeclaration] = Field(
        min_length=1, max_length=KIND_ENTRIES, description="Where its pod templates are."
    )
    main_container: list[Name] = Field(
        [],
        max_length=KIND_ENTRIES,
        description="Names to try after the default-container annotation. Else it is the first.",
    )
    changes: Literal["Never", "NewPods", "Restart", "WhileSuspended"] = Field(
        "Never", description="What a new template does to a workload that exists."
    )
    suspended: Expression | None = Field(
        None, description="CEL on object that is true while it is suspended."
    )
    finished: Expression | None = Field(
        None, description="CEL on object that is true once it has finished."
    )
    child_label: Path | None = Field(
        None,
        description="A label with its name, on the workloads that it makes and does not control.",
    )
    selector: Path | None = Field(
        None, description="The path of the label selector that its templates must go on matching."
    )
    claimed_volumes: Paths = Field(
        [], description="The paths of the names of the volumes that its controller adds to pods."
    )
    restart_policies: list[Literal["Always", "OnFailure", "Never"]] = Field(
        [], description="The only restart policies that its templates may have."
    )
    reserved: Paths = Field([], description="The paths of more fields that no overlay may set.")
    fixed: Paths = Field([], description="The paths of the fields that can't change once stored.")
    fixed_under_kueue: bool | None = Field(
        None, description="Kueue refuses changes to its templates, though it never suspends it."
    )
    defaults: dict[str, Any] = Field(
        {},
        max_length=KIND_ENTRIES,
        description="By path, the defaults that its CRD does not show. They count as unset.",
    )
    rules: list[Rule] = Field(
        [], max_length=KIND_ENTRIES, description="An overlay that would break one is left out."
    )


class WorkloadKindStatus(Model):
    """Whether the kind is served."""

    observed_generation: int = Field(-1, description="The generation that this status is about.")
    conditions: list[Condition] = Field([], description="Ready and Stalled, as kstatus reads them.")
