"""One object of a served kind, read through that kind's description."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from podoverlay.errors import Problem, type_of
from podoverlay.kinds.hooks import KindHooks
from podoverlay.kinds.kind import EACH, FieldPath, Kind, RoleSource, SidecarSource
from podoverlay.merge.target import CONTAINER_OPTIONS, POD_TEMPLATE, Target
from podoverlay.names import KUEUE_QUEUE
from podoverlay.schema.node import PodSchema
from podoverlay.schema.shape import shape_problems
from podoverlay.tree import ABSENT, Json, Location, annotations_of, dig, labels_of, with_values

_METADATA_SHAPE: dict[FieldPath, type] = {
    ("metadata", "name"): str,
    ("metadata", "ownerReferences"): list,
    ("metadata", "ownerReferences", EACH): dict,
    ("spec",): dict,
}


class SelectorInput(NamedTuple):
    """What a selector is matched against."""

    kind: str
    name: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    # True for a plain batch Job, which only overlays that name its kind can reach.
    opt_in: bool = False


class Workload:
    """It never changes its object; `with_targets` gives another workload."""

    __slots__ = ("_targets", "hooks", "kind", "metadata", "obj")

    def __init__(self, kind: Kind, hooks: KindHooks, obj: Json) -> None:
        self.kind, self.hooks, self.obj = kind, hooks, obj
        self.metadata: Json = obj.get("metadata") or {}
        self._targets: dict[str, Target] | None = None

    def with_obj(self, obj: Json) -> "Workload":
        return self if obj is self.obj else Workload(self.kind, self.hooks, obj)

    def with_targets(self, values: Mapping[str, Json]) -> "Workload":
        changes = [
            (target.location, value or (value if target.shape is POD_TEMPLATE else ABSENT))
            for key, value in values.items()
            if value is not (target := self.targets[key]).value
        ]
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
        """Without reading any of them."""
        lists = (dig(self.obj, *source.path) for source in self.kind.roles if source.is_list)
        return sum(len(entries or ()) for entries in lists)

    @property
    def annotations(self) -> dict[str, str]:
        return annotations_of(self.obj)

    @property
    def name(self) -> str:
        return self.metadata.get("name") or self.metadata.get("generateName") or ""

    @property
    def queued(self) -> bool:
        return bool(self.kind.suspend_field) and KUEUE_QUEUE in labels_of(self.obj)

    @property
    def suspended_for_queue(self) -> bool:
        """By the field that Kueue flips."""
        return bool(self.kind.suspend_field and dig(self.obj, *self.kind.suspend_field))

    @property
    def suspended(self) -> bool:
        others = self.kind.also_suspended_by
        return self.suspended_for_queue or any(dig(self.obj, *path) for path in others)

    @property
    def phase(self) -> Any:
        return dig(self.obj, *self.kind.phase_field) if self.kind.phase_field else None

    @property
    def finished(self) -> bool:
        return self.phase in self.kind.finished_phases

    @property
    def parent(self) -> Json | None:
        """A reference to the workload that carries the overlays in this one's place, which is also
        where Kueue counts quota."""
        for owner in self.metadata.get("ownerReferences") or () if self.kind.parent_kinds else ():
            if owner.get("controller"):
                in_group = str(owner.get("apiVersion")).startswith(f"{self.kind.resource.group}/")
                return owner if in_group and owner.get("kind") in self.kind.parent_kinds else None
        return None

    @property
    def children(self) -> tuple[str, ...]:
        """The names of the workloads that its controller says it has made."""
        return tuple(filter(None, (dig(self.obj, *path) for path in self.kind.child_fields)))

    @property
    def selected_through(self) -> Json | None:
        return self.hooks.selected_through(self)

    def selector_input(self, owner: "Workload | None" = None) -> SelectorInput:
        name = str(self.metadata.get("generateName") or self.metadata.get("name") or "")
        own = SelectorInput(self.kind.name, name, labels_of(self.obj), self.annotations)
        return self.hooks.selector_input(self, own, owner)

    def shape_problems(self, schema: PodSchema) -> list[Problem]:
        """Maps where lists belong and the like, in all that podoverlay reads of the object."""
        problems = [
            Problem(location, f"expected {type_of(expected())}, got {type_of(value)}")
            for path, expected in (*_METADATA_SHAPE.items(), *self.kind.shape())
            for location, value in _values_at(self.obj, path)
            if not isinstance(value, expected)
        ]
        nodes = {
            ("metadata",): schema.template.fields["metadata"],
            **{(*role.entry_path, *role.template): schema.template for role in self.kind.roles},
            **{sidecar.options: schema.container for sidecar in self.kind.sidecars},
        }
        for path, node in nodes.items():
            for location, value in _values_at(self.obj, path):
                problems += shape_problems(value, node, location)
        return list(dict.fromkeys(problems))

    def _find_targets(self) -> Iterator[Target]:
        kind, hooks = self.kind, self.hooks
        rules_of, task = hooks.platform_rules(self), hooks.task(self)
        pods = {}
        for source in kind.roles:
            for index, place, entry in self._entries(source):
                own_name = source.name_from and entry.get(source.name_from)
                if (template := dig(entry, *source.template)) is None:
                    continue
                names: tuple[str, ...] = (source.name,) if source.name else ()
                key = name = source.name
                if source.name_from:
                    own = hooks.own_names(own_name or "", index, template)
                    names, name = names + own, own[0]
                    key = f"{key}/{name}" if key else name
                pods[key] = template
                yield Target(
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
        # Also while one is turned off, so that what an overlay did to it can still be undone.
        for sidecar in kind.sidecars if dig(self.obj, *kind.root) else ():
            yield self._sidecar(sidecar, pods)

    def _entries(self, source: RoleSource) -> Iterator[tuple[int, Location, Json]]:
        found = dig(self.obj, *source.path)
        if not source.is_list:
            yield 0, source.path, found
            return
        for index, entry in enumerate(found or ()):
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
            runs=bool(dig(self.obj, *source.enabled_by)),
        )


def _values_at(
    value: Any, path: FieldPath, location: Location = ()
) -> Iterator[tuple[Location, Any]]:
    if not path:
        yield location, value
    elif path[0] == EACH and isinstance(value, list):
        for index, entry in enumerate(value):
            yield from _values_at(entry, path[1:], (*location, index))
    elif isinstance(value, dict) and value.get(path[0]) is not None:
        yield from _values_at(value[path[0]], path[1:], (*location, path[0]))
