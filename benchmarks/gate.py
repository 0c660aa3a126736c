"""A healthy pull request to examples/fleet with 2,000 workloads in 50 teams, and 200 cases."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import yaml

from benchmarks import work
from benchmarks.contenders import TEAMS
from benchmarks.rig import Rig, at_once, print_table, until
from podoverlay.files.manifests import read_manifests
from podoverlay.files.writer import to_yaml
from podoverlay.kube.resources import CLUSTER_OVERLAYS
from podoverlay.tree import Json
from tests.support.builders import ROOT

WORKLOADS, CASES, ROUNDS = 2000, 200, 3
ONE_SCREEN = 50
_SCRIPT = str(Path(sys.executable).with_name("podoverlay"))


async def run(rig: Rig) -> None:
    plane = rig.installation.plane
    folder = shutil.copytree(ROOT / "examples/fleet", plane.folder / "gate")
    await _fill(rig, folder)
    caches = folder / "overlays/caches.yaml"
    caches.write_text(caches.read_text().replace("/models/huggingface", "/models/hf"))
    login, files = f"--kubeconfig={plane.kubeconfig}", ["-R", "-f", "overlays", "-f", "namespaces"]
    gate = "--prune", "--fail-on=left-out,conflict,obstacle", "-o", "markdown"
    commands = {
        "`kubectl get rayclusters -A -o json`": [
            str(plane.binaries / "kubectl"),
            *(login, "get", "rayclusters", "-A", "-o", "json"),
        ],
        "The gate's `diff`": [_SCRIPT, "diff", *files, login, *gate],
        f"`test`, {CASES} cases": [_SCRIPT, "test", "many.yaml"],
    }
    runs = {title: [_timed(it, folder) for _ in range(ROUNDS)] for title, it in commands.items()}
    reading, diff, cases = (median(seconds for seconds, _ in it) for it in runs.values())
    _, comment = runs["The gate's `diff`"][0]
    assert f"| applied | {WORKLOADS} |" in comment, comment
    print(comment)
    times = (f"{it:.1f} s" for it in (reading, diff, cases))
    print_table((f"{WORKLOADS:,} RayClusters", "Time"), *zip(commands, times, strict=True))
    print(f"`diff` over `kubectl get`: {diff / reading:.2f}×\n")
    rig.judge("The comment on a healthy change", len(comment.splitlines()), ONE_SCREEN, "lines")
    for name in TEAMS:
        plane.kubectl("delete", "--raw", f"/apis/ray.io/v1/namespaces/{name}/rayclusters")
    plane.kubectl("delete", "-R", "-f", str(folder / "overlays"))


async def _fill(rig: Rig, folder: Path) -> None:
    """Gives each team a namespace, an overlay of its own, workloads and test cases."""
    for part, sample in (("namespaces", "speech"), ("overlays/teams", "vision")):
        text = (folder / part / f"{sample}.yaml").read_text()
        for name in TEAMS:
            (folder / part / f"{name}.yaml").write_text(text.replace(sample, name))
    plane = rig.installation.plane
    for part in ("namespaces", "overlays"):
        objects, _ = read_manifests([str(folder / part)], recursive=True)
        text = "\n".join(json.dumps(it.obj) for it in objects)
        plane.kubectl("apply", "--server-side", "-f", "-", stdin=text)
    clusters = map(_cluster, range(WORKLOADS))
    await at_once(8, clusters, lambda it: rig.create(it["metadata"]["namespace"], it))

    async def settled() -> bool:
        overlay = await rig.client.get(CLUSTER_OVERLAYS.path(name="caches"))
        return bool(overlay["status"].get("applied") == WORKLOADS)

    await until(settled)
    file = yaml.safe_load((folder / "tests/platform.yaml").read_text())
    [expected] = (it["expect"] for it in file["cases"] if "cache" in it["name"])
    cases = [
        {"name": f"case {n}", "objects": [_cluster(n)], "expect": expected} for n in range(CASES)
    ]
    many = {"overlays": ["overlays"], "objects": ["namespaces"], "cases": cases}
    (folder / "many.yaml").write_text(to_yaml([many]))


def _cluster(number: int) -> Json:
    """No two have the same templates. Each fits the sandbox's nodes."""
    cluster = work.ray_cluster(number)
    cluster["metadata"]["namespace"] = TEAMS[number % len(TEAMS)]
    [container] = cluster["spec"]["workerGroupSpecs"][-1]["template"]["spec"]["containers"]
    container["image"] += f"-{number}"
    container["resources"] = {"limits": {"nvidia.com/gpu": 1}}
    return cluster


def _timed(command: list[str], folder: Path) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return time.perf_counter() - started, done.stdout
