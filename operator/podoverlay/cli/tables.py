"""Tables that fit 100 columns. Nothing is cut off, and no name or command is split."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from podoverlay.cli.output import show

WIDTH = 100
_GAP = "  "
_COMMAND = re.compile(r"`[^`]{1,90}`")
_GLUE = "\N{NO-BREAK SPACE}"


class Row(NamedTuple):
    """Its cells, and a message that goes below them."""

    cells: Sequence[str]
    message: str = ""
    colour: str | None = None


def show_table(header: Sequence[str], rows: Sequence[Row], err: bool = False) -> None:
    widths = [
        max(map(len, column)) for column in zip(header, *(it.cells for it in rows), strict=True)
    ]
    while sum(widths) + len(_GAP) * (len(widths) - 1) > WIDTH:
        widths[widths.index(max(widths))] -= 1
    for row in (Row(header), *rows):
        for line in _lines(row.cells, widths):
            show(line, row.colour, err=err)
        show_wrapped(row.message, "yellow", err)


def show_wrapped(
    text: str, colour: str | None = None, err: bool = False, indent: str = _GAP
) -> None:
    for line in _wrapped(text, WIDTH - len(indent)):
        show(indent + line, colour, err=err)


def _lines(cells: Sequence[str], widths: Sequence[int]) -> Iterator[str]:
    """Yields the lines of a row. After a cell that is too long, the row goes on in the next
    line."""
    line = ""
    starts = accumulate((width + len(_GAP) for width in widths), initial=0)
    for cell, width, start in zip(cells, widths, starts, strict=False):
        for part in _wrapped(cell or "-", width):
            column = max(0, min(start, WIDTH - len(part)))
            if line and len(line) + len(_GAP) > column:
                yield line
                line = ""
            line = line.ljust(column) + part
    yield line


# The rows of a fleet repeat the same few words and messages.
@lru_cache(maxsize=1024)
def _wrapped(text: str, width: int) -> list[str]:
    glued = _COMMAND.sub(lambda found: found[0].replace(" ", _GLUE), text)
    words = textwrap.wrap(glued, width, break_on_hyphens=False, break_long_words=False)
    # Only what no line could hold is split.
    return [it.replace(_GLUE, " ") for line in words for it in textwrap.wrap(line, WIDTH)]
