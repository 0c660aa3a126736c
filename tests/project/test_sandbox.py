"""The sandbox and the demo, as processes that a user starts."""

import compileall
import os
import re
import signal
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from podoverlay.sandbox.binaries import kubernetes_binaries
from tests.support.api import Api, eventually
from tests.support.builders import ROOT, pool, pool_of, ray_cluster
from tests.support.commands import SCRIPTS, in_a_shell, podoverlay


def processes_using(folder):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [file.parent.name] * (f"{folder}/podoverlay-".encode() in file.read_bytes())
        except OSError:
            continue
    return found


@pytest.fixture
def dead_proxy():
    """The environment of a user whose proxy can't reach the sandbox."""
    kubernetes_binaries()
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        yield os.environ | {"HTTPS_PROXY": address, "NO_PROXY": "", "no_proxy": ""}


def test_the_sandbox_takes_the_manifests_serves_until_sigterm_and_leaves_nothing(
    tmp_path, dead_proxy
):
    kubeconfig = tmp_path / "out" / "config"
    kubeconfig.parent.mkdir()
    command = [SCRIPTS / "podoverlay", "sandbox", "--kubeconfig", kubeconfig]
    with subprocess.Popen(command, env=dead_proxy | {"TMPDIR": str(tmp_path)}) as sandbox:
        try:
            eventually(lambda: kubeconfig.exists() or sandbox.poll() is not None, 240)
            api = Api(kubeconfig)
            assert "outside the cluster" in podoverlay("doctor", KUBECONFIG=str(kubeconfig)).stdout
            files = "-f manifests/install.yaml -f manifests/pending-pods.yaml"
            in_a_shell(api, f"kubectl apply --server-side {files}")
            api.create(pool())
            assert pool_of(api.create(ray_cluster())) == "gpu"
            assert sys.platform != "linux" or len(processes_using(tmp_path)) == 5
        finally:
            sandbox.send_signal(signal.SIGTERM)
    assert sandbox.returncode == 0
    assert processes_using(tmp_path) == []
    assert [path.name for path in tmp_path.rglob("*")] == ["out"]


def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    # As pip does.
    compileall.compile_dir(tmp_path / "site/podoverlay/bundled", quiet=1)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "TMPDIR": str(tmp_path)}
    where = subprocess.run(
        [sys.executable, "-c", "import podoverlay; print(podoverlay.__file__)"],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert where.stdout.startswith(str(tmp_path))
    done = subprocess.run(
        [SCRIPTS / "podoverlay", "demo"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    stuck, mended, mistyped, undone = done.stdout.split("\n== ")[1:]
    assert len(done.stdout.splitlines()) <= 60
    assert len(re.findall(r"train-gpu-\S+ +Pending +<none>", stuck)) == 2
    assert "does not tolerate the taint nvidia.com/gpu" in stuck
    assert len(re.findall(r"train-gpu-\S+ +Running +gpu-\d", mended)) == 2
    assert re.findall(r"train-head-\S+", stuck) == re.findall(r"train-head-\S+", mended)
    assert ("CannotStart" in mistyped, "Warning" in mistyped) == (True, True)
    assert "once undone: tolerations=null" in undone
    assert re.findall(r"train-\S+", undone) == re.findall(r"train-\S+", mended)
    assert processes_using(tmp_path) == []


def test_without_the_binaries_it_points_to_other_ways(tmp_path):
    (tmp_path / "file").touch()
    message = podoverlay("demo", expect=2, PODOVERLAY_CACHE=str(tmp_path / "file")).stderr
    assert "kind" in message
    assert "podoverlay render" in message
