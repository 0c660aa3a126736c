"""Tables that fit 100 columns. Nothing is cut off: what is too long goes on in the next line."""

import textwrap
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from podoverlay.cli.output import show

WIDTH = 100
_GAP = "  "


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
        wrapped = [
            textwrap.wrap(cell or "-", width, break_on_hyphens=False)
            for cell, width in zip(row.cells, widths, strict=True)
        ]
        for parts in zip_longest(*wrapped, fillvalue=""):
            show(_GAP.join(map(str.ljust, parts, widths)).rstrip(), row.colour, err=err)
        show_wrapped(row.message, "yellow", err)


def show_wrapped(text: str, colour: str | None = None, err: bool = False) -> None:
    for line in textwrap.wrap(text, WIDTH - len(_GAP), break_on_hyphens=False):
        show(_GAP + line, colour, err=err)
