"""The sandbox and the demo, as processes that a user starts."""

import os
import re
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.api import Api, eventually
from tests.builders import ROOT, pool, pool_of, ray_cluster
from tests.commands import SCRIPTS, podoverlay


def processes_using(folder):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [file.parent.name] * (f"{folder}/podoverlay-".encode() in file.read_bytes())
        except OSError:
            continue
    return found


def test_the_sandbox_serves_until_sigterm_and_leaves_nothing(tmp_path):
    kubeconfig = tmp_path / "out" / "config"
    kubeconfig.parent.mkdir()
    command = [SCRIPTS / "podoverlay", "sandbox", "--kubeconfig", kubeconfig]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as sandbox:
        try:
            eventually(lambda: kubeconfig.exists() or sandbox.poll() is not None, 240)
            api = Api(kubeconfig)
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
    assert "bound its pod to node cpu-" in done.stdout
    stuck, mended, undone = done.stdout.split("\n== ")[1:4]
    assert len(re.findall(r"train-gpu-\S+ +Pending +<none>", stuck)) == 2
    assert len(re.findall(r"train-gpu-\S+ +Running +gpu-\d", mended)) == 2
    assert re.findall(r"train-head-\S+", stuck) == re.findall(r"train-head-\S+", mended)
    assert "once undone: tolerations=null" in undone
    assert processes_using(tmp_path) == []


def test_without_the_binaries_it_points_to_other_ways(tmp_path):
    (tmp_path / "file").touch()
    message = podoverlay("demo", expect=2, PODOVERLAY_CACHE=str(tmp_path / "file")).stderr
    assert "kind" in message
    assert "podoverlay render" in message
