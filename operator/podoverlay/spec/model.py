"""The overlay resource's fields. The CRDs and the JSON Schema are generated from these models."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from podoverlay.limits import DESCRIPTION_LENGTH, OVERLAY_ENTRIES, OVERLAY_VARIABLES

KindName = Annotated[str, Field(min_length=1, max_length=63)]
Task = Literal["gc", "submitter", "autoscaler"]
Mode = Literal["Override", "Default"]
ContainerType = Literal["Regular", "Init", "Sidecar"]
Rollout = Literal["OnCreate", "Safe", "Always"]

Fragment = dict[str, Any]
Globs = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=317)]],
    Field(min_length=1, max_length=OVERLAY_ENTRIES),
]


class Model(BaseModel):
    """A part of the resource, with camelCase keys and no unknown ones."""

    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", strict=True, defer_build=True
    )


class Requirement(Model):
    """A condition on one label."""

    key: str = Field(description="The label's key.")
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"] = Field(
        description="How the label must relate to the values."
    )
    values: list[str] = Field([], description="Needed for In and NotIn, and empty otherwise.")


class LabelSelector(Model):
    """Conditions on labels, which must all hold."""

    match_labels: dict[str, str] = Field({}, description="Labels that must have these values.")
    match_expressions: list[Requirement] = Field([], description="Conditions that must all hold.")


class Selector(LabelSelector):
    """Which workloads an overlay is for."""

    kinds: Annotated[list[KindName], Field(min_length=1)] | None = Field(
        None,
        description="Kinds of the top-level workload: RayCluster, RayJob, RayService, VolcanoJob, "
        "BatchJob, or one that a WorkloadKind declares. A * is every kind that is on, "
        "but BatchJob and Pod. "
        "If omitted: the first four, and every auxiliary task.",
    )
    names: Globs | None = Field(
        None, description="Globs on the workload's name, or on its generateName if it has one."
    )
    pod_selector: LabelSelector | None = Field(
        None, description="Selects pod templates by their own labels, before any overlay."
    )


class Variable(Model):
    """A value that is computed for each role or container."""

    name: str = Field(description="Values refer to it as $(variables.NAME).")
    expression: str = Field(
        description="CEL on object, namespaceObject, role, template, container, original and "
        "earlier variables."
    )


class ContainerSelector(Model):
    """Conditions on a container, which must all hold."""

    names: Globs | None = Field(None, description="Globs on the container's name.")
    types: Annotated[list[ContainerType], Field(min_length=1)] | None = Field(
        None,
        description="Any of Regular, Init and Sidecar. A sidecar is an init container with "
        "restartPolicy Always.",
    )
    when: str | None = Field(None, description="CEL that must be true for the container.")


class PatchSpec(Model):
    """A patch as it is written."""

    when: str | None = Field(
        None,
        description="CEL that must be true for a role or task. On the spec, it holds for every "
        "patch of the overlay.",
    )
    remove: list[str] = Field(
        [],
        max_length=OVERLAY_ENTRIES,
        description="Paths to take out before anything is set, such as spec.affinity or "
        "mainContainer.env[name=DEBUG].",
    )
    template: Fragment | None = Field(
        None, description="Any part of a pod template: metadata.labels, metadata.annotations, spec."
    )
    all_containers: Fragment | None = Field(
        None,
        description="Any part of a container but its name, for each regular and init container, "
        "also those that other overlays add.",
    )
    main_container: Fragment | None = Field(
        None, description="Any part of a container but its name, for the main container."
    )
    container_selector: ContainerSelector | None = Field(
        None, description="Narrows this patch's allContainers, and its removals from allContainers."
    )
    init_containers_first: bool | None = Field(
        None, description="Puts the init containers that this patch adds before the author's."
    )


class RolePatch(PatchSpec):
    """A patch for the roles that meet all of its conditions."""

    names: Globs | None = Field(
        None,
        description="Globs on the role: head, worker, a worker group, a Volcano task, "
        "a TorchX role, job, or a role that a WorkloadKind declares.",
    )
    role_spec: Fragment | None = Field(
        None, description="Fields of the role's own entry, such as rayStartParams or maxRetry."
    )
    with_resources: Globs | None = Field(
        None, description="Only roles that ask for a resource that one of these globs matches."
    )
    without_resources: Globs | None = Field(
        None, description="Only roles that ask for no resource that these globs match."
    )


class AuxiliaryPatch(PatchSpec):
    """A patch for auxiliary tasks."""

    tasks: list[Task] = Field(min_length=1, description="Any of gc, submitter and autoscaler.")
    strategy: Literal["Merge", "Reset"] = Field(
        "Merge",
        description="Reset, for gc only, first drops the placement, sidecars and probes that the "
        "task inherited from a training pod.",
    )
    workload: Fragment | None = Field(
        None,
        description="metadata.labels, metadata.annotations and spec of the task's Job, such as "
        "spec.ttlSecondsAfterFinished.",
    )


class OverlaySpec(PatchSpec):
    """The spec of a PodTemplateOverlay."""

    description: str | None = Field(
        None,
        max_length=DESCRIPTION_LENGTH,
        description="What it is for. `podoverlay presets` shows this.",
    )
    selector: Selector | None = Field(None, description="Which workloads. If omitted: all.")
    mode: Mode = Field(
        "Override", description="Override: the overlay wins. Default: it fills in what is not set."
    )
    priority: int = Field(
        0,
        ge=-(2**31),
        le=2**31 - 1,
        description="Among overlays of one kind and mode, higher wins.",
    )
    rollout: Rollout = Field(
        "Safe",
        description="What happens to existing workloads. OnCreate: nothing. Safe: they follow "
        "unless that would disturb running pods. Always: they follow wherever they can.",
    )
    pending_pods: Literal["Keep", "Replace"] | None = Field(
        None,
        description="Replace: pods that were made before this overlay changed their template, and "
        "have never started, are made anew. If omitted: Keep, which only reports them.",
    )
    dry_run: bool = Field(
        False, description="Change nothing, and report in status and warnings what would change."
    )
    required: bool | None = Field(
        None,
        description="It can't be skipped, and a workload that it would be left out of is refused. "
        "Only with mode Override.",
    )
    opt_in: bool | None = Field(
        None,
        description="A preset: it reaches only workloads whose annotation podoverlay.dev/use "
        "names it.",
    )
    replaces: str | None = Field(
        None,
        description="Another overlay of the same kind, namespace and mode. This one reaches only "
        "what that would, and applies there in its place.",
    )
    percent: int | None = Field(
        None,
        ge=0,
        le=100,
        description="It reaches this share of the workloads that it matches. Raising it only adds "
        "workloads. If omitted: all.",
    )
    variables: list[Variable] = Field(
        [],
        max_length=OVERLAY_VARIABLES,
        description="Computed values, for $(variables.NAME) in a patch.",
    )
    workload: Fragment | None = Field(
        None,
        description="The workload's own metadata.labels, metadata.annotations and spec, such as a "
        "queue or a time to live. spec needs selector.kinds.",
    )
    roles: list[RolePatch] = Field(
        [], max_length=OVERLAY_ENTRIES, description="Patches for some roles. Later entries win."
    )
    auxiliary: list[AuxiliaryPatch] = Field(
        [], max_length=OVERLAY_ENTRIES, description="Patches for clean-up and helper tasks."
    )


class ClusterOverlaySpec(OverlaySpec):
    """The spec of a ClusterPodTemplateOverlay."""

    namespace_selector: LabelSelector | None = Field(
        None, description="Which namespaces. If omitted: all but kube-system and the operator's."
    )
