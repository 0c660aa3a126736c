"""A kind of workload, as data. Its paths are written here once, and all else follows from them:
where the targets are, which updates reach the webhook, and what shape an object must have."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from podoverlay.errors import Problem, type_of
from podoverlay.kinds.conditions import field_of, paths_read
from podoverlay.kinds.known_fields import known_fields
from podoverlay.kinds.lineage import Lineage
from podoverlay.resource import Resource
from podoverlay.schema.crd import EACH, FIXED, KNOWN_FIELDS, RULES, with_facts
from podoverlay.schema.list_keys import LIST_KEYS, USUAL_LIST_KEYS
from podoverlay.tree import Json, Location

# Keys from the top of an object. EACH stands for every entry of a list or map.
FieldPath = tuple[str, ...]

_TYPES: dict[str, type] = {"map": dict, "list": list, "string": str}
_SELECTOR_SHAPE: dict[FieldPath, type] = {
    (): dict,
    ("matchLabels",): dict,
    ("matchExpressions",): list,
    ("matchExpressions", EACH): dict,
}
# What controllers do, by the name of the CRD. It holds for any WorkloadKind of that resource.
_POD_LABELS = {
    "jobs.batch": "batch.kubernetes.io/job-name",
    **{
        f"{framework}jobs.kubeflow.org": "training.kubeflow.org/job-name"
        for framework in ("pytorch", "tf", "xgboost", "paddle", "jax")
    },
}
_ANNOTATIONS_WRITTEN = {"deployments.apps": ("deployment.kubernetes.io/",)}
_ANNOTATIONS_FOR_PODS = {
    "leaderworkersets.leaderworkerset.x-k8s.io": ("leaderworkerset.sigs.k8s.io/",)
}
_TEXTS = {"type": "object", "additionalProperties": {"type": "string"}}


class Changes(StrEnum):
    """What a new template does to a workload that exists."""

    NEW_PODS = "NewPods"
    RESTART = "Restart"
    WHILE_SUSPENDED = "WhileSuspended"
    NEVER = "Never"


class RoleSource(NamedTuple):
    """Where a kind keeps one role, or a list or map of roles."""

    path: FieldPath
    is_list: bool
    # False where its template stands among the workload's own fields.
    has_entry: bool
    # The name that all of them answer to, and the field of an entry that holds its own.
    name: str
    name_from: FieldPath
    # From the entry.
    template: FieldPath
    watches: tuple[FieldPath, ...]

    @property
    def entry_path(self) -> FieldPath:
        return (*self.path, EACH) if self.is_list else self.path


class SidecarSource(NamedTuple):
    """Options from which a controller builds a container of its own, for an auxiliary task."""

    task: str
    options: FieldPath
    enabled_by: FieldPath


class PodSource(NamedTuple):
    """How to find the pods that a workload controls, and to have one made anew."""

    # Holds the workload's name.
    owner_label: str
    # Asks the controller to replace the pod. Without one, the pod is deleted.
    replace_annotation: str
    # If one pod goes, the controller deletes all with the same value of this label.
    fate_label: str


@dataclass(frozen=True, eq=False)
class Kind:
    """What podoverlay knows of one kind of workload."""

    # As `selector.kinds` spells it.
    name: str
    # What it was read from.
    description: Json
    resource: Resource
    short_names: tuple[str, ...]
    # Where the description's paths of roles, sidecars, `watches` and `reads` start.
    root: FieldPath
    roles: tuple[RoleSource, ...]
    sidecars: tuple[SidecarSource, ...]
    main_container: tuple[str, ...]
    # Other fields that decide what an overlay does, and the types of those that hooks look into.
    watches: tuple[FieldPath, ...]
    # The pod templates from which its controller makes the Jobs of tasks. They are only read.
    task_templates: tuple[FieldPath, ...]
    reads: Mapping[FieldPath, type]
    changes: Changes
    # Whether an author's update may bring in newer overlays, and whether the reconciler does.
    moves_with_author: bool
    reconciled: bool
    # The field that Kueue flips, and others that also stop the pods.
    suspend_field: FieldPath
    also_suspended_by: tuple[FieldPath, ...]
    phase_field: FieldPath
    finished_phases: tuple[str, ...]
    # The same as CEL, where no field says it. Empty for false.
    suspended: str
    finished: str
    # Kinds of the same group that carry the overlays for a workload which they control, and a label
    # that they give it.
    parent_kinds: tuple[str, ...]
    parents_label: str
    # The label with its name, on the workloads that it makes and does not control.
    child_label: str
    # The fields of its status that name the workloads which it controls.
    child_fields: tuple[FieldPath, ...]
    # Others of them that its hooks read.
    status_fields: tuple[FieldPath, ...]
    # Where stuck pods are looked for: among its own, or among those of its child.
    pods: PodSource | None
    pods_through_child: bool
    # Its controller's webhook that refuses new templates.
    update_webhook: str
    # Names the `KindHooks` for what data can't say, such as what its controller adds to pods.
    hooks: str
    # `kinds/model.py` describes these.
    selector: FieldPath
    claimed_volumes: tuple[FieldPath, ...]
    restart_policies: tuple[str, ...]
    reserved: tuple[FieldPath, ...]
    fixed_under_kueue: bool
    # What is known of its fields without a CRD, each as `with_facts` takes it.
    facts: tuple[tuple[FieldPath, Json], ...]
    # The registry that it is in gives it this.
    lineage: Lineage = field(default_factory=Lineage)

    @property
    def is_declared(self) -> bool:
        """Returns whether it comes from a WorkloadKind, which can name no hooks."""
        return not self.hooks

    @property
    def is_pod(self) -> bool:
        return not self.resource.group

    @property
    def is_native(self) -> bool:
        """Returns whether Kubernetes itself serves it, with no CRD."""
        return "." not in self.resource.group

    @property
    def pod_label(self) -> str:
        """Returns the label with a workload's name on the pods that it controls. Empty if none is
        known."""
        return self.pods.owner_label if self.pods else _POD_LABELS.get(self.resource.crd_name, "")

    @property
    def annotations_written(self) -> tuple[str, ...]:
        """Returns the prefixes of the annotations that its controller writes on a workload."""
        return _ANNOTATIONS_WRITTEN.get(self.resource.crd_name, ())

    @property
    def annotations_for_pods(self) -> tuple[str, ...]:
        """Returns the prefixes of the workload's annotations that its controller puts on pods."""
        return _ANNOTATIONS_FOR_PODS.get(self.resource.crd_name, ())

    @property
    def runs_separately(self) -> bool:
        """Returns whether its templates are those of the jobs that it starts, as a CronJob's
        are."""
        return all("jobTemplate" in (*role.path, *role.template) for role in self.roles)

    def with_own_facts(self, schema: Json) -> Json:
        for path, facts in self.facts:
            schema = with_facts(schema, path, facts)
        spec, *entries = known_fields(self.resource.crd_name) or [{}]
        paths = [it.entry_path for it in self.roles if it.has_entry]
        # A WorkloadKind may have other roles than the catalogue's.
        is_as_known = len(paths) == len(entries)
        for path, has in ((("spec",), spec), *zip(paths, entries * is_as_known, strict=False)):
            schema = with_facts(schema, path, {KNOWN_FIELDS: has}) if has else schema
        return schema

    @cached_property
    def paths_of_state(self) -> tuple[FieldPath, ...]:
        """Returns the fields that say how far a workload has come, and name its children."""
        reads = (
            it[:2] or ("status",)
            for cel in (self.suspended, self.finished)
            for it in paths_read(cel)
        )
        return tuple(
            filter(None, (self.phase_field, *self.child_fields, *self.status_fields, *reads))
        )

    @cached_property
    def schema_without_a_crd(self) -> Json:
        return self.with_own_facts({} if self.is_native else {LIST_KEYS: USUAL_LIST_KEYS})

    def shape(self) -> Iterator[tuple[FieldPath, tuple[type, ...]]]:
        """Yields the maps, lists and names on the way to its targets, outermost first."""
        yield self.root, (dict,)
        for source in self.roles:
            if source.is_list:
                yield source.path, (list, dict) if self.is_declared else (list,)
            if source.entry_path != self.root:
                yield source.entry_path, (dict,)
            if source.name_from:
                yield source.entry_path + source.name_from, (str,)
            for depth in range(1, len(source.template)):
                yield source.entry_path + source.template[:depth], (dict,)
        for inner, expected in _SELECTOR_SHAPE.items() if self.selector else ():
            yield self.selector + inner, (expected,)
        yield from ((path, (expected,)) for path, expected in self.reads.items())


