"""One expression, compiled."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable

from podoverlay.expressions import library
from podoverlay.expressions.cost import Estimator, OutOfPatience
from podoverlay.expressions.names import Names
from podoverlay.expressions.outcomes import BadExpression, EvaluationFailed, ExpressionOutcome
from podoverlay.expressions.reads import (
    CONTAINER,
    NAMESPACE,
    OBJECT,
    ORIGINAL,
    TEMPLATE,
    VARIABLES,
    Read,
    as_written,
    read_tree,
)
from podoverlay.expressions.rewriting import rewritten
from podoverlay.expressions.sizes import ENTRY, Size, weight_of
from podoverlay.limits import EXPRESSION_LENGTH, EXPRESSION_STEPS, KIB, MIB
from podoverlay.recent import RecentResults
from podoverlay.schema.node import bundled_schema
from podoverlay.sizes import exact_json
from podoverlay.tree import Json, dig

# Most inputs are no larger than this, and one estimate serves for them all.
_SMALL = Size(1024, 1024 // ENTRY)
_MOST_STEPS_IF_SMALL = 32_000
# The steps of our own that an estimate may take when compiling, for each character.
_PATIENCE = 1000

# A fleet has few teams, images and sizes, so most evaluations have been made before.
_OUTCOMES = RecentResults[ExpressionOutcome](room=MIB // 2)
# By the length of their text, of which each character can take 600 bytes once compiled.
_PROGRAMS = RecentResults["Program"](room=48 * KIB)


class Program:
    """It holds nothing of an overlay or a workload, so all with this text share it."""

    def __init__(self, text: str) -> None:
        """Raises BadExpression. Types are left to `checking`, which a record does without."""
        if not text.strip():
            raise BadExpression("the expression is empty; in YAML, quote one that starts with !")
        if len(text) > EXPRESSION_LENGTH:
            raise BadExpression(f"{len(text)} characters, and the limit is {EXPRESSION_LENGTH}")
        packed = library.parse(text)
        self.text, self._expr, names = text, packed.parsed.expr, Names(text, packed)
        self.accesses, self.type_parts, self.reads = names.accesses, names.type_parts, names.reads()
        self.read_tree = read_tree(self.reads)
        self.variables = list(self.read_tree.get(VARIABLES) or ())
        self.reads_only_metadata = self.read_tree.keys() <= {OBJECT, NAMESPACE}
        self._steps_if_small = EXPRESSION_STEPS
        # Compiling can't be stopped, so what is hard to estimate is left for each evaluation.
        with contextlib.suppress(OutOfPatience):
            self._estimate_without_inputs()
        self._runnable = library.load(rewritten(packed))

    def _estimate_without_inputs(self) -> None:
        patience = _PATIENCE * len(self.text)
        least, small = Estimator(patience=patience), Estimator(patience=patience)
        try:
            least.estimate(self._expr, dict.fromkeys(self.read_tree, Size.among([], least.meter)))
        except EvaluationFailed as error:
            raise BadExpression(str(error)) from None
        with contextlib.suppress(EvaluationFailed):
            small.estimate(self._expr, dict.fromkeys(self.read_tree, _SMALL))
            self._steps_if_small = small.steps

    def evaluate(
        self, inputs: Json, as_json: bytes, checkpoint: Callable[[], None]
    ) -> ExpressionOutcome:
        """Returns the outcome. `inputs` hold only what it reads, and `as_json` is the same."""
        if outcome := _OUTCOMES.get(key := (self.text, as_json)):
            return outcome
        if b"\\u0000" in as_json.replace(b"\\\\", b""):
            # The library would cut the text off there.
            return ExpressionOutcome(None, b"", 0, "it reads text that holds a NUL character")
        is_small = (
            self._steps_if_small <= _MOST_STEPS_IF_SMALL and weight_of(as_json) <= _SMALL.weight
        )
        # An estimate that fails may have taken all the steps itself.
        steps = self._steps_if_small if is_small else EXPRESSION_STEPS
        try:
            if not is_small:
                _, steps = self.bounds(inputs, checkpoint)
            value = library.run(self._runnable, inputs)
        except EvaluationFailed as error:
            missing = error.missing_key
            cause = (
                str(error)
                if missing is None
                else missing_key_cause(missing, self.text, self.reads, inputs)
            )
            return ExpressionOutcome(None, b"", steps, cause, missing)
        outcome = ExpressionOutcome(value, exact_json(value), steps)
        _OUTCOMES.put(key, outcome, len(self.text) + weight_of(as_json + outcome.as_json))
        return outcome

    def bounds(self, inputs: Json, checkpoint: Callable[[], None]) -> tuple[Size, int]:
        """Returns the bounds on its value and its steps. Raises EvaluationFailed if it must not be
        run."""
        estimator = Estimator(checkpoint)
        sizes = {name: Size.among([value], estimator.meter) for name, value in inputs.items()}
        return estimator.estimate(self._expr, sizes), estimator.steps


def compiled(text: str) -> Program:
    """Returns a compiled program. A live overlay keeps its programs. This serves the versions that
    only records hold."""
    if not (program := _PROGRAMS.get(text)):
        _PROGRAMS.put(text, program := Program(text), len(text) + 32)
    return program


_LONGEST_KEY = 100
_WORDS = re.compile(r"\w+")
_EMPTY = {"list": "[]", "map": "{}", "object": "{}", "boolean": "false", "int32": "0", "int64": "0"}


def missing_key_cause(key: str, text: str, reads: Iterable[Read], inputs: Json) -> str:
    """Returns the failure in words. A key that the expression's `text` does not spell out was read
    from an input, and whoever sees this message may have no right to that."""
    if key not in _WORDS.findall(text) and not any(q + key + q in text for q in "'\""):
        return "a map lacks the key that it computes; for a default, write MAP[?KEY].orValue(…)"
    quoted = json.dumps(key[:_LONGEST_KEY])
    for read in reads:
        for depth in (depth for depth, each in enumerate(read) if depth and each == key):
            if isinstance(parent := dig(inputs, *read[:depth]), dict) and key not in parent:
                place = as_written(read[:depth])
                form = f"{as_written(read, depth)}.orValue({_empty(read)})"
                if read[-4:-2] == (CONTAINER, "resources"):
                    whose = as_written(read[:-3])
                    form += f", or for a number {whose}.{read[-2][:-1]}({read[-1]!r})"
                return f"{place} has no key {quoted}; for a default, write {form}"
    step = as_written(("", key[:_LONGEST_KEY]), optional_from=1)
    return f"there is no key {quoted}; for a default, write {step}.orValue(…)"


def _empty(read: Read) -> str:
    schema, read = bundled_schema(), read[1:] if read[0] == ORIGINAL else read
    if not (node := {CONTAINER: schema.container, TEMPLATE: schema.template}.get(read[0])):
        return "''"
    return _EMPTY.get(node.at(read[1:]).kind, "''")
