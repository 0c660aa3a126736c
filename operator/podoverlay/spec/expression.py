"""An overlay's variables and conditions, compiled."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from podoverlay.expressions.program import Program

# So much of an expression is quoted in a message.
_QUOTED = 100


class Expression(NamedTuple):
    """One variable or one `when`."""

    # For people: `variables.team`, or `spec.roles[0].when`.
    title: str
    program: "Program"

    def __str__(self) -> str:
        text = " ".join(self.program.text.split())
        return f"{self.title} (`{text if len(text) <= _QUOTED else text[: _QUOTED - 1] + '…'}`)"


def compile_expression(title: str, text: str) -> Expression:
    """Raises BadExpression."""
    # Here, so that the CEL library is loaded only where an overlay has an expression.
    from podoverlay.expressions.program import compiled

    return Expression(title, compiled(text))