def read_kind(description: Json) -> Kind:
    """Returns the kind that a description gives. Paths start at `root`, but for those of the fields
    beside it that say so in the docs."""
    root = _path(description.get("root", ""))
    phase, parents = description.get("phase") or {}, description.get("parents") or {}

    def under_root(text: str) -> FieldPath:
        return (*root, *_path(text))

    def paths(key: str) -> tuple[FieldPath, ...]:
        return tuple(map(_path, description.get(key, ())))

    roles = tuple(
        RoleSource(
            path=under_root(role.get("each") or role.get("entry", "")),
            is_list="each" in role,
            has_entry="each" in role or "entry" in role,
            name=role.get("name", ""),
            name_from=_path(role.get("nameFrom", "")),
            template=_path(role["template"]),
            watches=tuple(map(_path, role.get("watches", ()))),
        )
        for role in description["roles"]
    )
    sidecars = (
        SidecarSource(each["task"], under_root(each["options"]), under_root(each["enabledBy"]))
        for each in description.get("sidecars", ())
    )
    pods = None
    if given := description.get("pods"):
        keys = ("ownerLabel", "replaceAnnotation", "fateLabel")
        pods = PodSource(*(given.get(key, "") for key in keys))
    suspended, finished = (description.get(key, "").strip() for key in ("suspended", "finished"))
    flag = field_of(suspended)
    return Kind(
        description=description,
        name=description.get("name") or description["resource"]["kind"],
        resource=Resource(**description["resource"]),
        short_names=tuple(description.get("shortNames", ())),
        root=root,
        roles=roles,
        sidecars=tuple(sidecars),
        main_container=tuple(description.get("mainContainer", ())),
        watches=(*map(under_root, description.get("watches", ())), *paths("alsoWatches")),
        task_templates=paths("taskTemplates"),
        reads={under_root(k): _TYPES[word] for k, word in description.get("reads", {}).items()},
        changes=Changes(description.get("changes", Changes.NEVER)),
        moves_with_author=description.get("movesWithAuthor", True),
        reconciled=description.get("reconciled", bool(description["resource"]["group"])),
        suspend_field=flag if flag[-1:] == ("suspend",) else (),
        also_suspended_by=paths("alsoSuspendedBy"),
        suspended="" if suspended == "false" or flag[-1:] == ("suspend",) else suspended,
        finished="" if finished == "false" else finished,
        phase_field=_path(phase.get("field", "")),
        finished_phases=tuple(phase.get("finished", ())),
        parent_kinds=tuple(parents.get("kinds", ())),
        parents_label=parents.get("label", ""),
        child_label=description.get("childLabel", ""),
        child_fields=paths("childFields"),
        status_fields=paths("statusFields"),
        pods=pods,
        pods_through_child=description.get("podsThroughChild", False),
        update_webhook=description.get("updateWebhook", ""),
        hooks=description.get("hooks", ""),
        selector=_path(description.get("selector", "")),
        claimed_volumes=paths("claimedVolumes"),
        restart_policies=tuple(description.get("restartPolicies", ())),
        reserved=paths("reserved"),
        fixed_under_kueue=bool(description.get("fixedUnderKueue")),
        facts=tuple(_facts(description, roles)),
    )


