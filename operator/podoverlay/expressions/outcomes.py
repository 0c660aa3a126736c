"""What can come of an expression."""

from typing import Any, NamedTuple


class ExpressionOutcome(NamedTuple):
    """The value for some inputs, or why there is none."""

    value: Any
    # Tells values apart, as Python takes 1, 1.0 and true for equal.
    as_json: bytes
    # The most that it can have taken.
    steps: int
    failure: str = ""
    missing_key: str | None = None


class BadExpression(Exception):
    """It does not compile."""

    @staticmethod
    def at(text: str, offset: int, cause: str) -> "BadExpression":
        line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
        return BadExpression(f"line {line}, column {column}: {cause}")


class EvaluationFailed(Exception):
    """It gives no value for these inputs."""

    def __init__(self, cause: str, missing_key: str | None = None) -> None:
        super().__init__(cause)
        self.missing_key = missing_key
