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
from tests.builders import ROOT

SCRIPTS = Path(sys.executable).parent


def podoverlay(*arguments, stdin="", expect=0, program="podoverlay", **environment):
    if not isinstance(stdin, str | bytes):
        stdin = yaml.safe_dump_all(stdin)
    done = subprocess.run(
        [SCRIPTS / program, *map(str, arguments)],
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        env=os.environ | {"KUBECONFIG": "/nonexistent"} | environment,
        timeout=120,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    assert expect in (None, done.returncode), done.stderr or done.stdout
    return done


def in_this_process(*arguments, stdin="", expect=0, **environment):
    """For cluster commands, where importing the client anew would take longer than all else."""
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
    path = f"{kubernetes_binaries()}:{os.defpath}"
    with tempfile.TemporaryDirectory() as home:
        environment = {"KUBECONFIG": api.kubeconfig, "PATH": path, "HOME": home}
        subprocess.run(["sh", "-c", command], env=environment, cwd=ROOT, check=True)


def rendered(*arguments, stdin=""):
    return json.loads(podoverlay("render", "-o", "json", *arguments, stdin=stdin).stdout)["items"]