def _facts(description: Json, roles: tuple[RoleSource, ...]) -> Iterator[tuple[FieldPath, Json]]:
    yield from ((_path(k), {"default": it}) for k, it in description.get("defaults", {}).items())
    yield from ((_path(text), {FIXED: True}) for text in description.get("fixed", ()))
    if rules := description.get("rules"):
        yield ("spec",), {RULES: [[it["rule"], it["message"]] for it in rules]}
    for role, source in zip(description["roles"], roles, strict=True):
        yield from (((*source.entry_path, key), _TEXTS) for key in role.get("textMaps", ()))


def _path(text: str) -> FieldPath:
    return tuple(filter(None, text.split(".")))


def values_at(
    value: Any, path: FieldPath, location: Location = ()
) -> Iterator[tuple[Location, Any]]:
    if not path:
        yield location, value
    elif path[0] == EACH and isinstance(value, list | dict):
        for index, entry in value.items() if isinstance(value, dict) else enumerate(value):
            yield from values_at(entry, path[1:], (*location, index))
    elif isinstance(value, dict) and value.get(path[0]) is not None:
        yield from values_at(value[path[0]], path[1:], (*location, path[0]))


def misshapen(obj: Json, shape: Iterable[tuple[FieldPath, tuple[type, ...]]]) -> list[Problem]:
    """Returns maps where lists belong, and the like."""
    return [
        Problem(location, f"expected {type_of(expected[0]())}, got {type_of(value)}")
        for path, expected in shape
        for location, value in values_at(obj, path)
        if not isinstance(value, expected)
    ]
