"""Runs the command line as a user does."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from click.testing import CliRunner

from podoverlay.cli.main import commands
from podoverlay.sandbox.binaries import kubernetes_binaries
from tests.support.api import eventually
from tests.support.builders import ROOT
from tests.support.forks import Fork
from tools.programs import program

SCRIPTS = Path(sys.executable).parent
NO_CLUSTER = {"KUBECONFIG": "/nonexistent"}


def podoverlay(*arguments, stdin="", expect=0, **environment):
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        streams[0].write_bytes(_as_bytes(stdin))
        # A fork runs no exit handlers, so its temporary files must go with this folder.
        environment = os.environ | NO_CLUSTER | {"TMPDIR": folder} | environment
        fork = Fork(arguments, environment, *streams)
        try:
            code = fork.wait(120)
        finally:
            fork.kill()
        return _checked(arguments, code, *(path.read_bytes() for path in streams[1:]), expect)


def from_scratch(*arguments, stdin="", expect=0, program="podoverlay", **environment):
    """The installed program, for tests in which the way Python starts or ends matters."""
    done = subprocess.run(
        [SCRIPTS / program, *map(str, arguments)],
        input=_as_bytes(stdin),
        capture_output=True,
        env=os.environ | NO_CLUSTER | environment,
        timeout=120,
    )
    return _checked(arguments, done.returncode, done.stdout, done.stderr, expect)


def _as_bytes(stdin):
    if not isinstance(stdin, str | bytes):
        stdin = yaml.safe_dump_all(stdin)
    return stdin.encode() if isinstance(stdin, str) else stdin


def _checked(arguments, code, stdout, stderr, expect):
    done = subprocess.CompletedProcess(arguments, code, stdout.decode(), stderr.decode())
    assert "Traceback" not in done.stderr, done.stderr
    assert expect in (None, done.returncode), done.stderr or done.stdout
    return done


def in_this_process(*arguments, stdin="", expect=0, **environment):
    """The quickest way. It captures what click prints, but no log line."""
    done = CliRunner().invoke(
        commands,
        list(map(str, arguments)),
        stdin if isinstance(stdin, str) else yaml.safe_dump_all(stdin),
        env=environment,
        catch_exceptions=False,
        prog_name="podoverlay",
    )
    assert expect in (None, done.exit_code), done.stderr or done.stdout
    return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)


def on_cluster(api, *arguments, **options):
    return in_this_process(*arguments, "-n", api.namespace, KUBECONFIG=api.kubeconfig, **options)


def printed_command(report):
    """What a user would copy from below a cure."""
    return re.search(r"kubectl patch [^']*'[^']*'", report)[0]


def in_a_shell(api, command):
    """kubectl keeps its cache in HOME, and in the working directory if there is none."""
    path = f"{kubernetes_binaries()}:{program('helm').parent}:{os.defpath}"
    with tempfile.TemporaryDirectory() as home:
        environment = {"KUBECONFIG": api.kubeconfig, "PATH": path, "HOME": home}
        subprocess.run(["sh", "-c", command], env=environment, cwd=ROOT, check=True)


def rendered(*arguments, stdin=""):
    return json.loads(podoverlay("render", "-o", "json", *arguments, stdin=stdin).stdout)["items"]


def diagnosed(api, reference, *causes, flags=()):
    """Waits until `diagnose` finds just these causes, and returns its report."""

    def check():
        report = json.loads(on_cluster(api, "diagnose", reference, "-o", "json", *flags).stdout)
        assert sorted(it["cause"] for it in report["findings"]) == sorted(causes), report[
            "findings"
        ]
        return report

    report = eventually(check, 90)
    # Shown if the test fails.
    print(on_cluster(api, "diagnose", reference, *flags).stdout)
    return report


def apply_the_fix(api, reference, choice=None):
    """As a user does: pipes it to kubectl, and runs any `refresh` that it names."""
    flags = []
    if choice:
        listed = on_cluster(api, "diagnose", reference, "--fix", expect=1)
        assert listed.stdout == ""
        flags = [
            "--choose",
            re.search(rf"Choice (\d+): [^\n]*{re.escape(choice)}", listed.stderr)[1],
        ]
    fix = on_cluster(api, "diagnose", reference, "--fix", *flags)
    print(fix.stdout, fix.stderr)
    api.kubectl("apply", objects=[manifest := yaml.safe_load(fix.stdout)])
    if "podoverlay refresh" in fix.stderr:
        on_cluster(api, "refresh", reference, "--yes")
    return manifest
