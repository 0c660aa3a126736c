"""Evaluates one overlay's expressions on one workload, within one budget. A result that an earlier
request left counts toward it all the same, so that every replica decides alike."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any, NamedTuple

import orjson

from podoverlay.engine.compute.inputs import RoleInputs
from podoverlay.engine.context import Context
from podoverlay.expressions.outcomes import ExpressionOutcome
from podoverlay.expressions.reads import CONTAINER, NAMESPACE, OBJECT, VARIABLES, only_what_is_read
from podoverlay.expressions.sizes import weight_of
from podoverlay.limits import MIB, OVERLAY_STEPS, PATCH_BYTES
from podoverlay.sizes import exact_json
from podoverlay.spec.patch import Expression
from podoverlay.spec.version import HOST_ACCESS, OverlayVersion
from podoverlay.tree import Json

# What our own work counts as, to look up a value and to have a new one made.
LOOKUP_STEPS, MAKING_STEPS = 4000, 16_000

_TOO_MANY_STEPS = f"its expressions would pass the limit of {OVERLAY_STEPS:,} steps for a workload"
_TOO_MANY_BYTES = f"its computed values would pass the limit of {PATCH_BYTES // MIB} MiB"


class ComputationFailed(Exception):
    """The overlay can't be worked out for this workload. The message says where and why."""


class Evaluation(NamedTuple):
    """One expression on some inputs."""

    expression: Expression
    inputs: Json
    outcome: ExpressionOutcome


class Scope(NamedTuple):
    """One target with the container that `container` stands for, and what was evaluated there."""

    inputs: RoleInputs
    container: Json
    known: dict[Expression, Evaluation]


class Scopes:
    """Those of one target."""

    def __init__(self, inputs: RoleInputs) -> None:
        self.target, self.main = inputs.target, Scope(inputs, inputs.main, {})
        self._by_name = {inputs.target.main: self.main}

    def of(self, container: Json) -> Scope:
        new = Scope(self.main.inputs, container, {})
        return self._by_name.setdefault(container.get("name"), new)

    def evaluations(self) -> Iterator[tuple[Any, Evaluation]]:
        """Yields each evaluation with the name of its container, or once with None if it depends on
        none."""
        seen = set()
        for name, scope in self._by_name.items():
            titles: set[str] = set()
            for expression, each in scope.known.items():
                program = expression.program
                used = {f"{VARIABLES}.{variable}" for variable in program.variables}
                if any(CONTAINER in read[:2] for read in program.reads) or used & titles:
                    titles.add(expression.title)
                    yield name, each
                elif expression not in seen:
                    yield None, each
                seen.add(expression)


class Evaluator:
    """Roles with the same inputs share an evaluation. Its methods raise ComputationFailed."""

    def __init__(self, version: OverlayVersion, context: Context) -> None:
        self._variables, self._checkpoint = version.content.variables, context.checkpoint
        self._metadata: Json = orjson.loads(version.inputs or b"{}")
        self.may_reach_the_host = version.cluster_wide or HOST_ACCESS in self._metadata
        self._steps = self._bytes = 0
        # By expression and a digest of its inputs.
        self._outcomes: dict[tuple[Expression, bytes], ExpressionOutcome] = {}
        # Those that read nothing of a role, each with the steps that a lookup counts as.
        self._for_all_roles: dict[Expression, tuple[Evaluation, int]] = {}

    def holds(self, condition: Expression | None, scope: Scope) -> bool:
        if condition is None:
            return True
        if type(value := self._outcome(condition, scope).value) is not bool:
            raise ComputationFailed(f"{condition} gives neither true nor false")
        return value

    def variable(self, name: str, scope: Scope) -> ExpressionOutcome:
        return self._outcome(self._variables[name], scope)

    def renew_budget(self) -> None:
        self._steps = self._bytes = 0

    def spend(self, steps: int, size: int = 0) -> None:
        self._checkpoint()
        self._steps, self._bytes = self._steps + steps, self._bytes + size
        if self._steps > OVERLAY_STEPS:
            raise ComputationFailed(_TOO_MANY_STEPS)
        if self._bytes > PATCH_BYTES:
            raise ComputationFailed(_TOO_MANY_BYTES)

    def _outcome(self, expression: Expression, scope: Scope) -> ExpressionOutcome:
        if (outcome := self._evaluation(expression, scope).outcome).failure:
            raise ComputationFailed(outcome.failure)
        return outcome

    def _evaluation(self, expression: Expression, scope: Scope) -> Evaluation:
        """Returns an expression's inputs and outcome. A variable that fails is only left out of the
        inputs, so it counts where it is used."""
        if known := scope.known.get(expression):
            return known
        if for_all := self._for_all_roles.get(expression):
            self.spend(for_all[1])
            scope.known[expression] = for_all[0]
            return for_all[0]
        program, earlier = expression.program, {}
        inputs: Json = {}
        for variable in program.variables:
            earlier[variable] = self._evaluation(self._variables[variable], scope).outcome
        for name, reads in program.read_tree.items():
            if name == VARIABLES:
                inputs[name] = {key: it.value for key, it in earlier.items() if not it.failure}
            elif name in (OBJECT, NAMESPACE):
                inputs |= only_what_is_read(self._metadata, {name: reads})
            else:
                inputs[name] = scope.inputs.read(name, reads, scope.container)
        text = exact_json(inputs)
        self.spend(steps := LOOKUP_STEPS + len(text))
        if (outcome := self._outcomes.get(key := (expression, sha256(text).digest()))) is None:
            outcome = program.evaluate(inputs, text, self._checkpoint)
            self.spend(MAKING_STEPS + outcome.steps, size=weight_of(outcome.as_json))
            if outcome.failure:
                cause = earlier.get(outcome.missing_key or "")
                own = f"{expression} failed: {outcome.failure}"
                outcome = outcome._replace(failure=(cause and cause.failure) or own)
            self._outcomes[key] = outcome
        evaluation = scope.known[expression] = Evaluation(expression, inputs, outcome)
        if program.reads_only_metadata:
            self._for_all_roles[expression] = evaluation, steps
        return evaluation
