"""Writing to the terminal. Results go to standard output, and all else to standard error."""

import os
import sys
from collections.abc import Iterable

import click

from podoverlay.errors import UserError


def show(line: str = "", colour: str | None = None, bold: bool = False, err: bool = False) -> None:
    # click drops the colour by itself where the stream is no terminal.
    styled = (colour or bold) and not os.environ.get("NO_COLOR")
    click.echo(click.style(line, fg=colour, bold=bold or None) if styled else line, err=err)


def say(message: str, newline: bool = True) -> None:
    click.echo(message, nl=newline, err=True)


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        show(f"warning: {message}", "yellow", err=True)


def confirmed(question: str) -> bool:
    say(f"{question} [y/N] ", newline=False)
    if not (answer := sys.stdin.readline()):
        say("")
        raise UserError("no answer came on standard input; --yes goes ahead without asking")
    return answer.strip().lower() in ("y", "yes")


def write(text: str) -> None:
    """Manifests are UTF-8, whatever the locale."""
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
