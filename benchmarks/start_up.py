"""`podoverlay render` of one workload, against the least that such a program could do."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks import work
from benchmarks.rig import Rig, ms
from podoverlay.files.writer import to_yaml

ROUNDS = 30
_LEAST = "import yaml, pydantic\nclass Model(pydantic.BaseModel):\n    name: str"


async def run(rig: Rig) -> None:
    file = rig.installation.plane.folder / "render.yaml"
    file.write_text(to_yaml([work.overlay("main"), work.ray_cluster(0)]))
    script = str(Path(sys.executable).with_name("podoverlay"))
    commands = ([script, "render", "-f", str(file)], [sys.executable, "-c", _LEAST])
    rounds = [[_seconds(command) for command in commands] for _ in range(ROUNDS)]
    ours, least = map(median, zip(*rounds, strict=True))
    print(f"`render`: {ms(ours)}; the script: {ms(least)}\n")
    rig.judge("`render`, over a script with PyYAML and one model", ours / least, 2)


def _seconds(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started
