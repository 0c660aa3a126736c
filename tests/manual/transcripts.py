"""Runs a page's `console` blocks as a reader would, in a folder that has the checkout's examples.

With REWRITE_DOCS=SECONDS, output that is still wrong after that long is written into the page.
"""

import contextlib
import os
import re
import shlex
import subprocess

from click.testing import CliRunner

from podoverlay.cli.main import commands
from tests.manual.pages import blocks_of
from tests.support.api import eventually
from tests.support.builders import ROOT
from tests.support.commands import NO_CLUSTER, SCRIPTS

REWRITE_AFTER = float(os.environ.get("REWRITE_DOCS", 0))

# These change nothing, so they are repeated until the cluster has caught up with the page.
_READS = re.compile(
    r"kubectl get |podoverlay (diagnose|diff|doctor|explain|presets|status)\b[^|]*$"
)
_VARIABLE = {
    "<age>": r"(?<=  )(\d+m)?\d+[sm]$",
    "<time>": r"\d{4}-\d\d-\d\dT[\d:]+Z",
}
_POD = re.compile(r"\b(\w+-\w+-\d+)-[b-df-hj-np-tv-z2-9]{5}\b")


def steps_of(block):
    """Each command, with the output that is shown for it."""
    start, *parts = re.split(r"^\$ ((?:.*\\\n)*.*)\n", block.text, flags=re.MULTILINE)
    assert parts and not start, f"{block} must start with a command"
    return list(zip(parts[::2], parts[1::2], strict=True))


class Masks:
    """Hides what differs from run to run. Pods are numbered as they first appear, so a page can't
    show the same pod where there is a new one, or the other way round."""

    def __init__(self):
        self._pods = []

    def remember(self, text):
        self._pods = self._pods_with(text)

    def apply(self, text):
        pods = self._pods_with(text)
        text = _POD.sub(lambda pod: f"{pod[1]}-<{pods.index(pod[0])}>", text)
        text = "\n".join(line.rstrip() for line in text.rstrip().splitlines())
        for mask, pattern in _VARIABLE.items():
            text = re.sub(pattern, mask, text, flags=re.MULTILINE)
        return text

    def _pods_with(self, text):
        return list(dict.fromkeys([*self._pods, *(pod[0] for pod in _POD.finditer(text))]))


class Reader:
    """Follows one page from top to bottom. With no sandbox, its commands find no cluster."""

    def __init__(self, page, folder, sandbox=None):
        self._page, self._folder, self._sandbox = page, folder, sandbox
        self._shown, self._printed = Masks(), Masks()
        self._environment = {"PATH": f"{SCRIPTS}:{os.defpath}", "HOME": str(folder), **NO_CLUSTER}
        self._environment |= sandbox.environment if sandbox else {}
        for name in ("examples", "manifests"):
            (folder / name).symlink_to(ROOT / name)

    def follow(self):
        text = self._page.read_text()
        before, done = text, 0
        for block in blocks_of(self._page):
            if block.file_name and not block.file_name.startswith("examples/"):
                (self._folder / block.file_name).write_text(block.text)
            elif block.is_transcript:
                seen = "".join(
                    f"$ {command}\n{self._step(block, command, shown)}"
                    for command, shown in steps_of(block)
                )
                if REWRITE_AFTER:
                    done = text.index(f"```console\n{block.text}```", done) + len("```console\n")
                    text = text[:done] + seen + text[done + len(block.text) :]
        if text != before:
            self._page.write_text(text)

    def _step(self, block, command, shown):
        printed, may_lag = "", self._sandbox and _READS.match(command)

        def prints_what_is_shown():
            nonlocal printed
            printed = self._run(command)
            return self._printed.apply(printed) == self._shown.apply(shown)

        if may_lag:
            with contextlib.suppress(AssertionError):
                eventually(prints_what_is_shown, REWRITE_AFTER or 40)
        else:
            prints_what_is_shown()
            if self._sandbox:
                self._sandbox.settle()
        if REWRITE_AFTER:
            shown = "".join(f"{line.rstrip()}\n" for line in printed.rstrip().splitlines())
        actual, expected = self._printed.apply(printed), self._shown.apply(shown)
        assert actual == expected, f"{block}: $ {command}\nprints\n{actual}\nand not\n{expected}"
        self._printed.remember(printed)
        self._shown.remember(shown)
        return shown

    def _run(self, command):
        """Both streams, as a terminal shows them. A plain `podoverlay` needs no new process."""
        if variable := re.fullmatch(r"([A-Z]+)=([^\s'\"$]+)", command):
            self._environment[variable[1]] = variable[2]
            return ""
        if re.fullmatch(r"podoverlay [\w ./=-]*", command):
            with contextlib.chdir(self._folder):
                return (
                    CliRunner()
                    .invoke(
                        commands,
                        shlex.split(command)[1:],
                        env=self._environment,
                        catch_exceptions=False,
                        prog_name="podoverlay",
                    )
                    .output
                )
        return subprocess.run(
            ["sh", "-c", command],
            cwd=self._folder,
            env=os.environ | self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        ).stdout
