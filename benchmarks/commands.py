"""Each command, and the Python API, on examples/fleet with a few workloads and with thousands."""

import json
import random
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
from tests.support.builders import KINDS, ROOT, torchx_job

SIZES, ROUNDS = (20, 5000), 3
ONE_SCREEN = 50
_KINDS = KINDS["RayCluster"].resource, KINDS["VolcanoJob"].resource
_FILES = "-R -f overlays -f namespaces"
_GATE = "`diff`, as the gate for pull requests"
_ON_THE_CLUSTER = {
    "`status -A`": "status -A",
    _GATE: f"diff {_FILES} --prune --fail-on=left-out,conflict,obstacle -o markdown",
    "`diagnose` of one": f"diagnose raycluster/cluster-1 -n {TEAMS[1]}",
    "`refresh -A`": "refresh -A --yes",
    "`refresh -A --held`": "refresh -A --held --yes",
}
_ON_FILES = {
    "`render`": f"render {_FILES} -f workloads.yaml",
    "`test`, with a case for each": "test cases.yaml",
}
_READ = "import yaml; objects = list(yaml.load_all(open('workloads.yaml'), yaml.CSafeLoader))"
_PYTHON_API = f"""{_READ}
import pathlib, podoverlay
for file in [*pathlib.Path('overlays').rglob('*.yaml'), *pathlib.Path('namespaces').iterdir()]:
    objects += yaml.safe_load_all(file.read_text())
podoverlay.render(objects)"""


async def run(rig: Rig) -> None:
    plane = rig.installation.plane
    folder = add_teams(rig)
    script = str(Path(sys.executable).with_name("podoverlay"))
    login = f"--kubeconfig={plane.kubeconfig}"
    listing = "get", ",".join(it.crd_name for it in _KINDS), "-A", "-o=json", login
    # The first of each group does no more than read what the others read.
    groups = (
        {"`kubectl get -A -o json`": [str(plane.binaries / "kubectl"), *listing]}
        | {title: [script, *it.split(), login] for title, it in _ON_THE_CLUSTER.items()},
        {"Reading the file with PyYAML": [sys.executable, "-c", _READ]}
        | {title: [script, *it.split()] for title, it in _ON_FILES.items()}
        | {"Reading it, and `podoverlay.render`": [sys.executable, "-c", _PYTHON_API]},
    )
    rows = {title: [title] for group in groups for title in group}
    for start, count in zip((0, *SIZES), SIZES, strict=False):
        await add_workloads(rig, folder, start, count)
        for group in groups:
            turns = [[_timed(it, folder)[0] for it in group.values()] for _ in range(ROUNDS)]
            times = list(map(median, zip(*turns, strict=True)))
            for title, seconds in zip(group, times, strict=True):
                rows[title].append(f"{seconds:.1f} s, {seconds / times[0]:.1f}×")
    print_table(("Command", *(f"{it:,} workloads" for it in SIZES)), *rows.values())
    _, comment = _timed(groups[0][_GATE], folder)
    assert f"| applied | {SIZES[-1]} |" in comment, comment
    rig.judge("The gate's comment on that change", len(comment.splitlines()), ONE_SCREEN, "lines")
    for name in TEAMS:
        for kind in _KINDS:
            plane.kubectl("delete", "--raw", kind.path(name))
    plane.kubectl("delete", "-R", "-f", str(folder / "overlays"))


def add_teams(rig: Rig) -> Path:
    """Gives each team a namespace and an overlay of its own. Returns the repository, with a change
    that is yet to be applied: it edits one variable in every workload."""
    plane = rig.installation.plane
    folder = shutil.copytree(ROOT / "examples/fleet", plane.folder / "fleet")
    for part, sample in (("namespaces", "speech"), ("overlays/teams", "vision")):
        text = (folder / part / f"{sample}.yaml").read_text()
        for name in TEAMS:
            (folder / part / f"{name}.yaml").write_text(text.replace(sample, name))
    for part in ("namespaces", "overlays"):
        objects, _ = read_manifests([str(folder / part)], recursive=True)
        text = "\n".join(json.dumps(it.obj) for it in objects)
        plane.kubectl("apply", "--server-side", "-f", "-", stdin=text)
    caches = folder / "overlays/caches.yaml"
    caches.write_text(caches.read_text().replace("/models/huggingface", "/models/hf"))
    return folder


async def add_workloads(rig: Rig, folder: Path, start: int, count: int) -> None:
    """Brings the cluster from `start` workloads to `count`, and writes those to files too."""
    workloads = list(map(_workload, range(count)))
    await at_once(8, workloads[start:], lambda it: rig.create(it["metadata"]["namespace"], it))

    async def settled() -> bool:
        overlay = await rig.client.get(CLUSTER_OVERLAYS.path(name="caches"))
        return bool(overlay.get("status", {}).get("applied") == count)

    await until(settled)
    file = yaml.safe_load((folder / "tests/platform.yaml").read_text())
    [expected] = (it["expect"] for it in file["cases"] if "cache" in it["name"])
    expected = json.loads(json.dumps(expected).replace("/models/huggingface", "/models/hf"))
    cases = [
        {"name": f"case {n}", "objects": [it], "expect": expected} for n, it in enumerate(workloads)
    ]
    many = {"overlays": ["overlays"], "objects": ["namespaces"], "cases": cases}
    (folder / "cases.yaml").write_text(to_yaml([many]))
    (folder / "workloads.yaml").write_text(to_yaml(workloads))


def _workload(number: int) -> Json:
    """Every fifth is a Volcano Job. The RayClusters differ in their images, sizes, variables and
    number of groups, and each fits the sandbox's nodes."""
    chance = random.Random(number)
    if number % 5 == 0:
        workload = torchx_job(chance.randint(1, 8))
        workload["metadata"]["name"] = f"job-{number}"
    else:
        workload = work.ray_cluster(number)
        groups = workload["spec"]["workerGroupSpecs"]
        del groups[chance.randint(1, len(groups)) :]
        [container] = groups[-1]["template"]["spec"]["containers"]
        container["image"] += f"-{number}"
        container["resources"] = {"limits": {"nvidia.com/gpu": chance.choice((1, 2, 4, 8))}}
        names = chance.sample(range(20), chance.randint(0, 4))
        container["env"] += [{"name": f"OPTION_{it}", "value": "on"} for it in names]
    workload["metadata"]["namespace"] = TEAMS[number % len(TEAMS)]
    return workload


def _timed(command: list[str], folder: Path) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert not done.returncode, (command, done.stdout[-2000:], done.stderr[-2000:])
    return time.perf_counter() - started, done.stdout
