"""One patch of an overlay, compiled."""

import copy
from collections.abc import Collection, Hashable, Mapping
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

import orjson

from podoverlay.errors import format_location
from podoverlay.limits import PATCH_USE_BYTES
from podoverlay.schema.containers import containers_in, is_sidecar
from podoverlay.sizes import go_size
from podoverlay.spec.expansion import ComputedFragment, Expanded
from podoverlay.spec.paths import (
    ALL_CONTAINERS,
    FIELD_PARTS,
    FRAGMENTS,
    MAIN_CONTAINER,
    ROLE_SPEC,
    WORKLOAD,
    parse_path,
)
from podoverlay.spec.references import has_references, without_references
from podoverlay.spec.selectors import Globs
from podoverlay.tree import Json, Location

if TYPE_CHECKING:
    from podoverlay.expressions.program import Program

# So much of an expression is quoted in a message.
_QUOTED = 100
_SERIALS = count()


class Expression(NamedTuple):
    """One variable or one `when`."""

    # For people: `variables.team`, or `spec.roles[0].when`.
    title: str
    program: "Program"

    def __str__(self) -> str:
        text = " ".join(self.program.text.split())
        return f"{self.title} (`{text if len(text) <= _QUOTED else text[: _QUOTED - 1] + '…'}`)"


def compile_expression(title: str, text: str) -> Expression:
    """Returns a compiled expression. Raises BadExpression."""
    # Here, so that the CEL library is loaded only where an overlay has an expression.
    from podoverlay.expressions.program import compiled

    return Expression(title, compiled(text))


class ContainerMatcher:
    """A `containerSelector`, compiled."""

    def __init__(self, selector: Json, location: Location) -> None:
        self.names, self._types = _globs(selector.get("names")), selector.get("types")
        self.when = condition(selector, location)

    def admits(self, container: Json, container_list: str) -> bool:
        """Returns whether it selects a container by its name and type. `when` is for the caller to
        evaluate."""
        kind = "Regular"
        if container_list == "initContainers":
            kind = "Sidecar" if is_sidecar(container) else "Init"
        is_named = not self.names or self.names.match(str(container.get("name")))
        return bool(is_named) and kind in (self._types or (kind,))


