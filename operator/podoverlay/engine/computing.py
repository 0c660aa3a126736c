"""Works out an overlay's patches for each target: its conditions, and its computed values."""

from collections.abc import Iterator
from hashlib import blake2b
from typing import Any, NamedTuple

import orjson

from podoverlay.engine.context import Context
from podoverlay.engine.expression_inputs import RoleInputs
from podoverlay.engine.matching import patches_for
from podoverlay.errors import InvalidObject, format_location
from podoverlay.expressions.errors import EvaluationFailed
from podoverlay.expressions.reads import CONTAINER, VARIABLES, only_what_is_read
from podoverlay.expressions.sizes import weight_of
from podoverlay.limits import MIB, OVERLAY_STEPS, PATCH_BYTES
from podoverlay.merge.target import POD_TEMPLATE, Target, main_container
from podoverlay.names import HOST_ACCESS_LABEL
from podoverlay.schema.containers import CONTAINER_LISTS, containers_in
from podoverlay.sizes import exact_json
from podoverlay.spec.content import HOST_ACCESS, OverlayVersion
from podoverlay.spec.expansion import ComputedFragment, Expanded
from podoverlay.spec.expression import Expression
from podoverlay.spec.host_access import host_grants
from podoverlay.spec.patch import Patch
from podoverlay.spec.paths import ALL_CONTAINERS
from podoverlay.tree import Json, Location, dig

EXPRESSION_FAILED = "ExpressionFailed"

# What our own work counts as, to look up a value and to have one evaluated.
_LOOKUP_STEPS, _EVALUATION_STEPS = 4000, 16_000
_TOO_MANY_STEPS = f"its expressions would pass the limit of {OVERLAY_STEPS:,} steps for a workload"
_TOO_MANY_BYTES = f"its computed values would pass the limit of {PATCH_BYTES // MIB} MiB"
_NO_HOST_ACCESS = (
    f"gives access to the host, which needs the label {HOST_ACCESS_LABEL}=allowed on the namespace"
)


class ComputationFailed(Exception):
    """The overlay can't be worked out for this workload. The message says where and why."""


class Evaluation(NamedTuple):
    """One expression on some inputs."""

    expression: Expression
    inputs: Json
    value: Any = None
    # Why there is no value.
    failure: str = ""
    # Tells values apart, as Python takes 1, 1.0 and true for equal.
    as_json: bytes = b""


class _Scope(NamedTuple):
    """One target, and the container that `container` stands for."""

    target: Target
    inputs: RoleInputs
    container: Json
    known: dict[Expression, Evaluation]


