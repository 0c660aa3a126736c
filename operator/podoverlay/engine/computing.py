"""Works out an overlay's patches for each target: its conditions, and its computed values."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any, NamedTuple

import orjson

from podoverlay.engine.context import Context
from podoverlay.engine.expression_inputs import HOST_ACCESS, RoleInputs
from podoverlay.engine.matching import patches_for
from podoverlay.errors import InvalidObject, format_location
from podoverlay.expressions.outcomes import Outcome
from podoverlay.expressions.reads import CONTAINER, NAMESPACE, OBJECT, VARIABLES, only_what_is_read
from podoverlay.expressions.sizes import weight_of
from podoverlay.limits import MIB, OVERLAY_STEPS, PATCH_BYTES
from podoverlay.merge.target import POD_TEMPLATE, Target, main_container
from podoverlay.names import HOST_ACCESS_LABEL
from podoverlay.schema.containers import containers_in
from podoverlay.sizes import exact_json
from podoverlay.spec.content import OverlayVersion
from podoverlay.spec.expansion import ComputedFragment, Expanded
from podoverlay.spec.expression import Expression
from podoverlay.spec.patch import Patch
from podoverlay.spec.paths import ALL_CONTAINERS
from podoverlay.tree import Json, dig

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
    outcome: Outcome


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
        self._outcomes: dict[tuple[Expression, bytes], Outcome] = {}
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

    def _for_each_container(
        self, patch: Patch, main: _Scope
    ) -> Iterator[tuple[Any, Expanded | None]]:
        """The selected ones, each with its own fragment if that is computed."""
        selector, computed = patch.selector, patch.computed.get(ALL_CONTAINERS)
        for at, container in containers_in(main.target.value.get("spec") or {}):
            self._spend(steps=_LOOKUP_STEPS)
            if selector and not selector.admits(container, str(at[0])):
                continue
            scope = self._scope(container, main)
            if not selector or self._holds(selector.when, scope):
                part = self._expanded(computed, scope) if computed else None
                yield container.get("name"), part

    def _scope(self, container: Json, main: _Scope) -> _Scope:
        new = main._replace(container=container, known={})
        return self._scopes.setdefault(container.get("name"), new)

    def _named_scope(self, container_list: str, name: Any, main: _Scope) -> _Scope:
        """Within `template`, a container that the author has is the one being patched."""
        listed = dig(main.target.value, "spec", container_list) or ()
        self._spend(steps=_LOOKUP_STEPS * len(listed) // 100)
        return next((self._scope(it, main) for it in listed if it.get("name") == name), main)

    def _expanded(self, part: ComputedFragment, scope: _Scope) -> Expanded:
        self._spend(steps=_LOOKUP_STEPS * len(part.uses) // 4)
        variables = self._content.variables
        outcomes = [
            self._outcome(variables[name], self._named_scope(*named, scope) if named else scope)
            for name, named in part.uses
        ]
        likeness = part, *[each.as_json for each in outcomes]
        if (expanded := self._fragments.get(likeness)) is None:
            try:
                expanded = self._fragments[likeness] = part.expanded(outcomes, self._context.schema)
            except InvalidObject as error:
                raise ComputationFailed(f"the computed {error.problems[0]}") from None
            self._spend(_EVALUATION_STEPS, size=expanded.added_bytes)
        if expanded.host_grant and not (
            self._version.cluster_wide or HOST_ACCESS in self._metadata
        ):
            place = format_location(expanded.host_grant)
            raise ComputationFailed(f"the computed {place} {_NO_HOST_ACCESS}")
        return expanded

    def _holds(self, condition: Expression | None, scope: _Scope) -> bool:
        if condition is None:
            return True
        if type(value := self._outcome(condition, scope).value) is not bool:
            raise ComputationFailed(f"{condition} gives neither true nor false")
        return value

    def _outcome(self, expression: Expression, scope: _Scope) -> Outcome:
        if (outcome := self._evaluation(expression, scope).outcome).failure:
            raise ComputationFailed(outcome.failure)
        return outcome

    def _evaluation(self, expression: Expression, scope: _Scope) -> Evaluation:
        """A variable that fails is only left out of the inputs, so it counts where it is used."""
        if known := scope.known.get(expression):
            return known
        program, inputs, earlier = expression.program, {}, {}
        for name, reads in program.read_tree.items():
            if name == VARIABLES:
                declared = self._content.variables
                earlier = {it: self._evaluation(declared[it], scope).outcome for it in reads or ()}
                inputs[name] = {key: it.value for key, it in earlier.items() if not it.failure}
            elif name in (OBJECT, NAMESPACE):
                inputs |= only_what_is_read(self._metadata, {name: reads})
            else:
                inputs[name] = scope.inputs.read(name, reads, scope.container)
        text = exact_json(inputs)
        self._spend(steps=_LOOKUP_STEPS + len(text))
        likeness = expression, text if len(text) < 100 else sha256(text).digest()
        if (outcome := self._outcomes.get(likeness)) is None:
            outcome = program.evaluate(inputs, text, self._context.checkpoint)
            self._spend(_EVALUATION_STEPS + outcome.steps, size=weight_of(outcome.as_json))
            if outcome.failure:
                cause = earlier.get(outcome.missing_key or "")
                own = f"{expression} failed: {outcome.failure}"
                outcome = outcome._replace(failure=(cause and cause.failure) or own)
            self._outcomes[likeness] = outcome
        evaluation = scope.known[expression] = Evaluation(expression, inputs, outcome)
        return evaluation

    def _spend(self, steps: int = 0, size: int = 0) -> None:
        self._context.checkpoint()
        self._steps, self._bytes = self._steps + steps, self._bytes + size
        if self._steps > OVERLAY_STEPS:
            raise ComputationFailed(_TOO_MANY_STEPS)
        if self._bytes > PATCH_BYTES:
            raise ComputationFailed(_TOO_MANY_BYTES)