class Patch:
    """The top-level patch, or one entry of `roles` or `auxiliary`.

    Its fragments hold only what is written out in full. If it has references or a container
    selector, what is merged is the copy that `for_target` makes.
    """

    def __init__(self, body: Json, number: int, location: Location, has_variables: bool) -> None:
        # Its position among the overlay's patches.
        self.number = number
        # Equal only for patches that merge alike.
        self.likeness: Hashable = next(_SERIALS)
        self.tasks: tuple[str, ...] = tuple(body.get("tasks", ()))
        self.resets = body.get("strategy") == "Reset"
        self.names = _globs(body.get("names"))
        self.with_resources = _globs(body.get("withResources"))
        self.without_resources = _globs(body.get("withoutResources"))
        self.when = condition(body, location)
        self.remove = [parse_path(path) for path in body.get("remove", ())]
        self.init_containers_first = bool(body.get("initContainersFirst"))
        self.selector: ContainerMatcher | None = None
        if selector := body.get("containerSelector"):
            self.selector = ContainerMatcher(selector, (*location, "containerSelector"))
        parts: dict[str, Json] = {key: body.get(key, {}) for key in (*FRAGMENTS, *FIELD_PARTS)}
        self.computed = {
            key: ComputedFragment(part, (*location, key))
            for key, part in parts.items()
            if has_variables and has_references(part)
        }
        self.template, self.all_containers, self.main_container = (
            without_references(part) if key in self.computed else part
            for key, part in parts.items()
            if key in FRAGMENTS
        )
        self.picks_containers = bool(self.selector) or ALL_CONTAINERS in self.computed
        self.adds = _with_an_image(self.template)
        # These two keep their references, which show what they reach.
        self.workload, self.role_spec = parts[WORKLOAD], parts[ROLE_SPEC]
        self.sets_fields = bool(self.workload or self.role_spec)
        self.is_for_pods = not self.sets_fields or bool(
            self.remove or self.resets or any(map(parts.get, FRAGMENTS))
        )
        # By name, the containers that `allContainers` is narrowed to, each with its own fragment.
        self.by_container: Mapping[object, Json] | None = None
        # The containers that it is kept from, to see what a pod would be without that.
        self._spared: Collection[object] = ()
        # Set if it is the one field of the top-level patch's pod spec that a task takes.
        self.inherited_field = ""
        # As in `Expanded`.
        self.written_parts: Mapping[str, str] = {}
        self.loosens = False
        # For the estimate of its cost: its size once for a target, and once for each container.
        once, each = orjson.dumps([parts["template"], parts[MAIN_CONTAINER]]), b""
        if self.sets_fields:
            once += orjson.dumps([self.workload, self.role_spec])
        if parts[ALL_CONTAINERS]:
            each = orjson.dumps(parts[ALL_CONTAINERS])
        self.target_bytes = max(go_size(once), PATCH_USE_BYTES)
        self.container_bytes = max(go_size(each), PATCH_USE_BYTES) if each else 0
        # Each removal, and each variable that may extend itself, looks through a whole list.
        self.searches = len(self.remove) + once.count(b"$(") + each.count(b"$(")
        if has_variables:
            self.searches -= once.count(b"$(variables.") + each.count(b"$(variables.")

    def for_container(self, name: object) -> Json | None:
        """Returns its `allContainers` for one container. None if that is not selected."""
        if name in self._spared:
            return None
        return self.all_containers if self.by_container is None else self.by_container.get(name)

    def for_target(
        self, once: Mapping[str, Expanded], by_container: Mapping[object, Expanded | None] | None
    ) -> "Patch":
        """Returns the patch with its computed values. `once` has the computed parts but for
        `allContainers`."""
        patch = object.__new__(Patch)
        # It takes a fifth of the time of `copy.copy`.
        patch.__dict__ = self.__dict__.copy()
        parts = [*once.values(), *filter(None, (by_container or {}).values())]
        if "template" in once:
            patch.template = once["template"].fragment
            if self.inherited_field:
                patch.template = only_in_spec(patch.template, self.inherited_field)
            patch.adds = _with_an_image(patch.template)
        if MAIN_CONTAINER in once:
            patch.main_container = once[MAIN_CONTAINER].fragment
        if WORKLOAD in once:
            patch.workload = once[WORKLOAD].fragment
        if ROLE_SPEC in once:
            patch.role_spec = once[ROLE_SPEC].fragment
        if by_container is not None:
            patch.by_container = {
                name: part.fragment if part else self.all_containers
                for name, part in by_container.items()
            }
        patch.likeness = self.likeness, *[part.serial for part in parts]
        if by_container is not None:
            patch.likeness = patch.likeness, *by_container
        patch.target_bytes += sum(part.added_bytes for part in parts)
        patch.loosens = any(part.loosens for part in parts)
        patch.written_parts = {k: v for part in parts for k, v in part.written_parts.items()}
        return patch

    def sparing(self, containers: Collection[object]) -> "Patch":
        """Returns the patch with an `allContainers` that reaches these only if it selects them."""
        if self.selector:
            return self
        patch = copy.copy(self)
        patch._spared, patch.likeness = containers, next(_SERIALS)
        return patch

    def container_fragments(self) -> list[Json]:
        """Returns its `mainContainer`, and each form of its `allContainers`."""
        return [self.main_container, self.all_containers, *(self.by_container or {}).values()]


def inherited_patch(top_level: Json, field: str, has_variables: bool) -> Patch | None:
    """Returns one field of the top-level patch's pod spec, as a patch of its own."""
    if not (template := only_in_spec(top_level.get("template", {}), field)):
        return None
    patch = Patch({"template": template}, 0, ("spec",), has_variables)
    patch.inherited_field = field
    return patch


def only_in_spec(template: Json, *fields: str) -> Json:
    """Returns a template with just these pod fields. A spec that is one reference stays whole."""
    if isinstance(spec := template.get("spec", {}), str):
        return {"spec": spec}
    kept = {field: spec[field] for field in fields if field in spec}
    return {"spec": kept} if kept else {}


def _with_an_image(template: Json) -> list[tuple[str, Json]]:
    """Returns the containers that a template adds to a pod that lacks them, each with its list."""
    listed = containers_in(template.get("spec") or {})
    return [(str(at[0]), container) for at, container in listed if container.get("image")]


def condition(body: Json, location: Location) -> Expression | None:
    if "when" not in body:
        return None
    return compile_expression(format_location((*location, "when")), body["when"])


def _globs(patterns: list[str] | None) -> Globs | None:
    return Globs(patterns) if patterns else None
