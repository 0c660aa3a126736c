"""What every adapter provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from podoverlay.errors import Problem, type_of
from podoverlay.merge.faults import PodState
from podoverlay.merge.target import Target
from podoverlay.schema.node import PodSchema
from podoverlay.schema.shape import shape_problems
from podoverlay.tree import Json, Location, annotations_of, dig, labels_of, with_values

DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"

_COMMON_STRUCTURE: dict[str, type] = {
    "metadata": dict,
    "metadata.name": str,
    "metadata.ownerReferences": list,
    "metadata.ownerReferences.*": dict,
    "spec": dict,
}


class SelectorInput(NamedTuple):
    """What a selector is matched against."""

    kind: str
    name: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    # True for a plain batch Job, which only overlays that name its kind can reach.
    opt_in: bool = False


class Reason(NamedTuple):
    name: str
    message: str


class TargetChange(NamedTuple):
    target: Target
    before: Json
    after: Json


@dataclass(frozen=True)
class Move:
    """What taking a workload to another version of one overlay would change."""

    changes: list[TargetChange]
    always: bool
    # The author is changing a container in the same request.
    rolls_anyway: bool
    schema: PodSchema


class Workload(ABC):
    # As `selector.kinds` spells it.
    kind: ClassVar[str]
    group: ClassVar[str]
    version: ClassVar[str]
    api_kind: ClassVar[str]
    plural: ClassVar[str]

    # Where the maps and lists that lead to its templates are; `*` is each entry of a list.
    structure: ClassVar[dict[str, type]]
    # CEL on an object `@`. The webhook is called for an update that changes one of these values.
    watched_expressions: ClassVar[tuple[str, ...]]
    # CEL that says what `left_alone` does, so that the webhook is not called in vain.
    left_alone_expression: ClassVar[str] = ""
    # A label that all such workloads have, which spares the others that expression on creation.
    left_alone_label: ClassVar[str] = ""
    # Fields that decide holds, so that the reconciler must keep them.
    status_fields: ClassVar[tuple[str, ...]] = ()
    reconciled: ClassVar[bool] = True
    # Whether an author's own update may also bring in newer overlays.
    moves_with_author: ClassVar[bool] = True

    def __init__(self, obj: Json) -> None:
        self.obj = obj
        self.metadata: Json = obj.get("metadata") or {}
        self._roles: dict[str, Target] | None = None

    @abstractmethod
    def find_roles(self) -> Iterator[Target]: ...

    @abstractmethod
    def hold(self, move: Move) -> Reason | None:
        """Why an existing workload must not make this move."""

    def note(self, move: Move) -> Reason | None:
        """What its owner should know about a move that is allowed."""
        return None

    def cautions(self, target: Target, merged: Json) -> Iterator[str]:
        """Changes that are valid, and probably not what was meant."""
        return iter(())

    def missing_task(self, task: str) -> str | None:
        """Why a patch for this auxiliary task will surprisingly do nothing."""
        return None

    @property
    def finished(self) -> bool:
        return False

    @property
    def left_alone(self) -> bool:
        return False

    @property
    def selected_through(self) -> Json | None:
        """A reference to the object that selectors look at in place of this one."""
        return None

    def selector_input(self, owner: Json | None = None) -> SelectorInput:
        return SelectorInput(
            self.kind, selected_name(self.obj), labels_of(self.obj), self.annotations
        )

    @property
    def targets(self) -> dict[str, Target]:
        # Not a cached_property, whose lock in Python 3.11 makes all threads wait for one workload.
        if self._roles is None:
            roles: dict[str, Target] = {}
            for target in self.find_roles():
                if target.key in roles:
                    target.key = f"{target.key}#{len(roles)}"
                roles[target.key] = target
            self._roles = roles
        return self._roles

    @property
    def annotations(self) -> dict[str, str]:
        return annotations_of(self.obj)

    @property
    def name(self) -> str:
        return self.metadata.get("name") or self.metadata.get("generateName") or ""

    @property
    def suspended(self) -> bool:
        return bool(dig(self.obj, "spec", "suspend"))

    @property
    def queued(self) -> bool:
        return KUEUE_QUEUE in labels_of(self.obj)

    def host_of(self, target: Target) -> Target | None:
        """The role whose pod this one joins."""
        return self.targets.get(target.rules.joins or "")

    def pod_of(self, target: Target) -> PodState:
        host = self.host_of(target)
        return PodState(target.value, (host, host.value) if host else None)

    def stored_form(self, target: Target, template: Json) -> Any:
        """The value at the role's location."""
        return template

    def with_targets(self, templates: Mapping[str, Json]) -> Self:
        changes = [
            (target.location, self.stored_form(target, template))
            for key, template in templates.items()
            if template is not (target := self.targets[key]).value
        ]
        return type(self)(with_values(self.obj, changes)) if changes else self

    def shape_problems(self, schema: PodSchema) -> list[Problem]:
        problems: list[Problem] = []
        for path, expected in (_COMMON_STRUCTURE | self.structure).items():
            for location, value in _values_at(self.obj, path.split("."), ()):
                if not isinstance(value, expected):
                    message = f"expected {type_of(expected())}, got {type_of(value)}"
                    problems.append(Problem(location, message))
                elif location == ("metadata",):
                    problems += shape_problems(value, schema.template.fields["metadata"], location)
                elif location[-1] == "template":
                    problems += shape_problems(value, schema.template, location)
                elif location[-1] == "autoscalerOptions":
                    problems += shape_problems(value, schema.container, location)
        return problems


def _values_at(value: Any, path: list[str], location: Location) -> Iterator[tuple[Location, Any]]:
    if not path:
        yield location, value
    elif path[0] == "*" and isinstance(value, list):
        for index, entry in enumerate(value):
            yield from _values_at(entry, path[1:], (*location, index))
    elif isinstance(value, dict) and value.get(path[0]) is not None:
        yield from _values_at(value[path[0]], path[1:], (*location, path[0]))


def selected_name(obj: Json) -> str:
    return str(dig(obj, "metadata", "generateName") or dig(obj, "metadata", "name") or "")


def controller_of(obj: Json) -> Json | None:
    references = dig(obj, "metadata", "ownerReferences") or ()
    return next((reference for reference in references if reference.get("controller")), None)


def choose_main(template: Json, *preferred: str) -> Any:
    """The first of these names that a container has, or else the first container's."""
    names = [container.get("name") for container in dig(template, "spec", "containers") or ()]
    if len(names) > 1:
        for name in preferred:
            if name in names:
                return name
    return names[0] if names else None


def default_container(template: Json) -> str:
    return annotations_of(template).get(DEFAULT_CONTAINER, "")
