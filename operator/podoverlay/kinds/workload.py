"""One object of a served kind, read through that kind's description."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from podoverlay.errors import Problem
from podoverlay.kinds.conditions import verdict
from podoverlay.kinds.field_targets import FieldScope, field_targets
from podoverlay.kinds.hooks import KindHooks
from podoverlay.kinds.kind import FieldPath, Kind, RoleSource, SidecarSource, misshapen, values_at
from podoverlay.kinds.lineage import controller_of
from podoverlay.merge.field_merger import changes_to_paste
from podoverlay.merge.target import CONTAINER_OPTIONS, POD_TEMPLATE, Target
from podoverlay.names import BUILT_IN_KINDS, KUEUE_QUEUE, MULTIKUEUE_ORIGIN, PATCH, STANDALONE, USE
from podoverlay.schema.crd import EACH
from podoverlay.schema.node import PodSchema, shape_problems
from podoverlay.tree import (
    ABSENT,
    Json,
    Location,
    annotations_of,
    dig,
    labels_of,
    with_value,
    with_values,
)

METADATA_SHAPE: dict[FieldPath, tuple[type, ...]] = {
    ("metadata", "name"): (str,),
    ("metadata", "labels"): (dict,),
    ("metadata", "annotations"): (dict,),
    ("metadata", "ownerReferences"): (list,),
    ("metadata", "ownerReferences", EACH): (dict,),
    ("spec",): (dict,),
}


class SelectorInput(NamedTuple):
    """What a selector is matched against."""

    kind: str
    name: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    # True for a plain batch Job or a pod, which need a label on their namespace.
    opt_in: bool = False
    # The kind of the workload that made it. An overlay that names that kind has its say there.
    controller_kind: str = ""
    # The prefixes of the annotations that its controller writes, which expressions do not see.
    annotations_written: tuple[str, ...] = ()
    # The distinct values of the annotation `use` on its pod templates, joined by commas.
    role_presets: str = ""
    # Only expressions read these two.
    owners: Sequence[Json] = ()
    has_a_generated_name: bool = False


class Claim(NamedTuple):
    """What a workload is said to be made from, by API group, plural and name."""

    group: str
    plural: str
    name: str = ""


# MultiKueue's copies and Kueue's updates come from whoever writes the status of these.
FROM_KUEUE = Claim("kueue.x-k8s.io", "workloads")


class Workload:
    """It never changes its object; `with_targets` gives another workload."""

    __slots__ = (
        "_on_templates",
        "_targets",
        "_templates",
        "hooks",
        "kind",
        "metadata",
        "obj",
        "scope",
    )

    def __init__(
        self, kind: Kind, hooks: KindHooks, obj: Json, scope: FieldScope | None = None
    ) -> None:
        self.kind, self.hooks, self.obj, self.scope = kind, hooks, obj, scope
        self.metadata: Json = obj.get("metadata") or {}
        self._targets: dict[str, Target] | None = None
        self._templates: list[Json] | None = None
        self._on_templates: list[Json] | None = None

    def with_obj(self, obj: Json) -> "Workload":
        return self if obj is self.obj else type(self)(self.kind, self.hooks, obj, self.scope)

    def with_fields(self, scope: FieldScope | None) -> "Workload":
        """Returns the workload with or without field targets. Only a workload whose fields an
        overlay may set pays for those targets."""
        return self if scope is self.scope else Workload(self.kind, self.hooks, self.obj, scope)

    def with_targets(self, values: Mapping[str, Json]) -> "Workload":
        changes: list[tuple[Location, Any]] = []
        for key, value in values.items():
            if value is (target := self.targets[key]).value:
                continue
            place = target.location
            if target.fields:
                holder, guard = dig(self.obj, *place), target.fields.guard
                changes += changes_to_paste(holder, target.value, value, guard, place)
            elif target.shape is POD_TEMPLATE:
                changes.append(
                    (place, _in_step(value, target) if target.rules.filled_in else value)
                )
            else:
                changes.append((place, value or ABSENT))
        return self.with_obj(with_values(self.obj, changes))

    @property
    def targets(self) -> dict[str, Target]:
        # Not a cached_property, whose lock in Python 3.11 makes all threads wait for one workload.
        if self._targets is None:
            targets: dict[str, Target] = {}
            for target in self._find_targets():
                if target.key in targets:
                    target.key = f"{target.key}#{len(targets)}"
                targets[target.key] = target
            self._targets = targets
        return self._targets

    @property
    def role_count(self) -> int:
        """Returns the number of roles in its lists, without reading any."""
        lists = (dig(self.obj, *source.path) for source in self.kind.roles if source.is_list)
        return sum(len(entries or ()) for entries in lists)

    @property
    def has_a_template(self) -> bool:
        return any(it.shape is POD_TEMPLATE for it in self.targets.values())

    @property
    def annotations(self) -> dict[str, str]:
        return annotations_of(self.obj)

    @property
    def name(self) -> str:
        return self.metadata.get("name") or self.metadata.get("generateName") or ""

    @property
    def has_a_queue(self) -> bool:
        """Returns true also once the label that an overlay gave it is undone."""
        return KUEUE_QUEUE in labels_of(self.obj) or bool(self.scope and self.scope.queue)

    @property
    def queued(self) -> bool:
        """Returns whether Kueue suspends and resumes it."""
        return bool(self.kind.suspend_field) and self.has_a_queue

    @property
    def suspended_for_queue(self) -> bool:
        """Returns whether the field that Kueue flips is set."""
        return bool(self.kind.suspend_field and dig(self.obj, *self.kind.suspend_field))

    @property
    def suspended(self) -> bool:
        if self.kind.suspended:
            return bool(verdict(self.kind.suspended, self.obj))
        others = self.kind.also_suspended_by
        return self.suspended_for_queue or any(dig(self.obj, *path) for path in others)

    @property
    def phase(self) -> Any:
        return dig(self.obj, *self.kind.phase_field) if self.kind.phase_field else None

    @property
    def finished(self) -> bool:
        if self.kind.finished:
            return bool(verdict(self.kind.finished, self.obj))
        return self.phase in self.kind.finished_phases

    @property
    def claims(self) -> list[Claim]:
        """Returns what it says of itself, whether or not that is believed."""
        claims, maker = [], self._claimed_maker
        if maker:
            made_by = self.kind.lineage.resources[maker["kind"]]
            claims.append(Claim(made_by.group, made_by.plural, str(maker.get("name"))))
        # A Ray workload hands all its labels down.
        if self._claims_to_be_a_copy and not (maker and maker["kind"] in self.kind.parent_kinds):
            claims.append(FROM_KUEUE)
        return claims

    @property
    def is_standalone(self) -> bool:
        """Returns whether its claims came from someone who had no right to make them."""
        return self.annotations.get(STANDALONE) == self.kind.name

    @property
    def maker(self) -> Json | None:
        """Returns a reference to the workload, of a kind that is on, whose child it is."""
        return maker if (maker := self._claimed_maker) and not self.is_standalone else None

    @property
    def parent(self) -> Json | None:
        """Returns its maker, if that carries all overlays in this one's place, as a RayJob does."""
        return maker if (maker := self.maker) and maker["kind"] in self.kind.parent_kinds else None

    @property
    def is_a_copy(self) -> bool:
        """Returns whether MultiKueue has made it from one in a manager cluster."""
        return self._claims_to_be_a_copy and not self.is_standalone

    @property
    def _claims_to_be_a_copy(self) -> bool:
        may_be_queued = bool(self.kind.suspend_field) or self.kind.is_declared
        return may_be_queued and MULTIKUEUE_ORIGIN in labels_of(self.obj)

    @property
    def _claimed_maker(self) -> Json | None:
        """Returns the maker that it names, whether or not that is believed. A task only gains
        patches, and among the built-in kinds only Ray's have children."""
        if not (controller := self.controller) or self.hooks.task(self):
            return None
        kind = self.kind
        maker = kind.lineage.maker(kind.name, controller, labels_of(self.obj))
        if maker and not kind.is_declared and maker["kind"] in BUILT_IN_KINDS:
            return maker if maker["kind"] in kind.parent_kinds else None
        return maker

    @property
    def controller(self) -> Json:
        return controller_of(self.obj) if "ownerReferences" in self.metadata else {}

    @property
    def children(self) -> tuple[str, ...]:
        """Returns the names of the workloads that its controller says it has made."""
        return tuple(filter(None, (dig(self.obj, *path) for path in self.kind.child_fields)))

    @property
    def selected_through(self) -> Json | None:
        return self.hooks.selected_through(self)

    @property
    def has_a_patch(self) -> bool:
        return bool(self.annotations.get(PATCH) or self.on_templates(PATCH) or self.on_tasks(PATCH))

    def templates(self) -> list[Json]:
        """Returns its pod templates, without building any target."""
        if self._templates is None:
            self._templates = [
                template
                for source in self.kind.roles
                for _, _, entry in self._entries(source)
                if (template := dig(entry, *source.template))
            ]
        return self._templates

    @property
    def template_annotations(self) -> list[Json]:
        """Returns the annotations of those of its pod templates that have any."""
        if self._on_templates is None:
            found = [dig(it, "metadata", "annotations") for it in self.templates()]
            self._on_templates = [it for it in found if it and isinstance(it, dict)]
        return self._on_templates

    def with_status_as_read(self) -> Json:
        """Returns its object, with only as much of the status as the engine reads."""
        found = ((path, dig(self.obj, *path)) for path in self.kind.paths_of_state)
        bare = with_value(self.obj, "status", ABSENT)
        return with_values(bare, (it for it in found if it[1] is not None))

    def on_templates(self, annotation: str) -> list[str]:
        """Returns the distinct values of an annotation on its pod templates, without building any
        target."""
        if not (some := self.template_annotations):
            return []
        return list(dict.fromkeys(str(text) for it in some if (text := it.get(annotation))))

    def on_tasks(self, annotation: str) -> set[str]:
        """Returns the values of an annotation on the templates of its tasks' Jobs."""
        templates = (dig(self.obj, *path) for path in self.kind.task_templates)
        return {str(text) for it in templates if (text := annotations_of(it).get(annotation))}

    def selector_input(self, owner: "Workload | None" = None) -> SelectorInput:
        name = str(self.metadata.get("generateName") or self.metadata.get("name") or "")
        above = maker["kind"] if (maker := self.maker) and not self.parent else ""
        labels = labels_of(self.obj)
        own = SelectorInput(
            self.kind.name,
            name,
            labels,
            self.annotations,
            self.kind.is_pod,
            above,
            self.kind.annotations_written,
            ",".join(self.on_templates(USE)),
            self.metadata.get("ownerReferences") or (),
            bool(self.metadata.get("generateName")),
        )
        return self.hooks.selector_input(self, own, owner)

    def shape_problems(self, schema: PodSchema) -> list[Problem]:
        """Returns maps where lists belong and the like, in all that podoverlay reads of the
        object."""
        problems = misshapen(self.obj, (*METADATA_SHAPE.items(), *self.kind.shape()))
        nodes = {
            ("metadata",): schema.template.fields["metadata"],
            **{(*role.entry_path, *role.template): schema.template for role in self.kind.roles},
            **dict.fromkeys(self.kind.task_templates, schema.template),
            **{sidecar.options: schema.container for sidecar in self.kind.sidecars},
        }
        for path, node in nodes.items():
            for location, value in values_at(self.obj, path):
                problems += shape_problems(value, node, location)
        return list(dict.fromkeys(problems))

    def _find_targets(self) -> Iterator[Target]:
        kind, hooks = self.kind, self.hooks
        rules_of, task = hooks.platform_rules(self), hooks.task(self)
        pods, roles = {}, []
        for source in kind.roles:
            for index, place, entry in self._entries(source):
                own_name = dig(entry, *source.name_from) if source.name_from else None
                if (template := dig(entry, *source.template)) is None:
                    continue
                names: tuple[str, ...] = (source.name,) if source.name else ()
                key = name = source.name
                if source.name_from or (source.is_list and isinstance(place[-1], str)):
                    own = hooks.own_names(own_name or "", index, template)
                    if not source.name_from:
                        own = tuple(dict.fromkeys((str(place[-1]), str(place[-1]).lower())))
                    names, name = names + own, own[0]
                    key = f"{key}/{name}" if key else name
                pods[key] = template
                target = Target(
                    key=task or key,
                    location=place + source.template,
                    shape=POD_TEMPLATE,
                    value=template,
                    names=names,
                    main=hooks.main_container(kind, key, template),
                    rules=rules_of(source, entry),
                    pod_labels=labels_of(template),
                    task=task,
                    name=name,
                )
                roles.append((source, target))
                yield target
        # Also while one is turned off, so that what an overlay did to it can still be undone.
        for sidecar in kind.sidecars if dig(self.obj, *kind.root) else ():
            yield self._sidecar(sidecar, pods)
        if self.scope:
            yield from field_targets(self, self.scope, roles)

    def _entries(self, source: RoleSource) -> Iterator[tuple[int, Location, Json]]:
        found = dig(self.obj, *source.path)
        if not source.is_list:
            yield 0, source.path, found
            return
        is_a_map = self.kind.is_declared and isinstance(found, dict)
        for index, entry in enumerate(found or ()):
            if is_a_map:
                yield index, (*source.path, entry), found[entry]
            else:
                yield index, (*source.path, index), entry

    def _sidecar(self, source: SidecarSource, pods: Mapping[str, Json]) -> Target:
        rules = self.hooks.sidecar_rules(self)
        return Target(
            key=source.task,
            location=source.options,
            shape=CONTAINER_OPTIONS,
            value=dig(self.obj, *source.options) or {},
            names=(),
            main=source.task,
            rules=rules,
            pod_labels=labels_of(pods.get(rules.joins or "")),
            task=source.task,
            runs=bool(
                dig(self.obj, *source.enabled_by)
                or (self.scope and source.task in self.scope.tasks)
            ),
        )


def _in_step(template: Json, target: Target) -> Json:
    """Returns the template with both names of the account field alike. In its own kinds the API
    server keeps an older name of the field, and restores from that."""
    spec, before = template.get("spec") or {}, target.value.get("spec") or {}
    if before.get("serviceAccount", ABSENT) != before.get("serviceAccountName"):
        return template
    account = spec.get("serviceAccountName") or ABSENT
    return with_value(template, "spec", with_value(spec, "serviceAccount", account))