class Computation:
    """One version of an overlay on one workload. Roles with the same inputs share the work."""

    def __init__(self, version: OverlayVersion, context: Context) -> None:
        self._version, self._content, self._context = version, version.content, context
        self._metadata: Json = orjson.loads(version.inputs or b"{}")
        self._steps = self._bytes = 0
        self._results: dict[tuple[Expression, bytes], tuple[Any, str, bytes]] = {}
        self._fragments: dict[tuple[object, ...], Expanded] = {}
        self._patches: dict[tuple[object, ...], Patch] = {}
        # For the target that was last worked out, by the name of the container.
        self._scopes: dict[Any, _Scope] = {}

    def patches(self, target: Target) -> tuple[Patch, ...]:
        """Those that reach it, with their values in place. Raises ComputationFailed."""
        self._scopes = {}
        if not (patches := patches_for(self._version, target)):
            return ()
        inputs = RoleInputs(target, self._context.schema)
        main = _Scope(target, inputs, main_container(inputs.template, target.main), {})
        self._scopes[target.main] = main
        try:
            if not self._holds(self._content.when, main):
                return ()
            return tuple(self._patch(it, main) for it in patches if self._holds(it.when, main))
        except ComputationFailed as error:
            raise ComputationFailed(f"on {target.key}, {error}") from None

    def evaluations(self) -> Iterator[tuple[Any, Evaluation]]:
        """Those for the last target, each with the name of its container if it depends on one."""
        seen = set()
        for name, scope in self._scopes.items():
            of_container: set[Expression] = set()
            for expression, each in scope.known.items():
                program = expression.program
                used = (self._content.variables[it] for it in program.variables)
                if CONTAINER in program.read_tree or not of_container.isdisjoint(used):
                    of_container.add(expression)
                    yield name, each
                elif expression not in seen:
                    yield None, each
                seen.add(expression)

    def _patch(self, patch: Patch, main: _Scope) -> Patch:
        if not patch.computed and not patch.selector:
            return patch
        is_pod = main.target.shape is POD_TEMPLATE
        once = {
            key: self._expanded(part, main)
            for key, part in patch.computed.items()
            if key != ALL_CONTAINERS and (is_pod or key != "template")
        }
        each = None
        if is_pod and (patch.selector or ALL_CONTAINERS in patch.computed):
            each = dict(self._for_each_container(patch, main))
        likeness = patch, *map(id, once.values()), *((k, id(v)) for k, v in (each or {}).items())
        if likeness not in self._patches:
            self._patches[likeness] = patch.for_target(once, each)
        return self._patches[likeness]

    def _for_each_container(self, patch: Patch, main: _Scope) -> Iterator[tuple[Any, Expanded]]:
        selector, computed = patch.selector, patch.computed.get(ALL_CONTAINERS)
        written = self._fragments.setdefault((patch,), Expanded(patch.all_containers, 0, {}))
        for at, container in containers_in(main.target.value.get("spec") or {}):
            self._spend(steps=_LOOKUP_STEPS)
            if selector and not selector.admits(container, str(at[0])):
                continue
            scope = self._scope(container, main)
            if not selector or self._holds(selector.when, scope):
                part = self._expanded(computed, scope) if computed else written
                yield container.get("name"), part

    def _scope(self, container: Json, main: _Scope) -> _Scope:
        new = main._replace(container=container, known={})
        return self._scopes.setdefault(container.get("name"), new)

    def _scope_at(self, part: ComputedFragment, location: Location, scope: _Scope) -> _Scope:
        """Within `template`, a container that the author has is the one being patched."""
        if len(location) > 3 and location[0] == "spec" and location[1] in CONTAINER_LISTS:
            name = dig(part.fragment, *location[:3], "name")
            for container in dig(scope.target.value, *location[:2]) or ():
                if container.get("name") == name:
                    return self._scope(container, scope)
        return scope

    def _expanded(self, part: ComputedFragment, scope: _Scope) -> Expanded:
        used = []
        for location, pieces in part.references:
            at, variables = self._scope_at(part, location, scope), self._content.variables
            self._spend(steps=_LOOKUP_STEPS // 4 * len(pieces))
            used.append([self._value(variables[name], at) for name in pieces[1::2]])
        likeness = part, *(each.as_json for some in used for each in some)
        if likeness not in self._fragments:
            self._spend(size=sum(len(each.as_json) for some in used for each in some))
            self._fragments[likeness] = self._checked(part, used)
        return self._fragments[likeness]

    def _checked(self, part: ComputedFragment, used: list[list[Evaluation]]) -> Expanded:
        values = [[each.value for each in some] for some in used]
        try:
            expanded = part.expanded(values, self._context.schema)
        except InvalidObject as error:
            raise ComputationFailed(f"the computed {error.problems[0]}") from None
        if not self._version.cluster_wide and dig(self._metadata, *HOST_ACCESS) != "allowed":
            for place in host_grants(expanded.fragment, part.location):
                raise ComputationFailed(f"the computed {format_location(place)} {_NO_HOST_ACCESS}")
        return expanded

    def _holds(self, condition: Expression | None, scope: _Scope) -> bool:
        if condition is None:
            return True
        if type(value := self._value(condition, scope).value) is not bool:
            raise ComputationFailed(f"{condition} gives neither true nor false")
        return value

    def _value(self, expression: Expression, scope: _Scope) -> Evaluation:
        if (evaluation := self._evaluation(expression, scope)).failure:
            raise ComputationFailed(evaluation.failure)
        return evaluation

    def _evaluation(self, expression: Expression, scope: _Scope) -> Evaluation:
        """A variable that fails is only left out of the inputs, so it counts where it is used."""
        if known := scope.known.get(expression):
            return known
        program, declared = expression.program, self._content.variables
        earlier = {name: self._evaluation(declared[name], scope) for name in program.variables}
        inputs = self._metadata | scope.inputs.read(program.read_tree, scope.container)
        inputs[VARIABLES] = {name: it.value for name, it in earlier.items() if not it.failure}
        inputs = only_what_is_read(inputs, program.read_tree)
        text = orjson.dumps(inputs)
        self._spend(steps=_LOOKUP_STEPS + len(text))
        likeness = expression, blake2b(text, digest_size=16).digest()
        if likeness not in self._results:
            self._results[likeness] = self._result(expression, inputs, text, earlier)
        evaluation = Evaluation(expression, inputs, *self._results[likeness])
        return scope.known.setdefault(expression, evaluation)

    def _result(
        self, expression: Expression, inputs: Json, text: bytes, earlier: dict[str, Evaluation]
    ) -> tuple[Any, str, bytes]:
        try:
            steps = expression.program.steps(inputs, text, self._context.checkpoint)
            self._spend(steps=_EVALUATION_STEPS + steps)
            value = expression.program.run(inputs)
        except EvaluationFailed as error:
            cause = earlier.get(error.missing_key or "")
            return None, (cause and cause.failure) or f"{expression} failed: {error}", b""
        as_json = exact_json(value)
        self._spend(size=weight_of(as_json))
        return value, "", as_json

    def _spend(self, steps: int = 0, size: int = 0) -> None:
        self._context.checkpoint()
        self._steps, self._bytes = self._steps + steps, self._bytes + size
        if self._steps > OVERLAY_STEPS:
            raise ComputationFailed(_TOO_MANY_STEPS)
        if self._bytes > PATCH_BYTES:
            raise ComputationFailed(_TOO_MANY_BYTES)
